//! Starts the embedded broker, and connects it to the webhooks.

use std::{convert::Infallible, sync::Arc};

use mqhook_broker::{Accounts, Broker, Limits, SessionKey, SizedWrite};
use mqhook_core::{incidents::Incidents, message::Message, time::UnixMillis, topic::Filter};
use mqhook_store::{Result, Store};

use crate::{intake::Intake, observer::Observer, supervisor::Supervisor};

pub fn start(
    store: Store,
    limits: Limits,
    accounts: Accounts,
    intake: Arc<dyn Intake>,
    observer: Arc<dyn Observer>,
    incidents: Arc<Incidents>,
    supervisor: &Supervisor,
) -> Result<Broker> {
    let consumers = Box::new(Consumers { intake, observer });
    let (broker, housekeeping) = Broker::start(store, limits, accounts, consumers, incidents)?;
    supervisor.spawn("the embedded broker", async {
        housekeeping.await;
        Ok::<(), Infallible>(())
    });
    Ok(broker)
}

struct Consumers {
    intake: Arc<dyn Intake>,
    observer: Arc<dyn Observer>,
}

impl mqhook_broker::Intake for Consumers {
    fn wants(&self, message: &Message, now: UnixMillis) -> bool {
        self.intake.wants(message, now)
    }

    fn has_limits(&self) -> bool {
        self.intake.has_limits()
    }

    fn has_room(&self, message: &Message) -> bool {
        self.intake.has_room(message)
    }

    fn accept(
        &self,
        message: &Message,
        publisher: Option<&Arc<SessionKey>>,
        now: UnixMillis,
    ) -> Option<SizedWrite> {
        self.observer.published(message, now);
        match publisher {
            Some(publisher) => self.intake.accept_from(message, publisher, now),
            None => self.intake.accept(message, now),
        }
    }

    fn subscribed(&self, filter: &Filter) {
        self.observer.subscribed(filter);
    }
}
