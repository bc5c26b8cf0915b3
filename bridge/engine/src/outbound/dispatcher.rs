//! Says what to store for the webhooks that want a message.
//!
//! Matching and the users' expressions run on the caller's thread, and give a plan. The writer's thread only carries it out.

use std::sync::Arc;

use mqhook_broker::{SessionKey, SizedWrite};
use mqhook_core::{
    delivery::{Captured, Entry, Purpose},
    envelope::ENTITY,
    incidents::Incidents,
    message::Message,
    throttle::Throttle,
    time::UnixMillis,
};
use mqhook_store::{QueueId, Result, Store, Txn, Write};
use parking_lot::RwLock;
use uuid::Uuid;

use super::{
    last::LastValues,
    plan::{self, Action, Arrival, Plan, Routes},
    route::{Route, Screened},
    webhook::Webhook,
};
use crate::{ambient::now, intake::Intake, live::Live, outbox};

#[derive(Clone)]
pub struct Dispatcher(Arc<Shared>);

struct Shared {
    routes: RwLock<Arc<Routes>>,
    /// Where mqhook's own messages wait for the broker.
    notices: QueueId,
    last: Arc<LastValues>,
    live: Live,
    incidents: Arc<Incidents>,
}

impl Dispatcher {
    pub fn new(store: &Store, notices: QueueId) -> Result<Self> {
        Ok(Self(Arc::new(Shared {
            routes: RwLock::default(),
            notices,
            last: LastValues::read(store, notices)?,
            live: Live::default(),
            incidents: store.incidents().clone(),
        })))
    }

    pub fn live(&self) -> &Live {
        &self.0.live
    }

    pub(super) fn last(&self) -> &Arc<LastValues> {
        &self.0.last
    }

    pub(super) fn routes(&self) -> Arc<Routes> {
        self.0.routes.read().clone()
    }

    pub fn set_routes(&self, routes: Vec<Route>) {
        *self.0.routes.write() = Arc::new(Routes::new(routes));
    }

    /// What `webhook`'s templates need to know of this moment, for a message that no client has published.
    pub fn capture(&self, webhook: &Webhook) -> Option<Arc<Captured>> {
        plan::capture(webhook, None, &self.0.last)
    }

    /// The write that publishes one of mqhook's own messages, and gives it to the webhooks that want it.
    pub fn publish(&self, message: Message, now: UnixMillis) -> Write {
        let for_webhooks = self.accept_what_fits(&message, now);
        outbox::announce(self.0.notices, for_webhooks, message, now)
    }

    /// As [`Intake::accept`], for a message that cannot be refused. Webhooks that are full miss it, and `status` says so.
    pub fn accept_what_fits(&self, message: &Message, now: UnixMillis) -> Option<Write> {
        self.dispatch(Arrival::new(message, now).skipping_full())
            .map(|sized| sized.write)
    }

    /// As [`Self::accept_what_fits`], for a message that may turn out to be a duplicate. Nothing shows until the
    /// write runs.
    pub fn prepare(&self, message: &Message, now: UnixMillis) -> Option<Write> {
        let routes = self.routes();
        let plan = routes.plan(Arrival::new(message, now).skipping_full(), &self.0.last);
        let is_watched = routes.watched.contains(&*message.topic);
        if plan.is_none() && !is_watched && !self.0.live.has_watchers(now) {
            return None;
        }
        let dispatcher = self.clone();
        let message = message.clone();
        Some(Box::new(move |txn| {
            dispatcher.0.live.show(&message, now);
            if is_watched {
                dispatcher.0.last.set(&message)(txn)?;
            }
            plan.map_or(Ok(()), |plan| dispatcher.write(plan, txn))
        }))
    }

    fn dispatch(&self, arrival: Arrival) -> Option<SizedWrite> {
        let routes = self.routes();
        let mut plan = routes.plan(arrival, &self.0.last);
        if let Some(plan) = plan.take_if(|plan| !plan.needs_commit()) {
            self.count(&plan);
        }
        let mut save_last = None;
        if arrival.oversize.is_none() {
            self.0.live.show(arrival.message, arrival.at);
            if routes.watched.contains(&*arrival.message.topic) {
                save_last = Some(self.0.last.set(arrival.message));
            }
        }
        let Some(plan) = plan else {
            return save_last.map(|write| SizedWrite { write, bytes: 0 });
        };
        let dispatcher = self.clone();
        Some(SizedWrite {
            bytes: plan.memory(),
            write: Box::new(move |txn| {
                save_last.map_or(Ok(()), |save| save(txn))?;
                dispatcher.write(plan, txn)
            }),
        })
    }

