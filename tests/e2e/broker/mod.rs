//! The embedded broker, the audit sink, and mqhook as the client of another broker.

mod access;
mod commands;
mod connecting;
mod exactly_once;
mod external;
mod limits;
mod messages;
mod misbehaving;
mod old_client;
mod packets;
mod retained;
mod router_traps;
mod sessions;
mod sink;
mod wills;
