//! What goes into the scheduler, and what comes out.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    availability::Verdict,
    budget::{self, Budget},
    delivery::{Attempt, Attempts, Outcome, Retry, Unsendable},
    schedule::Schedule,
    time::{Span, UnixMillis},
};

/// Both clocks. What is stored uses the wall clock. Waits use the monotonic one, which never jumps.
#[derive(Clone, Copy)]
pub struct Now {
    pub wall: UnixMillis,
    pub instant: Instant,
}

/// Deliveries with the same key are sent one at a time and in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OrderKey(pub u64);

/// How a consumer is set up.
#[derive(Clone, Debug)]
pub struct Policy {
    pub retry: Schedule,
    /// The most attempts at once.
    pub concurrency: usize,
    /// The whole queue is sent in order, whatever the order keys.
    pub ordered: bool,
    /// Several deliveries go in one attempt. It needs `ordered`, and a `concurrency` of one.
    pub batch: Option<BatchLimits>,
    /// A new delivery replaces one with the same order key that still waits.
    pub latest: bool,
    /// The least time between two attempts.
    pub spacing: Option<Duration>,
    pub max_age: Option<Span>,
    /// How long deliveries wait for an endpoint that is down.
    pub longest_outage: Option<Span>,
    pub paused: bool,
}

/// A batch goes out when it reaches any of these.
#[derive(Clone, Copy, Debug)]
pub struct BatchLimits {
    pub max: usize,
    pub max_bytes: usize,
    /// Counted from when its first member was queued.
    pub wait: Duration,
}

/// What a consumer has its full share of.
#[derive(Clone, Copy)]
pub enum Shortage {
    /// With the bytes that it has in flight.
    Memory(usize),
    Sender,
}

/// The memory that all consumers share.
#[derive(Clone)]
pub struct Budgets {
    pub in_flight: Arc<Budget>,
    pub bookkeeping: Arc<Budget>,
}

impl Default for Budgets {
    fn default() -> Self {
        Self {
            in_flight: Budget::with_reserve(budget::DELIVERIES, budget::DELIVERIES / 4),
            bookkeeping: Budget::new(budget::SCHEDULING),
        }
    }
}

/// A queued message. The scheduler hands `item` back without looking at it.
pub struct Delivery<T> {
    pub number: u64,
    /// The bytes of its payload.
    pub size: usize,
    pub received_at: UnixMillis,
    /// When the publisher said that the message ends.
    pub expires_at: Option<UnixMillis>,
    /// Its earlier attempts, if it has failed before or has been replayed.
    pub retry: Option<Box<Retry>>,
    pub item: T,
}

impl<T> Delivery<T> {
    /// When it was received or replayed, which is when its age starts.
    pub(super) fn queued_at(&self) -> UnixMillis {
        self.retry
            .as_ref()
            .map_or(self.received_at, |retry| retry.queued_at)
    }

    pub(super) fn is_replayed(&self) -> bool {
        self.queued_at() != self.received_at
    }

    pub(super) fn add_attempt(&mut self, attempt: Attempt) {
        let queued_at = self.received_at;
        let retry = self.retry.get_or_insert_with(|| {
            Box::new(Retry {
                due: queued_at,
                queued_at,
                failures: 0,
                attempts: Attempts::default(),
            })
        });
        retry.attempts.push(attempt);
    }

    pub(super) fn take_attempts(&mut self) -> Attempts {
        let attempts = self.retry.as_mut().map(|retry| &mut retry.attempts);
        attempts.map(std::mem::take).unwrap_or_default()
    }
}

/// A consumer's queue, as far as it is committed.
pub trait Backlog {
    type Item;
    type Error;

    /// The queued delivery with the lowest number from `number` on.
    fn first_from(&mut self, number: u64) -> Result<Option<Delivery<Self::Item>>, Self::Error>;

    /// The delivery with this number, if it is queued.
    fn get(&mut self, number: u64) -> Result<Option<Delivery<Self::Item>>, Self::Error>;

    /// Reads whatever an attempt needs that `item` does not have yet. Its size has been reserved by then.
    fn load(&mut self, item: &mut Self::Item) -> Result<Result<(), Unsendable>, Self::Error>;

    /// `Ok(None)` if the delivery has no order.
    fn order_key(
        &mut self,
        item: &mut Self::Item,
    ) -> Result<Result<Option<OrderKey>, Unsendable>, Self::Error>;
}

/// What the consumer should do next.
pub enum Next<T> {
    Send(Dispatch<T>),
    /// Nothing can be sent until this time, or until something else happens.
    Wait(Option<Instant>),
}

/// The deliveries of one attempt, oldest first. It must go back to the scheduler that made it.
pub struct Dispatch<T> {
    pub deliveries: Vec<Delivery<T>>,
    pub(super) is_probe: bool,
}

/// How an attempt ended.
pub struct Report {
    pub attempt: Attempt,
    /// How many deliveries at the start of the dispatch it had: at least one. The others go back to the queue.
    pub sent: usize,
    /// How many of those were accepted.
    pub accepted: usize,
    /// It is about those that were sent and not accepted, if there are any.
    pub verdict: Verdict,
}

/// An outcome that the consumer must commit.
pub struct Record<T> {
    pub number: u64,
    pub outcome: Outcome,
    /// The item of a dead letter, for its announcement.
    pub item: Option<T>,
}
