//! This process's place in a failover group. It starts as a standby, and becomes active at most once.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    thread::{self, Thread},
};

use mqhook_core::secret::Secret;
use mqhook_store::{Documents, Replica, Store, Usage};
use tokio::sync::{oneshot, watch};

use crate::{
    active::Active,
    error::{Error, Result},
    session::Session,
    standby::Standby,
    state::{Config, GroupStatus, Shared, State},
};

#[derive(Clone)]
pub struct Member {
    shared: Arc<Shared>,
    thread: Thread,
    /// It closes when the thread ends.
    running: watch::Receiver<()>,
}

/// The work of the member's thread.
fn run(
    shared: &Arc<Shared>,
    mut session: Session,
    mut replica: Replica,
    promoted: oneshot::Sender<Result<Store>>,
) {
    let takeover = Standby::new(shared, &mut session, &mut replica).run();
    let promotion = takeover
        .transpose()
        .map(|takeover| Active::promote(shared, replica, takeover?));
    match promotion {
        Some(Ok((active, store))) => {
            // So that the first `status` of the active node lists the group as it is now.
            active.renew(&mut session).ok();
            promoted.send(Ok(store)).ok();
            active.keep_lease(&mut session);
        }
        Some(Err(error)) => drop(promoted.send(Err(error))),
        None => {}
    }
    // A node that has lost its lease to a database that went back must stay listed, so that the others wait for it.
    while !shared.is_leaving() {
        thread::park();
    }
    session.leave(&shared.id).ok();
}

impl Member {
    /// The future gives the store once this node is the active one. It fails if the node can never be that.
    pub fn join(
        replica: Replica,
        config: Config,
    ) -> Result<(Self, impl Future<Output = Result<Store>>)> {
        let random = getrandom::u64().map_err(std::io::Error::other)?;
        let shared = Arc::new(Shared {
            id: format!("{random:016x}"),
            config,
            state: watch::Sender::default(),
            is_leaving: false.into(),
        });
        let session = Session::new(&shared.config.address, &shared.id)?;
        let (promoted, promotion) = oneshot::channel();
        let (is_running, running) = watch::channel(());
        let for_thread = shared.clone();
        let thread = thread::Builder::new()
            .name("failover".into())
            .spawn(move || {
                run(&for_thread, session, replica, promoted);
                drop(is_running);
            })?;
        let member = Self {
            shared,
            thread: thread.thread().clone(),
            running,
        };
        let ended = || Error::Local("the failover thread has ended".into());
        Ok((member, async move {
            promotion.await.unwrap_or_else(|_| Err(ended()))
        }))
    }

    async fn wait_for<T>(&self, find: impl Fn(&State) -> Option<T>) -> T {
        let mut state = self.shared.state.subscribe();
        loop {
            if let Some(found) = find(&state.borrow_and_update()) {
                return found;
            }
            state.changed().await.expect("`self` holds the sender");
        }
    }

    /// Waits until it is clear that this node stays a standby for now: another is active, or PostgreSQL is away.
    pub async fn standing_by(&self) {
        self.wait_for(|state| state.is_standing_by.then_some(()))
            .await;
    }

    /// Whether this node was active, and its lease has ended. [`Self::deposed`] then soon says why.
    pub fn has_lost_lease(&self) -> bool {
        let state = self.shared.state.borrow();
        state.lease.as_ref().is_some_and(|lease| !lease.is_held())
    }

    /// Waits until this node has lost its lease, and says why.
    pub async fn deposed(&self) -> String {
        self.wait_for(|state| state.deposed_because.clone()).await
    }

    /// The admin token that the group has generated, once that is known.
    pub fn admin_token(&self) -> Option<Secret> {
        self.shared.state.borrow().admin_token.clone()
    }

    /// Waits until the group's admin token is known to be another than `own`.
    pub async fn admin_token_differs(&self, own: &Secret) {
        self.wait_for(|state| state.admin_token.clone().filter(|token| token != own))
            .await;
    }

    pub fn status(&self) -> GroupStatus {
        self.shared.state.borrow().group.clone()
    }

    /// Why nothing can be acknowledged, or a standby cannot follow.
    pub fn outage(&self) -> Option<String> {
        self.shared.state.borrow().outage().map(Error::to_string)
    }

    /// What needs an admin, apart from an [`Self::outage`].
    pub fn problems(&self) -> Vec<String> {
        self.shared.state.borrow().problems()
    }

    /// Of a standby's copy of the store.
    pub fn documents(&self) -> Documents {
        self.shared.state.borrow().documents.clone()
    }

    /// Of a standby's copy of the store.
    pub fn usage(&self) -> Usage {
        self.shared.state.borrow().usage
    }

    /// Ends the lease, so that a standby takes over at once. Close the store first.
    pub async fn leave(&self) {
        self.shared.is_leaving.store(true, Relaxed);
        self.thread.unpark();
        self.running.clone().changed().await.ok();
    }
}
