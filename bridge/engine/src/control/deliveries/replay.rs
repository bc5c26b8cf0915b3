//! Queues dead letters and finished deliveries again.

use std::sync::Arc;

use mqhook_core::{
    delivery::{Attempts, DeadLetter, DeadReason, Unsendable},
    time::UnixMillis,
};
use mqhook_sink::Verb;
use mqhook_store::{Outcome, Record, Search, State, StateKind, Txn};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    queues::{Deliverer, Deliveries, SLICE},
    selection::Selection,
};
use crate::{
    ambient::now,
    control::{
        audit::Event,
        background::in_background,
        error::{Error, Result},
    },
    outbound::{ActiveWebhook, filter::Readings},
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Replayed {
    pub replayed: u64,
}

/// A delivery that is about to be replayed.
struct Chosen {
    number: u64,
    /// The attempts of a finished delivery. A dead letter brings its own.
    attempts: Attempts,
    /// For a dead letter that has never passed its webhook's filters: what they say now.
    screening: Option<Screening>,
}

struct Screening {
    active: Arc<ActiveWebhook>,
    topic: Arc<str>,
    received_at: UnixMillis,
    readings: Result<Option<Readings>, Unsendable>,
}

impl Chosen {
    /// `None` if it is queued anyway, or is gone.
    fn read(deliverer: &Deliverer, record: Record) -> Result<Option<Self>> {
        let mut chosen = Self {
            number: record.number,
            attempts: Attempts::default(),
            screening: None,
        };
        match (record.state, deliverer) {
            (State::Pending | State::Retry(_), _) => return Ok(None),
            (State::Finished(attempts) | State::Replaced(attempts), _) => {
                chosen.attempts = attempts
            }
            (State::Dead(letter), Deliverer::Webhook(active))
                if matches!(
                    letter.reason,
                    DeadReason::Filter | DeadReason::Rejected | DeadReason::Loop
                ) =>
            {
                // A listing leaves out large payloads.
                let Some(Record { entry, .. }) = active.queue.record(record.number)? else {
                    return Ok(None);
                };
                chosen.screening = Some(Screening {
                    readings: active.definition().read_filters(&entry),
                    active: active.clone(),
                    topic: entry.message.topic,
                    received_at: entry.received_at,
                });
            }
            (State::Dead(_), _) => {}
        }
        Ok(Some(chosen))
    }

    /// Says whether there was such a delivery, even if a filter has now dropped it or failed on it again.
    fn replay(
        self,
        txn: &mut Txn,
        queue: mqhook_store::QueueId,
        now: UnixMillis,
    ) -> mqhook_store::Result<bool> {
        let Self {
            number,
            attempts,
            screening,
        } = self;
        let Some(Screening {
            active,
            topic,
            received_at,
            readings,
        }) = screening
        else {
            return txn.replay(queue, number, attempts, now);
        };
        if txn.dead_letter_reason(queue, number)?.is_none() {
            return Ok(false);
        }
        match readings {
            Ok(Some(readings)) => {
                if let Some(verdict) = readings.commit_replay(txn, queue, received_at)? {
                    active
                        .filtered
                        .count(&verdict, active.definition().fields(), &topic);
                    return txn.discard_if(queue, number, StateKind::Dead);
                }
            }
            Ok(None) => {}
            Err(Unsendable { reason, error }) => {
                txn.replay(queue, number, Attempts::default(), now)?;
                txn.settle(
                    queue,
                    number,
                    Outcome::Dead(DeadLetter {
                        at: now,
                        reason,
                        error,
                        attempts,
                    }),
                )?;
                return Ok(true);
            }
        }
        txn.replay(queue, number, attempts, now)
    }
}

impl Deliveries {
    pub async fn replay_one(&self, id: &str) -> Result<Replayed> {
        let (deliverer, record) = self.record(id).await?;
        let chosen = Vec::from_iter(Chosen::read(&deliverer, record)?);
        match self.requeue(&deliverer, chosen).await? {
            0 => Err(Error::Conflict(format!(
                "the delivery {id} is still queued; there is nothing to replay"
            ))),
            replayed => {
                self.audit
                    .record(Event::new("delivery", id, Verb::Update, "replay"))
                    .await?;
                Ok(Replayed { replayed })
            }
        }
    }

    /// With no condition, the dead letters. With one, all that it selects and is not queued anyway.
    pub async fn replay(&self, selection: Selection) -> Result<Replayed> {
        let mut search = selection.search()?;
        if search.state == Some(StateKind::Queued) {
            return Err(Error::field(
                "state",
                "what is queued will be sent anyway; use dead or delivered",
            ));
        } else if !selection.is_narrowed() {
            search.state.get_or_insert(StateKind::Dead);
        }
        let mut replayed = 0;
        for deliverer in self.deliverers(&selection)? {
            replayed += self.requeue_all(deliverer, search.clone()).await?;
        }
        self.record_replay(&selection, replayed).await
    }

    /// Puts the replay of a selection in the audit trail.
    pub(in crate::control) async fn record_replay(
        &self,
        selection: &Selection,
        replayed: u64,
    ) -> Result<Replayed> {
        self.audit
            .record(Event::of_selection(
                Verb::Update,
                "replay",
                selection,
                replayed,
            ))
            .await?;
        Ok(Replayed { replayed })
    }

    /// Oldest first.
    pub(in crate::control) async fn requeue_all(
        &self,
        deliverer: Deliverer,
        search: Search,
    ) -> Result<u64> {
        let is_wanted = |record: &Record| record.state.kind() != StateKind::Queued;
        let first_pass = search.clone();
        // The store lists newest first. So one pass finds where the slices end, and memory holds one slice at a time.
        let queue = deliverer.queue().clone();
        let mut slices = in_background(move || {
            let mut slices: Vec<(u64, usize)> = Vec::new();
            for record in queue.search(u64::MAX, first_pass) {
                let record = record?;
                match slices.last_mut() {
                    _ if !is_wanted(&record) => {}
                    Some((_, count)) if *count < SLICE => *count += 1,
                    _ => slices.push((record.number + 1, 1)),
                }
            }
            Ok(slices)
        })
        .await?;

        let mut replayed = 0;
        let mut start = 0;
        while let Some((end, count)) = slices.pop() {
            let (reader, search) = (deliverer.clone(), search.clone());
            let chosen = in_background(move || {
                let mut chosen = Vec::new();
                for record in reader.queue().search(end, search) {
                    let record = record?;
                    if record.number < start {
                        break;
                    }
                    if is_wanted(&record) {
                        chosen.extend(Chosen::read(&reader, record)?);
                    }
                    if chosen.len() == count {
                        break;
                    }
                }
                chosen.reverse();
                Ok(chosen)
            });
            replayed += self.requeue(&deliverer, chosen.await?).await?;
            start = end;
        }
        Ok(replayed)
    }

    async fn requeue(&self, deliverer: &Deliverer, chosen: Vec<Chosen>) -> Result<u64> {
        let queue = deliverer.queue().id();
        let numbers = chosen.iter().map(|chosen| chosen.number).collect();
        let now = now();
        let commit = self.store.commit(move |txn| {
            let mut replayed = 0;
            for chosen in chosen {
                replayed += u64::from(chosen.replay(txn, queue, now)?);
            }
            Ok(replayed)
        });
        let replayed = commit.await?;
        deliverer.requeued(numbers);
        Ok(replayed)
    }
}
