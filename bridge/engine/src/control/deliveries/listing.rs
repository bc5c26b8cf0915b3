//! Listing and showing deliveries.

use std::collections::BTreeMap;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use mqhook_core::{
    delivery::{Attempts, DeadReason, Purpose},
    event,
    name::Name,
    time::UnixMillis,
};
use mqhook_store::{QueueId, Record, State, StateKind};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    queues::{Deliverer, Deliveries, parse_id},
    selection::Selection,
};
use crate::{
    control::{
        background::in_background,
        error::Result,
        page::{Page, Paging},
    },
    delivery::{delivery_id, shown_reason},
};

/// One message on its way to one webhook.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Delivery)]
pub struct DeliveryView {
    pub id: String,
    pub webhook: Name,
    /// The source whose message to the broker it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Name>,
    pub state: StateKind,
    /// The `Webhook-Id` of its attempts.
    pub event_id: String,
    /// The event's name, on an event's topic.
    pub event: Option<String>,
    pub topic: String,
    pub received_at: UnixMillis,
    pub next_attempt_at: Option<UnixMillis>,
    /// Why it is a dead letter.
    pub reason: Option<DeadReason>,
    /// Why it was given up, or why its last attempt failed.
    pub error: Option<String>,
    /// The names of the fields that the envelope had no place for.
    pub left_out: Vec<String>,
    pub attempts: Attempts,
    /// Not in a listing.
    #[serde(flatten)]
    pub payload: PayloadView,
}

/// A payload as text, or as base64 if it is not UTF-8.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct PayloadView {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_base64: Option<String>,
}

impl PayloadView {
    pub fn bytes(&self) -> Vec<u8> {
        match &self.payload_base64 {
            Some(encoded) => STANDARD.decode(encoded).unwrap_or_default(),
            None => self.payload.clone().unwrap_or_default().into(),
        }
    }

    pub(in crate::control) fn of(bytes: &[u8]) -> Self {
        let payload = str::from_utf8(bytes).ok().map(String::from);
        Self {
            payload_base64: payload.is_none().then(|| STANDARD.encode(bytes)),
            payload,
        }
    }
}

impl DeliveryView {
    fn of(
        deliverer: &Deliverer,
        Record {
            number,
            entry,
            state,
        }: Record,
    ) -> Self {
        let kind = state.kind();
        let (attempts, next_attempt_at, dead) = match state {
            State::Pending => (Attempts::default(), None, None),
            State::Retry(retry) => (retry.attempts, Some(retry.due), None),
            State::Finished(attempts) | State::Replaced(attempts) => (attempts, None, None),
            State::Dead(letter) => (
                letter.attempts,
                None,
                Some((shown_reason(letter.reason), letter.error)),
            ),
        };
        let (reason, error) = dead.unzip();
        Self {
            id: delivery_id(deliverer.queue().id(), number),
            webhook: deliverer.name(),
            source: matches!(deliverer, Deliverer::Source(_)).then(|| deliverer.name()),
            state: kind,
            event_id: entry.purpose.event_id().unwrap_or_default().into(),
            event: event::name_of(&entry.message.topic),
            topic: entry.message.topic.to_string(),
            received_at: entry.received_at,
            next_attempt_at,
            reason,
            error: error.or_else(|| attempts.0.last()?.error.clone()),
            left_out: if let Purpose::Event { left_out, .. } = entry.purpose {
                left_out
            } else {
                Vec::new()
            },
            attempts,
            payload: PayloadView::default(),
        }
    }
}

/// What a listing has not yet shown of one webhook.
struct Stream<'a, Records> {
    deliverer: &'a Deliverer,
    no_later_than: UnixMillis,
    /// `None` until its turn comes, since reading a record costs much more than reading a bound on its time.
    newest: Option<Record>,
    rest: Records,
}

impl<Records> Stream<'_, Records> {
    /// The highest goes next. In a tie, that is one that needs no reading.
    fn rank(&self) -> (UnixMillis, bool) {
        (self.no_later_than, self.newest.is_some())
    }
}

impl Deliveries {
    /// Newest first. The cursor holds the last delivery shown of each webhook.
    pub async fn list(&self, selection: Selection, paging: Paging) -> Result<Page<DeliveryView>> {
        let deliverers = self.deliverers(&selection)?;
        let search = selection.search()?;
        let shown = paging
            .cursor
            .iter()
            .flat_map(|cursor| cursor.split_terminator('_'))
            .map(parse_id);
        let mut shown: BTreeMap<QueueId, u64> = shown
            .collect::<Option<_>>()
            .ok_or_else(Paging::bad_cursor)?;
        let limit = paging.limit();
        in_background(move || {
            let mut streams = Vec::new();
            for deliverer in &deliverers {
                let rest = deliverer.queue().search(
                    shown
                        .get(&deliverer.queue().id())
                        .copied()
                        .unwrap_or(u64::MAX),
                    search.clone(),
                );
                let no_later_than = deliverer
                    .queue()
                    .last_received()?
                    .unwrap_or(UnixMillis(u64::MAX));
                streams.push(Stream {
                    deliverer,
                    no_later_than,
                    newest: None,
                    rest,
                });
            }
            let mut items = Vec::new();
            while let Some(index) = (0..streams.len()).max_by_key(|&index| streams[index].rank())
                && (items.len() < limit || streams[index].newest.is_none())
            {
                let Stream {
                    deliverer,
                    newest,
                    mut rest,
                    ..
                } = streams.swap_remove(index);
                if let Some(record) = newest {
                    shown.insert(deliverer.queue().id(), record.number);
                    items.push(DeliveryView::of(deliverer, record));
                }
                if let Some(next) = rest.next().transpose()? {
                    streams.push(Stream {
                        deliverer,
                        no_later_than: next.entry.received_at,
                        newest: Some(next),
                        rest,
                    });
                }
            }
            let cursor = || {
                shown
                    .iter()
                    .map(|(&queue, &number)| delivery_id(queue, number))
                    .collect::<Vec<_>>()
                    .join("_")
            };
            Ok(Page {
                items,
                next: (!streams.is_empty()).then(cursor),
            })
        })
        .await
    }

    /// `id` is a delivery's own, or else a `Webhook-Id`.
    pub async fn get(&self, id: &str) -> Result<DeliveryView> {
        let (deliverer, record) = self.record(id).await?;
        Ok(DeliveryView {
            payload: PayloadView::of(&record.entry.message.payload),
            ..DeliveryView::of(&deliverer, record)
        })
    }
}
