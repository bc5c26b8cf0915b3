//! A standby keeps its copy of the store current, until it can take over.

use std::{
    thread,
    time::{Duration, Instant},
};

use mqhook_store::{Original, Position, Replica};

use crate::{
    error::{Error, Result},
    rules::{LeaseState, Standing, may_take_over, standing},
    session::{SHORT, Session},
    state::{Shared, Task},
    tables::{Group, Peer},
};

/// How often a standby looks for new commits, and for a free lease.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
pub const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// A lease that has just been taken.
pub struct Takeover {
    pub term: i64,
    /// The lease runs from no earlier than this.
    pub asked_at: Instant,
}

enum Progress {
    /// There is more to do at once.
    Busy,
    Idle,
    TookOver(Takeover),
}

/// Tells the group each second how far this node is.
struct Reporter<'a> {
    shared: &'a Shared,
    serial: i64,
    due: Instant,
}

impl Reporter<'_> {
    fn report(&mut self, session: &mut Session, problem: Option<&str>) -> Result<Vec<Peer>> {
        self.due = Instant::now() + REPORT_INTERVAL;
        session.report(SHORT, self.shared, self.serial, problem.map(String::from))
    }

    fn report_if_due(&mut self, session: &mut Session, problem: Option<&str>) -> Result<()> {
        if self.shared.is_leaving() {
            return Err(Error::Local("mqhook is shutting down".into()));
        }
        if Instant::now() >= self.due {
            self.report(session, problem)?;
        }
        Ok(())
    }
}

pub struct Standby<'a> {
    shared: &'a Shared,
    session: &'a mut Session,
    replica: &'a mut Replica,
    reporter: Reporter<'a>,
}

impl<'a> Standby<'a> {
    pub fn new(shared: &'a Shared, session: &'a mut Session, replica: &'a mut Replica) -> Self {
        let reporter = Reporter {
            shared,
            serial: 0,
            due: Instant::now(),
        };
        Self {
            shared,
            session,
            replica,
            reporter,
        }
    }

    /// `None` if the node leaves first. It fails only if trying again cannot help.
    pub fn run(mut self) -> Result<Option<Takeover>> {
        while !self.shared.is_leaving() {
            let progress = self.step();
            if progress.as_ref().is_err_and(Error::is_fatal) {
                return progress.map(|_| None);
            }
            self.shared.note(Task::Membership, &progress);
            match progress {
                Ok(Progress::TookOver(takeover)) => return Ok(Some(takeover)),
                Ok(Progress::Busy) => {}
                Ok(Progress::Idle) => thread::park_timeout(POLL_INTERVAL),
                Err(error) => {
                    if let Error::Local(problem) = &error {
                        self.reporter.report(self.session, Some(problem)).ok();
                    }
                    self.shared
                        .state
                        .send_modify(|state| state.is_standing_by = true);
                    thread::park_timeout(RETRY_INTERVAL);
                }
            }
        }
        Ok(None)
    }

    fn step(&mut self) -> Result<Progress> {
        self.show_copy();
        if self.session.connected_for().is_none() {
            self.session.create_tables()?;
        }
        let copy = self.replica.position();
        let own_term = copy.as_ref().map_or(0, |copy| copy.term);
        let group = self.session.read_group(own_term)?;
        let copy = match copy {
            Err(damage) if group.history.group.is_some() => {
                let alert = format!(
                    "the node {:?} could not use its copy of the store, so it keeps that as store.damaged-* and fetches another; check its disk: {damage}",
                    self.shared.config.name
                );
                self.session.alert(&alert)?;
                return self.fetch(&group, Original::Keep { reason: "damaged" });
            }
            copy => copy?,
        };
        let standing = standing(copy, &group.history);
        match standing {
            Standing::Foreign => return Err(Error::OtherStore),
            Standing::FarBehind => return self.fetch(&group, Original::Remove),
            Standing::Diverged => {
                let alert = format!(
                    "PostgreSQL has lost commits that it had confirmed, and the failover group has gone on without them; the node {:?} keeps its copy, which has them, as store.diverged-*; see the manual on failover",
                    self.shared.config.name
                );
                self.session.alert(&alert)?;
                return self.fetch(&group, Original::Keep { reason: "diverged" });
            }
            Standing::Current | Standing::Behind | Standing::Ahead => {}
        }
        self.reporter.serial = copy.serial;
        self.reporter.report_if_due(self.session, None)?;
        self.show_group(&group);
        if standing == Standing::Behind {
            return self.follow(copy, group.history.last_serial);
        }
        if group.lease == LeaseState::Held {
            return Ok(Progress::Idle);
        }
        self.try_to_take_over(&group, copy, standing)
    }

