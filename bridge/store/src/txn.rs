//! What a commit can do. Its reads see the writes before it, also those of its own group.

use std::{collections::HashMap, sync::Arc, time::SystemTime};

use bytes::Bytes;
use mqhook_core::{
    delivery::{Entry, Stamp},
    message::Message,
    revision::Fingerprint,
    time::UnixMillis,
};
use serde::{Deserialize, Serialize};

use crate::{
    content::Content,
    disk::{Committer, Room, compressed_size},
    document::{Document, StoredDocument},
    error::{Full, Result},
    fresh::{FRESH_BYTES, FreshEntry},
    ids::IdIndex,
    keys::{Key, QueueId, Table, document_key},
    ledger::{Ledger, Purpose, Weight},
    numbers::Set,
    page::{Body, LARGEST_INLINE, Page, Record, Stored, push_record},
    state::{OpenPage, QueueState, State},
};

/// A smaller payload is cheaper to copy into each queue, however many get it.
const SMALLEST_SHARED: usize = 1 << 10;
/// A page takes no further entry once it has this weight.
const FULL_PAGE: Weight = Weight {
    packed: 31 << 10,
    bodies: 1 << 20,
};

/// What a webhook's filter remembers under one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub at: UnixMillis,
    pub value: Fingerprint,
}

/// Writes that are planned on one thread, and join a commit on the writer's.
pub type Write = Box<dyn FnOnce(&mut Txn) -> Result<()> + Send>;

/// A group of writes. An operation on a queue that has been dropped does nothing.
pub struct Txn<'a> {
    pub(crate) committer: &'a mut Committer,
    pub(crate) state: &'a mut State,
    pub(crate) content: &'a Content,
    pub(crate) room: Room,
    pub(crate) full: Option<Full>,
    pub(crate) now: UnixMillis,
    /// How many losses the group has recorded.
    pub(crate) new_losses: u64,
    /// Where records are encoded.
    pub(crate) scratch: Vec<u8>,
    /// The page that was read last, since the next entry wanted is usually on it.
    last_page: Option<(QueueId, Arc<Page>)>,
    /// The bodies that this group has stored, by where their bytes are in memory. Holding the bytes keeps that unique.
    new_bodies: HashMap<(usize, usize), (Body, Bytes)>,
    /// The payload that was last copied into a queue, and how many bytes its copies take.
    copied: (Bytes, usize),
}

impl<'a> Txn<'a> {
    pub(crate) fn new(
        committer: &'a mut Committer,
        state: &'a mut State,
        content: &'a Content,
    ) -> Self {
        Self {
            committer,
            state,
            content,
            room: Room::default(),
            full: None,
            now: SystemTime::now().into(),
            new_losses: 0,
            copied: Default::default(),
            scratch: Vec::new(),
            last_page: None,
            new_bodies: HashMap::new(),
        }
    }

    /// Says that the writes so far make sense without those that follow, so that a crash may keep only these.
    ///
    /// A commit that stores many messages calls it after each, so that its memory stays bounded however many queues
    /// get them.
    pub fn allow_split(&mut self) -> Result<()> {
        if self.committer.unsynced_bytes() >= self.committer.sizes.round {
            self.state.save(self.committer)?;
            self.committer.end_round(self.room)?;
            self.new_bodies.clear();
        }
        Ok(())
    }

    pub fn ledger(&self, queue: QueueId) -> Option<&Ledger> {
        self.state.get(queue).map(|queue| &queue.ledger)
    }

    pub fn create_queue(&mut self, purpose: Purpose) -> QueueId {
        let queue = QueueId(self.state.last_queue + 1);
        self.open_queue(queue, Ledger::new(purpose));
        queue
    }

    pub(crate) fn open_queue(&mut self, queue: QueueId, ledger: Ledger) {
        self.state.last_queue = self.state.last_queue.max(queue.0);
        self.committer.put(
            Table::LastQueue.key(),
            Bytes::copy_from_slice(&self.state.last_queue.to_be_bytes()),
        );
        self.state.queues.insert(queue, QueueState::new(ledger));
        self.state.touch(queue);
    }

    /// Ends a queue, with all that is in it or was seen through it.
    pub fn drop_queue(&mut self, queue: QueueId) {
        if let Some(queue) = self.state.get_mut(queue) {
            queue.ledger = Ledger::new(Purpose::Dropped);
            for set in Set::ALL {
                queue.sets[set].clear();
            }
        }
    }

