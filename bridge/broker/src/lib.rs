//! The embedded MQTT broker. This is the only crate that uses rumqttd, and it uses only its packet codecs.
//!
//! Each connection is one task. It reads packets (`input`), acts on them (`inflow`), puts each message in the mailboxes
//! of live subscribers and in a commit (`publication`), and writes what waits for its own client (`outflow`, `output`).
//!
//! # Invariants
//!
//! - A publish is acknowledged only after the commit that holds it for each webhook and persistent subscriber that
//!   wants it. Traffic that none of them wants, and that is not retained, never touches the disk.
//! - Live subscribers and pings never wait for that commit.
//! - A refused publish reaches nobody.
//! - A persistent session is one more consumer of a queue in the store.
//! - One task at a time owns a session: its connection's, or one that waits while the client is away.
//! - A clean session never slows a publisher, and is disconnected rather than skipped at QoS 1 or 2.
//! - Whatever a client can make the broker hold counts against a budget in `memory`.
//! - Whatever is dropped or refused is counted as an incident.

mod access;
mod aliases;
mod broker;
mod clock;
mod codec;
mod config;
mod connection;
mod encode;
mod events;
mod framing;
mod handshake;
mod hashes;
mod housekeeping;
mod inflow;
mod input;
mod large_packets;
mod lifecycle;
mod mailbox;
mod memory;
mod outflow;
mod output;
mod passwords;
mod peer;
mod pending;
mod publication;
mod refusal;
mod registry;
mod rejection;
mod replay;
mod retained;
mod rules;
mod session;
mod session_key;
mod shared;
mod stored;
mod subscribe;
mod subscriptions;
mod websocket;

pub use self::{
    access::{Accounts, Password, User},
    broker::{Broker, SessionInfo, Statistics},
    config::{Intake, Limits, Origin, SizedWrite},
    hashes::{check_hash, hash_password},
    rules::Rules,
    session_key::SessionKey,
};
