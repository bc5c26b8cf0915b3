//! Builds a store from lines.

use std::{
    collections::HashMap,
    ops::Range,
    path::{Path, PathBuf},
};

use mqhook_core::delivery::{DeadLetter, DeadReason, Entry};
use sha2::{Digest, Sha256};

use super::line::Line;
use crate::{
    content::Content,
    disk::{Committer, Room, Sizes},
    document::StoredDocument,
    error::Result,
    fresh::FRESH_BYTES,
    keys::{QueueId, Table},
    ledger::{Ledger, Purpose},
    numbers::Set,
    owner::Owners,
    page::{Body, LARGEST_INLINE, Receipt, Stored},
    space::require_room,
    state::State,
    txn::Txn,
};

/// The quota that the store will have is not known, so the files are small enough for any.
const SIZES: Sizes = Sizes {
    round: 1 << 20,
    file: 1 << 20,
};
/// Version 1 has no reason of its own for a filter that failed, but the error starts with the filter's name.
const FILTERS: [&str; 4] = ["when: ", "on_change: ", "once_per: ", "cooldown_per: "];

pub struct Loader {
    path: PathBuf,
    committer: Committer,
    state: State,
    content: Content,
    progress: Progress,
}

/// What the lines so far have said, beyond what is in the store.
#[derive(Default)]
struct Progress {
    is_version_1: bool,
    owners: Owners,
    /// By their SHA-256, so that the queues share them as they did before.
    bodies: HashMap<[u8; 32], Body>,
    /// The queue whose lines these are, and the lowest number that its next entry may have.
    queue: Option<(QueueId, u64)>,
    /// In version 1, its entries that are no longer pending.
    settled: Vec<Range<u64>>,
}

impl Loader {
    /// `path` is an empty directory.
    pub fn new(path: &Path, version: u32) -> Result<Self> {
        require_room(path, SIZES)?;
        let committer = Committer::create(path, SIZES)?;
        let mut state = State::default();
        // No consumer is waiting for the entries.
        state.fresh_bytes = FRESH_BYTES;
        Ok(Self {
            path: path.into(),
            content: Content::new(committer.disk.clone()),
            committer,
            state,
            progress: Progress {
                is_version_1: version == 1,
                ..Progress::default()
            },
        })
    }

    /// Says whether the line fits those before it.
    pub fn load(&mut self, line: Line) -> Result<bool> {
        let mut txn = Txn::new(&mut self.committer, &mut self.state, &self.content);
        let fits = self.progress.load(&mut txn, line)?;
        if self.committer.is_round_full() {
            self.save()?;
            self.committer.end_round(Room::default())?;
        }
        Ok(fits)
    }

    fn save(&mut self) -> Result<()> {
        self.state.save(&mut self.committer)?;
        self.committer.collect_filing(true)?;
        let round = self.committer.round_bytes();
        Ok(require_room(&self.path, Sizes { round, ..SIZES })?)
    }

    /// Makes the store durable.
    pub fn finish(mut self) -> Result<()> {
        let mut txn = Txn::new(&mut self.committer, &mut self.state, &self.content);
        // Damage may have taken a queue and left its owner, which could not start without one.
        for (queue, purpose) in self.progress.owners.queues() {
            if txn.ledger(queue).is_none() {
                txn.open_queue(queue, Ledger::new(purpose));
            }
        }
        self.save()?;
        self.committer.close()
    }
}