    /// Adds an entry to the end of a queue, and gives its number.
    pub fn append(&mut self, queue: QueueId, mut entry: Entry) -> Result<Option<u64>> {
        let Some(number) = self.ledger(queue).map(Ledger::received) else {
            return Ok(None);
        };
        if let Some(id) = entry.purpose.event_id() {
            if IdIndex::starts_chunk(number) {
                let first_kept = self.first_in(queue, &Set::KEPT, 0).unwrap_or(number);
                self.content.ids.forget_below(queue, first_kept);
            }
            self.content.ids.insert(queue, number, id);
        }
        let mut body = None;
        if self.is_worth_sharing(&entry.message.payload) {
            let payload = std::mem::take(&mut entry.message.payload);
            let place = (payload.as_ptr().addr(), payload.len());
            body = Some(match self.new_bodies.get(&place) {
                Some(&(known, _)) => self.share_body(known)?,
                None => {
                    let new = self.put_body((queue, number), payload.clone());
                    self.new_bodies.insert(place, (new, payload));
                    new
                }
            });
        }
        self.push(queue, number, Stored { body, entry }, true)?;
        Ok(Some(number))
    }

    /// Whether a payload is large, or has been given to so many queues in a row that its copies are.
    fn is_worth_sharing(&mut self, payload: &Bytes) -> bool {
        if payload.len() < SMALLEST_SHARED {
            return false;
        }
        if !std::ptr::eq(&raw const *self.copied.0, &raw const **payload) {
            self.copied = (payload.clone(), 0);
        }
        self.copied.1 += payload.len();
        payload.len() > LARGEST_INLINE || self.copied.1 > 2 * LARGEST_INLINE
    }

    /// Adds an entry to the queue's open page. Its number is higher than any on that page.
    pub(crate) fn push(
        &mut self,
        id: QueueId,
        number: u64,
        stored: Stored,
        is_queued: bool,
    ) -> Result<()> {
        let has_fresh_room = self.state.fresh_bytes < FRESH_BYTES;
        let Some(queue) = self.state.get_mut(id) else {
            return Ok(());
        };
        self.scratch.clear();
        push_record(&mut self.scratch, number, &stored)?;
        let weight = Weight {
            packed: self.scratch.len() as u64,
            bodies: stored.body.map_or(0, |body| body.size),
        };

        let round = self.committer.round_id();
        queue.open_page.take_if(|page| {
            page.round != round
                || page.weight.packed >= FULL_PAGE.packed
                || page.weight.bodies >= FULL_PAGE.bodies
        });
        let page = queue.open_page.get_or_insert_with(|| OpenPage {
            key: Table::Log.of(id).number(number),
            round,
            weight: Weight::default(),
        });
        page.weight.add(weight);
        self.committer.append(&page.key, &self.scratch);

        queue.ledger.received = queue.ledger.received.max(number + 1);
        queue.ledger.last_received = stored.entry.received_at;
        if is_queued {
            queue.set(Set::Queued, number, true);
            queue.ledger.held.add(weight);
            if has_fresh_room {
                let bytes = self.scratch.len() + size_of::<FreshEntry>();
                queue.fresh.push(FreshEntry {
                    number,
                    stored,
                    bytes,
                });
                self.state.fresh_bytes += bytes;
            }
        }
        Ok(())
    }

    /// Makes the queue's next entry begin a page.
    pub(crate) fn close_page(&mut self, queue: QueueId) {
        if let Some(queue) = self.state.get_mut(queue) {
            queue.open_page = None;
        }
    }

    pub(crate) fn put_body(&mut self, id: (QueueId, u64), payload: Bytes) -> Body {
        let body = Body {
            id,
            length: payload.len() as u64,
            size: compressed_size(&payload) as u64,
        };
        self.committer.put(body.key(Table::Bodies), payload);
        body
    }

    fn body_uses(&self, body: Body) -> Result<u64> {
        Ok(self
            .content
            .disk
            .decode(&body.key(Table::BodyUses))?
            .unwrap_or(1))
    }

    /// Counts one more entry that refers to `body`.
    pub(crate) fn share_body(&mut self, body: Body) -> Result<Body> {
        let uses = self.body_uses(body)? + 1;
        self.committer
            .encode(body.key(Table::BodyUses), &uses)
            .map(|()| body)
    }

