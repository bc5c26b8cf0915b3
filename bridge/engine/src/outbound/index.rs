//! Finds the webhooks that want a message, and the form in which each one gets it.

use std::{collections::BTreeMap, sync::Arc};

use mqhook_core::{
    delivery::{DeadReason, Entry, Purpose, Unsendable},
    envelope::{self, Envelope},
    event::{self, PatternIndex},
    filter_tree::FilterTree,
    hops,
    json::Object,
    message::{Message, Qos},
    time::UnixMillis,
    topic,
};
use smallvec::SmallVec;
use uuid::Uuid;

use super::{filter::Readings, route::Screened, webhook::Webhook};
use crate::ambient::new_id;

/// The webhooks, by what they want. Each is known by its place in the list that the index was made from.
#[derive(Default)]
pub struct Index {
    events: PatternIndex<usize>,
    topics: FilterTree<Vec<usize>>,
    /// The `entity_fields` of each webhook that has any.
    entity_fields: BTreeMap<usize, BTreeMap<String, Vec<String>>>,
}

/// How a webhook matches a message.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    Events,
    Topics,
}

/// The webhooks that want one message.
#[derive(Default)]
pub struct Matches {
    /// The forms of the message. Many webhooks share each one.
    pub entries: SmallVec<Entry, 1>,
    /// Each webhook's place, in ascending order, with the place of its entry.
    pub webhooks: SmallVec<(usize, usize), 4>,
}

/// A leading wildcard does not reach these, so that a webhook on `#` cannot loop or leak pushes.
fn must_be_named(topic: &str) -> bool {
    topic::is_reserved(topic) || topic.starts_with("homeassistant/device/mqhook")
}

impl Index {
    pub fn new<'a>(webhooks: impl IntoIterator<Item = &'a Webhook>) -> Self {
        let mut index = Self::default();
        for (place, webhook) in webhooks.into_iter().enumerate() {
            if !webhook.fields().entity_fields.is_empty() {
                index
                    .entity_fields
                    .insert(place, webhook.fields().entity_fields.clone());
            }
            for pattern in &webhook.fields().events {
                index.events.insert(pattern, place);
            }
            for filter in &webhook.fields().topics {
                index.topics.entry(filter).push(place);
            }
        }
        index
    }

    fn ways(&self, topic: &str, event_name: Option<&str>) -> SmallVec<(usize, Way), 4> {
        let mut ways = SmallVec::new();
        if let Some(name) = event_name {
            ways.extend(self.events.matches(name).map(|&place| (place, Way::Events)));
        }
        let by_topic =
            |places: &Vec<usize>| ways.extend(places.iter().map(|&place| (place, Way::Topics)));
        if must_be_named(topic) {
            self.topics.matches_by_name(topic, by_topic);
        } else {
            self.topics.matches(topic, by_topic);
        }
        ways.sort_unstable();
        ways
    }

    /// The places of the webhooks that want messages on `topic`, whatever their filters say. One may come twice.
    pub fn places(&self, topic: &str) -> impl Iterator<Item = usize> + use<> {
        let ways = self.ways(topic, event::name_of(topic).as_deref());
        ways.into_iter().map(|(place, _)| place)
    }

    /// `oversize` is the size of a payload that was too large to keep. Without an `id`, the message gets a new one.
    pub fn matches(
        &self,
        message: &Message,
        oversize: Option<u64>,
        id: Option<Uuid>,
        now: UnixMillis,
    ) -> Matches {
        let new_id = || id.map_or_else(new_id, |id| id.to_string());
        let name = event::name_of(&message.topic);
        let ways = self.ways(&message.topic, name.as_deref());
        let mut matches = Matches::default();
        let mut add = |payload, purpose| {
            let message = Message {
                topic: message.topic.clone(),
                payload,
                qos: Qos::AtLeastOnce,
                retain: false,
                properties: message.properties.clone(),
            };
            matches.entries.push(Entry {
                context: None,
                received_at: now,
                message,
                purpose,
            });
            matches.entries.len() - 1
        };

        let event_form = |sealed: Envelope| {
            let purpose = Purpose::Event {
                id: sealed.id.into(),
                left_out: sealed.left_out,
            };
            (sealed.json.into(), purpose)
        };
        let mut as_event = None;
        let mut is_event = false;
        // Kept only if a webhook may get a form of its own, with some of the entity.
        let mut with_entity = None;
        if oversize.is_none() && ways.iter().any(|&(_, way)| way == Way::Events) {
            let (payload, purpose) = match Object::parse(&message.payload) {
                Ok(payload) => {
                    is_event = true;
                    let name = name.as_deref().unwrap_or_default();
                    let sealed = envelope::seal(name, &payload, now, new_id);
                    if !self.entity_fields.is_empty() {
                        with_entity = envelope::entity_of(name, &payload)
                            .map(|entity| (sealed.clone(), entity));
                    }
                    event_form(sealed)
                }
                Err(cause) => (
                    message.payload.clone(),
                    Purpose::Rejected {
                        id: new_id().into(),
                        cause: cause.to_string(),
                    },
                ),
            };
            as_event = Some(add(payload, purpose));
        }
        let mut as_published = None;
        for ways in ways.chunk_by(|a, b| a.0 == b.0) {
            let (place, first_way) = ways[0];
            let has_topics = ways.iter().any(|&(_, way)| way == Way::Topics);
            // A webhook that matches both ways gets the envelope, which holds no snapshot.
            let entry = match as_event {
                Some(_)
                    if first_way == Way::Events
                        && let Some((sealed, (entity_type, entity))) = &with_entity
                        && let Some(allowed) = self
                            .entity_fields
                            .get(&place)
                            .and_then(|lists| lists.get(entity_type)) =>
                {
                    let mut sealed = sealed.clone();
                    sealed.attach_entity(&envelope::pick(entity, allowed));
                    let (payload, purpose) = event_form(sealed);
                    add(payload, purpose)
                }
                Some(entry) if first_way == Way::Events && (is_event || !has_topics) => entry,
                _ => *as_published.get_or_insert_with(|| {
                    let id = Arc::from(new_id());
                    let purpose = match oversize {
                        Some(bytes) => Purpose::Oversize { id, bytes },
                        None => Purpose::Raw { id },
                    };
                    add(message.payload.clone(), purpose)
                }),
            };
            matches.webhooks.push((place, entry));
        }
        matches
    }
}

/// Evaluates a webhook's filters on a new entry, if it has any. An error makes the entry a dead letter at once.
pub fn screen(webhook: &Webhook, entry: &Entry) -> Screened {
    let readings = webhook.read_filters(entry)?;
    let is_looping = hops::of(&entry.message).is_some_and(|hops| hops >= hops::LIMIT);
    if is_looping && readings.as_ref().and_then(Readings::dropped_by).is_none() {
        let error = format!(
            "it has passed through mqhook {} times, so it is in a loop; check that the webhook's URL or reply_to does not lead back to a topic that it listens to",
            hops::LIMIT
        );
        return Err(Unsendable {
            reason: DeadReason::Loop,
            error,
        });
    }
    Ok(readings)
}
