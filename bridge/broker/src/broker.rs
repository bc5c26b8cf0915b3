//! The broker as the rest of mqhook uses it.

use std::sync::Arc;

use mqhook_core::{incidents::Incidents, message::Message, topic::Filter};
use mqhook_store::{QueueId, Result, Store};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};

use crate::{
    access::{Accounts, Change},
    clock::now,
    config::{Intake, Limits, Origin},
    connection, housekeeping,
    lifecycle::{self, EndReason},
    memory::Memory,
    peer::Peer,
    publication::Publication,
    retained::{Retained, Room},
    session_key::SessionKey,
    shared::{Routes, Shared},
    websocket,
};

/// How many bytes of mqhook's own messages share a commit, with each subscriber's copy counted.
const OWN_COMMIT_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Statistics {
    pub clients: usize,
    pub retained: usize,
    pub refused_publishes: u64,
}

#[derive(Clone, Debug)]
pub struct SessionInfo {
    pub key: SessionKey,
    pub online: bool,
    /// The queue of a persistent session.
    pub queue: Option<QueueId>,
}

#[derive(Clone)]
pub struct Broker(Arc<Shared>);

impl Broker {
    /// Gives the broker, and its housekeeping task, which must be run. That ends with [`Self::stop_reading`].
    pub fn start(
        store: Store,
        limits: Limits,
        accounts: Accounts,
        intake: Box<dyn Intake>,
        incidents: Arc<Incidents>,
    ) -> Result<(Self, impl Future<Output = ()>)> {
        let memory = Arc::new(Memory::new(limits.max_packet_size));
        let mut routes = Routes {
            subscriptions: Default::default(),
            retained: Retained::new(memory.output.clone()),
            replays: Default::default(),
        };
        for message in store.retained_messages()? {
            routes.retained.set(message, None, 0);
        }
        let shared = Arc::new(Shared {
            store,
            intake,
            incidents,
            limits,
            memory,
            routes: routes.into(),
            access: Default::default(),
            registry: Default::default(),
            refusals: Default::default(),
            over_share: Default::default(),
            draining: Default::default(),
            closing: Default::default(),
            tasks: Default::default(),
        });
        shared.access.replace(accounts);
        lifecycle::resume_stored(&shared)?;
        Ok((Self(shared.clone()), housekeeping::run(shared)))
    }

    /// Serves one client until it is gone.
    pub async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        origin: Origin,
    ) {
        let connection = connection::serve(self.0.clone(), Box::new(stream), origin);
        self.0.tasks.track_future(connection).await;
    }

    /// As [`Self::serve`], over a WebSocket. Of web pages, only the `trusted` ones can be anonymous.
    pub async fn serve_websocket(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        mut origin: Origin,
        trusted: &[String],
    ) {
        let upgrade = timeout(
            self.0.limits.connect_timeout,
            Box::pin(websocket::accept(stream, trusted)),
        );
        match upgrade
            .await
            .unwrap_or(Err("it sent no request in time".into()))
        {
            Ok((socket, foreign_page)) => {
                origin.foreign_page = foreign_page.filter(|_| origin.allow_anonymous);
                origin.allow_anonymous &= origin.foreign_page.is_none();
                self.serve(socket, origin).await;
            }
            Err(cause) => {
                let description = format!(
                    "closed a connection from {} to the WebSocket port, because {cause}",
                    origin.address
                );
                self.0
                    .incidents
                    .note("websocket_refused", now(), &description);
            }
        }
    }

    /// Publishes mqhook's own messages, which the intake does not see. Resolves once persistent subscribers have them
    /// on disk.
    pub async fn publish(&self, messages: &[Message]) -> Result<()> {
        let mut messages = messages.iter().peekable();
        while messages.peek().is_some() {
            let mut publication = Publication::new(&self.0, now());
            while publication.bytes < OWN_COMMIT_BYTES
                && !publication.has_many_copies()
                && let Some(message) = messages.next()
            {
                publication.add_own(message);
            }
            match publication.commit() {
                Some(commit) => commit.await?,
                None => tokio::task::yield_now().await,
            }
        }
        Ok(())
    }

    /// Replaces the users. The clients of a changed user are disconnected, and a removed user's sessions end.
    pub async fn set_accounts(&self, accounts: Accounts) {
        let mut dismissals = Vec::new();
        for (name, change) in self.0.access.replace(accounts) {
            let reason = (change == Change::Removed).then_some(EndReason::Removed);
            for session in self.sessions() {
                if session.key.user.as_ref() == Some(&name) {
                    dismissals.push(lifecycle::dismiss(&self.0, session.key, reason));
                }
            }
        }
        for dismissal in dismissals {
            dismissal.await.ok();
        }
    }

    pub fn sessions(&self) -> Vec<SessionInfo> {
        let info = |peer: Arc<Peer>| SessionInfo {
            key: SessionKey::clone(&peer.key),
            online: peer.is_online(),
            queue: peer.queue_id(),
        };
        self.0.registry.peers().into_iter().map(info).collect()
    }

    /// Disconnects a client, and discards its session with all that waits for it.
    pub async fn end_session(&self, key: SessionKey) {
        lifecycle::dismiss(&self.0, key, Some(EndReason::Removed))
            .await
            .ok();
    }

    /// The first `limit` retained messages that match `filter`, in the order of their topics, from the topic `after` on.
    pub fn retained(&self, filter: &Filter, after: Option<&str>, limit: usize) -> Vec<Message> {
        let routes = self.0.routes.lock();
        let matching = routes.retained.matching(filter, after, now());
        matching.take(limit).cloned().collect()
    }

    /// Whether there is room to retain a message that no client has published.
    pub fn can_retain(&self, message: &Message) -> bool {
        self.0.routes.lock().retained.room_for(message, &None) == Room::Enough
    }

    pub fn statistics(&self) -> Statistics {
        let retained = self.0.routes.lock().retained.len();
        Statistics {
            clients: self.0.registry.count(Peer::is_online),
            retained,
            refused_publishes: self.0.refusals.count(),
        }
    }

    /// Takes no more packets. What has been read is still committed and acknowledged.
    pub fn stop_reading(&self) {
        self.0.draining.cancel();
    }

    /// Sends clients what is waiting for them, and disconnects them.
    pub async fn close(&self) {
        self.stop_reading();
        self.0.closing.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }
}