    pub(crate) fn release_body(&mut self, body: Body) -> Result<()> {
        match self.body_uses(body)? {
            1 => {
                self.committer.remove(body.key(Table::Bodies), body.size);
                self.new_bodies.retain(|_, (known, _)| known.id != body.id);
            }
            2 => self.committer.remove(body.key(Table::BodyUses), 0),
            uses => self
                .committer
                .encode(body.key(Table::BodyUses), &(uses - 1))?,
        }
        Ok(())
    }

    /// Looks at the record of an entry, unless that is gone or damaged.
    pub(crate) fn inspect<T>(
        &mut self,
        queue: QueueId,
        number: u64,
        look: impl FnOnce(Record) -> Result<T>,
    ) -> Result<Option<T>> {
        if !self
            .last_page
            .as_ref()
            .is_some_and(|(known, page)| *known == queue && page.get(number).is_some())
        {
            self.last_page = self.content.page(queue, number)?.map(|page| (queue, page));
        }
        let record = self
            .last_page
            .as_ref()
            .and_then(|(_, page)| page.get(number));
        record.map(look).transpose()
    }

    /// An entry that is queued, a dead letter, or in the history.
    pub fn entry(&mut self, queue: QueueId, number: u64) -> Result<Option<Entry>> {
        if !self.is_in(queue, &Set::KEPT, number) {
            return Ok(None);
        }
        match self.inspect(queue, number, |record| record.decode())? {
            Some(stored) => self.content.load(queue, number, stored),
            None => Ok(None),
        }
    }

    pub(crate) fn is_in(&self, queue: QueueId, sets: &[Set], number: u64) -> bool {
        self.state
            .get(queue)
            .is_some_and(|queue| queue.sets.any_has(sets, number))
    }

    pub(crate) fn first_in(&self, queue: QueueId, sets: &[Set], from: u64) -> Option<u64> {
        self.state.get(queue)?.sets.first_from(sets, from)
    }

    /// Puts an entry into a set or takes it out, and says whether that was a change.
    pub(crate) fn set(&mut self, queue: QueueId, set: Set, number: u64, is_in: bool) -> bool {
        self.state
            .get_mut(queue)
            .is_some_and(|queue| queue.set(set, number, is_in))
    }

    pub fn set_stamp(&mut self, queue: QueueId, stamp: Stamp) {
        if let Some(queue) = self.state.get_mut(queue) {
            queue.ledger.stamp = stamp;
        }
    }

    pub fn mark(&self, queue: QueueId, scope: &str, key: &str) -> Result<Option<Mark>> {
        self.content
            .disk
            .decode(&Table::Marks.of(queue).scoped(scope, key))
    }

    pub fn set_mark(&mut self, queue: QueueId, scope: &str, key: &str, mark: Mark) -> Result<()> {
        self.put_mark(Table::Marks.of(queue).scoped(scope, key), mark)
    }

    pub(crate) fn put_mark(&mut self, key: Key, mark: Mark) -> Result<()> {
        if self.state.get(key.queue()).is_none() {
            return Ok(());
        }
        if self.content.disk.get(&key)?.is_none()
            && let Some(queue) = self.state.get_mut(key.queue())
        {
            queue.ledger.marks += 1;
        }
        self.committer.encode(key, &mark)
    }

    /// Makes `message` the retained message of its topic. An empty payload leaves the topic with none.
    pub fn retain(&mut self, message: &Message) -> Result<()> {
        let key = Table::Retained.key().hash(&message.topic);
        if !message.payload.is_empty() {
            return self.committer.encode(key, message);
        }
        self.remove_if_there(key)
    }

    pub fn put_document<D: Document>(&mut self, name: &str, document: &D) -> Result<()> {
        self.put_stored_document(&StoredDocument::new(name, document)?)
    }

    pub(crate) fn put_stored_document(&mut self, document: &StoredDocument) -> Result<()> {
        self.committer
            .encode(document_key(&document.kind).hash(&document.name), document)
    }

    pub fn remove_document<D: Document>(&mut self, name: &str) -> Result<()> {
        self.remove_if_there(document_key(D::KIND).hash(name))
    }

    pub(crate) fn remove_if_there(&mut self, key: Key) -> Result<()> {
        if let Some(length) = self.content.disk.length(&key)? {
            self.committer.remove(key, length);
        }
        Ok(())
    }
}
