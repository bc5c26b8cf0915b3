//! Puts the parts together at the start, and stops them in order.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use mqhook_broker::Limits;
use mqhook_core::{incidents::Incidents, secret::Secret};
use mqhook_store::Store;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{
    bus::Bus,
    control::{
        Audit, Declared, Definitions, Deliveries, Error, Messages, Pushes, SettingsFile, Sources,
        Tokens, UserTable, Users, Webhooks,
    },
    delivery::Owner,
    embedded,
    external::{External, ExternalBroker},
    inbound::{Inbound, definition::StoredSource},
    node::Node,
    observer::Observer,
    outbound::{
        Outbound, definition::StoredWebhook, dispatcher::Dispatcher, http::policy::AddressPolicy,
    },
    outbox::Outbox,
    supervisor::Supervisor,
};

/// At shutdown, how long attempts get to finish.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);
/// At shutdown, how long the broker gets for each last step.
const BROKER_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Config {
    pub broker: BrokerChoice,
    pub policy: AddressPolicy,
    /// How many files and sockets the process may have open.
    pub descriptors: usize,
    /// It also lets the CLI into the embedded broker.
    pub admin_token: Secret,
    pub declared: Declared,
    /// Whether a listener takes a certificate as a login.
    pub certificates_log_in: bool,
    pub observer: Arc<dyn Observer>,
}

pub enum BrokerChoice {
    /// `needs_users` if it listens beyond this machine and lets no anonymous client in.
    Embedded {
        limits: Limits,
        needs_users: bool,
    },
    External(ExternalBroker),
}

/// The parts of a running mqhook. No part knows this type; each holds only the others that it needs.
pub struct Engine {
    // The admin operations.
    pub webhooks: Webhooks,
    pub sources: Sources,
    pub deliveries: Deliveries,
    pub pushes: Pushes,
    pub users: Arc<Users>,
    pub settings_file: SettingsFile,
    pub tokens: Tokens,
    pub messages: Messages,
    pub audit: Audit,

    // The data paths.
    pub outbound: Arc<Outbound>,
    pub inbound: Arc<Inbound>,
    /// Publishes mqhook's own messages.
    pub notices: Arc<Outbox>,
    pub bus: Bus,
    pub store: Store,
    pub incidents: Arc<Incidents>,

    /// The health topics from before the settings file was applied. Some may belong to nothing any more.
    pub earlier_health_topics: Vec<String>,
    pub stopping: CancellationToken,
}