    /// Counts all that a plan does not store.
    fn count(&self, plan: &Plan) {
        self.count_left_out(&plan.entries[0]);
        for step in &plan.steps {
            let route = &plan.routes.routes[step.route];
            let entry = &plan.entries[step.entry];
            match &step.action {
                Action::Filtered(verdict) => route.count_filtered(verdict, &entry.message.topic),
                Action::Skipped => route.report_skipped(&entry.message.topic, entry.received_at),
                Action::Store(_) | Action::Signal(_) => {}
            }
        }
    }

    fn write(&self, mut plan: Plan, txn: &mut Txn) -> Result<()> {
        self.count(&plan);
        let routes = &plan.routes.routes;
        // With one webhook, nothing needs a copy of the entry.
        if let ([(places, entry)], []) = (&plan.plain[..], &plan.steps[..])
            && let [route] = &routes[places.clone()]
        {
            let entry = plan.entries.swap_remove(*entry);
            return txn.append(route.queue.id(), entry).map(drop);
        }
        for (places, entry) in plan.plain {
            for route in &routes[places] {
                txn.append(route.queue.id(), plan.entries[entry].clone())?;
            }
        }
        for step in plan.steps {
            let route = &routes[step.route];
            let entry = &plan.entries[step.entry];
            match step.action {
                Action::Store(screened) => self.store(txn, route, entry, screened)?,
                Action::Signal(signal) => route.signal(txn, entry, signal)?,
                Action::Filtered(_) | Action::Skipped => {}
            }
        }
        Ok(())
    }

    /// Gives `entry` to one webhook, and announces it if it is a dead letter at once.
    pub(super) fn store(
        &self,
        txn: &mut Txn,
        route: &Route,
        entry: &Entry,
        screened: Screened,
    ) -> Result<()> {
        match route.store(txn, entry, screened)? {
            Some(announcement) => self.publish(announcement, entry.received_at)(txn),
            None => Ok(()),
        }
    }

    fn count_left_out(&self, entry: &Entry) {
        static LOG: Throttle = Throttle::new();
        let Purpose::Event { left_out, .. } = &entry.purpose else {
            return;
        };
        // An entity is meant only for the webhooks that list its fields.
        if left_out.iter().all(|field| field == ENTITY) {
            return;
        }
        self.0.incidents.count("event_fields_left_out", 1);
        if LOG.allows(entry.received_at) {
            let topic = &entry.message.topic;
            let left_out = left_out.join(", ");
            tracing::warn!(
                ?topic,
                ?left_out,
                "an event had fields that an envelope has no place for"
            );
        }
    }
}

impl Intake for Dispatcher {
    fn accept(&self, message: &Message, now: UnixMillis) -> Option<SizedWrite> {
        self.dispatch(Arrival::new(message, now))
    }

    fn accept_from(
        &self,
        message: &Message,
        publisher: &Arc<SessionKey>,
        now: UnixMillis,
    ) -> Option<SizedWrite> {
        self.dispatch(Arrival {
            publisher: Some(publisher),
            ..Arrival::new(message, now)
        })
    }

    fn accept_external(
        &self,
        message: &Message,
        oversize: Option<u64>,
        id: Option<Uuid>,
        now: UnixMillis,
    ) -> Option<SizedWrite> {
        let arrival = Arrival::new(message, now);
        self.dispatch(Arrival {
            oversize,
            id,
            // When all are full, its commit waits for room, which holds the broker back and harms no webhook.
            skips_full: arrival.skips_full || !self.is_exhausted(),
            ..arrival
        })
    }

    fn wants(&self, message: &Message, _: UnixMillis) -> bool {
        self.routes().index.places(&message.topic).next().is_some()
    }

    fn has_limits(&self) -> bool {
        self.0.routes.read().has_limits
    }

    /// A full webhook is no obstacle to a message that its `when` would drop anyway.
    fn has_room(&self, message: &Message) -> bool {
        let routes = self.routes();
        let mut wanting = routes.index.places(&message.topic);
        if !wanting.any(|place| routes.routes[place].refuses()) {
            return true;
        }
        let plan = routes.plan(Arrival::new(message, now()).skipping_full(), &self.0.last);
        plan.is_none_or(|plan| !plan.skips_any())
    }

    fn is_exhausted(&self) -> bool {
        let routes = self.0.routes.read();
        !routes.routes.is_empty() && routes.routes.iter().all(Route::refuses)
    }
}
