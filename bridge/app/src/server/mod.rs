//! The order in which the server starts and ends.

mod base;
mod listener;
mod standby;
mod tls;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use ipnet::IpNet;
use mqhook_broker::Origin;
use mqhook_core::secret::Secret;
use mqhook_engine::{Config, Engine, Supervisor};
use mqhook_home_assistant::{Device, Feed};
use mqhook_http::{AdminPort, IngestAddress, IngestPort, IngestTimeouts};
use mqhook_monitoring::Monitor;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{
    base::serve_admin,
    listener::{Capacity, Client, Listener},
    tls::ServerTls,
};
pub use self::{
    base::{Base, open_store},
    standby::{Standby, open_group_store},
};
use crate::settings::{BrokerPort, Settings, Transport};

/// At shutdown, how long requests under way get to finish, and how long the broker and the store get to close.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(15);

/// Where the server really listens. With port 0 in the settings, the system chose.
#[derive(Serialize)]
pub struct Addresses {
    pub broker: Option<SocketAddr>,
    pub broker_tls: Option<SocketAddr>,
    pub websocket: Option<SocketAddr>,
    pub websocket_tls: Option<SocketAddr>,
    pub ingest: SocketAddr,
    pub ingest_uses_tls: bool,
    pub admin: SocketAddr,
    pub admin_uses_tls: bool,
}

pub struct Server {
    pub engine: Arc<Engine>,
    monitor: Arc<Monitor>,
    pub supervisor: Supervisor,
    pub addresses: Addresses,
    pub token: Secret,
    /// Closes all ports but the admin's, which answers `/readyz` to the end.
    closing: CancellationToken,
    pushes: TaskTracker,
    certificates: Vec<Arc<ServerTls>>,
}

fn bind_broker(port: BrokerPort) -> Result<(BrokerPort, Listener)> {
    let tls = port
        .tls
        .clone()
        .map(|(table, tls)| ServerTls::new(table, tls));
    let listener = Listener::bind(port.key, port.address, tls.transpose()?)?;
    Ok((port, listener))
}

