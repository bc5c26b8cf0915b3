//! Load in both directions, with a ledger of what was acknowledged and of what came out.
//!
//! Each direction has two consumers. The *eager* one takes messages as they come. The *late* one takes them only at an
//! audit, so all that it gets has been on disk through the faults since the last audit.

use std::{
    collections::{BTreeSet, HashMap},
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use rumqttc::v5::mqttbytes::v5::PubAckReason;
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::sleep};

use super::dice::{Dice, NOISE};
use crate::harness::{
    Answer, Http, Mqhook, Mqtt, Received, Receiver, kasas_headers, unix_now, until,
};

/// So little history that the janitor works, and sled reuses its segments, all through a trial.
pub const SETTINGS: &str = "retention.max_history = 500\n";
const CONSUMERS: [&str; 2] = ["eager", "late"];
/// A sender stops by itself after this many rounds, even if nothing stops it.
const MOST_ROUNDS: usize = 5000;

/// By label. A label is a name and the part of [`NOISE`] that its message holds.
#[derive(Default)]
struct Ledger {
    events: BTreeSet<String>,
    pushes: BTreeSet<String>,
    /// For each consumer and label, the id that it came with.
    arrived: HashMap<(String, String), String>,
    duplicates: usize,
    refusals: usize,
    wrong: Vec<String>,
}

impl Ledger {
    fn arrive(&mut self, consumer: &str, label: &str, id: &str, noise: &str) {
        let mut bounds = label
            .rsplit(':')
            .map(|bound| bound.parse::<usize>().unwrap());
        let (end, start) = (bounds.next().unwrap(), bounds.next().unwrap());
        let earlier = self
            .arrived
            .insert((consumer.into(), label.into()), id.into());
        self.duplicates += usize::from(earlier.is_some());
        if NOISE[start..end] != *noise || earlier.is_some_and(|earlier| earlier != id) {
            self.wrong
                .push(format!("{label} came with other content or another id"));
        }
    }
}

#[derive(Clone)]
struct Senders {
    broker: SocketAddr,
    ingest: SocketAddr,
    secret: String,
    /// An external broker may repeat a message, and then only its publisher's id tells.
    gives_ids: bool,
    ledger: Arc<Mutex<Ledger>>,
    stopping: Arc<AtomicBool>,
}

impl Senders {
    fn rounds(&self) -> impl Iterator<Item = usize> {
        (0..MOST_ROUNDS).take_while(|_| !self.stopping.load(Relaxed))
    }

