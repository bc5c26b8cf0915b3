//! Why a node cannot do its part. No message holds any of the URL.

use std::{error::Error as _, io};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("PostgreSQL cannot be used: {0}")]
    Postgres(String),
    /// Trouble with this node's own store or disk.
    #[error("{0}")]
    Local(String),
    #[error(
        "the data directory holds a store that is not of the failover group in storage.postgres; to move it in, use an empty database; to join that group, use an empty data directory"
    )]
    OtherStore,
    #[error(
        "the failover group has data format {0}, which this release cannot read; upgrade mqhook"
    )]
    NewerFormat(i32),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Whether trying again cannot help.
    pub(crate) fn is_fatal(&self) -> bool {
        matches!(self, Self::OtherStore | Self::NewerFormat(_))
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Postgres(match (error.as_db_error(), error.source()) {
            // Its detail is left out, since that can quote a row.
            (Some(refusal), _) => refusal.message().into(),
            (None, Some(cause)) => format!("{error}: {cause}"),
            (None, None) => error.to_string(),
        })
    }
}

impl From<mqhook_store::Error> for Error {
    fn from(error: mqhook_store::Error) -> Self {
        Self::Local(error.to_string())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Local(error.to_string())
    }
}
