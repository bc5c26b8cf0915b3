//! What the writer keeps in memory, and how that is stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use bytes::Bytes;

use crate::{
    codec::decode,
    disk::Committer,
    error::{Error, Result},
    fresh::FreshEntry,
    keys::{Key, QueueId, Table},
    ledger::{Ledger, Purpose, Weight},
    numbers::{Set, Sets},
};

pub struct QueueState {
    pub ledger: Ledger,
    pub sets: Sets,
    pub is_over_share: bool,
    pub open_page: Option<OpenPage>,
    /// The entries that the current group has added, for a consumer that has caught up.
    pub fresh: Vec<FreshEntry>,
}

/// The page that a queue's entries are added to. It ends with its round at the latest.
pub struct OpenPage {
    pub key: Key,
    pub round: u64,
    pub weight: Weight,
}

impl QueueState {
    pub fn new(ledger: Ledger) -> Self {
        Self {
            ledger,
            sets: Sets::default(),
            is_over_share: false,
            open_page: None,
            fresh: Vec::new(),
        }
    }

    /// Puts an entry into a set or takes it out, keeps the ledger's counts right, and says whether that was a change.
    pub fn set(&mut self, set: Set, number: u64, is_in: bool) -> bool {
        let changed = if is_in {
            self.sets[set].insert(number)
        } else {
            self.sets[set].remove(number)
        };
        self.ledger.queued = self.sets[Set::Queued].len();
        self.ledger.dead = self.sets[Set::Dead].len();
        if self.ledger.queued + self.ledger.dead == 0 {
            self.ledger.held = Weight::default();
        }
        changed
    }
}

/// Queues that have changed, each with the chunks of its sets that have.
pub type Changes = BTreeMap<QueueId, BTreeSet<(Set, u64)>>;

#[derive(Default)]
pub struct State {
    pub queues: BTreeMap<QueueId, QueueState>,
    pub last_queue: u32,
    /// At least the memory of the fresh entries, here and with the readers.
    pub fresh_bytes: usize,
    touched: BTreeSet<QueueId>,
    unsaved: Changes,
    unshown: Changes,
}

/// The set and the chunk that a key of [`Table::Sets`] names.
fn chunk_of(key: &Key) -> Result<(Set, u64)> {
    let set = key
        .after_queue()
        .first()
        .and_then(|&set| Set::ALL.get(usize::from(set)));
    Ok((
        *set.ok_or_else(|| Error::damaged("a ledger has an unknown part"))?,
        key.last_number(),
    ))
}

impl State {
    /// `values` are those of [`Self::keys`], in order.
    pub fn read(values: impl Iterator<Item = Result<(Key, Bytes)>>) -> Result<Self> {
        let mut state = Self::default();
        for value in values {
            let (key, bytes) = value?;
            let id = key.queue();
            match key.table() {
                Some(Table::LastQueue) => state.last_queue = u32::from_be_bytes(decode(&bytes)?),
                Some(Table::Ledgers) => {
                    state.queues.insert(id, QueueState::new(decode(&bytes)?));
                    state.unshown.entry(id).or_default();
                }
                _ => {
                    let (set, index) = chunk_of(&key)?;
                    if let Some(queue) = state.queues.get_mut(&id) {
                        queue.sets[set].set_chunk(index, Some(decode(&bytes)?));
                        state.unshown.entry(id).or_default().insert((set, index));
                    }
                }
            }
        }
        Ok(state)
    }

    /// Where it is stored.
    pub fn keys() -> Range<Key> {
        Table::LastQueue.key()..Table::Losses.key()
    }

    /// A queue that has not been dropped.
    pub fn get(&self, id: QueueId) -> Option<&QueueState> {
        self.queues
            .get(&id)
            .filter(|queue| queue.ledger.purpose != Purpose::Dropped)
    }

    /// As [`Self::get`], and the queue counts as changed.
    pub fn get_mut(&mut self, id: QueueId) -> Option<&mut QueueState> {
        let queue = self
            .queues
            .get_mut(&id)
            .filter(|queue| queue.ledger.purpose != Purpose::Dropped)?;
        self.touched.insert(id);
        Some(queue)
    }

    pub fn touch(&mut self, id: QueueId) {
        self.touched.insert(id);
    }

    fn collect_changes(&mut self) {
        for id in std::mem::take(&mut self.touched) {
            let unsaved = self.unsaved.entry(id).or_default();
            let unshown = self.unshown.entry(id).or_default();
            let Some(queue) = self.queues.get_mut(&id) else {
                continue;
            };
            for set in Set::ALL {
                for index in queue.sets[set].take_changed() {
                    unsaved.insert((set, index));
                    unshown.insert((set, index));
                }
            }
        }
    }

    pub fn has_unsaved(&self) -> bool {
        !self.touched.is_empty() || !self.unsaved.is_empty()
    }

    /// What has changed since the last call.
    pub fn take_unshown(&mut self) -> Changes {
        self.collect_changes();
        std::mem::take(&mut self.unshown)
    }

    /// Writes the ledgers and sets that have changed. That happens once for each sync, however many groups it covers.
    pub fn save(&mut self, committer: &mut Committer) -> Result<()> {
        self.collect_changes();
        for (id, chunks) in std::mem::take(&mut self.unsaved) {
            let queue = self.queues.get(&id);
            match queue {
                Some(queue) => committer.encode(Table::Ledgers.of(id), &queue.ledger)?,
                None => committer.remove(Table::Ledgers.of(id), 0),
            }
            for (set, index) in chunks {
                let key = Table::Sets.of(id).bytes(&[set as u8]).number(index);
                match queue.and_then(|queue| queue.sets[set].chunk(index)) {
                    Some(chunk) => committer.encode(key, &chunk)?,
                    None => committer.remove(key, 0),
                }
            }
        }
        Ok(())
    }

    /// Forgets a queue whose records are gone.
    pub fn remove(&mut self, id: QueueId) {
        self.touched.insert(id);
        self.collect_changes();
        self.queues.remove(&id);
    }
}
