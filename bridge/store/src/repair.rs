//! Checks a stopped store, and builds a new one from one that is damaged or has an earlier format.

use std::path::{Path, PathBuf};

use crate::{
    backup::{Line, Loader, Output, VERSION},
    directory::{DataDirectory, Original},
    error::{Error, FORMAT, Result},
    format1,
    salvage::salvage,
};

/// What a check or a repair has found.
#[derive(Debug)]
pub struct Report {
    /// What is damaged. Each is a clause about the store.
    pub damage: Vec<String>,
    /// What cannot be salvaged, as in `3 undelivered messages of the webhook chores`.
    pub lost: Vec<String>,
    /// How many messages can be read, with history and dead letters.
    pub messages: u64,
    /// Where a repair has put the damaged store.
    pub original: Option<PathBuf>,
}

impl Report {
    pub fn is_whole(&self) -> bool {
        self.damage.is_empty() && self.lost.is_empty()
    }
}

/// Reads all of the store in `data_dir`, and changes nothing.
pub fn verify(data_dir: &Path) -> Result<Report> {
    check(&DataDirectory::lock_existing(data_dir)?)
}

/// Replaces a damaged store by all that can be read of it, and keeps the original. A whole store is left as it is.
pub fn repair(data_dir: &Path) -> Result<Report> {
    let directory = DataDirectory::lock_existing(data_dir)?;
    let report = check(&directory)?;
    if report.is_whole() {
        return Ok(report);
    }
    let version = if format1::is_in(&directory.store()) {
        1
    } else {
        VERSION
    };
    rebuild(&directory, version, |output| read_copy(&directory, output))
}

/// Converts a store of format 1. Until the new one is whole and durable, the old one stays in its place.
pub(crate) fn migrate(directory: &DataDirectory) -> Result<()> {
    tracing::info!("converting the store to format {FORMAT}");
    let store = directory.store();
    let rebuilt = rebuild(directory, 1, |output| {
        format1::export(&store, &store, output).map(|()| Vec::new())
    });
    let report = rebuilt.map_err(|error| {
        if error.is_disk_full() {
            Error::NoRoomToMigrate
        } else {
            error
        }
    })?;
    tracing::info!(messages = report.messages, "converted the store");
    if let Some(original) = report.original {
        tracing::warn!(
            "the store was damaged, so it is kept as {}",
            original.display()
        );
    }
    Ok(())
}

fn check(directory: &DataDirectory) -> Result<Report> {
    let report = report(|output| read_copy(directory, output), |_| Ok(()));
    directory.clear_up()?;
    report
}

/// Reads a store of either format without touching its database, and gives what is damaged.
fn read_copy(directory: &DataDirectory, output: &mut Output) -> Result<Vec<String>> {
    if !format1::is_in(&directory.store()) {
        return salvage(directory, output);
    }
    match format1::export(&directory.copy_database()?, &directory.store(), output) {
        Err(Error::Damaged(_)) => Err(Error::BeyondRepair),
        exported => exported.map(|()| Vec::new()),
    }
}

fn report(
    read: impl FnOnce(&mut Output) -> Result<Vec<String>>,
    mut write: impl FnMut(Line) -> Result<()>,
) -> Result<Report> {
    let mut messages = 0;
    let mut count_and_write = |line| {
        messages += u64::from(matches!(line, Line::Entry { .. }));
        write(line)
    };
    let mut output = Output::new(&mut count_and_write);
    let damage = read(&mut output)?;
    let lost = output.finish()?;
    Ok(Report {
        damage,
        lost,
        messages,
        original: None,
    })
}

/// `read` gives lines of that `version`.
fn rebuild(
    directory: &DataDirectory,
    version: u32,
    read: impl FnOnce(&mut Output) -> Result<Vec<String>>,
) -> Result<Report> {
    let mut report = directory.build(|path| {
        let mut loader = Loader::new(path, version)?;
        let report = report(read, |line| match loader.load(line)? {
            true => Ok(()),
            false => Err(Error::damaged("its records do not fit together")),
        })?;
        loader.finish().map(|()| report)
    })?;
    report.original = directory.install(if report.is_whole() {
        Original::Remove
    } else {
        Original::Keep { reason: "damaged" }
    })?;
    Ok(report)
}
