//! The writing side: collects writes, makes them durable, and hands full rounds to the filer.

use std::{
    fs, io,
    path::Path,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Instant,
};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;

use super::{
    filer::{Filer, Footprint, Room},
    files::MESSAGES,
    frame::Effort,
    image::Image,
    journal::Journal,
    read::Disk,
    tree::Summary,
    values::{Op, Round, Value, Values, apply, ops},
};
use crate::{
    document::StoredDocument,
    error::{Error, Full, Result},
    keys::Key,
    upstream::{Lease, POSITION_KEY, Position, Upstream},
};

/// A round also ends at this many keys, since a scan has to step over the removed ones.
const ROUND_KEYS: usize = 8192;
/// A round that filled more slowly than this, in bytes a second, is compressed thoroughly.
const QUIET_RATE: f64 = 2e6;

/// How much of the buffer for encoding is kept.
const SCRATCH: usize = 16 << 10;

/// The units in which disk is taken and given back. They are small beside the quota.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// A round ends once it has this many bytes.
    pub round: u64,
    pub file: u64,
}

impl Sizes {
    pub fn for_quota(max_size: u64) -> Self {
        let unit = (max_size / 32) & !4095;
        Self {
            round: unit.clamp(32 << 10, 2 << 20),
            file: unit.clamp(32 << 10, 8 << 20),
        }
    }
}

/// What the writer hands out for an image, so that the slow part runs on another thread.
pub struct Frozen {
    unfiled: Values,
    /// Of the last commit in it.
    serial: u64,
    pub position: Position,
    filer: Arc<Mutex<Filer>>,
}

impl Frozen {
    /// `None` if the store has moved on too far, and must be frozen again.
    pub fn into_image(self) -> Result<Option<Image>> {
        self.filer.lock().image(self.unfiled, self.serial)
    }
}

type MakeRoom<'a> = &'a mut dyn FnMut(u64) -> io::Result<bool>;

pub struct Committer {
    pub disk: Arc<Disk>,
    filer: Arc<Mutex<Filer>>,
    pub sizes: Sizes,
    /// As it was when the filer last finished.
    pub footprint: Footprint,
    /// About how many bytes the round has made unnecessary. Filing it gives them back.
    pub freed: u64,
    journal: Journal,
    /// Of the last commit, if the store belongs to a failover group.
    position: Option<Position>,
    /// Both are set on the active node of such a group.
    pub lease: Option<Arc<Lease>>,
    upstream: Option<Box<dyn Upstream>>,
    filing: Option<JoinHandle<Result<Footprint>>>,
    /// The writes that are not yet in the journal.
    unsynced: Vec<u8>,
    /// Where values are encoded.
    scratch: Vec<u8>,
    round: Round,
    /// The serial number of the last commit before the round.
    round_id: u64,
    round_began: Instant,
    round_synced: u64,
}

impl Committer {
    /// Makes an empty store in an empty directory.
    pub fn create(directory: &Path, sizes: Sizes) -> Result<Self> {
        fs::create_dir_all(directory.join(MESSAGES))?;
        let disk = Disk::open(directory)?;
        let tag = getrandom::u64().map_err(io::Error::other)?;
        disk.tree.create(&Summary {
            tag,
            filed: 0,
            filing: 0,
            digest: 0,
        })?;
        Journal::open(directory, tag, 0, sizes.round)?;
        Self::recover(directory, disk, sizes, &mut |_| Ok(true))
    }

    /// Fails if the state is damaged. `make_room` is told how many bytes are to be filed, and says whether they fit.
    pub fn open(directory: &Path, sizes: Sizes, make_room: MakeRoom) -> Result<Self> {
        if !make_room(0)? {
            return Err(Full::Disk.into());
        }
        Self::recover(directory, Disk::open(directory)?, sizes, make_room)
    }

