//! Why the store cannot do something.

use std::{convert::Infallible, io, path::PathBuf, sync::Arc};

use postcard::{DeserializerError, SerializerError, UnexpectedEnd};

use serde::{Deserialize, Serialize};

/// The layout of the data directory that this release writes.
pub const FORMAT: u32 = 2;

/// Why nothing new is taken.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Full {
    #[error(
        "the store has reached storage.max_size; let the queues drain, purge them, or raise the limit"
    )]
    Quota,
    #[error("the disk has less room than storage.min_free; free some, or lower the limit")]
    Disk,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Full(#[from] Full),
    #[error("the store is closed")]
    Closed,
    #[error("the data directory {} is in use by another mqhook; stop that one, or set data_dir", .0.display())]
    Locked(PathBuf),
    #[error("{} holds no store; check data_dir", .0.display())]
    NoStore(PathBuf),
    #[error(
        "the data directory has format {0}, and this release reads format {FORMAT}; upgrade mqhook"
    )]
    NewerFormat(u32),
    #[error(
        "converting it to format {FORMAT} needs room for a second copy of the store; free some and start again, nothing is lost"
    )]
    NoRoomToMigrate,
    /// The state cannot be trusted.
    #[error("the store is damaged ({0}); run `mqhook repair`, or restore a backup")]
    Damaged(String),
    #[error("the store has format 1, and its database cannot be read; restore a backup")]
    BeyondRepair,
    /// Only what one block holds is lost. Callers within this crate record that, and go on.
    #[error("a block of a message file is damaged")]
    DamagedBlock,
    #[error("a record of the failover group fails its checksum")]
    DamagedRecord,
    #[error(
        "it holds a copy of a failover group's store; set storage.postgres, or restore a backup of the group into an empty data directory"
    )]
    InGroup,
    #[error("this node is no longer the active one")]
    LeaseEnded,
    #[error("the backup was given up, because the store needed the room that it kept in use")]
    BackupCancelled,
    #[error("{0}")]
    Io(Arc<io::Error>),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn damaged(cause: &str) -> Self {
        Self::Damaged(cause.into())
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io(error) if matches!(error.kind(), StorageFull | QuotaExceeded))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error.into())
    }
}

impl From<sled::Error> for Error {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(error) if error.raw_os_error().is_some() => error.into(),
            sled::Error::Io(error) if error.kind() == io::ErrorKind::StorageFull => error.into(),
            other => {
                tracing::debug!("sled failed: {other}");
                Self::damaged("its database cannot be read")
            }
        }
    }
}

impl From<DeserializerError<UnexpectedEnd, Infallible>> for Error {
    fn from(error: DeserializerError<UnexpectedEnd, Infallible>) -> Self {
        Self::Damaged(format!("a record cannot be read: {error}"))
    }
}

impl From<SerializerError<Infallible, Infallible>> for Error {
    fn from(error: SerializerError<Infallible, Infallible>) -> Self {
        Self::Damaged(format!("a record cannot be written: {error}"))
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
