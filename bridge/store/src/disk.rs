//! sled, made durable, with values of any size and with snapshots.
//!
//! sled writes a page of over a quarter of a segment to a blob file that it never syncs. A page holds at most about 20
//! values, so values are stored in pieces of at most [`PIECE`] bytes.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    ops::Range,
    path::Path,
    sync::{Arc, Weak},
};

use parking_lot::{Mutex, RwLock};
use serde::{Serialize, de::DeserializeOwned};
use sled::IVec;

use crate::{
    Error, Result,
    keys::{Key, Table},
};

/// sled cannot open a database with another segment size, so this is part of the format.
const SEGMENT: usize = 2 << 20;
const PIECE: usize = 16 << 10;
const CACHE: u64 = 4 << 20;
/// About what sled spends on a value beside its key and bytes.
const VALUE_OVERHEAD: usize = 8;

/// sled's keys, with their new values or `None` to remove them.
type Values = BTreeMap<Key, Option<IVec>>;

pub struct Disk {
    db: sled::Db,
    file: File,
    /// For each open snapshot, what has been overwritten since. The lock is held while a group is applied.
    snapshots: RwLock<Vec<Weak<Mutex<Values>>>>,
}

impl Disk {
    pub fn open(directory: &Path) -> Result<Self> {
        // sled's background flusher would sync an idle disk twice a second.
        let config =
            sled::Config::new().path(directory).segment_size(SEGMENT).cache_capacity(CACHE).flush_every_ms(None);
        let db = config.open()?;
        for path in fs::read_dir(directory)?.map(|entry| entry.map(|entry| entry.path())) {
            File::open(path?)?.sync_all()?;
        }
        directory.ancestors().take(2).try_for_each(|directory| File::open(directory)?.sync_all())?;
        Ok(Self { db, file: File::open(directory.join("db"))?, snapshots: RwLock::default() })
    }

    /// Applies `changes` atomically, and returns once they would survive a power cut.
    pub fn commit(&self, changes: Values) -> Result<()> {
        let mut snapshots = self.snapshots.write();
        snapshots.retain(|snapshot| snapshot.strong_count() > 0);
        for snapshot in snapshots.iter().filter_map(Weak::upgrade) {
            let mut overwritten = snapshot.lock();
            for key in changes.keys() {
                overwritten.entry(key.clone()).or_insert(self.db.get(key)?);
            }
        }
        let mut batch = sled::Batch::default();
        for (key, value) in changes {
            match value {
                Some(value) => batch.insert(&*key, value),
                None => batch.remove(&*key),
            }
        }
        self.db.apply_batch(batch)?;
        drop(snapshots);
        // sled's flush only hands the bytes to the device. It leaves out the file's metadata and the device's cache.
        self.db.flush()?;
        Ok(self.file.sync_data()?)
    }

    pub fn file_size(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }

    /// The keys in `range` as they were last committed.
    pub fn keys(&self, range: Range<Key>) -> impl DoubleEndedIterator<Item = Result<Key>> + use<> {
        self.db.range(range).keys().map(|key| Ok(Key::from(&*key?)))
    }

    pub fn snapshot(self: &Arc<Self>) -> Frozen {
        let overwritten = Arc::default();
        self.snapshots.write().push(Arc::downgrade(&overwritten));
        Frozen { disk: self.clone(), overwritten }
    }
}

/// Somewhere to read values from: the disk, a snapshot of it, or a transaction's view of it.
pub trait Source {
    fn piece(&self, key: &Key) -> Result<Option<IVec>>;

    fn get<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>> {
        assemble(self, key)
    }
}

fn piece_key(key: &Key, index: u16) -> Key {
    Table::Pieces.key().bytes(key).bytes(&index.to_be_bytes())
}

/// The first piece of a value starts with the number of further pieces.
fn split_first_piece(piece: &[u8]) -> Result<(u16, &[u8])> {
    let (further, bytes) = piece.split_first_chunk().ok_or(Error::Damaged("a value is cut short".into()))?;
    Ok((u16::from_be_bytes(*further), bytes))
}

fn assemble<T: DeserializeOwned>(source: &(impl Source + ?Sized), key: &Key) -> Result<Option<T>> {
    let Some(first) = source.piece(key)? else { return Ok(None) };
    let (further, bytes) = split_first_piece(&first)?;
    if further == 0 {
        return Ok(Some(postcard::from_bytes(bytes)?));
    }
    let mut whole = Vec::with_capacity((usize::from(further) + 1) * PIECE);
    whole.extend_from_slice(bytes);
    for index in 0..further {
        whole.extend_from_slice(
            &source.piece(&piece_key(key, index))?.ok_or(Error::Damaged("a piece is missing".into()))?,
        );
    }
    Ok(Some(postcard::from_bytes(&whole)?))
}

