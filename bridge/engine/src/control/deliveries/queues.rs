//! Finds a queue, or one delivery in it.

use std::sync::Arc;

use mqhook_core::name::Name;
use mqhook_store::{Queue, QueueId, Record, Search, Store};

use super::selection::Selection;
use crate::{
    control::{
        audit::Audit,
        background::in_background,
        error::{Error, Result},
    },
    delivery::delivery_id,
    inbound::{ActiveSource, Inbound},
    outbound::{ActiveWebhook, Outbound},
};

/// A long operation commits this many deliveries at a time, so that other commits go on meanwhile.
pub const SLICE: usize = 500;

/// A webhook or a source, as the owner of a queue of deliveries.
#[derive(Clone)]
pub enum Deliverer {
    Webhook(Arc<ActiveWebhook>),
    Source(Arc<ActiveSource>),
}

impl Deliverer {
    pub fn name(&self) -> Name {
        match self {
            Self::Webhook(active) => active.name(),
            Self::Source(active) => active.definition().stored.fields.name.clone(),
        }
    }

    pub fn queue(&self) -> &Queue {
        match self {
            Self::Webhook(active) => &active.queue,
            Self::Source(active) => &active.outbox.queue,
        }
    }

    pub fn requeued(&self, numbers: Vec<u64>) {
        match self {
            Self::Webhook(active) => active.consumer.requeued(numbers),
            Self::Source(active) => active.outbox.requeued(numbers),
        }
    }

    /// Runs a `change` to what is queued while no attempt starts. Gives how many deliveries were on their way.
    pub async fn while_held<T>(&self, change: impl Future<Output = T>) -> (T, u64) {
        match self {
            Self::Webhook(active) => active.consumer.while_held(change).await,
            Self::Source(active) => active.outbox.while_held(change).await,
        }
    }
}

pub fn parse_id(id: &str) -> Option<(QueueId, u64)> {
    let (queue, number) = id.split_once('-')?;
    Some((QueueId(queue.parse().ok()?), number.parse().ok()?))
}

#[derive(Clone)]
pub struct Deliveries {
    pub(in crate::control) store: Store,
    pub(in crate::control) outbound: Arc<Outbound>,
    pub(super) inbound: Arc<Inbound>,
    pub(in crate::control) audit: Audit,
}

impl Deliveries {
    pub(crate) fn new(
        store: Store,
        outbound: Arc<Outbound>,
        inbound: Arc<Inbound>,
        audit: Audit,
    ) -> Self {
        Self {
            store,
            outbound,
            inbound,
            audit,
        }
    }

    pub(super) fn find_webhook(&self, name: &str) -> Result<Arc<ActiveWebhook>> {
        self.outbound
            .get(name)
            .ok_or_else(|| Error::no_such("webhook", name))
    }

    pub(in crate::control) fn find_source(&self, name: &str) -> Result<Arc<ActiveSource>> {
        self.inbound
            .get(name)
            .ok_or_else(|| Error::no_such("source", name))
    }

    pub(super) fn deliverers(&self, selection: &Selection) -> Result<Vec<Deliverer>> {
        Ok(match (&selection.webhook, &selection.source) {
            (Some(_), Some(_)) => {
                return Err(Error::field(
                    "source",
                    "give a webhook or a source, not both",
                ));
            }
            (Some(name), None) => vec![Deliverer::Webhook(self.find_webhook(name)?)],
            (None, Some(name)) => vec![Deliverer::Source(self.find_source(name)?)],
            (None, None) => self
                .outbound
                .all()
                .into_iter()
                .map(Deliverer::Webhook)
                .collect(),
        })
    }

    /// The delivery with this id, or else the newest one with this `Webhook-Id`.
    pub(super) async fn record(&self, id: &str) -> Result<(Deliverer, Record)> {
        let webhooks = Vec::from_iter(self.outbound.all().into_iter().map(Deliverer::Webhook));
        let sources = self.inbound.all().into_iter().map(Deliverer::Source);
        if let Some((queue, number)) = parse_id(id)
            && let Some(deliverer) = webhooks
                .iter()
                .cloned()
                .chain(sources)
                .find(|deliverer| deliverer.queue().id() == queue)
            && let Some(record) = deliverer.queue().record(number)?
        {
            return Ok((deliverer, record));
        }
        let search = Search {
            id: Some(id.into()),
            ..Search::default()
        };
        let found = in_background(move || {
            let mut found = Vec::new();
            for deliverer in webhooks {
                if let Some(listed) = deliverer
                    .queue()
                    .search(u64::MAX, search.clone())
                    .next()
                    .transpose()?
                {
                    found.extend(
                        deliverer
                            .queue()
                            .record(listed.number)?
                            .map(|record| (deliverer, record)),
                    );
                }
            }
            Ok(found)
        });
        let mut found = found.await?;
        if found.len() > 1 {
            let ids = found.iter().take(10).map(|(deliverer, record)| {
                format!(
                    "{} to {}",
                    delivery_id(deliverer.queue().id(), record.number),
                    deliverer.name()
                )
            });
            return Err(Error::Conflict(format!(
                "several deliveries have this Webhook-Id; name one of {}",
                Vec::from_iter(ids).join(", ")
            )));
        }
        found.pop().ok_or_else(|| Error::no_such("delivery", id))
    }
}