    fn event(&self, label: &str, noise: &str) -> String {
        let id = if self.gives_ids {
            format!(r#""id":"{label}","#)
        } else {
            String::new()
        };
        format!(r#"{{{id}"entity_label":"{label}","context":{{"note":"{noise}"}}}}"#)
    }

    async fn publish(self, name: String) {
        let (Some(mut client), mut dice) = (Mqtt::try_connect(self.broker).await, Dice::new(&name))
        else {
            return;
        };
        for round in self.rounds() {
            let count = dice.within(1..12);
            let (labels, events): (Vec<_>, Vec<_>) = (0..count)
                .map(|index| {
                    let noise = dice.noise();
                    let label = format!("{name}.{round}.{index}:{}:{}", noise.start, noise.end);
                    (label.clone(), self.event(&label, &NOISE[noise]))
                })
                .unzip();
            let reasons = client.try_publish("mutation/item/update", events).await;
            let mut ledger = self.ledger.lock().unwrap();
            for (label, reason) in labels.into_iter().zip(&reasons) {
                match reason {
                    PubAckReason::Success => drop(ledger.events.insert(label)),
                    _ => ledger.refusals += 1,
                }
            }
            if reasons.len() < count || reasons.contains(&PubAckReason::QuotaExceeded) {
                return;
            }
        }
    }

    /// Says whether it was acknowledged.
    async fn push_one(&self, connection: &mut Http, label: String, noise: &str) -> bool {
        let body = format!(
            r#"{{"accounts":[{{"name":"jar","transactions":[{{"external_id":"{label}","memo":"{noise}"}}]}}]}}"#
        );
        let headers = kasas_headers(&self.secret, unix_now(), body.as_bytes());
        let Ok(reply) = connection
            .send(
                "POST",
                "/api/v1/sources/webhook/ingest",
                &headers,
                body.as_bytes(),
            )
            .await
        else {
            return false;
        };
        let mut ledger = self.ledger.lock().unwrap();
        match reply.status {
            202 => return ledger.pushes.insert(label),
            503 => ledger.refusals += 1,
            _ => ledger.wrong.push(format!("{reply:?}")),
        }
        false
    }

    async fn push(self, name: String) {
        let (Ok(mut connection), mut dice) = (Http::connect(self.ingest).await, Dice::new(&name))
        else {
            return;
        };
        for round in self.rounds() {
            let noise = dice.noise();
            let label = format!("{name}.{round}:{}:{}", noise.start, noise.end);
            if !self.push_one(&mut connection, label, &NOISE[noise]).await {
                return;
            }
        }
    }

    /// Takes batches for as long as it is polled, and connects again whenever it must.
    async fn import(self, consumer: &'static str) {
        loop {
            if let Some(mut client) = Mqtt::try_persistent(self.broker, consumer).await {
                while let Some(batch) = client.try_receive().await {
                    let batch: Value = serde_json::from_slice(&batch.payload).unwrap();
                    let text = |key: &str| {
                        batch["accounts"][0]["transactions"][0][key]
                            .as_str()
                            .unwrap()
                    };
                    let label = text("external_id").strip_prefix("webhook:").unwrap();
                    self.ledger
                        .lock()
                        .unwrap()
                        .arrive(consumer, label, label, text("memo"));
                }
            }
            sleep(Duration::from_millis(10)).await;
        }
    }
}

pub struct Trial {
    pub mqhook: Mqhook,
    senders: Senders,
    receiver: Receiver,
    load: JoinSet<()>,
    _eager_importer: JoinSet<()>,
    serial: usize,
}

impl Trial {
    pub async fn begin(mqhook: Mqhook, external_broker: Option<SocketAddr>) -> Self {
        let senders = Senders {
            broker: external_broker.unwrap_or(mqhook.broker),
            ingest: mqhook.ingest,
            secret: mqhook.open_source().await,
            gives_ids: external_broker.is_some(),
            ledger: Arc::default(),
            stopping: Arc::default(),
        };
        let (receiver, ledger) = (Receiver::start().await, senders.ledger.clone());
        receiver.answer(move |request: &Received| {
            let (event, mut ledger) = (request.json(), ledger.lock().unwrap());
            let (label, noise) = (
                event["entity_label"].as_str().unwrap(),
                event["context"]["note"].as_str().unwrap(),
            );
            ledger.arrive(
                &request.path[1..],
                label,
                request.header("webhook-id"),
                noise,
            );
            ledger.wrong.extend(
                (!request.is_signed_by("secret")).then(|| format!("{label} has a wrong signature")),
            );
            Answer::Status(200)
        });
        for name in CONSUMERS {
            let (url, paused) = (receiver.url(&format!("/{name}")), name == "late");
            let fields = json!({"name": name, "url": url, "events": "mutation.item.*", "secret": "secret", "paused": paused});
            mqhook.create_webhook(fields).await;
            Mqtt::persistent(senders.broker, name)
                .await
                .subscribe("inbound/#")
                .await;
        }
        let _eager_importer = JoinSet::from_iter([senders.clone().import("eager")]);
        Self {
            mqhook,
            senders,
            receiver,
            load: JoinSet::new(),
            _eager_importer,
            serial: 0,
        }
    }

    /// Goes on with another node of a failover group, and leaves the one so far in `other`. Senders that are running
    /// stay with that one.
    pub fn switch_to(&mut self, other: &mut Mqhook) {
        std::mem::swap(&mut self.mqhook, other);
        self.senders.broker = self.mqhook.broker;
        self.senders.ingest = self.mqhook.ingest;
        self._eager_importer = JoinSet::from_iter([self.senders.clone().import("eager")]);
    }

    /// Each sender goes on until it is refused, cut off or stopped.
    pub fn start_load(&mut self) {
        self.senders.stopping.store(false, Relaxed);
        for _ in 0..2 {
            self.serial += 1;
            self.load.spawn(
                self.senders
                    .clone()
                    .publish(format!("event{}", self.serial)),
            );
            self.load
                .spawn(self.senders.clone().push(format!("push{}", self.serial)));
        }
    }

    /// Waits until some more has been acknowledged in both directions.
    pub async fn progress(&self) {
        let before = self.acknowledged();
        until(async || {
            self.acknowledged()
                .iter()
                .zip(before)
                .all(|(&now, before)| now > before + 2)
        })
        .await;
    }

    pub async fn stop_load(&mut self) {
        self.senders.stopping.store(true, Relaxed);
        self.load_ended().await;
    }

    pub async fn load_ended(&mut self) {
        std::mem::take(&mut self.load).join_all().await;
        self.receiver.forget();
    }

    /// How many events and pushes.
    pub fn acknowledged(&self) -> [usize; 2] {
        let ledger = self.senders.ledger.lock().unwrap();
        [ledger.events.len(), ledger.pushes.len()]
    }

    pub fn refusals(&self) -> usize {
        self.senders.ledger.lock().unwrap().refusals
    }

    /// Lets all consumers take what waits for them, and says how many acknowledged messages one of them never got.
    pub async fn audit(&mut self) -> usize {
        self.mqhook
            .api("POST", "/webhooks/late/resume", Value::Null)
            .await
            .expect(200);
        let _late_importer = JoinSet::from_iter([self.senders.clone().import("late")]);
        // Brokers and sources keep their order, so these two come last.
        self.serial += 1;
        let [event, push] = ["event", "push"].map(|kind| format!("last-{kind}{}:0:0", self.serial));
        let mut client = Mqtt::connect(self.senders.broker).await;
        client
            .publish("mutation/item/update", self.senders.event(&event, ""))
            .await;
        assert!(
            self.senders
                .push_one(
                    &mut Http::connect(self.senders.ingest).await.unwrap(),
                    push.clone(),
                    ""
                )
                .await
        );
        let has_arrived = |ledger: &Ledger, label: &String| {
            CONSUMERS.iter().all(|&consumer| {
                ledger
                    .arrived
                    .contains_key(&(consumer.into(), label.clone()))
            })
        };
        until(async || {
            [&event, &push]
                .iter()
                .all(|label| has_arrived(&self.senders.ledger.lock().unwrap(), label))
        })
        .await;
        for name in CONSUMERS {
            self.mqhook
                .get_when(&format!("/webhooks/{name}"), |webhook| {
                    webhook["queued"] == 0
                })
                .await;
        }
        self.mqhook
            .api("POST", "/webhooks/late/pause", Value::Null)
            .await
            .expect(200);

        assert_eq!(
            std::fs::read_dir(self.mqhook.data_dir().join("store/blobs"))
                .unwrap()
                .count(),
            0
        );
        let ledger = self.senders.ledger.lock().unwrap();
        assert_eq!(ledger.wrong, [""; 0]);
        ledger
            .events
            .iter()
            .chain(&ledger.pushes)
            .filter(|label| !has_arrived(&ledger, label))
            .count()
    }

    /// Audits, prints the figures, and says how many were lost.
    pub async fn end(mut self, faults: &str) -> usize {
        let (lost, [events, pushes]) = (self.audit().await, self.acknowledged());
        let duplicates = self.senders.ledger.lock().unwrap().duplicates;
        println!(
            "{faults}: {events} events and {pushes} pushes acknowledged, {lost} lost, {duplicates} repeated"
        );
        lost
    }
}