impl Source for Disk {
    fn piece(&self, key: &Key) -> Result<Option<IVec>> {
        Ok(self.db.get(key)?)
    }

    fn get<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>> {
        let _no_group_between_pieces = self.snapshots.read();
        assemble(self, key)
    }
}

/// The disk as it was at one moment.
pub struct Frozen {
    disk: Arc<Disk>,
    overwritten: Arc<Mutex<Values>>,
}

impl Frozen {
    /// The keys in `range`, and perhaps some that [`Source::get`] does not find.
    pub fn keys(&self, mut range: Range<Key>) -> impl Iterator<Item = Result<Key>> {
        std::iter::from_fn(move || {
            let _no_group_meanwhile = self.disk.snapshots.read();
            let current = match self.disk.keys(range.clone()).next().transpose() {
                Ok(key) => key,
                Err(error) => return Some(Err(error)),
            };
            let overwritten = self.overwritten.lock().range(range.clone()).next().map(|(key, _)| key.clone());
            let key = current.into_iter().chain(overwritten).min()?;
            range.start = key.clone().successor();
            Some(Ok(key))
        })
    }
}

impl Source for Frozen {
    fn piece(&self, key: &Key) -> Result<Option<IVec>> {
        let _no_group_meanwhile = self.disk.snapshots.read();
        self.overwritten.lock().get(key).map_or_else(|| self.disk.piece(key), |value| Ok(value.clone()))
    }
}

/// Writes that are not yet committed. Reading sees them.
pub struct Changes<'a> {
    pub disk: &'a Disk,
    values: Values,
    /// How many bytes the changes write.
    pub written: usize,
    /// By how many bytes they change the size of the store's content.
    pub growth: i64,
}

impl<'a> Changes<'a> {
    pub fn new(disk: &'a Disk) -> Self {
        Self { disk, values: Values::new(), written: 0, growth: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn contains(&self, key: &Key) -> Result<bool> {
        Ok(self.piece(key)?.is_some())
    }

    pub fn commit(self) -> Result<()> {
        self.disk.commit(self.values)
    }

    /// Stores a value under a key that has none.
    pub fn insert(&mut self, key: Key, value: &impl Serialize) -> Result<()> {
        let mut bytes = postcard::to_extend(value, vec![0, 0])?;
        let further = u16::try_from((bytes.len() - 1) / PIECE).map_err(std::io::Error::other)?;
        bytes[..2].copy_from_slice(&further.to_be_bytes());
        let mut pieces = bytes.chunks(PIECE);
        let first = pieces.next().unwrap_or_default();
        (0..).zip(pieces).for_each(|(index, piece)| self.insert_piece(piece_key(&key, index), piece));
        self.insert_piece(key, first);
        Ok(())
    }

    fn insert_piece(&mut self, key: Key, piece: &[u8]) {
        let size = key.len() + piece.len() + VALUE_OVERHEAD;
        self.written += size;
        self.growth += size as i64;
        self.values.insert(key, Some(piece.into()));
    }

    /// Stores a value, and says whether it replaced one.
    pub fn put(&mut self, key: Key, value: &impl Serialize) -> Result<bool> {
        let replaced = self.remove(&key)?;
        self.insert(key, value).map(|()| replaced)
    }

    /// Removes a value, and says whether there was one.
    pub fn remove(&mut self, key: &Key) -> Result<bool> {
        let Some(first) = self.remove_piece(key.clone())? else { return Ok(false) };
        for index in 0..split_first_piece(&first)?.0 {
            self.remove_piece(piece_key(key, index))?;
        }
        Ok(true)
    }

    fn remove_piece(&mut self, key: Key) -> Result<Option<IVec>> {
        let piece = self.piece(&key)?;
        if let Some(piece) = &piece {
            let size = key.len() + piece.len() + VALUE_OVERHEAD;
            // sled rewrites the neighbours of what it removes, which costs about as much.
            self.written += size;
            self.growth -= size as i64;
            self.values.insert(key, None);
        }
        Ok(piece)
    }

    pub fn take<T: DeserializeOwned>(&mut self, key: &Key) -> Result<Option<T>> {
        let value = self.get(key)?;
        if value.is_some() {
            self.remove(key)?;
        }
        Ok(value)
    }
}

impl Source for Changes<'_> {
    fn piece(&self, key: &Key) -> Result<Option<IVec>> {
        self.values.get(key).map_or_else(|| self.disk.piece(key), |value| Ok(value.clone()))
    }
}