    fn recover(directory: &Path, disk: Disk, sizes: Sizes, make_room: MakeRoom) -> Result<Self> {
        let disk = Arc::new(disk);
        let summary = disk.tree.summary()?;
        let unfiled = Journal::read(directory, summary.tag, summary.filed)?;
        if unfiled.missing > 0 || unfiled.last < summary.filing || Journal::is_gone(directory)? {
            return Err(Error::damaged(
                "some of its latest commits are in neither its journals nor its database",
            ));
        }
        let mut filer = Filer::open(directory, disk.clone(), summary, &unfiled, sizes.file)?;
        let mut journal = Journal::open(directory, summary.tag, unfiled.last, sizes.round)?;
        let mut values = Values::new();
        for (op, key, bytes) in unfiled.commits.values().flat_map(|content| ops(content)) {
            apply(&mut values, op, &Key::from(key), bytes);
        }
        if !make_room(
            unfiled
                .commits
                .values()
                .map(|content| content.len() as u64)
                .sum(),
        )? {
            return Err(Full::Disk.into());
        }
        filer.file(&values, unfiled.last, Effort::Thorough)?;
        let footprint = filer.free_files(Room::default(), Effort::Fast)?;
        journal.prepare()?;
        let round = disk.rounds.read()[0].clone();
        Ok(Self {
            position: disk.documents()?.pop(),
            lease: None,
            upstream: None,
            disk,
            filer: Arc::new(filer.into()),
            sizes,
            footprint,
            freed: 0,
            journal,
            filing: None,
            unsynced: Vec::new(),
            scratch: Vec::new(),
            round,
            round_id: unfiled.last,
            round_began: Instant::now(),
            round_synced: 0,
        })
    }

    pub fn put(&mut self, key: Key, bytes: Bytes) {
        Op::Put.encode(&key, &bytes, &mut self.unsynced);
        self.round.write().insert(key, Value::Whole(bytes));
    }

    pub fn encode(&mut self, key: Key, value: &impl Serialize) -> Result<()> {
        self.scratch.clear();
        postcard::to_extend(value, &mut self.scratch)?;
        self.put(key, Bytes::copy_from_slice(&self.scratch));
        self.scratch.shrink_to(SCRATCH);
        Ok(())
    }

    /// Adds to a value that this round began, or begins one.
    pub fn append(&mut self, key: &Key, bytes: &[u8]) {
        let op = apply(&mut self.round.write(), Op::Append, key, bytes);
        op.encode(key, bytes, &mut self.unsynced);
    }

    /// `size` is about how many bytes that frees.
    pub fn remove(&mut self, key: Key, size: u64) {
        Op::Remove.encode(&key, &[], &mut self.unsynced);
        self.round.write().insert(key, Value::Removed);
        self.freed += size;
    }

    pub fn is_in_group(&self) -> bool {
        self.position.is_some()
    }

    pub fn position(&self) -> Position {
        self.position.unwrap_or(Position {
            group: self.journal.tag().cast_signed(),
            term: 0,
            serial: self.journal.serial().cast_signed(),
        })
    }

    pub fn set_position(&mut self, position: Position) -> Result<()> {
        self.position = Some(position);
        self.encode(POSITION_KEY.clone(), &StoredDocument::new("", &position)?)
    }

    /// From now on a commit waits for `upstream`, and not for the local disk.
    pub fn send_upstream(&mut self, lease: Arc<Lease>, upstream: Box<dyn Upstream>) {
        self.lease = Some(lease);
        self.upstream = Some(upstream);
    }

    /// Whether this round has written or removed `key`.
    pub fn is_in_round(&self, key: &Key) -> bool {
        self.round.read().contains_key(key)
    }

    /// It is higher for each round.
    pub fn round_id(&self) -> u64 {
        self.round_id
    }

    pub fn round_bytes(&self) -> u64 {
        self.round_synced + self.unsynced_bytes()
    }

    pub fn unsynced_bytes(&self) -> u64 {
        self.unsynced.len() as u64
    }

    pub fn journal_size(&self) -> u64 {
        self.journal.size()
    }

