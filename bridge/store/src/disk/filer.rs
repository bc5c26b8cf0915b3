//! Moves a round into the message files and sled, and frees the files that are no longer needed.
//!
//! A file goes when no pointer leads into it. If a few values keep a file that is mostly garbage, they are moved.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use bytes::Bytes;

use super::{
    files::{FileId, Place, Pointer},
    frame::{Effort, Encoded, frames},
    image::{Image, Pin, overlay},
    inventory::Inventory,
    journal::Unfiled,
    read::Disk,
    spare,
    tree::{Slot, Summary},
    values::{Op, Value, Values, ops},
};
use crate::{
    error::{Error, Result},
    keys::{Key, QueueId, Table},
    upstream::POSITION_KEY,
};

/// Values are packed together until a block has this many bytes. It is what one wrong bit can cost.
const BLOCK: usize = 32 << 10;
/// Under load, the spare copy lags by this much, unless a document changes.
const SPARE_INTERVAL: Duration = Duration::from_secs(10);
/// A larger spare copy is renewed so seldom that it adds little to what is written.
const SMALL_SPARE: usize = 128 << 10;

/// What the store's files take on the disk.
#[derive(Clone, Default)]
pub struct Footprint {
    pub files: u64,
    /// The part of `files` that is only kept for a backup.
    pub pinned: u64,
    pub tree: u64,
    /// The part of `tree` that sled will use again.
    pub tree_slack: u64,
    /// Another turn of the filer would free more.
    pub can_free_more: bool,
    pub densities: HashMap<QueueId, f64>,
}

/// How much room there is.
#[derive(Clone, Copy, Default)]
pub struct Room {
    pub is_short: bool,
    pub is_full: bool,
    pub disk_free: u64,
}

pub struct Filer {
    directory: PathBuf,
    disk: Arc<Disk>,
    summary: Summary,
    inventory: Inventory,
    /// A file takes no more blocks once it has this size.
    file_size: u64,
    /// The file that blocks are added to. Each start begins a new one, so none is written after a torn block.
    active: Option<FileId>,
    last_file: FileId,
    pins: Vec<Weak<Pin>>,
    spare_due: Instant,
    spare_size: usize,
    filed_since_spare: usize,
}

impl Filer {
    /// Checks sled against its summary.
    pub(super) fn open(
        directory: &Path,
        disk: Arc<Disk>,
        mut summary: Summary,
        unfiled: &Unfiled,
        file_size: u64,
    ) -> Result<Self> {
        let mut inventory = Inventory::default();
        summary.digest = disk
            .tree
            .check(&summary, unfiled, |key, slot| inventory.add(&key, &slot))?;
        for (id, size) in disk.files.list()? {
            inventory.files.entry(id).or_default().size = size;
        }
        Ok(Self {
            directory: directory.into(),
            last_file: inventory.files.keys().next_back().copied().unwrap_or(0),
            disk,
            summary,
            inventory,
            file_size,
            active: None,
            pins: Vec::new(),
            spare_due: Instant::now(),
            spare_size: 0,
            filed_since_spare: 0,
        })
    }

    /// The store as it was after the commit numbered `serial`, given the writes that were `unfiled` then. `None` if
    /// later commits have been filed since.
    pub(super) fn image(&mut self, unfiled: Values, serial: u64) -> Result<Option<Image>> {
        if self.summary.filed > serial {
            return Ok(None);
        }
        let pin = Arc::new(Pin {
            last_file: self.last_file,
            is_cancelled: false.into(),
        });
        self.pins.push(Arc::downgrade(&pin));
        let slots = overlay(self.disk.tree.slots(Table::all_keys()), unfiled);
        Image::new(&self.directory, slots, self.disk.files.clone(), Some(pin)).map(Some)
    }

