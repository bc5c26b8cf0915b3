//! The one kind of consumer, which delivers a webhook's queue over HTTP and a source's queue to the broker.
//!
//! ```text
//! queue ──> scheduler ──> sender ──> recorder ──> store
//! ```
//!
//! The scheduler is in `mqhook_core`, and has no I/O. Each consumer is one task with its own queue and sender, so one that
//! hangs slows no other.

mod activity;
mod backlog;
mod consumer;
mod dead_letters;
mod handle;
mod parallel;
mod recorder;
mod sender;

pub use self::{
    activity::Activity,
    consumer::{Context, start},
    dead_letters::{Announcer, Owner, delivery_id, shown_reason},
    handle::Consumer,
    sender::{Completion, Sender, Sent},
};
