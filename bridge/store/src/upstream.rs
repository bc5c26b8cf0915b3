//! What the store needs to know of a failover group. The crate `mqhook-failover` has the rest.

use std::{
    sync::{Arc, LazyLock},
    time::Instant,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    document::Document,
    error::Result,
    keys::{Key, document_key},
};

/// A commit's place in the history of a group. Each commit of a group writes its own.
///
/// A store that is in no group has a history too: its own random `group`, and the term 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub group: i64,
    /// The time in which one node was active. A later one has a higher number.
    pub term: i64,
    /// It counts the commits of all terms.
    pub serial: i64,
}

impl Document for Position {
    const KIND: &str = "position";
}

pub(crate) static POSITION_KEY: LazyLock<Key> =
    LazyLock::new(|| document_key(Position::KIND).hash(""));

/// Where a commit must be durable before it counts.
pub trait Upstream: Send {
    /// Blocks until `record` is durable. After an error it is not known whether it is, so nothing may follow.
    fn commit(&mut self, serial: i64, record: &[u8]) -> Result<()>;
}

/// The time in which this node can be sure that no other has taken over. Once that has ended, it never begins again.
pub struct Lease {
    pub term: i64,
    ends_at: Mutex<Instant>,
}

impl Lease {
    pub fn new(term: i64, ends_at: Instant) -> Arc<Self> {
        let ends_at = ends_at.into();
        Arc::new(Self { term, ends_at })
    }

    pub fn ends_at(&self) -> Instant {
        *self.ends_at.lock()
    }

    pub fn is_held(&self) -> bool {
        Instant::now() < self.ends_at()
    }

    pub fn extend(&self, until: Instant) {
        let mut ends_at = self.ends_at.lock();
        if Instant::now() < *ends_at {
            *ends_at = until;
        }
    }

    pub fn end(&self) {
        self.extend(Instant::now());
    }
}
