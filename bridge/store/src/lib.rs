//! Everything that mqhook keeps on disk. This is the only crate that uses sled.
//!
//! # Invariants
//!
//! - One thread writes. It runs the waiting [`Txn`] closures as one group, writes it to a journal, and calls
//!   `fdatasync` before a durable [`Commit`] resolves. A crash keeps all commits up to some point, and none after it.
//! - A queue is a log of entries, numbered from 0. An entry never changes. Sets of numbers say which entries are
//!   queued, dead letters or history, and an entry is kept for as long as it is in one of them.
//! - Nothing that is queued or a dead letter is removed, except on request, by its retention, or as a recorded loss.
//! - Every stored byte is under a checksum. Damage to messages costs one block, and is recorded as a [`Loss`]. Damage
//!   to the state makes [`Store::open`] fail.
//! - No sled value is large enough to become a blob file, since sled never syncs those.
//! - In a failover group, a commit is durable once its [`Upstream`] has it, and only then goes to the local journal. A
//!   standby's [`Replica`] applies the same records.
//! - A failed write ends the writer. Nothing is acknowledged after it.

mod backup;
mod codec;
mod content;
mod cursor;
mod directory;
mod disk;
mod document;
mod error;
mod failures;
mod format1;
mod fresh;
mod ids;
mod inbox;
mod janitor;
mod kept_values;
mod keys;
mod ledger;
mod loss;
mod numbers;
mod owner;
mod page;
mod parts;
mod queue;
mod reader;
mod records;
mod repair;
mod replica;
mod salvage;
mod scrub;
mod search;
mod seen;
mod settle;
mod share;
mod space;
mod state;
mod store;
mod sweep;
mod txn;
mod upstream;
mod view;
mod write_off;
mod writer;

pub use mqhook_core::delivery::Outcome;

pub use self::{
    backup::{RestoreError, Snapshot, restore},
    cursor::Cursor,
    directory::Original,
    document::Document,
    error::{Error, FORMAT, Full, Result},
    inbox::Commit,
    janitor::Retention,
    keys::QueueId,
    ledger::{Ledger, Purpose as QueuePurpose},
    loss::{Loss, LossKind},
    parts::Parts,
    queue::Queue,
    reader::{Queued, Reader},
    records::{Record, State, StateKind},
    repair::{Report, repair, verify},
    replica::{Documents, Replica},
    search::Search,
    seen::{Dedup, DedupKey},
    space::{Quota, Usage},
    store::Store,
    txn::{Mark, Txn, Write},
    upstream::{Lease, Position, Upstream},
};

#[cfg(test)]
mod tests;