impl Progress {
    fn load(&mut self, txn: &mut Txn, line: Line) -> Result<bool> {
        match line {
            Line::MqhookBackup { .. } | Line::End { .. } => return Ok(false),
            Line::Document { kind, name, body } => {
                self.owners.add(&kind, &name, body.get());
                txn.put_stored_document(&StoredDocument {
                    kind,
                    name,
                    json: body.get().into(),
                })?;
            }
            Line::Retained(message) => txn.retain(&message)?,
            Line::Queue {
                id,
                purpose,
                received,
                settled,
                stamp,
            } => {
                if txn.state.queues.contains_key(&id) {
                    return Ok(false);
                }
                txn.open_queue(
                    id,
                    Ledger {
                        received,
                        stamp,
                        ..Ledger::new(purpose)
                    },
                );
                self.queue = Some((id, 0));
                self.settled = settled;
            }
            Line::Entry {
                queue,
                number,
                settled,
                entry,
            } => return self.load_entry(txn, queue, number, settled, entry),
            Line::Receipt {
                queue,
                number,
                receipt,
            } => {
                // Version 1 keeps some receipts for longer than their entries.
                if txn.is_in(queue, &Set::ALL, number) {
                    txn.finish(queue, number, &receipt)?;
                }
            }
            Line::Retry {
                queue,
                number,
                retry,
                entry,
            } => {
                if !self.has_entry(txn, queue, number, entry)? {
                    return Ok(false);
                }
                txn.put_retry(queue, number, &retry)?;
            }
            Line::Dead {
                queue,
                number,
                letter,
                entry,
            } => {
                if !self.has_entry(txn, queue, number, entry)? {
                    return Ok(false);
                }
                txn.put_dead_letter(queue, number, &self.with_reason(letter))?;
            }
            Line::Seen { queue, key, seen } => {
                txn.revise_seen(Table::Seen.of(queue).bytes(&key), |_| ((), Some(seen)))?
            }
            Line::Mark { queue, key, mark } => {
                txn.put_mark(Table::Marks.of(queue).bytes(&key), mark)?
            }
            Line::Value { queue, key, value } => txn
                .committer
                .put(Table::Values.of(queue).bytes(&key), value),
            Line::Loss(loss) => txn.add_loss(loss)?,
        }
        Ok(true)
    }

    fn load_entry(
        &mut self,
        txn: &mut Txn,
        queue: QueueId,
        number: u64,
        mut settled: bool,
        entry: Entry,
    ) -> Result<bool> {
        if !self.queue.is_some_and(|(current, next)| {
            current == queue && (next..u64::MAX / 2).contains(&number)
        }) {
            return Ok(false);
        }
        self.queue = Some((queue, number + 1));
        let range = self
            .settled
            .get(self.settled.partition_point(|range| range.end <= number));
        settled |= range.is_some_and(|range| range.contains(&number));
        let stored = self.store(txn, queue, number, entry)?;
        txn.push(queue, number, stored, !settled)?;
        if settled {
            // The janitor removes it, unless a later line gives it a reason to stay.
            txn.set(queue, Set::Unswept, number, true);
            if self.is_version_1
                && txn
                    .ledger(queue)
                    .is_some_and(|ledger| ledger.purpose == Purpose::Pushes)
            {
                txn.finish(queue, number, &Receipt::default())?;
            }
        }
        Ok(true)
    }

    /// Makes sure that a retry or a dead letter has its entry. In version 1 it has a `copy`, and outlives the log's.
    fn has_entry(
        &mut self,
        txn: &mut Txn,
        queue: QueueId,
        number: u64,
        copy: Option<Entry>,
    ) -> Result<bool> {
        if txn.is_in(queue, &Set::ALL, number) {
            return Ok(true);
        }
        let (Some(entry), Some(last_received)) =
            (copy, txn.ledger(queue).map(|ledger| ledger.last_received))
        else {
            return Ok(false);
        };
        // It comes out of order, so it gets a page of its own.
        let stored = self.store(txn, queue, number, entry)?;
        txn.close_page(queue);
        txn.push(queue, number, stored, true)?;
        txn.close_page(queue);
        if let Some(queue) = txn.state.get_mut(queue) {
            queue.ledger.last_received = queue.ledger.last_received.max(last_received);
        }
        Ok(true)
    }

    fn store(
        &mut self,
        txn: &mut Txn,
        queue: QueueId,
        number: u64,
        mut entry: Entry,
    ) -> Result<Stored> {
        if entry.message.payload.len() <= LARGEST_INLINE {
            return Ok(Stored { body: None, entry });
        }
        let payload = std::mem::take(&mut entry.message.payload);
        let digest = Sha256::digest(&payload).into();
        let body = match self.bodies.get(&digest) {
            Some(&known) => txn.share_body(known)?,
            None => txn.put_body((queue, number), payload),
        };
        self.bodies.insert(digest, body);
        Ok(Stored {
            body: Some(body),
            entry,
        })
    }

    fn with_reason(&self, mut letter: DeadLetter) -> DeadLetter {
        let names_filter = FILTERS
            .iter()
            .any(|filter| letter.error.starts_with(filter));
        if self.is_version_1 && letter.reason == DeadReason::Template && names_filter {
            letter.reason = DeadReason::Filter;
        }
        letter
    }
}
