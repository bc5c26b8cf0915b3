//! What a consumer needs from the side that does the I/O.

use mqhook_core::{
    delivery::{Entry, Unsendable},
    scheduler::{Dispatch, OrderKey, Policy, Report},
};
use mqhook_store::Queued;

pub trait Sender: Send + 'static {
    /// What an admin can change while the consumer runs.
    type Definition: Send + 'static;
    /// What an attempt gives back for a later one to use.
    type Connection: Send + 'static;

    fn policy(&self) -> Policy;

    /// Says whether deliveries now have other order keys.
    fn redefine(&mut self, definition: Self::Definition) -> bool;

    /// Whether [`Self::order_key`] looks at the payload, which must then be loaded first.
    fn orders_by_payload(&self) -> bool {
        false
    }

    fn order_key(&self, _: &Entry) -> Result<Option<OrderKey>, Unsendable> {
        Ok(None)
    }

    /// Makes sure that the next [`Self::send`] has a connection to use or the right to open one, if that can be had.
    fn reserve(&self) -> bool {
        true
    }

    fn send(
        &mut self,
        dispatch: Dispatch<Queued>,
    ) -> impl Future<Output = Sent<Self::Connection>> + Send + use<Self>;

    fn release(&mut self, _: Self::Connection) {}

    /// Closes the idle connections that the other end has closed, and says whether any are left.
    fn prune_idle(&mut self) -> bool {
        false
    }

    /// Gives up all that is kept for later attempts.
    fn close_idle(&mut self) {}
}

/// An attempt that has ended.
pub struct Sent<C> {
    pub dispatch: Dispatch<Queued>,
    pub completion: Completion,
    pub connection: C,
}

pub enum Completion {
    Attempted(Report),
    /// After `accepted` deliveries came one that can never be sent.
    Unsendable {
        accepted: usize,
        cause: Unsendable,
    },
}
