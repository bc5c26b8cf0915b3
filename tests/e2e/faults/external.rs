//! An external broker that is cut off or killed.

use std::net::SocketAddr;

use rumqttc::v5::mqttbytes::{
    QoS,
    v5::{Filter, Packet, Subscribe},
};
use rustix::process::Signal;
use serde_json::json;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

use super::{
    dice::Dice,
    short_or_full,
    trial::{SETTINGS, Trial},
};
use crate::{
    harness::{Http, Mqhook, Mqtt, free_address, kasas_headers, unix_now},
    outside::{Mosquitto, ready},
};

#[derive(Clone, Copy, PartialEq)]
enum Wire {
    Whole,
    /// Connections end.
    Cut,
    /// Connections stay open for good, and carry nothing.
    Silent,
}

/// The network between mqhook and its broker.
struct Network {
    wire: watch::Sender<Wire>,
    _relay: JoinSet<()>,
}

impl Network {
    async fn with_mqhook(broker: SocketAddr) -> (Self, Mqhook) {
        let (address, (wire, watched)) = (free_address(), watch::channel(Wire::Whole));
        let listener = TcpListener::bind(address).await.unwrap();
        let _relay = JoinSet::from_iter([async move {
            let mut connections = JoinSet::new();
            loop {
                connections.spawn(relay(
                    listener.accept().await.unwrap().0,
                    broker,
                    watched.clone(),
                ));
            }
        }]);
        let mqhook = Mqhook::start(&format!("{SETTINGS}broker.url = 'mqtt://{address}'")).await;
        ready(&mqhook).await;
        (Self { wire, _relay }, mqhook)
    }
}

async fn relay(mut near: TcpStream, broker: SocketAddr, mut wire: watch::Receiver<Wire>) {
    let Ok(mut far) = TcpStream::connect(broker).await else {
        return;
    };
    let is_silent = tokio::select! {
        biased;
        Ok(wire) = wire.wait_for(|&wire| wire != Wire::Whole) => *wire == Wire::Silent,
        _ = copy_bidirectional(&mut near, &mut far) => false,
    };
    if is_silent {
        std::future::pending().await
    }
}

const ROOMY: &str = "max_queued_messages 0\nset_tcp_nodelay true";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs outside programs; .ci/run runs it"]
async fn a_broker_that_is_cut_off_and_an_mqhook_that_is_killed_lose_nothing_in_either_direction() {
    let (mosquitto, mut dice) = (Mosquitto::start(ROOMY).await, Dice::new("cut off"));
    let (network, mqhook) = Network::with_mqhook(mosquitto.address).await;
    let (mut trial, rounds) = (
        Trial::begin(mqhook, Some(mosquitto.address)).await,
        short_or_full(3, 20),
    );
    for round in 1..=rounds {
        trial.start_load();
        dice.dawdle(200).await;
        // Only the keep-alive finds a silent wire, which takes most of a minute.
        let fault = if round % 10 == 0 {
            Wire::Silent
        } else {
            Wire::Cut
        };
        network.wire.send_replace(fault);
        trial.progress().await;
        trial.stop_load().await;
        trial
            .mqhook
            .get_when("/status", |status| status["ready"] == false)
            .await;
        network.wire.send_replace(Wire::Whole);
        if fault == Wire::Cut && dice.one_in(2) {
            dice.dawdle(200).await;
            trial.mqhook.kill().await;
            trial.mqhook.serve().await;
        }
        ready(&trial.mqhook).await;
    }
    assert_eq!(
        trial
            .end(&format!("the broker cut off {rounds} times"))
            .await,
        0
    );
}

/// Mosquitto forwards a message before it acknowledges it, so a subscriber that is connected gets all that it took.
async fn watch_batches(broker: SocketAddr) -> impl Future<Output = Vec<String>> {
    let mut client = Mqtt::connect(broker).await;
    let filter = Filter::new("inbound/#", QoS::AtMostOnce);
    client
        .send([Packet::Subscribe(Subscribe {
            pkid: 1,
            ..Subscribe::new(filter, None)
        })])
        .await;
    client.reply().await;
    async move {
        let mut accounts = Vec::new();
        while accounts
            .last()
            .is_none_or(|account| account != "webhook:last")
            && let Some(batch) = client.try_receive().await
        {
            let batch: serde_json::Value = serde_json::from_slice(&batch.payload).unwrap();
            accounts.push(
                batch["accounts"][0]["external_id"]
                    .as_str()
                    .unwrap()
                    .to_owned(),
            );
        }
        accounts
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs outside programs; .ci/run runs it"]
async fn every_acknowledged_push_is_published_in_order_though_the_broker_is_killed_in_mid_flow() {
    let (mut mosquitto, mut dice) = (Mosquitto::start(ROOMY).await, Dice::new("broker killed"));
    let (network, mqhook) = Network::with_mqhook(mosquitto.address).await;
    let secret = mqhook.open_source().await;
    let (mut pushed, mut watchers, rounds) = (Vec::new(), Vec::new(), short_or_full(2, 20));
    let mut push = async |account: String| {
        let body = json!({"accounts": [{"external_id": account}]}).to_string();
        let headers = kasas_headers(&secret, unix_now(), body.as_bytes());
        // A kept connection would time out while mqhook waits to trust a broker that flaps.
        let mut connection = Http::connect(mqhook.ingest).await.unwrap();
        connection
            .send(
                "POST",
                "/api/v1/sources/webhook/ingest",
                &headers,
                body.as_bytes(),
            )
            .await
            .unwrap()
            .expect(202);
        pushed.push(format!("webhook:{account}"));
    };
    for round in 0..=rounds {
        watchers.push(tokio::spawn(watch_batches(mosquitto.address).await));
        network.wire.send_replace(Wire::Whole);
        ready(&mqhook).await;
        if round < rounds {
            let fatal = dice.within(1..100);
            for number in 0..120 {
                push(format!("{round}.{number}")).await;
                if number == fatal {
                    mosquitto.signal(Signal::KILL);
                }
            }
            network.wire.send_replace(Wire::Cut);
            mosquitto.serve().await;
        }
    }
    push("last".into()).await;

    let mut published = Vec::new();
    for watcher in watchers {
        for account in watcher.await.unwrap() {
            published.extend((!published.contains(&account)).then_some(account));
        }
    }
    assert!(
        published == pushed,
        "{} of {} were published",
        published.len(),
        pushed.len()
    );
    println!(
        "the broker killed {rounds} times: {} pushes acknowledged, 0 lost",
        pushed.len()
    );
}
