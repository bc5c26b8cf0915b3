//! Discards dead letters or what is queued, and gives up or hurries one delivery.

use mqhook_core::delivery::{DeadLetter, DeadReason};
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
};

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Purged {
    pub purged: u64,
    /// Up to this many of them were already on their way, and may still arrive.
    pub in_flight: u64,
}

impl Deliveries {
    /// Without a state, only dead letters are selected.
    pub async fn purge(&self, selection: Selection) -> Result<Purged> {
        let mut search = selection.search()?;
        let state = *search.state.get_or_insert(StateKind::Dead);
        if matches!(state, StateKind::Delivered | StateKind::Replaced) {
            return Err(Error::field(
                "state",
                "history ends by the retention settings; use dead or queued",
            ));
        }
        let mut total = Purged::default();
        for deliverer in self.deliverers(&selection)? {
            let remove = async {
                if selection.is_narrowed() {
                    self.remove_matching(&deliverer, search.clone(), state)
                        .await
                } else {
                    self.remove_all(&deliverer, state).await
                }
            };
            let (purged, in_flight) = match state {
                StateKind::Queued => deliverer.while_held(remove).await,
                _ => (remove.await, 0),
            };
            let purged = purged?;
            total.purged += purged;
            total.in_flight += in_flight.min(purged);
        }
        tracing::info!(
            webhook = selection.webhook,
            source = selection.source,
            total.purged,
            "purged deliveries"
        );
        self.audit
            .record(Event::of_selection(
                Verb::Delete,
                "purge",
                &selection,
                total.purged,
            ))
            .await?;
        Ok(total)
    }

    /// What arrives meanwhile is not removed.
    async fn remove_all(&self, deliverer: &Deliverer, state: StateKind) -> Result<u64> {
        let queue = deliverer.queue().id();
        let end = deliverer.queue().ledger().received();
        let remove_slice = move |txn: &mut Txn| match state {
            StateKind::Dead => txn.purge_dead(queue, end, SLICE),
            _ => txn.purge_queued(queue, end, SLICE),
        };
        let mut removed = 0;
        while let count @ 1.. = self.store.commit(remove_slice).await? {
            removed += count;
        }
        Ok(removed)
    }

    async fn remove_matching(
        &self,
        deliverer: &Deliverer,
        search: Search,
        state: StateKind,
    ) -> Result<u64> {
        let queue = deliverer.queue().id();
        let mut end = u64::MAX;
        let mut removed = 0;
        loop {
            let (reader, search) = (deliverer.queue().clone(), search.clone());
            let numbers: Vec<u64> = in_background(move || {
                let found = reader.search(end, search).take(SLICE);
                found.map(|record| Ok(record?.number)).collect()
            })
            .await?;
            let Some(&last) = numbers.last() else {
                return Ok(removed);
            };
            end = last;
            let discard = move |txn: &mut Txn| {
                let each = numbers
                    .into_iter()
                    .map(|number| txn.discard_if(queue, number, state).map(u64::from));
                each.sum::<mqhook_store::Result<u64>>()
            };
            removed += self.store.commit(discard).await?;
        }
    }

    /// A queued delivery becomes a dead letter, and a dead letter is discarded.
    pub async fn cancel(&self, id: &str, only_if: Option<StateKind>) -> Result<()> {
        let (deliverer, Record { number, state, .. }) = self.record(id).await?;
        if only_if.is_some_and(|expected| expected != state.kind()) {
            return Err(Error::Conflict(format!(
                "the delivery {id} is no longer queued, or is not in the given state"
            )));
        }
        let queue = deliverer.queue().id();
        let attempts = match state {
            State::Pending => Default::default(),
            State::Retry(retry) => retry.attempts,
            State::Dead(_) => {
                self.store
                    .commit(move |txn| txn.discard_if(queue, number, StateKind::Dead))
                    .await?;
                return self
                    .audit
                    .record(Event::new("delivery", id, Verb::Delete, "discard"))
                    .await;
            }
            State::Finished(_) | State::Replaced(_) => {
                return Err(Error::Conflict(format!(
                    "the delivery {id} is finished; there is nothing to cancel"
                )));
            }
        };
        let letter = DeadLetter {
            at: now(),
            reason: DeadReason::Cancelled,
            error: "an admin cancelled it".into(),
            attempts,
        };
        let give_up = async {
            self.store
                .commit(move |txn| txn.settle(queue, number, Outcome::Dead(letter)))
                .await
        };
        deliverer.while_held(give_up).await.0?;
        self.audit
            .record(Event::new("delivery", id, Verb::Update, "cancel"))
            .await
    }

    /// Ends a delivery's wait for its retry, and the wait for the next probe. Its order and the rate limit still hold.
    pub async fn send_now(&self, id: &str) -> Result<()> {
        let (deliverer, record) = self.record(id).await?;
        if record.state.kind() != StateKind::Queued {
            return Err(Error::Conflict(format!(
                "the delivery {id} is not queued; replay it to send it again"
            )));
        }
        match &deliverer {
            Deliverer::Webhook(active)
                if active.definition().fields().paused || active.activity.is_gone() =>
            {
                return Err(Error::Conflict(format!(
                    "the webhook {} is paused; resume it first",
                    active.name()
                )));
            }
            Deliverer::Webhook(active) => active.consumer.end_wait(record.number),
            Deliverer::Source(active) => active.outbox.end_wait(record.number),
        }
        self.audit
            .record(Event::new("delivery", id, Verb::Update, "send"))
            .await
    }
}