    pub fn is_round_full(&self) -> bool {
        self.round_bytes() >= self.sizes.round || self.round.read().len() >= ROUND_KEYS
    }

    pub fn is_filing(&self) -> bool {
        self.filing.is_some()
    }

    /// Syncs, and gives what it takes to read the store as it is now.
    pub fn freeze(&mut self) -> Result<Frozen> {
        self.sync()?;
        let rounds = self.disk.rounds.read().clone();
        let mut unfiled = rounds[1].read().clone();
        unfiled.extend(rounds[0].read().clone());
        Ok(Frozen {
            unfiled,
            serial: self.journal.serial(),
            position: self.position(),
            filer: self.filer.clone(),
        })
    }

    /// Makes the writes so far one commit, and returns once it would survive a power cut.
    pub fn sync(&mut self) -> Result<()> {
        if self.lease.as_ref().is_some_and(|lease| !lease.is_held()) {
            return Err(Error::LeaseEnded);
        }
        if self.unsynced.is_empty() {
            return Ok(());
        }
        let mut position = self.position();
        if let Some(lease) = &self.lease {
            position.term = lease.term;
            position.serial += 1;
            self.set_position(position)?;
        }
        let frame = self.journal.encode(&self.unsynced)?;
        if let Some(upstream) = &mut self.upstream {
            // In this order the local store never has a commit that the upstream has not confirmed.
            upstream.commit(position.serial, &frame.to_vec())?;
            self.journal.write(&frame)?;
        } else {
            self.journal.write(&frame)?;
            self.journal.sync()?;
        }
        self.round_synced += self.unsynced_bytes();
        self.unsynced.clear();
        self.unsynced.shrink_to(self.sizes.round as usize);
        Ok(())
    }

    /// Takes the filer's result if it has finished, or waits for it. Says whether there was one.
    pub fn collect_filing(&mut self, waits: bool) -> Result<bool> {
        let Some(thread) = self.filing.take_if(|thread| waits || thread.is_finished()) else {
            return Ok(false);
        };
        self.footprint = thread.join().unwrap_or(Err(Error::Closed))?;
        self.journal.shrink_other()?;
        Ok(true)
    }

    /// Syncs, and has the round filed. It waits for the round before, so that memory holds two at most.
    pub fn end_round(&mut self, room: Room) -> Result<()> {
        self.sync()?;
        if self.upstream.is_some() {
            // A filing that a power cut interrupts is completed from the local journal.
            self.journal.sync()?;
        }
        let rate = self.round_synced as f64 / self.round_began.elapsed().as_secs_f64();
        let effort = if rate < QUIET_RATE {
            Effort::Thorough
        } else {
            Effort::Fast
        };
        self.collect_filing(true)?;
        let full = std::mem::take(&mut self.round);
        *self.disk.rounds.write() = [self.round.clone(), full.clone()];
        self.journal.switch();
        self.round_id = self.position().serial.cast_unsigned();
        self.round_began = Instant::now();
        self.round_synced = 0;
        self.freed = 0;

        let disk = self.disk.clone();
        let filer = self.filer.clone();
        let serial = self.journal.serial();
        let filing = thread::Builder::new()
            .name("filing".into())
            .spawn(move || {
                let mut filer = filer.lock();
                filer.file(&full.read(), serial, effort)?;
                disk.rounds.write()[1] = Round::default();
                drop(full);
                filer.free_files(room, effort)
            })?;
        self.filing = Some(filing);
        Ok(())
    }

    /// Files all that has been written.
    pub fn close(&mut self) -> Result<()> {
        self.end_round(Room::default())?;
        self.collect_filing(true)?;
        self.filer.lock().write_spare();
        Ok(self.journal.close()?)
    }
}

impl Drop for Committer {
    /// Nothing may write to the directory once it can be opened again.
    fn drop(&mut self) {
        if let Some(thread) = self.filing.take() {
            thread.join().ok();
        }
    }
}
