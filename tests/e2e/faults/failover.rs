//! Two nodes on PostgreSQL with a synchronous standby, under load, while the active node or PostgreSQL fails.

use std::{
    fs,
    time::{Duration, Instant},
};

use rustix::process::Signal;

use super::{
    dice::Dice,
    short_or_full,
    trial::{SETTINGS, Trial},
};
use crate::{
    harness::{Mqhook, until},
    outside::failover::{
        following, is_ready,
        link::{Condition, Link},
        node,
        postgres::{Postgres, url_of},
        status,
    },
};

struct Group {
    /// Its node is the active one.
    trial: Trial,
    standby: Mqhook,
    /// Those of the active node and of the standby, each to both database servers.
    links: [[Link; 2]; 2],
    primary: Postgres,
    replica: Postgres,
    dice: Dice,
    slowest_takeover: Duration,
}

impl Group {
    async fn start(name: &str) -> Self {
        let primary = Postgres::start().await;
        let mut replica = Postgres::empty();
        replica.replicate(&primary).await;
        let start = async || {
            let links = [
                Link::to(primary.address).await,
                Link::to(replica.address).await,
            ];
            let mut node = node(
                &url_of(&links.each_ref().map(|link| link.address)),
                SETTINGS,
            );
            node.serve().await;
            (node, links)
        };
        let (active, of_active) = start().await;
        let (standby, of_standby) = start().await;
        Self {
            trial: Trial::begin(active, None).await,
            standby,
            links: [of_active, of_standby],
            primary,
            replica,
            dice: Dice::new(name),
            slowest_takeover: Duration::ZERO,
        }
    }

    /// Starts the load, and waits for a moment to strike at.
    async fn load(&mut self) {
        self.trial.start_load();
        self.trial.progress().await;
        self.dice.dawdle(250).await;
    }

    fn switch(&mut self) {
        self.trial.switch_to(&mut self.standby);
        self.links.swap(0, 1);
    }

    /// Waits for the standby to take over.
    async fn takeover(&mut self) {
        let began = Instant::now();
        until(async || is_ready(&self.standby).await).await;
        self.slowest_takeover = self.slowest_takeover.max(began.elapsed());
        self.switch();
    }

    /// After a fault that may or may not end in a takeover, waits until one of the nodes is active.
    async fn recovery(&mut self) {
        self.trial.stop_load().await;
        until(async || {
            if is_ready(&self.standby).await {
                self.switch();
            }
            is_ready(&self.trial.mqhook).await
        })
        .await;
        following(&self.standby).await;
    }

    fn set_links_of_active(&self, condition: Condition) {
        for link in &self.links[0] {
            link.set(condition);
        }
    }

    async fn end(self, faults: &str) {
        let problems = status(&self.trial.mqhook).await.unwrap()["problems"].to_string();
        assert!(
            !problems.contains("PostgreSQL has lost") && !problems.contains("damaged"),
            "{problems}"
        );
        if !self.slowest_takeover.is_zero() {
            println!(
                "{faults}: the slowest takeover took {:.2?}",
                self.slowest_takeover
            );
        }
        assert_eq!(self.trial.end(faults).await, 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn nothing_acknowledged_is_lost_when_the_active_node_is_killed_with_or_without_its_disk() {
    let mut group = Group::start("kills").await;
    let rounds = short_or_full(4, 100);
    for round in 1..=rounds {
        group.load().await;
        group.trial.mqhook.kill().await;
        group.takeover().await;
        group.trial.load_ended().await;
        if round % 4 < 2 {
            fs::remove_dir_all(group.standby.data_dir()).unwrap();
        }
        group.standby.serve().await;
        if round % 10 == 0 {
            assert_eq!(group.trial.audit().await, 0, "by round {round}");
        }
    }
    group
        .end(&format!("{rounds} kills of the active node"))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn nothing_acknowledged_is_lost_in_a_rolling_restart() {
    let mut group = Group::start("stops").await;
    let rounds = short_or_full(2, 20);
    for _ in 0..rounds {
        group.load().await;
        group.trial.mqhook.signal(Signal::TERM);
        group.takeover().await;
        group.trial.load_ended().await;
        group.standby.ended().await;
        group.standby.serve().await;
        following(&group.standby).await;
    }
    group.end(&format!("{rounds} clean stops")).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn nothing_acknowledged_is_lost_when_the_active_node_is_frozen() {
    let mut group = Group::start("freezes").await;
    let rounds = short_or_full(1, 20);
    for _ in 0..rounds {
        group.load().await;
        group.trial.mqhook.signal(Signal::STOP);
        group.takeover().await;
        group.load().await;
        group.standby.signal(Signal::CONT);
        group.recovery().await;
    }
    group.end(&format!("{rounds} freezes")).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn nothing_acknowledged_is_lost_when_the_active_node_is_cut_off_from_postgresql() {
    let mut group = Group::start("cuts").await;
    let rounds = short_or_full(4, 20);
    let conditions = [
        Condition::LosingAnswers,
        Condition::Silent,
        Condition::Broken,
    ];
    for (round, condition) in (0..rounds).zip(conditions.into_iter().cycle()) {
        group.load().await;
        group.set_links_of_active(condition);
        if round % 2 == 0 {
            group.dice.dawdle(1500).await;
        } else {
            until(async || is_ready(&group.standby).await).await;
        }
        group.set_links_of_active(Condition::Working);
        group.recovery().await;
    }
    group.end(&format!("{rounds} cut connections")).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn nothing_acknowledged_is_lost_when_the_standby_of_postgresql_is_promoted() {
    let mut group = Group::start("promotions").await;
    let rounds = short_or_full(1, 5);
    for _ in 0..rounds {
        group.load().await;
        group.primary.crash().await;
        group.replica.promote().await;
        std::mem::swap(&mut group.primary, &mut group.replica);
        group.replica.replicate(&group.primary).await;
        group.recovery().await;
    }
    group
        .end(&format!("{rounds} promotions of PostgreSQL"))
        .await;
}
