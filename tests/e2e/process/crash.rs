//! The promise: what was acknowledged survives kill -9.

use std::{
    collections::{BTreeSet, HashMap},
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use rumqttc::v5::mqttbytes::v5::PubAckReason;
use serde_json::json;
use tokio::task::JoinSet;

use crate::harness::{Http, Mqhook, Mqtt, Receiver, kasas_headers, unix_now, until};

/// The labels of what was acknowledged.
type Ledger = Arc<Mutex<BTreeSet<String>>>;

/// A sender stops by itself after this many rounds, even if nothing kills the server.
const MOST_ROUNDS: usize = 2000;

/// Mostly small, and now and then large enough to be stored in pieces.
fn padding(count: usize) -> String {
    "x".repeat(if count % 97 == 96 { 150_000 } else { 100 })
}

async fn publish_until_killed(broker: SocketAddr, name: String, ledger: Ledger) {
    let Some(mut client) = Mqtt::try_connect(broker).await else { return };
    for round in 0..MOST_ROUNDS {
        let labels: Vec<String> = (0..20).map(|index| format!("{name}-{round}-{index}")).collect();
        let event = |(index, label)| {
            json!({"entity_label": label, "context": {"note": padding(round * 20 + index)}}).to_string()
        };
        let reasons = client.try_publish("mutation/item/update", labels.iter().enumerate().map(event)).await;
        assert!(reasons.iter().all(|reason| *reason == PubAckReason::Success));
        ledger.lock().unwrap().extend(labels.iter().take(reasons.len()).cloned());
        if reasons.len() < labels.len() {
            return;
        }
    }
}

async fn push_until_killed(ingest: SocketAddr, secret: String, name: String, ledger: Ledger) {
    let Ok(mut connection) = Http::connect(ingest).await else { return };
    for round in 0..MOST_ROUNDS {
        let id = format!("{name}-{round}");
        let body = json!({"accounts": [{"external_id": "jar", "transactions": [{"external_id": id, "memo": padding(round)}]}]}).to_string();
        let headers = kasas_headers(&secret, unix_now(), body.as_bytes());
        let Ok(reply) = connection.send("POST", "/api/v1/sources/webhook/ingest", &headers, body.as_bytes()).await
        else {
            return;
        };
        reply.expect(202);
        ledger.lock().unwrap().insert(format!("webhook:{id}"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_acknowledged_message_survives_kill_9_under_load_in_both_directions() {
    let (mut mqhook, receiver) = (Mqhook::start("").await, Receiver::start().await);
    let webhook_secret =
        mqhook.create_webhook(json!({"name": "out", "url": receiver.url("/"), "events": ["mutation.item.*"]})).await;
    let source_secret = mqhook.open_source().await;
    Mqtt::persistent(mqhook.broker, "importer").await.subscribe("inbound/#").await;

    let (events, pushes) = (Ledger::default(), Ledger::default());
    let count = |ledger: &Ledger| ledger.lock().unwrap().len();
    for round in 0..6 {
        let (mut senders, goals) =
            (JoinSet::new(), (count(&events) + 300 + round * 130, count(&pushes) + 60 + round * 17));
        for sender in 0..3 {
            senders.spawn(publish_until_killed(mqhook.broker, format!("e{round}.{sender}"), events.clone()));
            senders.spawn(push_until_killed(
                mqhook.ingest,
                source_secret.clone(),
                format!("t{round}.{sender}"),
                pushes.clone(),
            ));
        }
        until(async || count(&events) >= goals.0 && count(&pushes) >= goals.1).await;
        mqhook.kill().await;
        senders.join_all().await;
        mqhook.serve().await;
    }

    mqhook.get_when("/webhooks/out", |webhook| webhook["queued"] == 0).await;
    let mut ids = HashMap::new();
    for request in receiver.received() {
        assert!(request.is_signed_by(&webhook_secret));
        let (label, id) =
            (request.json()["entity_label"].as_str().unwrap().to_owned(), request.header("webhook-id").to_owned());
        assert_eq!(*ids.entry(label).or_insert(id.clone()), id, "a duplicate carries the same id");
    }
    assert_eq!(events.lock().unwrap().iter().find(|label| !ids.contains_key(*label)), None, "an event was lost");

    // The source publishes in order, so this one comes last.
    mqhook.push_signed(&source_secret, r#"{"accounts":[{"external_id":"last"}]}"#).await.expect(202);
    let (mut importer, mut missing) =
        (Mqtt::persistent(mqhook.broker, "importer").await, pushes.lock().unwrap().clone());
    while let Some(id) = importer.receive_json().await.1["accounts"][0]["transactions"][0]["external_id"].as_str() {
        missing.remove(id);
    }
    assert_eq!(missing.first(), None, "a push was lost");
    assert_eq!(std::fs::read_dir(mqhook.path("data/store/blobs")).unwrap().count(), 0);
}
