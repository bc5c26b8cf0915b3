//! What waits in a queue, and what became of it.
//!
//! These types are stored. [`Entry`], [`Retry`] and [`DeadLetter`] may gain an optional field at their end, and an
//! enum a variant at its end. Any other change of a field changes the store's format.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use utoipa::ToSchema;

use crate::{message::Message, time::UnixMillis};

/// One message on its way to one consumer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub received_at: UnixMillis,
    pub message: Message,
    pub purpose: Purpose,
    #[serde(default)]
    pub context: Option<Arc<Captured>>,
}

/// What a webhook's templates need to know of the moment at which a message arrived.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Captured {
    pub client_id: Option<Arc<str>>,
    pub username: Option<Arc<str>>,
    /// Other topics, each with the payload that it had then.
    pub last: Vec<(Arc<str>, Bytes)>,
    /// When the message arrived, if a timer queued it later.
    pub arrived_at: Option<UnixMillis>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// For a webhook: the payload is a sealed envelope.
    Event { id: Arc<str>, left_out: Vec<String> },
    /// For a webhook: the payload is what was published.
    Raw { id: Arc<str> },
    /// For a webhook, which cannot take it as an event.
    Rejected { id: Arc<str>, cause: String },
    /// For a broker.
    Publish,
    /// For a persistent subscriber of the embedded broker.
    Forward { subscription_ids: Vec<u32> },
    /// For a webhook: only the news that a message was over the size limit.
    Oversize { id: Arc<str>, bytes: u64 },
}

impl Purpose {
    /// The id that a webhook's endpoint sees.
    pub fn event_id(&self) -> Option<&str> {
        match self {
            Self::Event { id, .. }
            | Self::Raw { id }
            | Self::Rejected { id, .. }
            | Self::Oversize { id, .. } => Some(id),
            Self::Publish | Self::Forward { .. } => None,
        }
    }
}

/// One HTTP request of a delivery.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    pub at: UnixMillis,
    pub duration_ms: u32,
    /// The HTTP status, if there was an answer.
    pub status: Option<u16>,
    /// The start of the answer's body.
    pub response: Option<String>,
    /// Why the attempt failed, in plain words.
    pub error: Option<String>,
}

impl Attempt {
    /// An attempt that has no HTTP answer to show.
    pub fn without_answer(at: UnixMillis, error: Option<String>) -> Self {
        Self {
            at,
            duration_ms: 0,
            status: None,
            response: None,
            error,
        }
    }

    pub fn ended_at(&self) -> UnixMillis {
        self.at + Duration::from_millis(self.duration_ms.into())
    }
}

/// The attempts of a delivery, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
#[schema(value_type = Vec<Attempt>)]
pub struct Attempts(pub SmallVec<Attempt, 1>);

impl Attempts {
    /// A delivery can be the probe of an outage thousands of times.
    const KEPT: usize = 32;

    /// Adds an attempt. Past the limit, the first and the latest ones are kept.
    pub fn push(&mut self, attempt: Attempt) {
        if self.0.len() >= Self::KEPT {
            self.0.remove(1);
        }
        self.0.push(attempt);
    }
}

/// What became of a queued entry.
#[derive(Clone, Debug)]
pub enum Outcome {
    Finished(Attempts),
    /// A newer message took its place.
    Replaced(Attempts),
    Retry(Retry),
    Dead(DeadLetter),
}

/// A delivery that waits for another attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    pub due: UnixMillis,
    /// When it was received or replayed, which is when its age starts.
    pub queued_at: UnixMillis,
    /// The failures that count against the retry schedule.
    pub failures: u32,
    pub attempts: Attempts,
}

/// A delivery that was given up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetter {
    pub at: UnixMillis,
    pub reason: DeadReason,
    /// The reason in plain words.
    pub error: String,
    pub attempts: Attempts,
}

/// Why a delivery was given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeadReason {
    /// The endpoint refused every attempt of the schedule.
    Exhausted,
    /// It was older than the webhook's `max_age`, the longest outage, or the expiry that its publisher set.
    Expired,
    /// The payload is no event, or is too large.
    Rejected,
    /// A template failed on it.
    Template,
    /// A filter failed on it, so it has yet to pass the filters. Users see this as [`Self::Template`].
    Filter,
    /// It has passed through mqhook too often, so it is going round in a loop.
    Loop,
    /// An admin gave it up.
    Cancelled,
}

/// Why an entry cannot be sent at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsendable {
    pub reason: DeadReason,
    pub error: String,
}

/// How a webhook's latest attempts went.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub last: Option<Attempt>,
    /// When the first failure after the last success began.
    pub failing_since: Option<UnixMillis>,
}

impl Stamp {
    pub fn record(&mut self, attempt: &Attempt) {
        self.failing_since = attempt
            .error
            .as_ref()
            .map(|_| self.failing_since.unwrap_or(attempt.at));
        self.last = Some(attempt.clone());
    }
}
