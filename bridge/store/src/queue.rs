//! A queue as those see it who do not write. [`crate::Reader`], [`crate::Cursor`] and [`Queue::records`] read its entries.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use mqhook_core::time::UnixMillis;
use tokio::sync::watch;

use crate::{
    content::Content,
    error::Result,
    keys::{QueueId, Table},
    ledger::Ledger,
    numbers::Set,
    page::{LARGEST_INLINE, Stored},
    txn::Mark,
    view::{Standing, View},
};

/// Reads a queue. It sees each commit that has resolved.
#[derive(Clone)]
pub struct Queue {
    pub(crate) id: QueueId,
    pub(crate) content: Arc<Content>,
    pub(crate) view: watch::Receiver<View>,
    pub(crate) standing: Arc<Standing>,
}

impl Queue {
    pub fn id(&self) -> QueueId {
        self.id
    }

    pub fn ledger(&self) -> Ledger {
        self.view.borrow().ledger.clone()
    }

    /// Whether room is short and this queue holds more than a fair share of it. It should then be given nothing new.
    pub fn is_over_share(&self) -> bool {
        self.standing.is_over.load(Relaxed)
    }

    /// How long until the queue is over its share, at its recent growth. `None` if it is not growing.
    pub fn time_left(&self) -> Option<Duration> {
        *self.standing.time_left.lock()
    }

    /// By how many bytes a second [`Ledger::held_bytes`] has grown over the last five to ten minutes. It is zero if
    /// the queue has shrunk, or is over its share.
    pub fn growth(&self) -> f64 {
        *self.standing.growth.lock()
    }

    /// When the queue received its newest entry. `None` if it has no entry left.
    pub fn last_received(&self) -> Result<Option<UnixMillis>> {
        let view = self.view.borrow();
        Ok(view
            .sets
            .first_from(&Set::KEPT, 0)
            .map(|_| view.ledger.last_received))
    }

    pub fn mark(&self, scope: &str, key: &str) -> Result<Option<Mark>> {
        self.content
            .disk
            .decode(&Table::Marks.of(self.id).scoped(scope, key))
    }

    /// An entry without its large payload, unless it has just been removed, or is damaged.
    pub(crate) fn stored(&self, number: u64) -> Result<Option<Stored>> {
        let stored = self.content.stored(self.id, number)?;
        stored.map_or(Ok(None), |stored| self.with_small_body(number, stored))
    }

    /// As [`Self::stored`], for the queue's consumer.
    pub(crate) fn consume(&self, number: u64) -> Result<Option<Stored>> {
        let fresh = self.view.borrow().fresh.lock().take(number);
        match fresh {
            Some(stored) => self.with_small_body(number, stored),
            None => self.stored(number),
        }
    }

    /// Reads a payload that is stored apart only because many queues share it.
    pub(crate) fn with_small_body(&self, number: u64, stored: Stored) -> Result<Option<Stored>> {
        if stored
            .body
            .is_none_or(|body| body.length > LARGEST_INLINE as u64)
        {
            return Ok(Some(stored));
        }
        let entry = self.content.load(self.id, number, stored)?;
        Ok(entry.map(|entry| Stored { body: None, entry }))
    }

    /// When the first of its queued entries was received.
    pub fn oldest_queued(&self) -> Result<Option<UnixMillis>> {
        let first = self.view.borrow().sets[Set::Queued].first_from(0);
        let stored = first.map(|number| self.stored(number)).transpose()?;
        Ok(stored.flatten().map(|stored| stored.entry.received_at))
    }

    /// Waits for a commit that changes the queue. One since the last wait counts.
    pub(crate) async fn changed(&mut self) {
        if self.view.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
