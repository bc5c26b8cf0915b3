//! The data directory: its lock, and how a new store takes the place of an old one so that a crash leaves one whole.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown},
    path::{Path, PathBuf},
    time::SystemTime,
};

use mqhook_core::time::UnixMillis;

use crate::error::{Error, Result};

const STORE: &str = "store";
/// A store that is being built.
const UNFINISHED: &str = "store.unfinished";
/// A store that is whole, and about to take its place.
const READY: &str = "store.ready";
/// The store that it replaces, on its way out.
const REPLACED: &str = "store.replaced";
/// Copies that are needed only while a command runs.
const SCRATCH: &str = "store.scratch";

/// What becomes of a store that is replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Original {
    /// It is renamed to `store.<reason>-<time>`.
    Keep {
        reason: &'static str,
    },
    Remove,
}

/// It keeps other processes out for as long as it lives.
pub struct DataDirectory {
    pub path: PathBuf,
    lock: File,
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Gives all under `path` to a user and a group.
fn hand_over(path: &Path, user: u32, group: u32) -> io::Result<()> {
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            hand_over(&entry?.path(), user, group)?;
        }
    }
    lchown(path, Some(user), Some(group))
}

impl DataDirectory {
    /// Creates it if need be, and clears up after a crash.
    pub fn lock(path: &Path) -> Result<Self> {
        create_private(path)?;
        let lock = File::open(path)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(Error::Locked(path.into())),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        // One that was made for us becomes private too. One with other things in it is not ours to change.
        if path.read_dir()?.next().is_none() {
            lock.set_permissions(Permissions::from_mode(0o700)).ok();
        }
        let directory = Self {
            path: std::path::absolute(path)?,
            lock,
        };
        if path.join(READY).exists() && !directory.has_store() {
            directory.rename(READY, STORE)?;
        }
        directory.clear_up()?;
        Ok(directory)
    }

    /// As [`Self::lock`], but fails if there is no store.
    pub fn lock_existing(path: &Path) -> Result<Self> {
        let directory = path.is_dir().then(|| Self::lock(path)).transpose()?;
        directory
            .filter(Self::has_store)
            .ok_or_else(|| Error::NoStore(path.into()))
    }

    pub fn store(&self) -> PathBuf {
        self.path.join(STORE)
    }

    pub fn has_store(&self) -> bool {
        match fs::read_dir(self.store()) {
            Ok(mut entries) => entries.next().is_some(),
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }

    /// Removes what is left of building a store, or of reading one.
    pub fn clear_up(&self) -> io::Result<()> {
        [UNFINISHED, READY, REPLACED, SCRATCH]
            .iter()
            .try_for_each(|name| remove_if_there(&self.path.join(name)))
    }

    /// Copies the store's database, because sled writes to a database that it opens, and cuts off a damaged one.
    pub fn copy_database(&self) -> io::Result<PathBuf> {
        let scratch = self.path.join(SCRATCH);
        create_private(&scratch)?;
        for entry in fs::read_dir(self.store())? {
            let entry = entry?;
            let name = entry.file_name();
            if name == "db" || name == "conf" || name.as_encoded_bytes().starts_with(b"snap.") {
                fs::copy(entry.path(), scratch.join(name))?;
            }
        }
        Ok(scratch)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))?;
        self.lock.sync_all()
    }

    /// Has `build` fill an empty directory with a durable store, which [`Self::install`] then puts in place.
    pub fn build<T, E: From<io::Error>>(
        &self,
        build: impl FnOnce(&Path) -> Result<T, E>,
    ) -> Result<T, E> {
        let unfinished = self.path.join(UNFINISHED);
        create_private(&unfinished)?;
        build(&unfinished).inspect_err(|_| drop(self.clear_up()))
    }

    /// Gives the path of the original, if that is kept.
    pub fn install(&self, original: Original) -> io::Result<Option<PathBuf>> {
        // After `sudo mqhook repair`, the server's own user must be able to open it.
        if rustix::process::geteuid().is_root() {
            let owner = self.lock.metadata()?;
            hand_over(&self.path.join(UNFINISHED), owner.uid(), owner.gid()).ok();
        }
        self.rename(UNFINISHED, READY)?;
        let mut kept = None;
        if let Original::Keep { reason } = original {
            let now = UnixMillis::from(SystemTime::now());
            let name = format!("store.{reason}-{}", now.to_string().replace(':', ""));
            self.rename(STORE, &name)?;
            kept = Some(self.path.join(name));
        } else if self.store().exists() {
            self.rename(STORE, REPLACED)?;
        }
        self.rename(READY, STORE)?;
        self.clear_up()?;
        // The data directory itself may be new.
        if let Some(Ok(parent)) = self.path.parent().map(File::open) {
            parent.sync_all()?;
        }
        Ok(kept)
    }
}
