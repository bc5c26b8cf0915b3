//! Failover: nodes that share a PostgreSQL database ship the store's journal through it. This is the only crate that
//! knows PostgreSQL. Replication and consensus are its job.
//!
//! # Invariants
//!
//! - One row holds the lease. Each commit is one statement that checks its term against that row, so a node that was
//!   frozen or cut off cannot commit after another has taken over. No clock matters for that.
//! - A node takes over only with every commit in its own store.
//! - A node's store has only commits that PostgreSQL has shown to it. If PostgreSQL lacks one of them later, that is
//!   recorded, and the store is either put back into PostgreSQL or kept aside.
//! - No transaction stays open while a node does other work, so a frozen node holds nobody up.

mod active;
mod address;
mod error;
mod member;
mod rules;
mod session;
mod standby;
mod state;
mod tables;

pub use self::{
    address::Address,
    error::Error,
    member::Member,
    state::{Config, GroupStatus, Node, Role},
};
