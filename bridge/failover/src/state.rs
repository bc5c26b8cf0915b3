//! What a node's threads share, and what `status` makes of it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use mqhook_core::secret::Secret;
use mqhook_store::{Documents, Lease, Retention, Usage};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use utoipa::ToSchema;

use crate::{
    address::Address,
    error::{Error, Result},
};

pub struct Config {
    pub address: Address,
    /// How `status` names this node.
    pub name: String,
    pub retention: Retention,
    /// The admin token that this node has generated, unless its settings give one. The group keeps the first.
    pub generated_token: Option<Secret>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = NodeRole)]
pub enum Role {
    Active,
    #[default]
    Standby,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Standby => "standby",
        }
    }
}

/// A running node of the failover group.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Node {
    /// Its host name and admin port.
    pub name: String,
    pub role: Role,
    /// Whether it is the node that answers.
    pub is_this_node: bool,
    pub version: String,
    /// How many commits it lacked at its last report. Nodes report each second.
    pub behind: u64,
    /// Why it cannot take over now.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Failover)]
pub struct GroupStatus {
    /// Of the node that answers.
    pub role: Role,
    /// As they were when PostgreSQL last answered.
    pub nodes: Vec<Node>,
}

impl GroupStatus {
    pub fn active(&self) -> Option<&Node> {
        self.nodes.iter().find(|node| node.role == Role::Active)
    }

    /// How many nodes could take over.
    pub fn ready_standbys(&self) -> usize {
        let is_ready = |node: &&Node| node.role == Role::Standby && node.problem.is_none();
        self.nodes.iter().filter(is_ready).count()
    }
}

/// What a node does, and may fail at.
#[derive(Clone, Copy)]
pub enum Task {
    /// Following as a standby, or renewing the lease.
    Membership,
    Commit,
    Compaction,
}

#[derive(Default)]
pub struct State {
    pub group: GroupStatus,
    pub alerts: Vec<String>,
    /// By [`Task`].
    failures: [Option<Error>; 3],
    /// The node knows that it stays a standby for now.
    pub is_standing_by: bool,
    /// Set once this node has taken over.
    pub lease: Option<Arc<Lease>>,
    /// Why this node is no longer active.
    pub deposed_because: Option<String>,
    pub admin_token: Option<Secret>,
    /// Those of a standby's copy.
    pub documents: Documents,
    pub usage: Usage,
}

impl State {
    pub fn failure(&self, task: Task) -> Option<&Error> {
        self.failures[task as usize].as_ref()
    }

    /// Why nothing can be acknowledged, or a standby cannot follow.
    pub fn outage(&self) -> Option<&Error> {
        self.failure(Task::Commit)
            .or(self.failure(Task::Membership))
    }

    /// What needs an admin, apart from an [`Self::outage`].
    pub fn problems(&self) -> Vec<String> {
        let mut problems = self.alerts.clone();
        // What is known of the other nodes is out of date then.
        if self.outage().is_some() {
            return problems;
        }
        if let Some(error) = self.failure(Task::Compaction) {
            problems.push(format!(
                "the journal in PostgreSQL keeps growing, because no snapshot can be written: {error}"
            ));
        }
        for Node { name, problem, .. } in &self.group.nodes {
            if let Some(problem) = problem {
                problems.push(format!("the standby {name:?} cannot take over: {problem}"));
            }
        }
        match self.group.role {
            Role::Active if self.group.ready_standbys() == 0 => problems.push(
                "the failover group has no standby; start another node with the same storage.postgres".into(),
            ),
            Role::Standby if self.group.active().is_none() => {
                problems.push("the failover group has no active node".into());
            }
            _ => {}
        }
        problems
    }
}

pub struct Shared {
    /// Random for each process.
    pub id: String,
    pub config: Config,
    pub state: watch::Sender<State>,
    pub is_leaving: AtomicBool,
}

impl Shared {
    pub fn is_leaving(&self) -> bool {
        self.is_leaving.load(Relaxed)
    }

    /// Shows the outcome of a task's latest try in `status`, and logs it if it differs from the one before.
    pub fn note<T>(&self, task: Task, outcome: &Result<T>) {
        let failure = outcome.as_ref().err();
        self.state.send_if_modified(|state| {
            let known = &mut state.failures[task as usize];
            if known.as_ref() == failure {
                return false;
            }
            match failure {
                Some(error) => tracing::warn!(error = ?error.to_string(), "failover is held up"),
                None => tracing::info!("failover is no longer held up"),
            }
            *known = failure.cloned();
            true
        });
    }
}
