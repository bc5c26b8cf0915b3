//! Retained messages under `mqhook/` that tell `mosquitto_sub` how things stand. They are published when they change.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use mqhook_core::message::Message;
use mqhook_engine::{
    Engine,
    control::{SourceHealth, WebhookHealth},
    now,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

const INTERVAL: Duration = Duration::from_secs(1);
const AFTER_REFUSAL: Duration = Duration::from_secs(5);

pub struct HealthReporter {
    task: AbortOnDropHandle<()>,
    refusal: Arc<Mutex<Option<String>>>,
}

impl HealthReporter {
    pub fn start(engine: Arc<Engine>) -> Self {
        let refusal = Arc::new(Mutex::default());
        let task = tokio::spawn(report(engine, refusal.clone()));
        Self {
            task: AbortOnDropHandle::new(task),
            refusal,
        }
    }

    pub fn stop(&self) {
        self.task.abort();
    }

    /// Why the broker did not take the last report, if it did not.
    pub fn refusal(&self) -> Option<String> {
        self.refusal.lock().clone()
    }
}

/// The payload of each health topic.
fn read(engine: &Engine) -> BTreeMap<String, Value> {
    let mut health = BTreeMap::new();
    for webhook in engine.outbound.all() {
        let topic = engine.bus.health_topic("webhook", &webhook.name());
        health.insert(topic, json!(WebhookHealth::of(&webhook)));
    }
    for source in engine.inbound.all() {
        let topic = engine
            .bus
            .health_topic("source", &source.definition().stored.fields.name);
        health.insert(topic, json!(SourceHealth::of(&source)));
    }
    health
}

async fn report(engine: Arc<Engine>, refusal: Arc<Mutex<Option<String>>>) {
    let earlier = engine.earlier_health_topics.iter();
    let mut published = BTreeMap::from_iter(earlier.map(|topic| (topic.clone(), Value::Null)));
    let mut reconnects = engine.bus.reconnects();
    let mut repeats_all = true;
    loop {
        repeats_all |= reconnects.happened();
        let current = read(&engine);
        let gone = published
            .keys()
            .filter(|topic| !current.contains_key(*topic));
        let mut messages = Vec::from_iter(gone.map(|topic| Message::new(&**topic, "").retained()));
        for (topic, health) in &current {
            let before = published.get(topic).filter(|before| !before.is_null());
            if before == Some(health) && !repeats_all {
                continue;
            }
            let message = Message::new(&**topic, health.to_string()).retained();
            // Webhooks hear only of a new state. A count would change because they heard of it, without end.
            if before.is_some_and(|before| before["state"] != health["state"])
                && let Some(write) = engine.outbound.dispatcher.accept_what_fits(&message, now())
            {
                drop(engine.store.admit(write));
            }
            messages.push(message);
        }
        if repeats_all {
            messages.push(engine.bus.status_message("online"));
        }
        let refused = engine.bus.publish(messages).await.err();
        published = current;
        repeats_all = refused.is_some();
        *refusal.lock() = refused.map(|refused| refused.to_string());
        tokio::time::sleep(if repeats_all { AFTER_REFUSAL } else { INTERVAL }).await;
    }
}
