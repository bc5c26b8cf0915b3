//! The deliveries of webhooks and sources: finding, replaying and purging them.

mod listing;
mod purge;
mod queues;
mod replay;
mod selection;

pub(super) use self::queues::{Deliverer, parse_id};
pub use self::{
    listing::{DeliveryView, PayloadView},
    purge::Purged,
    queues::Deliveries,
    replay::Replayed,
    selection::Selection,
};
