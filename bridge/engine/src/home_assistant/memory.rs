//! What Home Assistant has been told, as it is stored.

use std::collections::{BTreeMap, BTreeSet};

use mqhook_core::name::Name;
use mqhook_store::Document;
use serde::{Deserialize, Serialize};

use super::occurrence::{EventEntity, UNTYPED_PUSH};
use crate::{ambient::new_id, inbound::definition::Payload};

/// The type under which an event fires if its own cannot be declared.
const OTHER: &str = "other";
const MAX_TYPES: usize = 256;
const MAX_TYPE_LENGTH: usize = 100;

/// The event types that one entity declares.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct EventTypes(BTreeSet<String>);

impl EventTypes {
    fn starting_with(types: &[&str]) -> Self {
        Self(types.iter().chain(&[OTHER]).map(|&event_type| event_type.into()).collect())
    }

    /// Gives whether it is new, and there was room for it.
    pub fn learn(&mut self, event_type: &str) -> bool {
        self.0.len() < MAX_TYPES && event_type.len() <= MAX_TYPE_LENGTH && self.0.insert(event_type.into())
    }

    pub fn declared<'a>(&self, event_type: &'a str) -> &'a str {
        if self.0.contains(event_type) { event_type } else { OTHER }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// The discovery topics on which the broker may retain something.
    pub topics: BTreeSet<String>,
    /// Whether Home Assistant is a client of the embedded broker, so that it can be expected back after a restart.
    pub has_audience: bool,
    pub notifications: EventTypes,
    pub mutations: EventTypes,
    pub sources: BTreeMap<Name, EventTypes>,
    /// The payload of each webhook's next press.
    pub buttons: BTreeMap<Name, String>,
}

impl Document for Memory {
    const KIND: &str = "home_assistant";
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            topics: BTreeSet::new(),
            has_audience: false,
            notifications: EventTypes::starting_with(&["job_completed", "reward_claimed"]),
            mutations: EventTypes::starting_with(&[]),
            sources: BTreeMap::new(),
            buttons: BTreeMap::new(),
        }
    }
}

impl Memory {
    /// `None` for a source that is not ours.
    pub fn types_of(&mut self, entity: &EventEntity) -> Option<&mut EventTypes> {
        match entity {
            EventEntity::Notifications => Some(&mut self.notifications),
            EventEntity::Mutations => Some(&mut self.mutations),
            EventEntity::Source(name) => self.sources.get_mut(name),
        }
    }

    /// Keeps a button for each of `webhooks` and no other. Gives whether that changed anything.
    pub fn follow_webhooks(&mut self, webhooks: impl Iterator<Item = Name>) -> bool {
        follow(&mut self.buttons, webhooks.map(|name| (name, ())).collect(), |()| new_id())
    }

    pub fn follow_sources(&mut self, sources: BTreeMap<Name, Payload>) -> bool {
        follow(&mut self.sources, sources, |payload| {
            EventTypes::starting_with(&[if payload == Payload::Batch { "batch" } else { UNTYPED_PUSH }])
        })
    }

    /// Gives the webhook whose button has `payload`, which then has another.
    pub fn spend(&mut self, payload: &str) -> Option<Name> {
        let (name, next) = self.buttons.iter_mut().find(|(_, next)| *next == payload)?;
        *next = new_id();
        Some(name.clone())
    }
}

fn follow<T, U>(kept: &mut BTreeMap<Name, T>, current: BTreeMap<Name, U>, new: impl Fn(U) -> T) -> bool {
    let differs = !kept.keys().eq(current.keys());
    if differs {
        kept.retain(|name, _| current.contains_key(name));
        current.into_iter().for_each(|(name, seed)| _ = kept.entry(name).or_insert_with(|| new(seed)));
    }
    differs
}
