//! Decides what to store for each message from the broker, and under which id.

use std::{sync::Arc, time::Instant};

use mqhook_broker::SizedWrite;
use mqhook_client::{Arrival, Capabilities, Version};
use mqhook_core::topic::Filter;
use tokio::sync::watch;

use super::{copies::Copies, dots::Dots, redeliveries::Redeliveries, shared::Shared};
use crate::{ambient::now, intake::Intake};

pub struct Admission {
    pub redeliveries: Redeliveries,
    shared: Arc<Shared>,
    pub intake: Arc<dyn Intake>,
    wanted: watch::Receiver<Vec<Filter>>,
    version: Version,
    copies: Copies,
    dots: Dots,
}

impl Admission {
    pub fn new(shared: Arc<Shared>, intake: Arc<dyn Intake>) -> Self {
        Self {
            redeliveries: Redeliveries::default(),
            wanted: shared.wanted.subscribe(),
            shared,
            intake,
            version: Version::V5,
            copies: Copies::new(&[]),
            dots: Dots::new(&[]),
        }
    }

    pub fn connected(&mut self, broker: &Capabilities) {
        self.version = broker.version;
        self.redeliveries.connected(now());
        // What the last connection brought says nothing about which messages on this one are copies.
        self.wanted.mark_changed();
    }

    /// Takes up a change to the webhooks' filters.
    pub fn refresh(&mut self) {
        if self.wanted.has_changed().unwrap_or(false) {
            let wanted = self.wanted.borrow_and_update();
            self.copies = Copies::new(&wanted);
            self.dots = Dots::new(&wanted);
        }
    }

    /// What to store for an arrival, if anything.
    pub fn accept(&mut self, arrival: Arrival) -> Option<SizedWrite> {
        let Arrival {
            mut message,
            oversize,
            subscription_id,
            is_redelivery,
            ack,
        } = arrival;
        let Shared {
            mark,
            incidents,
            echoes,
            ..
        } = &*self.shared;
        // The retain flag is set only on a replay, which is no event.
        if message.retain {
            incidents.count("retained_replay_skipped", 1);
            tracing::debug!(topic = ?message.topic, "skipped the replay of a retained message");
            return None;
        }
        if let Some(topic) = self.dots.restore(&message.topic) {
            message.topic = topic.into();
        }
        if self.version == Version::V311 {
            message.properties = echoes.lock().take(&message, Instant::now());
        }
        if message
            .properties
            .as_ref()
            .is_some_and(|properties| properties.user.contains(mark))
        {
            return None;
        }
        if subscription_id.is_some_and(|id| self.copies.is_copy(&message, id)) {
            incidents.count("overlap_copy_skipped", 1);
            tracing::debug!(topic = ?message.topic, "skipped a copy that an overlapping subscription brought");
            return None;
        }
        let bytes = oversize.unwrap_or(message.payload.len() as u64);
        tracing::debug!(topic = ?message.topic, bytes, "a message came from the broker");
        if oversize.is_some() {
            incidents.count("broker_message_oversize", 1);
        }
        let identity = ack.map(|ack| {
            self.redeliveries
                .identify(&message, ack.packet_id, is_redelivery)
        });
        let id = identity.as_ref().map(|identity| identity.id);
        let write = self.intake.accept_external(&message, oversize, id, now())?;
        if let Some(identity) = identity {
            if identity.is_repeat() {
                incidents.count("broker_redelivery", 1);
            }
            self.redeliveries.remember(identity);
        }
        Some(write)
    }
}