impl Server {
    /// `base` is called once the settings are known to be valid.
    pub async fn start(settings: &Settings, base: impl FnOnce() -> Result<Base>) -> Result<Self> {
        // The usual soft limit of 1,024 files is below our own limits on connections.
        let files = getrlimit(Resource::Nofile);
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: files.maximum,
                ..files
            },
        )
        .ok();

        let (broker, declared) = (
            settings.broker.choice()?,
            settings.declared(&settings.policy(settings.admin.listen.0)?)?,
        );
        let proxies = settings.ingest.trusted_proxies()?;
        mqhook_engine::set_time_zone(settings.time_zone()?);
        let Base {
            store,
            token,
            admin,
            member,
        } = base()?;
        let broker_ports = settings.broker.ports()?.into_iter().map(bind_broker);
        let broker_ports = broker_ports.collect::<Result<Vec<_>>>()?;
        let ingest = Listener::bind_http(
            "ingest.tls",
            "ingest.listen",
            settings.ingest.listen,
            &settings.ingest.tls,
        )?;
        let listeners = broker_ports
            .iter()
            .map(|(_, listener)| listener)
            .chain([&ingest, &admin]);
        let certificates = listeners
            .filter_map(|listener| listener.tls.clone())
            .collect();
        let address_of = |transport, has_tls| {
            let mut ports = broker_ports.iter();
            let found = ports
                .find(|(port, _)| port.transport == transport && port.tls.is_some() == has_tls);
            found.map(|(_, listener)| listener.address)
        };
        let addresses = Addresses {
            broker: address_of(Transport::Mqtt, false),
            broker_tls: address_of(Transport::Mqtt, true),
            websocket: address_of(Transport::WebSocket, false),
            websocket_tls: address_of(Transport::WebSocket, true),
            admin_uses_tls: admin.tls.is_some(),
            ingest: ingest.address,
            ingest_uses_tls: ingest.tls.is_some(),
            admin: admin.address,
        };

        let supervisor = Supervisor::default();
        let (feed, for_device) = Feed::new(settings.home_assistant.clone());
        let config = Config {
            broker,
            policy: settings.policy(admin.address)?,
            descriptors: getrlimit(Resource::Nofile)
                .current
                .map_or(usize::MAX, |limit| limit as usize),
            admin_token: token.clone(),
            declared,
            certificates_log_in: settings.broker.certificates_log_in(),
            observer: Arc::new(feed),
        };
        let engine = Engine::start(store, config, &supervisor).await?;
        Device::start(engine.clone(), for_device, &supervisor).await?;
        let monitor = Monitor::start(engine.clone(), member);
        let server = Self {
            engine,
            monitor,
            supervisor,
            addresses,
            token,
            closing: CancellationToken::new(),
            pushes: TaskTracker::new(),
            certificates,
        };
        tokio::spawn(crate::memory::adapt_purge_delay());
        server.open_broker(settings, broker_ports);
        server.open_ingest(settings, ingest, proxies);
        server.open_admin(settings, admin);
        Ok(server)
    }

    fn keep_accepting(
        &self,
        until: CancellationToken,
        accepting: impl Future<Output = ()> + Send + 'static,
    ) {
        self.supervisor.spawn("a listener", async move {
            until.run_until_cancelled(accepting).await;
            anyhow::Ok(())
        });
    }

    /// Reads the certificates of the ports and of mqhook's own connections again. Open connections are not affected.
    pub fn renew_certificates(&self) {
        const KIND: &str = "certificate_not_renewed";
        let of_ports = self
            .certificates
            .iter()
            .filter_map(|tls| tls.reload().err());
        let mut errors = Vec::from_iter(of_ports.map(|error| format!("{error:#}")));
        errors.extend(mqhook_client::tls::reload().iter().map(ToString::to_string));
        errors.sort();
        errors.dedup();
        let incidents = &self.engine.incidents;
        if errors.is_empty() {
            incidents.resolve(KIND, "");
        } else {
            let description = format!(
                "the old certificates stay in use for new connections: {}",
                errors.join("; ")
            );
            incidents.report(KIND, "", mqhook_engine::now(), description);
        }
    }

    fn open_broker(&self, settings: &Settings, ports: Vec<(BrokerPort, Listener)>) {
        let Some(broker) = self.engine.bus.embedded() else {
            return;
        };
        let capacity = Capacity::new(settings.broker.max_connections.get());
        let pages: Arc<[String]> = settings.broker.websocket.origins.clone().into();
        for (
            BrokerPort {
                transport,
                allow_anonymous,
                ..
            },
            listener,
        ) in ports
        {
            let (broker, pages) = (broker.clone(), pages.clone());
            let serve = move |client: Client| {
                let (broker, pages) = (broker.clone(), pages.clone());
                let origin = Origin::new(client.address, allow_anonymous, client.certified_user);
                async move {
                    match transport {
                        Transport::Mqtt => broker.serve(client.stream, origin).await,
                        Transport::WebSocket => {
                            Box::pin(broker.serve_websocket(client.stream, origin, &pages)).await
                        }
                    }
                }
            };
            let accepting = listener.run(
                capacity.clone(),
                settings.broker.connect_timeout.0,
                TaskTracker::new(),
                self.engine.incidents.clone(),
                serve,
            );
            self.keep_accepting(self.closing.clone(), accepting);
        }
    }

    fn open_ingest(&self, settings: &Settings, listener: Listener, proxies: Vec<IpNet>) {
        let timeouts = IngestTimeouts {
            header: settings.ingest.header_timeout.0,
            body: settings.ingest.body_timeout.0,
        };
        let capacity = Capacity::new(settings.ingest.max_connections.get()).with_proxies(&proxies);
        let (port, closing) = (
            Arc::new(IngestPort::new(self.engine.clone(), timeouts).trusting(proxies)),
            self.closing.clone(),
        );
        let serve = move |client: Client| {
            let (port, closing) = (port.clone(), closing.clone());
            async move {
                port.serve(client.stream, client.address.ip(), &closing)
                    .await
            }
        };
        self.keep_accepting(
            self.closing.clone(),
            listener.run(
                capacity,
                timeouts.header,
                self.pushes.clone(),
                self.engine.incidents.clone(),
                serve,
            ),
        );
    }

    fn open_admin(&self, settings: &Settings, listener: Listener) {
        let ingest = IngestAddress {
            socket: self.addresses.ingest,
            uses_tls: self.addresses.ingest_uses_tls,
        };
        let port = AdminPort::new(
            self.engine.clone(),
            self.monitor.clone(),
            settings.admin.mcp,
            ingest,
        );
        let serving = serve_admin(listener, port, self.engine.incidents.clone());
        self.keep_accepting(CancellationToken::new(), serving);
    }

    /// Turns unready, stops taking input, answers what was taken, lets attempts finish, publishes `offline`, and
    /// closes the store.
    pub async fn shut_down(self) -> Result<()> {
        self.closing.cancel();
        self.engine.stop_input().await;
        self.pushes.close();
        timeout(REQUEST_TIMEOUT, self.pushes.wait()).await.ok();
        self.engine.stop_delivering().await;
        self.monitor.stop();
        Ok(timeout(CLOSE_TIMEOUT, self.engine.close())
            .await
            .context("the store did not close in time")??)
    }
}
