//! The layout of keys: one byte for the table, then big-endian numbers, so that keys sort as their numbers do.
//!
//! Keys stay short, because sled copies them into its index pages. Text of any length is hashed.

use std::{fmt, ops::Deref, ops::Range};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use smallvec::SmallVec;

/// Identifies a queue. It is never used again, even after the queue is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueId(pub u32);

impl fmt::Display for QueueId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// sled holds the values of the tables before [`Table::Bodies`]. For the others it holds a pointer into a message file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Table {
    /// The format's version, and a summary of what sled should hold.
    Format = 0,
    /// Hash of kind and name: a JSON document.
    Documents = 1,
    /// The highest id that a queue has had.
    LastQueue = 2,
    /// Queue: its ledger.
    Ledgers = 3,
    /// Queue, set, chunk: a part of a set of entries' numbers.
    Sets = 4,
    /// Queue, kind: what has been lost to damage.
    Losses = 5,
    /// Queue, key without its last byte: what a source has seen of the records with such keys.
    Seen = 6,
    /// Queue, key: the state of a webhook's filter.
    Marks = 7,
    /// Body: how many entries refer to it, if there is more than one.
    BodyUses = 8,
    /// Body: a large payload.
    Bodies = 9,
    /// Queue, first number: a page of entries.
    Log = 10,
    /// Queue, first number: the records of a few retries.
    Retries = 11,
    /// Queue, first number: the records of a few dead letters.
    Dead = 12,
    /// Queue, bucket of numbers, round: the attempts of finished deliveries.
    Receipts = 13,
    /// Hash of a topic: its retained message.
    Retained = 14,
    /// Queue, hash of a key: a value that the queue's owner keeps, such as a timer.
    Values = 15,
    /// Another key, index: a further piece of that key's value.
    Pieces = 16,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(SmallVec<u8, 56>);

impl Table {
    /// The tables that have values of their own, in order.
    pub const ALL: [Self; 15] = [
        Self::Documents,
        Self::LastQueue,
        Self::Ledgers,
        Self::Sets,
        Self::Losses,
        Self::Seen,
        Self::Marks,
        Self::BodyUses,
        Self::Bodies,
        Self::Log,
        Self::Retries,
        Self::Dead,
        Self::Receipts,
        Self::Retained,
        Self::Values,
    ];

    /// The keys of all that have values of their own.
    pub fn all_keys() -> Range<Key> {
        Self::Documents.key()..Self::Pieces.key()
    }

    /// The keys without which the message files mean nothing.
    pub fn vital_keys() -> Range<Key> {
        Self::Documents.key()..Self::Seen.key()
    }

    /// The bulky keys that no set tells about, so that a repair needs a list of them.
    pub fn listed_keys() -> Range<Key> {
        Self::Retained.key()..Self::Pieces.key()
    }

    pub fn key(self) -> Key {
        Key(SmallVec::new()).bytes(&[self as u8])
    }

    pub fn of(self, queue: QueueId) -> Key {
        self.key().bytes(&queue.0.to_be_bytes())
    }
}

impl Key {
    /// The length of a table's byte and a queue's id.
    const QUEUE_END: usize = 5;

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice_copy(bytes);
        self
    }

    pub fn number(self, number: u64) -> Self {
        self.bytes(&number.to_be_bytes())
    }

    pub fn hash(self, text: &str) -> Self {
        self.bytes(&Sha256::digest(text)[..16])
    }

    /// Appends an id within a scope. A short id is kept as it is, so that ids which count up land on one page.
    pub fn scoped(self, scope: &str, id: &str) -> Self {
        let key = self.bytes(&Sha256::digest(scope)[..12]);
        // No text starts with the byte 0xFF.
        if id.len() <= 80 {
            key.bytes(id.as_bytes())
        } else {
            key.bytes(&[0xFF]).hash(id)
        }
    }

    /// Every key that starts with this one.
    pub fn and_below(self) -> Range<Self> {
        let mut end = self.0.clone();
        while end.pop_if(|byte| *byte == 0xFF).is_some() {}
        if let Some(byte) = end.last_mut() {
            *byte += 1;
        }
        self..Self(end)
    }

    /// The first key after this one.
    pub fn successor(self) -> Self {
        self.bytes(&[0])
    }

    pub fn split_last(mut self) -> (Self, u8) {
        let last = self.0.pop().unwrap_or_default();
        (self, last)
    }

    pub fn table(&self) -> Option<Table> {
        let index = usize::from(*self.first()?).checked_sub(1)?;
        Table::ALL.get(index).copied()
    }

    /// Whether its value goes into a message file.
    pub fn is_bulky(&self) -> bool {
        self.first() >= Some(&(Table::Bodies as u8))
    }

    /// The queue that its bulky value counts against.
    pub fn owner(&self) -> Option<QueueId> {
        let is_owned = matches!(
            self.table()?,
            Table::Log | Table::Retries | Table::Dead | Table::Receipts
        );
        is_owned.then(|| self.queue())
    }

    pub fn queue(&self) -> QueueId {
        QueueId(
            self.get(1..)
                .and_then(<[u8]>::first_chunk)
                .copied()
                .map_or(0, u32::from_be_bytes),
        )
    }

    pub fn after_queue(&self) -> &[u8] {
        self.get(Self::QUEUE_END..).unwrap_or_default()
    }

    pub fn last_number(&self) -> u64 {
        self.last_chunk().copied().map_or(0, u64::from_be_bytes)
    }
}

impl From<&[u8]> for Key {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl Deref for Key {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Key {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

pub fn document_key(kind: &str) -> Key {
    Table::Documents.key().hash(kind)
}