    /// Returns once `values`, the writes of the commits up to `serial`, would survive a power cut without the journal.
    pub(super) fn file(&mut self, values: &Values, serial: u64, effort: Effort) -> Result<()> {
        if serial == self.summary.filed {
            return Ok(());
        }
        let present = values
            .iter()
            .filter_map(|(key, value)| Some((key, value.as_slice()?)));
        let bulky: Vec<_> = present.filter(|(key, _)| key.is_bulky()).collect();
        let mut pointers = self.write_blocks(&bulky, serial, effort)?.into_iter();

        let mut replaced = Vec::with_capacity(values.len());
        for key in values.keys() {
            let old = self.disk.tree.get(key)?;
            if let Some(old) = &old {
                self.summary.digest = self.summary.digest.wrapping_sub(old.digest(key));
                self.inventory.subtract(key, old);
            }
            replaced.push(old);
        }
        let mut tree = self.disk.tree.writer();
        self.summary.filing = serial;
        tree.set_summary(&self.summary)?;
        for ((key, value), old) in values.iter().zip(replaced) {
            let new = if key.is_bulky() {
                value
                    .as_slice()
                    .and_then(|_| pointers.next())
                    .map(Slot::Filed)
            } else {
                value.to_bytes().map(Slot::Inline)
            };
            tree.set(key, old.as_ref(), new.as_ref())?;
            if let Some(new) = &new {
                self.summary.digest = self.summary.digest.wrapping_add(new.digest(key));
                self.inventory.add(key, new);
            }
        }
        self.summary.filed = serial;
        tree.set_summary(&self.summary)?;
        tree.sync()?;

        self.filed_since_spare += values
            .values()
            .filter_map(Value::as_slice)
            .map(<[u8]>::len)
            .sum::<usize>();
        let has_document = values
            .range(Table::Documents.key().and_below())
            .any(|(key, _)| *key != *POSITION_KEY);
        let is_cheap = self.spare_size <= SMALL_SPARE.max(self.filed_since_spare / 8);
        if is_cheap && (has_document || Instant::now() >= self.spare_due) {
            self.write_spare();
        }
        Ok(())
    }

    /// The store works without it, so a failure is only logged.
    pub(super) fn write_spare(&mut self) {
        self.spare_due = Instant::now() + SPARE_INTERVAL;
        self.filed_since_spare = 0;
        match spare::write(&self.directory, &self.disk.tree, &self.summary) {
            Ok(size) => self.spare_size = size,
            Err(error) => tracing::warn!(
                "cannot renew the store's spare copy of its definitions and ledgers: {error}"
            ),
        }
    }

    /// Packs neighbours of one table and queue together. Returns a pointer for each value, once all are durable.
    fn write_blocks(
        &mut self,
        mut values: &[(&Key, &[u8])],
        serial: u64,
        effort: Effort,
    ) -> Result<Vec<Pointer>> {
        let mut pointers = Vec::with_capacity(values.len());
        let mut content = Vec::new();
        let last_file_before = self.last_file;
        while let Some(&(first, _)) = values.first() {
            content.clear();
            let mut count = 0;
            for &(key, bytes) in values {
                let fits = (key.table(), key.owner()) == (first.table(), first.owner())
                    && key.table() != Some(Table::Bodies)
                    && content.len() + bytes.len() <= BLOCK;
                if count > 0 && !fits {
                    break;
                }
                Op::Put.encode(key, bytes, &mut content);
                count += 1;
            }
            let effort = if first.table() == Some(Table::Bodies) {
                Effort::Fast
            } else {
                effort
            };
            let place = self.append(&Encoded::new(self.summary.tag, serial, &content, effort)?)?;
            let (packed, rest) = values.split_at(count);
            let total: u64 = packed.iter().map(|(_, bytes)| bytes.len() as u64 + 1).sum();
            pointers.extend(packed.iter().map(|(_, bytes)| Pointer {
                place,
                length: bytes.len() as u32,
                share: (u64::from(place.size) * (bytes.len() as u64 + 1)).div_ceil(total) as u32,
                serial,
            }));
            values = rest;
        }
        if !pointers.is_empty() {
            self.sync_active()?;
        }
        if self.last_file != last_file_before {
            self.disk.files.sync_directory()?;
        }
        Ok(pointers)
    }

    fn append(&mut self, block: &Encoded) -> Result<Place> {
        let id = match self.active {
            Some(id) if self.inventory.files[&id].size < self.file_size => id,
            _ => {
                self.sync_active()?;
                self.last_file += 1;
                *self.active.insert(self.last_file)
            }
        };
        let size = &mut self.inventory.files.entry(id).or_default().size;
        let place = Place {
            file: id,
            offset: *size as u32,
            size: block.size() as u32,
        };
        block.write_at(&*self.disk.files.handle(id, true)?, *size)?;
        *size += block.size();
        Ok(place)
    }

    fn sync_active(&self) -> Result<()> {
        match self.active {
            Some(id) => Ok(self.disk.files.handle(id, true)?.sync_data()?),
            None => Ok(()),
        }
    }

