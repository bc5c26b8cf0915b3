//! Reads values, wherever they are at the moment.

use std::{ops::Range, path::Path, sync::Arc};

use bytes::Bytes;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;

use super::{
    files::{Files, Place, Pointer},
    scan::{Direction, Scan},
    tree::{Slot, Tree},
    values::Round,
};
use crate::{
    codec::decode,
    document::{Document, StoredDocument},
    error::Result,
    keys::{Key, document_key},
};

/// It shows each write at once, before it is durable.
pub struct Disk {
    pub(super) tree: Tree,
    pub files: Arc<Files>,
    /// The current round, and the one that is being filed. A read holds this lock until it has its bytes, so taking
    /// it for writing waits for all reads that may have an outdated pointer.
    pub(super) rounds: RwLock<[Round; 2]>,
}

impl Disk {
    pub(super) fn open(directory: &Path) -> Result<Self> {
        Ok(Self {
            tree: Tree::open(directory)?,
            files: Files::open(directory)?.into(),
            rounds: RwLock::default(),
        })
    }

    pub fn get(&self, key: &Key) -> Result<Option<Bytes>> {
        let rounds = self.rounds.read();
        for round in rounds.iter() {
            if let Some(value) = round.read().get(key) {
                return Ok(value.to_bytes());
            }
        }
        self.tree
            .get(key)?
            .map(|slot| slot.load(key, &self.files))
            .transpose()
    }

    /// The length of a value, which needs no read of a message file.
    pub fn length(&self, key: &Key) -> Result<Option<u64>> {
        let rounds = self.rounds.read();
        for round in rounds.iter() {
            if let Some(value) = round.read().get(key) {
                return Ok(value.as_slice().map(|bytes| bytes.len() as u64));
            }
        }
        Ok(self.tree.get(key)?.map(|slot| match slot {
            Slot::Inline(bytes) => bytes.len() as u64,
            Slot::Filed(pointer) => pointer.length.into(),
        }))
    }

    pub fn decode<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>> {
        self.get(key)?.map(|bytes| decode(&bytes)).transpose()
    }

    pub fn documents<D: Document>(&self) -> Result<Vec<D>> {
        self.values(document_key(D::KIND).and_below())
            .map(|value| StoredDocument::read(&value?.1))
            .collect()
    }

    pub fn keys(&self, range: Range<Key>) -> impl Iterator<Item = Result<Key>> + use<> {
        self.scan(range, Direction::Ascending)
    }

    /// The keys in `range` with their values.
    pub fn values(&self, range: Range<Key>) -> impl Iterator<Item = Result<(Key, Bytes)>> {
        let with_value = |key: Key| Ok(self.get(&key)?.map(|bytes| (key, bytes)));
        self.keys(range)
            .filter_map(move |key| key.and_then(with_value).transpose())
    }

    /// Verifies the checksum of the block that holds a value, unless that is the block at `checked`. Gives its place.
    pub fn check(&self, key: &Key, checked: Option<Place>) -> Result<Option<Place>> {
        let _rounds = self.rounds.read();
        let Some(Slot::Filed(Pointer { place, .. })) = self.tree.get(key)? else {
            return Ok(checked);
        };
        if Some(place) != checked {
            self.files.read_frame(place)?;
        }
        Ok(Some(place))
    }

    pub fn last_key(&self, range: Range<Key>) -> Result<Option<Key>> {
        self.scan(range, Direction::Descending).next().transpose()
    }

    fn scan(&self, range: Range<Key>, direction: Direction) -> Scan {
        let rounds = self.rounds.read().clone();
        Scan::new(rounds, &self.tree, range, direction)
    }
}
