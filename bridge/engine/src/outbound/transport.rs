//! A webhook's side of its consumer: the policy that its fields set, and its connections.

use std::{
    cell::Cell,
    sync::Arc,
    task::{Context, Waker},
};

use mqhook_core::{
    budget::Account,
    delivery::{Entry, Unsendable},
    scheduler::{BatchLimits, Dispatch, OrderKey, Policy},
    time::Span,
};
use mqhook_store::Queued;
use smallvec::SmallVec;

use super::{
    http::Connection,
    join::Member,
    latency::Latency,
    order::OrderBy,
    relay::Relay,
    send::send,
    webhook::{Destination, Webhook},
};
use crate::{
    delivery::{Completion, Sender, Sent},
    fields::Rate,
};

/// How long deliveries wait for an endpoint that is down.
const LONGEST_OUTAGE: Span = Span::days(3);

pub struct WebhookTransport {
    webhook: Arc<Webhook>,
    /// Open connections that no attempt is using, with the last one used at the end.
    idle: Vec<Connection>,
    /// One for each idle connection and each attempt, and one more while `is_reserved`.
    descriptors: Account,
    is_reserved: Cell<bool>,
    latency: Arc<Latency>,
    relay: Arc<Relay>,
}

/// What an attempt hands back.
pub struct Used {
    connection: Option<Connection>,
    /// The definition that it was opened for.
    webhook: Arc<Webhook>,
}

impl WebhookTransport {
    pub fn new(
        webhook: Arc<Webhook>,
        descriptors: Account,
        latency: Arc<Latency>,
        relay: Relay,
    ) -> Self {
        Self {
            webhook,
            idle: Vec::new(),
            descriptors,
            is_reserved: Cell::new(false),
            latency,
            relay: relay.into(),
        }
    }
}

impl Sender for WebhookTransport {
    type Definition = Arc<Webhook>;
    type Connection = Used;

    fn policy(&self) -> Policy {
        let fields = self.webhook.fields();
        let ordered = fields.ordered || fields.batch.is_some();
        Policy {
            retry: fields.retry.clone(),
            concurrency: if ordered { 1 } else { fields.concurrency },
            ordered,
            batch: fields.batch.map(|batch| BatchLimits {
                max: batch.max,
                max_bytes: batch.max_bytes.bytes() as usize,
                wait: batch.wait.0,
            }),
            // Ticks that an outage has held up become one.
            latest: fields.latest
                || (fields.every.is_some() && !fields.has_subscriptions() && !ordered),
            spacing: fields.rate_limit.map(Rate::interval),
            max_age: fields.max_age,
            longest_outage: Some(LONGEST_OUTAGE),
            paused: fields.paused,
        }
    }

    fn redefine(&mut self, webhook: Arc<Webhook>) -> bool {
        self.close_idle();
        let before = std::mem::replace(&mut self.webhook, webhook);
        before.fields().order_by != self.webhook.fields().order_by
    }

    fn orders_by_payload(&self) -> bool {
        matches!(self.webhook.order_by, OrderBy::Expression(_))
    }

    fn order_key(&self, entry: &Entry) -> Result<Option<OrderKey>, Unsendable> {
        self.webhook.order_by.key(entry)
    }

    fn reserve(&self) -> bool {
        if self.idle.is_empty() && !self.is_reserved.get() {
            self.is_reserved.set(self.descriptors.try_take(1));
            return self.is_reserved.get();
        }
        true
    }

    fn send(
        &mut self,
        dispatch: Dispatch<Queued>,
    ) -> impl Future<Output = Sent<Used>> + Send + use<> {
        let mut connection = self.idle.pop();
        if connection.is_none() {
            self.is_reserved.set(false);
        }
        let webhook = self.webhook.clone();
        let latency = self.latency.clone();
        let relay = self.relay.clone();
        async move {
            let members =
                SmallVec::<_, 1>::from_iter(dispatch.deliveries.iter().map(|delivery| Member {
                    number: delivery.number,
                    entry: &delivery.item.entry,
                }));
            let completion = match send(&webhook, &members, &mut connection, &relay).await {
                Ok(report) => {
                    latency.observe(&report, &members);
                    Completion::Attempted(report)
                }
                Err(cause) => Completion::Unsendable { accepted: 0, cause },
            };
            drop(members);
            Sent {
                dispatch,
                completion,
                connection: Used {
                    connection,
                    webhook,
                },
            }
        }
    }

    fn release(&mut self, used: Used) {
        let is_wanted =
            Arc::ptr_eq(&used.webhook, &self.webhook) && !self.descriptors.is_over_share();
        match used.connection {
            Some(connection) if is_wanted => self.idle.push(connection),
            _ => self.descriptors.release(1),
        }
    }

    fn prune_idle(&mut self) -> bool {
        let before = self.idle.len();
        let mut context = Context::from_waker(Waker::noop());
        self.idle
            .retain_mut(|connection| connection.poll_closed(&mut context).is_pending());
        self.descriptors.release(before - self.idle.len());
        !self.idle.is_empty()
    }

    fn close_idle(&mut self) {
        if let Destination::Http(sender) = &self.webhook.destination {
            sender.endpoint.close_shared();
        }
        let reserved = usize::from(self.is_reserved.take());
        self.descriptors
            .release(std::mem::take(&mut self.idle).len() + reserved);
    }
}