    /// Empties one file if that is worth it, and deletes those that are empty.
    pub(super) fn free_files(&mut self, room: Room, effort: Effort) -> Result<Footprint> {
        let pins: Vec<_> = self.pins.iter().filter_map(Weak::upgrade).collect();
        let mut last_pinned = pins.iter().map(|pin| pin.last_file).max().unwrap_or(0);
        if room.is_full && self.pinned_garbage(last_pinned) > self.file_size {
            for pin in &pins {
                pin.is_cancelled.store(true, Relaxed);
            }
            last_pinned = 0;
        }
        if last_pinned == 0 {
            self.pins.clear();
        }

        self.delete_empty_files(last_pinned)?;
        if let Some(id) = self.worth_emptying(last_pinned, room) {
            self.empty(id, effort)?;
            self.delete_empty_files(last_pinned)?;
        }
        let tree = self.disk.tree.file_size()?;
        Ok(Footprint {
            files: self
                .inventory
                .files
                .values()
                .map(|file| file.size.next_multiple_of(4096))
                .sum::<u64>()
                + self.spare_size as u64,
            pinned: self.pinned_garbage(last_pinned),
            tree,
            tree_slack: tree.saturating_sub(self.inventory.tree_bytes),
            can_free_more: self.worth_emptying(last_pinned, room).is_some(),
            densities: self.inventory.densities(),
        })
    }

    fn pinned_garbage(&self, last_pinned: FileId) -> u64 {
        self.inventory
            .files
            .range(..=last_pinned)
            .map(|(_, file)| file.garbage())
            .sum()
    }

    fn delete_empty_files(&mut self, last_pinned: FileId) -> Result<()> {
        let empty = self
            .inventory
            .files
            .extract_if(last_pinned + 1.., |_, file| file.live == 0);
        for (id, _) in empty {
            // This waits for the reads that may still have a pointer into the file.
            drop(self.disk.rounds.write());
            self.disk.files.remove(id)?;
            self.active.take_if(|active| *active == id);
        }
        Ok(())
    }

    /// Files that are written and read in order become empty by themselves, so some garbage is left alone.
    fn worth_emptying(&self, last_pinned: FileId, room: Room) -> Option<FileId> {
        let files = self.inventory.files.range(last_pinned + 1..);
        let garbage: u64 = files.clone().map(|(_, file)| file.garbage()).sum();
        let live: u64 = files.clone().map(|(_, file)| file.live).sum();
        let tolerated = if room.is_short { 0 } else { live / 2 };
        if garbage <= tolerated.max(2 * self.file_size) {
            return None;
        }
        let most_live_percent = if room.is_short { 75 } else { 50 };
        files
            .filter(|&(&id, file)| {
                Some(id) != self.active && !file.is_stuck && 2 * file.live < room.disk_free
            })
            .map(|(&id, file)| (100 * file.live / file.size.max(1), id))
            .min()
            .filter(|&(percent, _)| percent <= most_live_percent)
            .map(|(_, id)| id)
    }

    /// Moves the values that are still needed out of a file.
    fn empty(&mut self, id: FileId, effort: Effort) -> Result<()> {
        let bytes = match self.disk.files.read_file(id) {
            Err(Error::DamagedBlock) => Bytes::new(),
            read => read?,
        };
        let mut live = Vec::new();
        let mut live_bytes = 0;
        for (offset, frame) in frames(self.summary.tag, &bytes) {
            for (_, key, value) in ops(&frame.content().unwrap_or_default()) {
                let key = Key::from(key);
                if let Some(Slot::Filed(pointer)) = self.disk.tree.get(&key)?
                    && (pointer.place.file, pointer.place.offset as usize) == (id, offset)
                {
                    live_bytes += value.len();
                    live.push((key, value.to_vec(), pointer));
                }
            }
            if live_bytes > 32 * BLOCK {
                self.rewrite(&std::mem::take(&mut live), effort)?;
                live_bytes = 0;
            }
        }
        self.rewrite(&live, effort)?;
        self.inventory.files.entry(id).or_default().is_stuck = true;
        Ok(())
    }

    fn rewrite(&mut self, live: &[(Key, Vec<u8>, Pointer)], effort: Effort) -> Result<()> {
        let values: Vec<_> = live
            .iter()
            .map(|(key, value, _)| (key, &value[..]))
            .collect();
        let pointers = self.write_blocks(&values, self.summary.filed, effort)?;
        let mut tree = self.disk.tree.writer();
        for ((key, _, old), new) in live.iter().zip(pointers) {
            let new = Slot::Filed(Pointer {
                serial: old.serial,
                ..new
            });
            let old = Slot::Filed(*old);
            tree.set(key, Some(&old), Some(&new))?;
            self.inventory.add(key, &new);
            self.inventory.subtract(key, &old);
        }
        tree.sync()
    }
}
