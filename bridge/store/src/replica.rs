//! A node's copy of its failover group's store, while that node is a standby.
//!
//! A *record* is one commit as the journal holds it. A snapshot is a series of *parts*, each a record that puts values.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use bytes::Bytes;

use crate::{
    directory::{DataDirectory, Original},
    disk::{Committer, Disk, Frame, Op, Room, Sizes, ops},
    document::{Document, StoredDocument},
    error::{Error, Full, Result},
    janitor::Retention,
    keys::Key,
    parts::Parts,
    space::{Quota, Space, Usage, require_room},
    store::{Store, open_committer},
    upstream::{Lease, POSITION_KEY, Position, Upstream},
};

pub struct Replica {
    /// An error if the copy is damaged. It comes first, so that it is closed while the directory is still locked.
    committer: Result<Committer>,
    directory: DataDirectory,
    space: Space,
    sizes: Sizes,
}

/// Reads a replica's documents from another thread.
#[derive(Clone, Default)]
pub struct Documents(Weak<Disk>);

impl Documents {
    /// There are none while the copy is damaged or is being replaced.
    pub fn read<D: Document>(&self) -> Result<Vec<D>> {
        self.0
            .upgrade()
            .map_or(Ok(Vec::new()), |disk| disk.documents())
    }
}

/// Makes the writes of a record, whatever round the node that wrote it was in.
fn replay(committer: &mut Committer, record: Bytes) -> Result<()> {
    let content = Frame::parse(&record).and_then(|frame| frame.content());
    let content = content.ok_or(Error::DamagedRecord)?;
    for (op, key, bytes) in ops(&content) {
        let key = Key::from(key);
        match op {
            Op::Put if key == *POSITION_KEY => {
                committer.set_position(StoredDocument::read(bytes)?)?;
            }
            Op::Put => committer.put(key, Bytes::copy_from_slice(bytes)),
            Op::Append if committer.is_in_round(&key) => committer.append(&key, bytes),
            Op::Append => {
                let filed = committer.disk.get(&key)?.unwrap_or_default();
                committer.append(&key, &[&filed, bytes].concat());
            }
            Op::Remove => {
                let size = committer.disk.length(&key)?.unwrap_or(0);
                committer.remove(key, size);
            }
        }
    }
    Ok(())
}

impl Replica {
    /// A damaged store opens too, but has no position until it is replaced.
    pub fn open(data_dir: &Path, quota: Quota) -> Result<Self> {
        let directory = DataDirectory::lock(data_dir)?;
        let sizes = Sizes::for_quota(quota.max_size);
        let mut space = Space::new(data_dir, quota)?;
        let committer = match open_committer(&directory, sizes, &mut space) {
            damaged @ Err(Error::Damaged(_)) => damaged,
            opened => Ok(opened?),
        };
        Ok(Self {
            committer,
            directory,
            space,
            sizes,
        })
    }

    fn committer(&mut self) -> Result<&mut Committer> {
        self.committer.as_mut().map_err(|error| error.clone())
    }

    pub fn position(&self) -> Result<Position> {
        let committer = self.committer.as_ref().map_err(Error::clone)?;
        Ok(committer.position())
    }

    pub fn documents(&self) -> Documents {
        let disk = self.committer.as_ref().map(|committer| &committer.disk);
        Documents(disk.map(Arc::downgrade).unwrap_or_default())
    }

    pub fn usage(&mut self) -> Result<Usage> {
        let committer = self.committer.as_ref().map_err(Error::clone)?;
        let journals = committer.journal_size();
        Ok(self.space.measure(&committer.footprint, journals, 0)?.usage)
    }

    /// Runs a change of the copy. If it fails halfway, the copy counts as damaged, and must be replaced.
    fn change(&mut self, change: impl FnOnce(&mut Committer) -> Result<()>) -> Result<()> {
        let changed = change(self.committer()?);
        if let Err(error) = &changed
            && !matches!(error, Error::DamagedRecord)
        {
            self.committer = Err(error.clone());
        }
        changed
    }

    /// Applies the group's next commit. Only [`Self::save`] makes it durable here.
    pub fn apply(&mut self, record: Bytes) -> Result<()> {
        if self.committer()?.is_round_full() {
            self.end_round()?;
        }
        self.change(|committer| replay(committer, record))
    }

    pub fn save(&mut self) -> Result<()> {
        self.change(|committer| {
            committer.sync()?;
            committer.collect_filing(false).map(drop)
        })?;
        let committer = self.committer()?;
        if committer.freed >= committer.sizes.round && !committer.is_filing() {
            self.end_round()?;
        }
        Ok(())
    }

    fn end_round(&mut self) -> Result<()> {
        let bytes = self.committer()?.round_bytes();
        if !self.space.make_room(bytes)? {
            return Err(Full::Disk.into());
        }
        let usage = self.usage()?;
        let room = Room {
            is_short: usage.tight,
            is_full: false,
            disk_free: usage.disk_free,
        };
        self.change(|committer| committer.end_round(room))
    }

    /// Replaces the copy by a snapshot, whole or not at all. Gives the path of the old copy, if that is kept.
    pub fn replace<E: From<Error> + From<std::io::Error>>(
        &mut self,
        parts: impl Iterator<Item = Result<Bytes, E>>,
        position: Position,
        original: Original,
    ) -> Result<Option<PathBuf>, E> {
        let sizes = self.sizes;
        self.directory.build(|path| {
            let mut committer = Committer::create(path, sizes)?;
            for part in parts {
                require_room(path, sizes)?;
                replay(&mut committer, part?)?;
                committer.end_round(Room::default())?;
            }
            committer.set_position(position)?;
            Ok::<_, E>(committer.close()?)
        })?;
        self.committer = Err(Error::Closed);
        let kept = self.directory.install(original)?;
        self.committer = Ok(open_committer(&self.directory, sizes, &mut self.space)?);
        Ok(kept)
    }

    /// The copy as it is now.
    pub fn parts(&mut self) -> Result<Parts> {
        let frozen = self.committer()?.freeze()?;
        let position = frozen.position;
        let image = frozen.into_image()?;
        let image = image.expect("nothing is committed between the two steps");
        Ok(Parts { image, position })
    }

    /// Makes this the store of the active node, whose commits go through `upstream`.
    pub fn promote(
        mut self,
        lease: Arc<Lease>,
        upstream: Box<dyn Upstream>,
        retention: Retention,
    ) -> Result<Store> {
        // A new round gets an id that is higher than those of the nodes that were active before.
        self.end_round()?;
        let mut committer = self.committer?;
        committer.send_upstream(lease, upstream);
        Store::start(self.directory, committer, self.space, retention)
    }
}
