//! All keys and values at one moment, for a backup or a repair. It takes little memory however long it lives.
//!
//! The small values and the pointers are copied to a temporary file, in order and with a sparse index. The bulky values
//! stay in the message files.

use std::{
    io::{Read, Seek, SeekFrom, Write},
    ops::Range,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;
use tempfile::SpooledTempFile;

use super::{
    files::{FileId, Files},
    tree::Slot,
    values::{Op, Values, ops},
};
use crate::{
    error::{Error, Result},
    keys::Key,
};

/// The index has one key for about this many bytes.
const CHUNK: usize = 4 << 10;
/// Up to this size the copy stays in memory, so that a small store can be backed up from a full disk.
const IN_MEMORY: usize = 4 << 20;

/// Keeps the files that a backup reads, unless the store fills up.
pub struct Pin {
    pub(super) last_file: FileId,
    pub(super) is_cancelled: AtomicBool,
}

impl Pin {
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }
}

/// The slots of `filed`, with the later writes of `unfiled` applied.
pub(super) fn overlay(
    filed: impl Iterator<Item = Result<(Key, Slot)>>,
    unfiled: Values,
) -> impl Iterator<Item = Result<(Key, Slot)>> {
    let mut filed = filed.peekable();
    let mut unfiled = unfiled.into_iter().peekable();
    std::iter::from_fn(move || {
        loop {
            let is_next = |(key, _): &(Key, _)| match filed.peek() {
                Some(Ok((other, _))) => key <= other,
                Some(Err(_)) => false,
                None => true,
            };
            let Some((key, value)) = unfiled.next_if(is_next) else {
                return filed.next();
            };
            filed.next_if(|slot| slot.as_ref().is_ok_and(|(other, _)| *other == key));
            if let Some(bytes) = value.to_bytes() {
                return Some(Ok((key, Slot::Inline(bytes))));
            }
        }
    })
}

pub struct Image {
    file: Mutex<SpooledTempFile>,
    /// The first key of each chunk, and where the chunk is.
    index: Vec<(Key, Range<u64>)>,
    files: Arc<Files>,
    pin: Option<Arc<Pin>>,
}

impl Image {
    /// `slots` are in the order of their keys. The temporary file is made in `directory`.
    pub fn new(
        directory: &Path,
        slots: impl Iterator<Item = Result<(Key, Slot)>>,
        files: Arc<Files>,
        pin: Option<Arc<Pin>>,
    ) -> Result<Self> {
        let mut file = tempfile::spooled_tempfile_in(IN_MEMORY, directory);
        let mut index = Vec::new();
        let mut chunk = Vec::new();
        let mut first = None;
        let mut end = 0;
        let mut slots = slots.peekable();
        while let Some(slot) = slots.next() {
            let (key, slot) = slot?;
            Op::Put.encode(&key, &postcard::to_vec(&slot)?, &mut chunk);
            first.get_or_insert(key);
            if let Some(first) = first.take_if(|_| chunk.len() >= CHUNK || slots.peek().is_none()) {
                file.write_all(&chunk)?;
                index.push((first, end..end + chunk.len() as u64));
                end += chunk.len() as u64;
                chunk.clear();
            }
        }
        Ok(Self {
            file: file.into(),
            index,
            files,
            pin,
        })
    }

    /// The place in the index of the chunk that would have `key`.
    fn position(&self, key: &Key) -> usize {
        self.index
            .partition_point(|(first, _)| first <= key)
            .saturating_sub(1)
    }

    fn slots_of_chunk(&self, chunk: &Range<u64>, wanted: &Range<Key>) -> Result<Vec<(Key, Slot)>> {
        let mut bytes = vec![0; (chunk.end - chunk.start) as usize];
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(chunk.start))?;
        file.read_exact(&mut bytes)?;
        let found =
            ops(&bytes).filter(|(_, key, _)| (&wanted.start[..]..&wanted.end[..]).contains(key));
        found
            .map(|(_, key, slot)| Ok((key.into(), postcard::from_bytes(slot)?)))
            .collect()
    }

    /// The keys in `range`, each with its value, or `None` if that is damaged.
    pub fn values(&self, range: Range<Key>) -> impl Iterator<Item = Result<(Key, Option<Bytes>)>> {
        let end = range.end.clone();
        let chunks = self.index[self.position(&range.start)..]
            .iter()
            .take_while(move |(first, _)| *first < end);
        let slots = chunks.flat_map(move |(_, chunk)| match self.slots_of_chunk(chunk, &range) {
            Ok(slots) => slots.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        slots.map(|slot| {
            let (key, slot) = slot?;
            let loaded = slot.load(&key, &self.files);
            // The pin is looked at after the read, since its files may go at any time once it is cancelled.
            if self.pin.as_ref().is_some_and(|pin| pin.is_cancelled()) {
                return Err(Error::BackupCancelled);
            }
            match loaded {
                Err(Error::DamagedBlock) => Ok((key, None)),
                loaded => Ok((key, Some(loaded?))),
            }
        })
    }

    /// The keys in `range` with their values, without those that are damaged.
    pub fn whole_values(&self, range: Range<Key>) -> impl Iterator<Item = Result<(Key, Bytes)>> {
        self.values(range)
            .filter_map(|value| value.map(|(key, bytes)| Some((key, bytes?))).transpose())
    }

    /// `None` if it is missing or damaged.
    pub fn get(&self, key: Key) -> Result<Option<Bytes>> {
        let found = self.whole_values(key.clone()..key.successor()).next();
        Ok(found.transpose()?.map(|(_, bytes)| bytes))
    }
}
