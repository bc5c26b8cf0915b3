//! The whole store as JSON Lines, which owe nothing to sled or to the layout of keys. docs/backup.md has the format.
//!
//! A migration and a repair go through the same lines, so there is one way to build a store from another.

mod export;
mod line;
mod load;

use std::{
    io::{self, BufRead, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

pub(crate) use self::{
    export::{Output, Receipts, export},
    line::{Line, VERSION},
    load::Loader,
};
use crate::{
    directory::{DataDirectory, Original},
    error::{Error, Result},
    inbox::{Inbox, Mode},
    parts::Parts,
    state::State,
};

pub struct Snapshot(pub(crate) Arc<Inbox>);

impl Snapshot {
    /// Writes the store as it is when this is called. Commits go on meanwhile. It blocks its thread.
    pub fn write_backup(&self, mut out: impl Write) -> Result<()> {
        let image = self.parts()?.image;
        let state = State::read(image.whole_values(State::keys()))?;
        let mut lines = 0;
        let mut write = |line: Line| {
            serde_json::to_writer(&mut out, &line).map_err(io::Error::from)?;
            Ok(out.write_all(b"\n")?)
        };
        write(Line::MqhookBackup { version: VERSION })?;
        let mut count_and_write = |line| {
            lines += 1;
            write(line)
        };
        let mut output = Output::new(&mut count_and_write);
        export(&image, &state, &mut output)?;
        for loss in output.finish()? {
            tracing::error!(
                "the backup lacks {loss}, because of damage to the store; check the disk"
            );
        }
        write(Line::End { lines: lines + 1 })?;
        Ok(out.flush()?)
    }

    /// The store as it is when this is called, for a replica. It blocks its thread.
    pub fn parts(&self) -> Result<Parts> {
        loop {
            let frozen = self.0.post(Mode::Durable, |txn| {
                txn.state.save(txn.committer)?;
                txn.committer.freeze()
            });
            let frozen = frozen.wait()?;
            let position = frozen.position;
            if let Some(image) = frozen.into_image()? {
                return Ok(Parts { image, position });
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("{} already holds a store; move it away, or set another data_dir", .0.display())]
    Occupied(PathBuf),
    #[error("this is no mqhook backup")]
    NoBackup,
    #[error(
        "the backup has version {0}, and this release reads up to version {VERSION}; upgrade mqhook"
    )]
    NewerVersion(u32),
    #[error("line {0} of the backup is damaged")]
    Damaged(u64),
    #[error("the backup is cut short after line {0}")]
    CutShort(u64),
    #[error(transparent)]
    Store(#[from] Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Builds a store in `data_dir` from a backup. It appears whole or not at all.
pub fn restore(backup: impl BufRead, data_dir: &Path) -> Result<(), RestoreError> {
    let directory = DataDirectory::lock(data_dir)?;
    if directory.has_store() {
        return Err(RestoreError::Occupied(data_dir.into()));
    }
    directory.build(|path| load(backup, path))?;
    directory.install(Original::Remove)?;
    Ok(())
}

fn load(backup: impl BufRead, path: &Path) -> Result<(), RestoreError> {
    let mut lines = backup.split(b'\n');
    let version = match serde_json::from_slice(&lines.next().transpose()?.unwrap_or_default()) {
        Ok(Line::MqhookBackup {
            version: version @ 1..=VERSION,
        }) => version,
        Ok(Line::MqhookBackup {
            version: version @ 1..,
        }) => return Err(RestoreError::NewerVersion(version)),
        _ => return Err(RestoreError::NoBackup),
    };
    let mut loader = Loader::new(path, version)?;
    let mut read = 1;
    for line in lines {
        let fits = match serde_json::from_slice(&line?) {
            Ok(Line::End { lines }) if lines == read => return Ok(loader.finish()?),
            Ok(line) => loader.load(line)?,
            Err(error) if error.is_eof() => break,
            Err(_) => false,
        };
        read += 1;
        if !fits {
            return Err(RestoreError::Damaged(read));
        }
    }
    Err(RestoreError::CutShort(read))
}
