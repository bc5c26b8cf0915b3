//! What a server stands on: its store, its admin token and its admin port. A standby has them before it takes over.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use mqhook_core::{incidents::Incidents, secret::Secret};
use mqhook_failover::Member;
use mqhook_http::AdminPort;
use mqhook_store::{Error, Store};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::listener::{Capacity, Client, Listener};
use crate::{settings::Settings, token};

const ADMIN_CONNECTIONS: usize = 512;
const ADMIN_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Base {
    pub store: Store,
    pub token: Secret,
    pub admin: Listener,
    /// Set in a failover group.
    pub member: Option<Member>,
}

impl Base {
    /// For a node that is in no failover group.
    pub fn open(settings: &Settings) -> Result<Self> {
        Ok(Self {
            store: open_store(settings)?,
            token: token::read_or_generate(settings)?,
            admin: bind_admin(settings)?,
            member: None,
        })
    }
}

pub fn open_store(settings: &Settings) -> Result<Store> {
    let data_dir = settings.data_dir()?;
    let (quota, retention) = settings.store_limits();
    Store::open(&data_dir, quota, retention).map_err(|error| cannot_open(&data_dir, error))
}

pub fn cannot_open(data_dir: &Path, error: Error) -> anyhow::Error {
    let path = data_dir.display();
    match error {
        Error::Locked(_) => error.into(),
        Error::Io(_) if data_dir.is_file() => {
            anyhow!("the data directory {path} is a file; check data_dir")
        }
        Error::Io(_) => {
            anyhow!("cannot use the data directory {path} ({error}); check data_dir and its owner")
        }
        _ => anyhow!("cannot open the data directory {path}: {error}"),
    }
}

pub fn bind_admin(settings: &Settings) -> Result<Listener> {
    let admin = &settings.admin;
    Listener::bind_http("admin.tls", "admin.listen", admin.listen, &admin.tls)
}

/// It runs until it is dropped.
pub async fn serve_admin(listener: Listener, port: AdminPort, incidents: Arc<Incidents>) {
    let port = Arc::new(port);
    let serve = move |client: Client| {
        let port = port.clone();
        async move { port.serve(client.stream, &CancellationToken::new()).await }
    };
    let capacity = Capacity::new(ADMIN_CONNECTIONS);
    let tasks = TaskTracker::new();
    listener
        .run(capacity, ADMIN_HANDSHAKE_TIMEOUT, tasks, incidents, serve)
        .await;
}