    fn show_copy(&mut self) {
        let documents = self.replica.documents();
        let usage = self.replica.usage().unwrap_or_default();
        self.shared.state.send_modify(|state| {
            state.documents = documents;
            state.usage = usage;
        });
    }

    fn show_group(&self, group: &Group) {
        self.shared.state.send_modify(|state| {
            state.admin_token = group.admin_token.clone();
            state.is_standing_by |=
                group.lease == LeaseState::Held && state.group.active().is_some();
        });
    }

    /// Applies some of the commits that the copy lacks.
    fn follow(&mut self, copy: Position, last_serial: i64) -> Result<Progress> {
        let records = self.session.records_after(copy.serial)?;
        let mut applied = copy.serial;
        for (serial, record) in records {
            if serial != applied + 1 {
                break;
            }
            self.replica.apply(record)?;
            applied = serial;
        }
        self.replica.save()?;
        if applied == copy.serial {
            let missing = applied + 1;
            return Err(Error::Local(format!(
                "the journal in PostgreSQL lacks commit {missing}"
            )));
        }
        let is_led = self.shared.state.borrow().group.active().is_some();
        Ok(if applied >= last_serial && is_led {
            Progress::Idle
        } else {
            Progress::Busy
        })
    }

    /// Replaces the copy by the group's snapshot.
    fn fetch(&mut self, group: &Group, original: Original) -> Result<Progress> {
        const PROBLEM: Option<&str> = Some("it is still fetching the group's store");
        self.reporter.serial = 0;
        self.show_group(group);
        let snapshot = group.snapshot;
        let parts = (0..snapshot.parts).map(|part| {
            self.reporter.report_if_due(self.session, PROBLEM)?;
            self.session.read_part(&snapshot, part)
        });
        let kept = self.replica.replace(parts, snapshot.position, original)?;
        if let Some(path) = kept {
            tracing::warn!("the old copy of the store is kept as {}", path.display());
        }
        self.reporter.due = Instant::now();
        Ok(Progress::Busy)
    }

    fn try_to_take_over(
        &mut self,
        group: &Group,
        copy: Position,
        standing: Standing,
    ) -> Result<Progress> {
        let peers = self.reporter.report(self.session, None)?;
        let healthy = peers.iter().filter(|peer| peer.node.problem.is_none());
        let others = healthy.map(|peer| peer.serial);
        let connected_for = self.session.connected_for().unwrap_or_default();
        if !may_take_over(group.lease, connected_for, copy.serial, others) {
            return Ok(Progress::Idle);
        }
        let mut refill = None;
        if standing == Standing::Ahead {
            // The term is 0 for a single node that moves in.
            if copy.term > 0 {
                self.session.alert(&format!(
                    "PostgreSQL has lost {} commits that it had confirmed; the node {:?} puts them back from its copy, but any later ones are lost; give PostgreSQL a synchronous standby",
                    copy.serial - group.history.last_serial,
                    self.shared.config.name
                ))?;
            }
            let parts = self.replica.parts()?;
            let report = |session: &mut Session| self.reporter.report_if_due(session, None);
            refill = Some(self.session.write_snapshot(&parts, report)?);
        }
        let asked_at = Instant::now();
        Ok(match self.session.take_over(self.shared, group, refill)? {
            Some(term) => Progress::TookOver(Takeover { term, asked_at }),
            None => Progress::Busy,
        })
    }
}
