//! What the broker is given by the program around it.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use mqhook_core::{message::Message, time::UnixMillis, topic::Filter};
use mqhook_store::Write;

use crate::session_key::SessionKey;

/// What to store for a message.
pub struct SizedWrite {
    pub write: Write,
    /// About how much memory it holds beside the message, until it is committed.
    pub bytes: usize,
}

/// The consumers of messages that are not MQTT clients. No method may wait.
pub trait Intake: Send + Sync {
    /// Whether [`Self::accept`] may have something to store for `message`. Only its topic counts.
    fn wants(&self, message: &Message, now: UnixMillis) -> bool;

    /// Whether a consumer can run out of room while the store has plenty.
    fn has_limits(&self) -> bool;

    /// Whether each consumer that wants `message` has room for it. It is asked only about QoS 1 and 2, and only while
    /// the store is tight or [`Self::has_limits`] holds.
    fn has_room(&self, message: &Message) -> bool;

    /// Sees each message that the broker has accepted, and says what to store before it is acknowledged. There is no
    /// `publisher` if the message is the broker's own.
    fn accept(
        &self,
        message: &Message,
        publisher: Option<&Arc<SessionKey>>,
        now: UnixMillis,
    ) -> Option<SizedWrite>;

    /// Sees each subscription that a client is granted, before its SUBACK.
    fn subscribed(&self, filter: &Filter);
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_packet_size: usize,
    /// For each session.
    pub max_subscriptions: usize,
    pub max_persistent_sessions: usize,
    pub connect_timeout: Duration,
    /// How long the session of a 3.1.1 client lasts.
    pub session_expiry: Duration,
    /// The most that an MQTT 5 client can ask for.
    pub max_session_expiry: Duration,
}

/// Where a connection came in.
pub struct Origin {
    pub address: SocketAddr,
    pub allow_anonymous: bool,
    /// The common name of its certificate, if that is its login.
    pub certified_user: Option<String>,
    /// The origin of the web page that opened it, if that is why it cannot be anonymous.
    pub(crate) foreign_page: Option<String>,
}

impl Origin {
    pub fn new(address: SocketAddr, allow_anonymous: bool, certified_user: Option<String>) -> Self {
        Self {
            address,
            allow_anonymous,
            certified_user,
            foreign_page: None,
        }
    }
}
