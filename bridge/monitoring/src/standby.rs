//! What a standby of a failover group tells about itself. It has no engine, only its copy of the store.

use std::collections::BTreeMap;

use mqhook_core::{secret::Secret, time::UnixMillis};
use mqhook_engine::{
    control::{Caller, authenticate_at_standby},
    now,
};
use mqhook_failover::Member;
use tokio::sync::watch;

use crate::status::{BrokerStatus, Status};

pub struct StandbyMonitor {
    member: Member,
    admin_token: watch::Receiver<Secret>,
    started_at: UnixMillis,
}

impl StandbyMonitor {
    pub fn new(member: Member, admin_token: watch::Receiver<Secret>) -> Self {
        Self {
            member,
            admin_token,
            started_at: now(),
        }
    }

    pub fn authenticate(&self, token: &str) -> Option<Caller> {
        authenticate_at_standby(&self.member.documents(), &self.admin_token.borrow(), token)
    }

    /// Why it is not ready. Anyone may ask, so it names no other node.
    pub fn unready(&self) -> Vec<String> {
        let mut reasons = vec!["this node is a standby".into()];
        reasons.extend(self.member.outage());
        reasons
    }

    /// Being a standby is no problem.
    pub fn status(&self) -> Status {
        let mut problems = Vec::from_iter(self.member.outage());
        problems.extend(self.member.problems());
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: self.started_at,
            ready: false,
            problems,
            incidents: BTreeMap::new(),
            broker: BrokerStatus::Standby,
            store: self.member.usage(),
            failover: Some(self.member.status()),
            webhooks: BTreeMap::new(),
            sources: BTreeMap::new(),
        }
    }
}
