//! Reads what is queued: the entries that are pending, and those that wait for a retry.

use mqhook_core::delivery::{Entry, Retry};

use crate::{
    error::Result,
    failures::{Failure, fresh_retry},
    numbers::Set,
    page::{Body, Stored},
    queue::Queue,
};

/// An entry that has not been finished, given up or purged.
pub struct Queued {
    pub number: u64,
    /// A large payload is empty here until [`Reader::load_payload`] has read it.
    pub entry: Entry,
    /// The length of the payload, loaded or not.
    pub payload_len: usize,
    /// Its earlier attempts, if it has failed before or has been replayed.
    pub retry: Option<Box<Retry>>,
    /// Where a large payload is.
    body: Option<Body>,
}

/// It sees each commit that has resolved. It keeps nothing in memory itself, since all readers share one cache.
pub struct Reader {
    queue: Queue,
}

impl Queue {
    pub fn reader(&self) -> Reader {
        Reader {
            queue: self.clone(),
        }
    }
}

impl Reader {
    /// The queued entry with the lowest number from `number` on.
    pub fn first_from(&mut self, mut number: u64) -> Result<Option<Queued>> {
        loop {
            let Some(next) = self.queue.view.borrow().sets[Set::Queued].first_from(number) else {
                return Ok(None);
            };
            if let Some(queued) = self.get(next)? {
                return Ok(Some(queued));
            }
            number = next + 1;
        }
    }

    /// The entry with this number, if it is queued.
    pub fn get(&mut self, number: u64) -> Result<Option<Queued>> {
        let view = self.queue.view.borrow();
        if !view.sets[Set::Queued].contains(number) {
            return Ok(None);
        }
        let is_retrying = view.sets[Set::Retrying].contains(number);
        drop(view);
        let Some(Stored { body, entry }) = self.queue.consume(number)? else {
            return Ok(None);
        };
        let mut retry = None;
        if is_retrying {
            let stand_in = || fresh_retry(entry.received_at);
            retry = self
                .queue
                .content
                .failure(Failure::Retry, self.queue.id, number, stand_in)?
                .map(Box::new);
            // A commit that has yet to resolve has ended it.
            if retry.is_none() {
                return Ok(None);
            }
        }
        let payload_len = body.map_or(entry.message.payload.len(), |body| body.length as usize);
        Ok(Some(Queued {
            number,
            entry,
            payload_len,
            retry,
            body,
        }))
    }

    /// Makes sure that `queued` has its payload. Gives `false` if it was purged or lost meanwhile.
    pub fn load_payload(&mut self, queued: &mut Queued) -> Result<bool> {
        if queued.entry.message.payload.len() == queued.payload_len {
            return Ok(true);
        }
        let is_queued = self.queue.view.borrow().sets[Set::Queued].contains(queued.number);
        if is_queued
            && let Some(body) = queued.body
            && let Some(payload) = self
                .queue
                .content
                .body(self.queue.id, queued.number, body)?
        {
            queued.entry.message.payload = payload;
            return Ok(true);
        }
        Ok(false)
    }

    /// Waits for a commit that changes the queue. One since the last wait counts.
    pub async fn changed(&mut self) {
        self.queue.changed().await;
    }
}
