//! What one message means for the webhooks. Making a plan runs the users' expressions, and changes nothing.

use std::{collections::HashSet, ops::Range, sync::Arc};

use mqhook_broker::SessionKey;
use mqhook_core::{
    delivery::{Captured, Entry},
    message::{Message, Qos},
    time::UnixMillis,
    timers::Signal,
};
use smallvec::SmallVec;
use uuid::Uuid;

use super::{
    definition::TimerKind,
    filter::StepVerdict,
    index::{Index, Matches, screen},
    last::LastValues,
    route::{Route, Screened},
    webhook::Webhook,
};

#[derive(Default)]
pub struct Routes {
    pub routes: Vec<Route>,
    pub index: Index,
    /// Whether a webhook refuses messages beyond its `max_queue`.
    pub has_limits: bool,
    /// The topics that `last()` calls name.
    pub watched: HashSet<String>,
}

/// A message as it reaches the dispatcher.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub message: &'a Message,
    pub at: UnixMillis,
    pub publisher: Option<&'a SessionKey>,
    /// The size of a payload that was too large to keep.
    pub oversize: Option<u64>,
    /// The id that it had when an external broker first delivered it.
    pub id: Option<Uuid>,
    /// Whether full webhooks miss it. If not, its publisher was already told that there is room.
    pub skips_full: bool,
}

/// What one message adds to a commit. Webhooks without filters add almost nothing to its size, since many plans can wait
/// for a slow disk.
pub struct Plan {
    pub routes: Arc<Routes>,
    pub entries: SmallVec<Entry, 1>,
    /// Neighbouring routes that simply get the same entry, with the place of that entry.
    pub plain: SmallVec<(Range<usize>, usize), 1>,
    pub steps: Vec<Step>,
}

/// What happens for a route that does not simply get its entry.
pub struct Step {
    pub route: usize,
    pub entry: usize,
    pub action: Action,
}

pub enum Action {
    Store(Screened),
    Signal(Signal),
    Filtered(StepVerdict),
    Skipped,
}

impl<'a> Arrival<'a> {
    pub fn new(message: &'a Message, at: UnixMillis) -> Self {
        Self {
            message,
            at,
            publisher: None,
            oversize: None,
            id: None,
            skips_full: message.qos == Qos::AtMostOnce,
        }
    }

    pub fn skipping_full(self) -> Self {
        Self {
            skips_full: true,
            ..self
        }
    }
}

/// What `webhook`'s templates need to know of this moment, if anything.
pub fn capture(
    webhook: &Webhook,
    publisher: Option<&SessionKey>,
    last: &LastValues,
) -> Option<Arc<Captured>> {
    let publisher = publisher.filter(|_| webhook.needs.publisher);
    if publisher.is_none() && webhook.needs.last.is_empty() {
        return None;
    }
    Some(Arc::new(Captured {
        client_id: publisher.map(|key| key.client_id.as_str().into()),
        username: publisher.and_then(|key| key.user.as_deref().map(Into::into)),
        last: last.get(&webhook.needs.last),
        arrived_at: None,
    }))
}

fn action_for(webhook: &Webhook, entry: &Entry) -> Action {
    let timer = webhook.fields().timer().map(|(kind, _)| kind);
    match (timer, screen(webhook, entry)) {
        (Some(TimerKind::Quiet), Ok(_)) => Action::Signal(Signal::Heard),
        (Some(TimerKind::For), Ok(Some(readings))) => Action::Signal(readings.signal()),
        (_, Ok(Some(readings))) if !readings.needs_marks() => readings
            .dropped_by()
            .map_or(Action::Store(Ok(None)), Action::Filtered),
        (_, screened) => Action::Store(screened),
    }
}

impl Routes {
    pub fn new(routes: Vec<Route>) -> Self {
        let webhooks = || routes.iter().map(|route| &*route.webhook);
        let is_limited =
            |route: &Route| route.webhook.fields().max_queue.is_some() && !route.drops_oldest();
        Self {
            index: Index::new(webhooks()),
            has_limits: routes.iter().any(is_limited),
            watched: webhooks()
                .flat_map(|webhook| webhook.needs.last.clone())
                .collect(),
            routes,
        }
    }

    /// `None` if no webhook wants the message.
    pub fn plan(self: &Arc<Self>, arrival: Arrival, last: &LastValues) -> Option<Plan> {
        let Arrival {
            message,
            at,
            oversize,
            id,
            ..
        } = arrival;
        let Matches { entries, webhooks } = match self.routes.len() {
            0 => Matches::default(),
            _ => self.index.matches(message, oversize, id, at),
        };
        let topic = &message.topic;
        if webhooks.is_empty() {
            tracing::debug!(?topic, "no webhook wants the message");
            return None;
        }
        let mut plan = Plan {
            routes: self.clone(),
            entries,
            plain: SmallVec::new(),
            steps: Vec::new(),
        };
        for (place, mut entry) in webhooks {
            let route = &self.routes[place];
            let id = plan.entries[entry].purpose.event_id();
            tracing::debug!(
                ?topic,
                id,
                "the webhook {} wants the message",
                route.webhook.fields().name
            );
            if let context @ Some(_) = capture(&route.webhook, arrival.publisher, last) {
                plan.entries.push(Entry {
                    context,
                    ..plan.entries[entry].clone()
                });
                entry = plan.entries.len() - 1;
            }
            match action_for(&route.webhook, &plan.entries[entry]) {
                Action::Store(_) if arrival.skips_full && route.refuses() => {
                    plan.add_step(place, entry, Action::Skipped);
                }
                Action::Store(Ok(None)) if !route.drops_oldest() => plan.add_plain(place, entry),
                action => plan.add_step(place, entry, action),
            }
        }
        Some(plan)
    }
}

impl Plan {
    fn add_plain(&mut self, route: usize, entry: usize) {
        match self.plain.last_mut() {
            Some((routes, shared)) if routes.end == route && *shared == entry => routes.end += 1,
            _ => self.plain.push((route..route + 1, entry)),
        }
    }

    fn add_step(&mut self, route: usize, entry: usize, action: Action) {
        self.steps.push(Step {
            route,
            entry,
            action,
        });
    }

    /// About how much memory it holds for webhooks that have filters, or a form of the message of their own.
    pub fn memory(&self) -> usize {
        self.steps.capacity() * size_of::<Step>() + (self.entries.len() - 1) * size_of::<Entry>()
    }

    pub fn needs_commit(&self) -> bool {
        let is_stored = |step: &Step| matches!(step.action, Action::Store(_) | Action::Signal(_));
        !self.plain.is_empty() || self.steps.iter().any(is_stored)
    }

    pub fn skips_any(&self) -> bool {
        self.steps
            .iter()
            .any(|step| matches!(step.action, Action::Skipped))
    }
}
