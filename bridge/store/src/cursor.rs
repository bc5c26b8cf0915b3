//! Hands out a queue's pending entries, oldest first.

use mqhook_core::{delivery::Entry, time::UnixMillis};

use crate::{error::Result, numbers::Set, page::Stored, queue::Queue};

/// An entry that is handed out and never settled is handed out again by the next cursor.
pub struct Cursor {
    queue: Queue,
    position: u64,
    /// The entry at `position`, if it has been read.
    next: Option<Stored>,
}

impl Queue {
    /// Starts at the oldest pending entry.
    pub fn cursor(&self) -> Cursor {
        Cursor {
            queue: self.clone(),
            position: 0,
            next: None,
        }
    }
}

impl Cursor {
    /// When the entry that [`Self::take`] would give was received.
    pub fn peek(&mut self) -> Result<Option<UnixMillis>> {
        loop {
            let view = self.queue.view.borrow();
            let mut queued = view.sets[Set::Queued].iter_from(self.position);
            let pending = queued.find(|&number| !view.sets[Set::Retrying].contains(number));
            let wanted = pending.unwrap_or(view.ledger.received());
            drop(queued);
            drop(view);
            if wanted != self.position {
                self.position = wanted;
                self.next = None;
            }
            if pending.is_none() {
                return Ok(None);
            }
            if self.next.is_none() {
                self.next = self.queue.consume(wanted)?;
            }
            match &self.next {
                Some(stored) => return Ok(Some(stored.entry.received_at)),
                None => self.position += 1,
            }
        }
    }

    /// The number of the next entry, once [`Self::peek`] has found one.
    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn take(&mut self) -> Result<Option<(u64, Entry)>> {
        while self.peek()?.is_some()
            && let Some(stored) = self.next.take()
        {
            let number = self.position;
            let entry = self.queue.content.load(self.queue.id, number, stored)?;
            self.position += 1;
            if let Some(entry) = entry {
                return Ok(Some((number, entry)));
            }
        }
        Ok(None)
    }

    /// Waits for a commit that changes the queue. One since the last wait counts.
    pub async fn changed(&mut self) {
        self.queue.changed().await;
    }
}