impl Engine {
    pub async fn start(
        store: Store,
        config: Config,
        supervisor: &Supervisor,
    ) -> Result<Arc<Self>, Error> {
        let Config {
            broker,
            policy,
            descriptors,
            admin_token,
            declared,
            certificates_log_in,
            observer,
        } = config;
        let ended = store.clone();
        supervisor.spawn("the store", async move { ended.ended().await });
        let node = Node::read_or_create(&store).await?;
        let incidents = store.incidents().clone();
        let dispatcher = Dispatcher::new(&store, node.notices)?;
        let users = UserTable::read(&store, declared.accounts.clone(), certificates_log_in)?;

        let bus = match broker {
            BrokerChoice::Embedded {
                needs_users: true, ..
            } if users.is_empty() => return Err(Error::NoUsers),
            BrokerChoice::Embedded { limits, .. } => {
                let broker = embedded::start(
                    store.clone(),
                    limits,
                    users.for_broker(&admin_token),
                    Arc::new(dispatcher.clone()),
                    observer.clone(),
                    incidents.clone(),
                    supervisor,
                )?;
                Bus::Embedded(broker, observer)
            }
            BrokerChoice::External(settings) => Bus::External(
                External::new(settings, &node.id, incidents.clone()).map_err(Error::invalid)?,
            ),
        };
        let outbound = Outbound::new(
            store.clone(),
            supervisor.clone(),
            policy,
            dispatcher.clone(),
            bus.clone(),
            descriptors,
        );
        let for_webhooks = dispatcher.clone();
        let intake = move |message: &_, now| for_webhooks.prepare(message, now);
        let inbound = Arc::new(Inbound::new(
            outbound.context.clone(),
            bus.clone(),
            Arc::new(intake),
        ));
        let notices = Arc::new(Outbox::start(
            &outbound.context,
            Owner::Notices,
            node.notices,
            bus.clone(),
        )?);
        let audit = Audit::new(store.clone(), dispatcher.clone());
        let users = Arc::new(Users::new(
            store.clone(),
            bus.clone(),
            audit.clone(),
            admin_token.clone(),
            users,
        ));
        let definitions = Arc::new(Definitions::new(
            store.clone(),
            outbound.clone(),
            inbound.clone(),
            bus.clone(),
            audit.clone(),
        ));
        let deliveries = Deliveries::new(
            store.clone(),
            outbound.clone(),
            inbound.clone(),
            audit.clone(),
        );
        let settings_file = SettingsFile::new(definitions.clone(), users.clone());

        let webhooks = store.documents::<StoredWebhook>()?;
        let sources = store.documents::<StoredSource>()?;
        let earlier_health_topics = health_topics(&bus, &webhooks, &sources);
        settings_file.load(webhooks, sources, declared).await?;
        outbound.follow_last_values();
        // Only now, or the broker's backlog would find no webhook that wants it.
        if let Some(external) = bus.external() {
            external.subscribe(
                store.clone(),
                Arc::new(dispatcher.clone()),
                outbound.filters(),
                supervisor,
            );
        }
        Ok(Arc::new(Self {
            webhooks: Webhooks::new(definitions.clone()),
            sources: Sources::new(definitions),
            pushes: Pushes::new(deliveries.clone()),
            tokens: Tokens::read(store.clone(), audit.clone(), &admin_token)?,
            messages: Messages {
                store: store.clone(),
                dispatcher,
                notices: notices.clone(),
                bus: bus.clone(),
            },
            audit,
            deliveries,
            users,
            settings_file,
            outbound,
            inbound,
            notices,
            bus,
            store,
            incidents,
            earlier_health_topics,
            stopping: CancellationToken::new(),
        }))
    }

    /// Turns unready, and stops taking messages from the broker or its clients.
    pub async fn stop_input(&self) {
        self.stopping.cancel();
        match &self.bus {
            Bus::Embedded(broker, _) => broker.stop_reading(),
            Bus::External(external) => {
                drop(timeout(4 * BROKER_TIMEOUT, external.stop_subscribing()).await)
            }
        }
    }

    /// Starts no more attempts, and lets those under way finish.
    pub async fn stop_delivering(&self) {
        self.outbound.stop(ATTEMPT_TIMEOUT).await;
    }

    /// Publishes what is stored and then `offline`, and closes the store.
    pub async fn close(&self) -> mqhook_store::Result<()> {
        let sources = self.inbound.all();
        let mut outboxes = Vec::from_iter(sources.iter().map(|source| &source.outbox));
        outboxes.push(&*self.notices);
        if self
            .bus
            .external()
            .is_none_or(|external| external.is_connected())
        {
            let emptied = join_all(outboxes.iter().map(|outbox| outbox.emptied()));
            timeout(BROKER_TIMEOUT, emptied).await.ok();
            let offline = vec![self.bus.status_message("offline")];
            timeout(BROKER_TIMEOUT, self.bus.publish(offline))
                .await
                .ok();
        }
        for outbox in &outboxes {
            outbox.abandon();
        }
        join_all(outboxes.iter().map(|outbox| outbox.ended())).await;
        if let Some(broker) = self.bus.embedded() {
            timeout(2 * BROKER_TIMEOUT, broker.close()).await.ok();
        }
        self.store.close().await
    }
}

fn health_topics(bus: &Bus, webhooks: &[StoredWebhook], sources: &[StoredSource]) -> Vec<String> {
    let webhooks = webhooks
        .iter()
        .map(|stored| ("webhook", &stored.fields.name));
    let sources = sources.iter().map(|stored| ("source", &stored.fields.name));
    webhooks
        .chain(sources)
        .map(|(kind, name)| bus.health_topic(kind, name))
        .collect()
}
