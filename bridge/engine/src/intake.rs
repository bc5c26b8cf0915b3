//! Where a broker hands over its messages.

use std::sync::Arc;

use mqhook_broker::{SessionKey, SizedWrite};
use mqhook_core::{message::Message, time::UnixMillis};
use uuid::Uuid;

/// Says what to store for the webhooks that want a message. `None` means that there is nothing to store.
pub trait Intake: Send + Sync {
    /// A full webhook misses a QoS 0 message. For any other, ask [`Self::has_room`] first.
    fn accept(&self, message: &Message, now: UnixMillis) -> Option<SizedWrite>;

    /// For a message from an external broker. `oversize` is the size of a payload that was too large to keep. `id` is
    /// the id to give it, unless it is an event that has its own. Full webhooks miss it, unless all are full.
    fn accept_external(
        &self,
        message: &Message,
        oversize: Option<u64>,
        id: Option<Uuid>,
        now: UnixMillis,
    ) -> Option<SizedWrite>;

    /// As [`Self::accept`], for a message or will from a client of the embedded broker.
    fn accept_from(
        &self,
        message: &Message,
        _publisher: &Arc<SessionKey>,
        now: UnixMillis,
    ) -> Option<SizedWrite> {
        self.accept(message, now)
    }

    /// Whether any webhook takes the topic of `message`. Unlike [`Self::accept`], this shows the message to nobody.
    fn wants(&self, message: &Message, now: UnixMillis) -> bool;

    /// Whether a webhook can run out of room while the store has plenty.
    fn has_limits(&self) -> bool {
        false
    }

    /// Whether each webhook that wants `message` has room for it. It can be false only while the store is tight or
    /// [`Self::has_limits`] holds.
    fn has_room(&self, _message: &Message) -> bool {
        true
    }

    /// Whether every webhook is full, so that holding an external broker back harms none.
    fn is_exhausted(&self) -> bool {
        false
    }
}
