//! Events and messages from programs that speak only HTTP.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use mqhook_core::{
    envelope, event,
    json::Object,
    message::{Message, Properties},
    revision::{Fingerprint, Occurrence},
    topic::{self, Filter},
};
use mqhook_store::{DedupKey, Store};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::time::timeout;
use utoipa::ToSchema;

use super::{
    deliveries::PayloadView,
    error::{Error, Result},
    explain::Explain,
    page::{Page, Paging},
};
use crate::{
    ambient::{new_id, now},
    bus::Bus,
    intake::Intake,
    outbound::dispatcher::Dispatcher,
    outbox::{self, Outbox},
};

const MAX_PAYLOAD: usize = 1 << 20;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Emitted {
    pub id: String,
    /// Whether an event with this id came before. It is then not published again.
    pub duplicate: bool,
    /// The names of the fields that an envelope has no place for.
    pub left_out: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Publish {
    #[schema(examples("home/mode"))]
    pub topic: String,
    /// A string stands for its content, and any other JSON for its own text.
    #[schema(value_type = Value, required = false)]
    pub payload: Option<Box<RawValue>>,
    /// For bytes that are not text, in place of `payload`.
    pub payload_base64: Option<String>,
    #[serde(default)]
    pub retain: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RetainedMessage {
    pub topic: String,
    #[serde(flatten)]
    pub payload: PayloadView,
}

pub struct Messages {
    pub(crate) store: Store,
    pub(crate) dispatcher: Dispatcher,
    pub(crate) notices: Arc<Outbox>,
    pub(crate) bus: Bus,
}

/// `trace` has the request's W3C Trace Context headers.
fn traced(message: Message, trace: Vec<(String, String)>) -> Message {
    let properties = (!trace.is_empty()).then(|| {
        Properties {
            user: trace,
            ..Properties::default()
        }
        .into()
    });
    Message {
        properties,
        ..message
    }
}

impl Messages {
    /// Resolves once the event is on disk.
    pub async fn emit(&self, json: &[u8], trace: Vec<(String, String)>) -> Result<Emitted> {
        let given =
            Object::parse(json).map_err(|cause| Error::invalid(format!("the body {cause}")))?;
        let name = given.get("event").and_then(|name| name.text());
        let name = name.ok_or_else(|| {
            Error::field("event", "it is needed, such as \"notify.job_completed\"")
        })?;
        let topic = event::topic_to_emit(&name).map_err(|cause| Error::field("event", cause))?;
        let mut sealed = envelope::seal(&topic.replace('/', "."), &given, now(), new_id);
        if sealed.left_out.iter().any(|field| field == "id") {
            return Err(Error::field(
                "id",
                "it is text or a number of 1 to 256 bytes",
            ));
        }
        if let Some(entity) = given
            .get(envelope::ENTITY)
            .filter(|entity| entity.object().is_some())
        {
            sealed.attach_entity(entity.source().as_bytes());
        }
        let key = given
            .get("id")
            .map(|_| DedupKey::new(self.notices.queue.id(), "event", &sealed.id));
        let duplicate = self
            .store(traced(Message::new(topic, sealed.json), trace), key)
            .await?;
        Ok(Emitted {
            id: sealed.id,
            duplicate,
            left_out: sealed.left_out,
        })
    }

    /// Resolves once the message is on disk.
    pub async fn publish(&self, publish: Publish, trace: Vec<(String, String)>) -> Result<()> {
        let Publish {
            topic,
            payload,
            payload_base64,
            retain,
        } = publish;
        if payload.is_some() && payload_base64.is_some() {
            return Err(Error::field(
                "payload_base64",
                "give it or payload, not both",
            ));
        }
        let mut message = Message {
            retain,
            ..Explain { topic, payload }.into_message()?
        };
        if let Some(encoded) = payload_base64 {
            let bytes = STANDARD.decode(encoded.trim());
            message.payload = bytes
                .map_err(|_| Error::field("payload_base64", "it is not base64"))?
                .into();
        }
        if topic::is_reserved(&message.topic) || message.topic.starts_with('$') {
            return Err(Error::field(
                "topic",
                "only mqhook or the broker may publish there",
            ));
        }
        if retain
            && self
                .bus
                .embedded()
                .is_some_and(|broker| !broker.can_retain(&message))
        {
            return Err(Error::NoRoom(
                "there is no room for another retained message".into(),
            ));
        }
        self.store(traced(message, trace), None).await.map(drop)
    }

    /// Says whether `key` has been seen before, in which case nothing is stored.
    async fn store(&self, message: Message, key: Option<DedupKey>) -> Result<bool> {
        if message.payload.len() > MAX_PAYLOAD {
            return Err(Error::invalid("the message has over 1 MiB"));
        } else if self.notices.queue.is_over_share() {
            return Err(Error::NoRoom(
                "too many messages wait for the broker".into(),
            ));
        } else if !self.dispatcher.has_room(&message) {
            return Err(Error::NoRoom(
                "a webhook that wants it is full; let its queue drain, or purge it".into(),
            ));
        }
        let now = now();
        let for_webhooks = self.dispatcher.prepare(&message, now);
        let publish = outbox::announce(self.notices.queue.id(), for_webhooks, message, now);
        let occurrence = Occurrence {
            fingerprint: Fingerprint::default(),
            signed_at: now.seconds(),
            tolerance: None,
        };
        let publish_once = outbox::unless_seen(key, occurrence, publish);
        Ok(self.store.admit(publish_once).await?)
    }

    /// In the order of their topics.
    pub async fn retained(&self, filter: Filter, paging: Paging) -> Result<Page<RetainedMessage>> {
        // What was just published is on its way to the broker.
        timeout(Duration::from_secs(1), self.notices.emptied())
            .await
            .ok();
        let (after, limit) = (paging.cursor.as_deref(), paging.limit());
        let mut messages = match &self.bus {
            Bus::Embedded(broker, _) => broker.retained(&filter, after, limit + 2),
            Bus::External(external) => external
                .retained(&[filter])
                .await
                .map_err(Error::Unavailable)?,
        };
        messages.retain(|message| Some(&*message.topic) > after);
        let next = (messages.len() > limit).then(|| messages[limit - 1].topic.to_string());
        let view = |message: &Message| RetainedMessage {
            topic: message.topic.to_string(),
            payload: PayloadView::of(&message.payload),
        };
        Ok(Page {
            items: messages.iter().take(limit).map(view).collect(),
            next,
        })
    }
}
