//! The one ordered stream of commits, and the only place that a commit waits for.
//!
//! A commit is one write over blocks that the file already has, and one `fdatasync`. Two files take turns, and are
//! used again without being erased. Serial numbers tell the commits that are not yet filed from what is left of others.
//!
//! A damaged last commit looks just like one that a power cut tore, and that was never acknowledged. So a third file
//! has the serial number of the last commit that was synced. It needs no sync itself: it may lag, but never leads.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::Path,
};

use bytes::Bytes;

use super::frame::{Effort, Encoded, Frame, frames};
use crate::error::Result;

pub const JOURNALS: [&str; 2] = ["journal-a", "journal-b"];
pub const LAST_COMMIT: &str = "last-commit";
const PAGE: usize = 4096;

pub struct Journal {
    /// The current file comes first.
    files: [File; 2],
    lengths: [u64; 2],
    last_commit: File,
    /// The length that a file has, unless a large commit has made it grow.
    capacity: u64,
    end: u64,
    tag: u64,
    serial: u64,
}

/// What the journals hold beyond a certain commit.
pub struct Unfiled {
    /// By serial number.
    pub commits: BTreeMap<u64, Bytes>,
    /// The serial number of the last commit that is known to have been made.
    pub last: u64,
    /// How many commits up to that one cannot be read.
    pub missing: u64,
}

pub fn read_if_there(path: &Path) -> io::Result<Bytes> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Bytes::new()),
        read => read.map(Bytes::from),
    }
}

impl Journal {
    /// Reads the commits after the one numbered `filed`, and changes nothing.
    pub fn read(directory: &Path, tag: u64, filed: u64) -> Result<Unfiled> {
        let mut commits = BTreeMap::new();
        for name in JOURNALS {
            for (_, frame) in frames(tag, &read_if_there(&directory.join(name))?) {
                if frame.serial > filed
                    && let Some(content) = frame.content()
                {
                    commits.insert(frame.serial, content);
                }
            }
        }
        let synced =
            Frame::parse(&read_if_there(&directory.join(LAST_COMMIT))?).map(|frame| frame.serial);
        let last = filed.max(commits.keys().copied().chain(synced).max().unwrap_or(0));
        let missing = last - filed - commits.len() as u64;
        Ok(Unfiled {
            commits,
            last,
            missing,
        })
    }

    /// Whether so much is gone that the loss of commits could not be told.
    pub fn is_gone(directory: &Path) -> io::Result<bool> {
        let has_last_commit = Frame::parse(&read_if_there(&directory.join(LAST_COMMIT))?).is_some();
        Ok(!has_last_commit && JOURNALS.iter().any(|name| !directory.join(name).exists()))
    }

    /// Opens or creates the files, and makes what they hold durable. The next commit follows the one numbered `serial`,
    /// and overwrites earlier ones, so those must be filed before it.
    pub fn open(directory: &Path, tag: u64, serial: u64, capacity: u64) -> io::Result<Self> {
        let open = |name| {
            let file = File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .open(directory.join(name))?;
            file.sync_all().map(|()| file)
        };
        let files = [open(JOURNALS[0])?, open(JOURNALS[1])?];
        let lengths = [files[0].metadata()?.len(), files[1].metadata()?.len()];
        let last_commit = open(LAST_COMMIT)?;
        File::open(directory)?.sync_all()?;
        Ok(Self {
            files,
            lengths,
            last_commit,
            capacity,
            end: 0,
            tag,
            serial,
        })
    }

    /// Gives both files their usual length. All that they hold has been filed.
    pub fn prepare(&mut self) -> io::Result<()> {
        for (file, length) in self.files.iter().zip(&mut self.lengths) {
            // With real zeros, and not a hole, a later `fdatasync` has no metadata to write, and needs no free space.
            // Page by page, since Linux would keep them as one large page, and go through all of it at each sync.
            for offset in (*length..self.capacity).step_by(PAGE) {
                file.write_all_at(&[0; PAGE], offset)?;
            }
            if *length != self.capacity {
                file.set_len(self.capacity)?;
                *length = self.capacity;
            }
        }
        self.note_last_commit()
    }

    /// The serial number of the last commit.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    pub fn size(&self) -> u64 {
        self.lengths.iter().sum()
    }

    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// Makes the frame of the next commit.
    pub fn encode<'a>(&self, content: &'a [u8]) -> io::Result<Encoded<'a>> {
        Encoded::new(self.tag, self.serial + 1, content, Effort::Fast)
    }

    /// The commit would survive a power cut only after [`Self::sync`].
    pub fn write(&mut self, frame: &Encoded) -> io::Result<()> {
        frame.write_at(&self.files[0], self.end)?;
        self.serial += 1;
        self.end += frame.size();
        self.lengths[0] = self.lengths[0].max(self.end);
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.files[0].sync_data()?;
        self.note_last_commit()
    }

    fn note_last_commit(&self) -> io::Result<()> {
        Encoded::new(self.tag, self.serial, &[], Effort::Fast)?.write_at(&self.last_commit, 0)
    }

    /// Goes on in the other file, whose commits have been filed.
    pub fn switch(&mut self) {
        self.files.swap(0, 1);
        self.lengths.swap(0, 1);
        self.end = 0;
    }

    /// Takes back the room of a very large commit in the other file, whose commits have been filed.
    pub fn shrink_other(&mut self) -> io::Result<()> {
        if self.lengths[1] > self.capacity / 2 * 3 {
            self.files[1].set_len(self.capacity)?;
            self.lengths[1] = self.capacity;
        }
        Ok(())
    }

    pub fn close(&self) -> io::Result<()> {
        self.last_commit.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TAG: u64 = 0x1234_5678_9ABC_DEF0;

    /// Writes three commits, and gives the length of each.
    fn three_commits(directory: &Path) -> usize {
        let mut journal = Journal::open(directory, TAG, 0, 4096).unwrap();
        journal.prepare().unwrap();
        for content in [b"one", b"two", b"end"] {
            journal.write(&journal.encode(content).unwrap()).unwrap();
            journal.sync().unwrap();
        }
        journal.end as usize / 3
    }

    #[test]
    fn a_wrong_bit_in_any_acknowledged_commit_is_noticed_and_costs_only_that_commit() {
        let directory = tempfile::tempdir().unwrap();
        let length = three_commits(directory.path());
        let path = directory.path().join(JOURNALS[0]);
        let whole = fs::read(&path).unwrap();
        for wrong in 0..3 * length {
            let mut bytes = whole.clone();
            bytes[wrong] ^= 1 << (wrong % 8);
            fs::write(&path, bytes).unwrap();
            let unfiled = Journal::read(directory.path(), TAG, 0).unwrap();
            assert_eq!(
                (unfiled.missing, unfiled.commits.len()),
                (1, 2),
                "byte {wrong}"
            );
        }
    }

    #[test]
    fn a_torn_commit_that_was_never_acknowledged_is_no_damage() {
        let directory = tempfile::tempdir().unwrap();
        let length = three_commits(directory.path());
        let journal = Journal::open(directory.path(), TAG, 2, 4096).unwrap();
        journal.note_last_commit().unwrap();
        journal.files[0].set_len(3 * length as u64 - 1).unwrap();
        let unfiled = Journal::read(directory.path(), TAG, 1).unwrap();
        assert_eq!(unfiled.missing, 0);
        assert_eq!(unfiled.commits, [(2, Bytes::from("two"))].into());
    }
}
