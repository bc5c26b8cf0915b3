//! The active node's three jobs: it commits to PostgreSQL, renews its lease, and keeps the tables bounded.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use mqhook_store::{Lease, Replica, Store, Upstream};

use crate::{
    error::Result,
    rules::LEASE,
    session::{SHORT, Session},
    standby::{REPORT_INTERVAL, Takeover},
    state::{Role, Shared, Task},
};

/// The node gives up its lease this much earlier than PostgreSQL does, since their clocks may run at different speeds.
const MARGIN: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// A large commit gets time for a link of this many bytes a second.
const SLOWEST_LINK: f64 = 250e3;
/// A new snapshot is due when the journal has grown by twice the store's size, and by at least this many bytes.
const SMALLEST_JOURNAL: u64 = 32 << 20;
const COMPACTION_RETRY_INTERVAL: Duration = Duration::from_secs(30);
const SUPERSEDED: &str =
    "another node has taken over, or PostgreSQL has lost commits that it had confirmed";

pub struct Active {
    shared: Arc<Shared>,
    lease: Arc<Lease>,
    /// The serial number of the last commit that PostgreSQL has confirmed.
    confirmed: AtomicI64,
    /// The size of the records since the last snapshot.
    journal_bytes: AtomicU64,
}

struct Shipper {
    active: Arc<Active>,
    session: Session,
}

impl Upstream for Shipper {
    fn commit(&mut self, serial: i64, record: &[u8]) -> mqhook_store::Result<()> {
        let Self { active, session } = self;
        let limit = SHORT + Duration::from_secs_f64(record.len() as f64 / SLOWEST_LINK);
        let give_up_at = Instant::now() + LEASE;
        let cause = loop {
            let appended = session.append(limit, active.lease.term, serial, record);
            active.shared.note(Task::Commit, &appended);
            match appended {
                Ok(true) => {
                    active.confirmed.store(serial, Relaxed);
                    active.journal_bytes.fetch_add(record.len() as u64, Relaxed);
                    return Ok(());
                }
                Ok(false) => break SUPERSEDED.into(),
                Err(_) if active.lease.is_held() && Instant::now() < give_up_at => {
                    thread::sleep(RETRY_INTERVAL);
                }
                Err(error) => break error.to_string(),
            }
        };
        active.step_down(cause);
        Err(mqhook_store::Error::LeaseEnded)
    }
}

impl Active {
    /// Makes the replica the group's store.
    pub fn promote(
        shared: &Arc<Shared>,
        replica: Replica,
        Takeover { term, asked_at }: Takeover,
    ) -> Result<(Arc<Self>, Store)> {
        let active = Arc::new(Self {
            shared: shared.clone(),
            lease: Lease::new(term, asked_at + LEASE - MARGIN),
            confirmed: replica.position()?.serial.into(),
            journal_bytes: 0.into(),
        });
        let shipper = Box::new(Shipper {
            active: active.clone(),
            session: Session::new(&shared.config.address, &shared.id)?,
        });
        let store = replica.promote(active.lease.clone(), shipper, shared.config.retention)?;
        shared.state.send_modify(|state| {
            state.group.role = Role::Active;
            state.lease = Some(active.lease.clone());
        });

        let session = Session::new(&shared.config.address, &shared.id)?;
        let (compactor, compacted) = (active.clone(), store.clone());
        thread::Builder::new()
            .name("compaction".into())
            .spawn(move || compactor.keep_compacting(session, &compacted))?;
        Ok((active, store))
    }

    fn step_down(&self, cause: String) {
        self.lease.end();
        self.shared.state.send_modify(|state| {
            state.deposed_because.get_or_insert(cause);
        });
    }

    /// Renews the lease, and reports. Says whether this node still has it.
    pub fn renew(&self, session: &mut Session) -> Result<bool> {
        let asked_at = Instant::now();
        let limit = || {
            SHORT.min(
                self.lease
                    .ends_at()
                    .saturating_duration_since(Instant::now()),
            )
        };
        let confirmed = self.confirmed.load(Relaxed);
        let is_renewed = session.renew(limit(), self.lease.term, confirmed)?;
        if is_renewed {
            self.lease.extend(asked_at + LEASE - MARGIN);
        }
        // Also when PostgreSQL has lost commits, so that the standbys wait for this node to put them back.
        session.report(limit(), &self.shared, confirmed, None)?;
        Ok(is_renewed)
    }

    /// Runs until the node leaves or has lost the lease. Either way the lease has ended then.
    pub fn keep_lease(&self, session: &mut Session) {
        let mut cause =
            "its lease ran out, as happens when the process or its machine is paused".into();
        while self.lease.is_held() && !self.shared.is_leaving() {
            let renewed = self.renew(session);
            self.shared.note(Task::Membership, &renewed);
            match renewed {
                Ok(true) => thread::park_timeout(REPORT_INTERVAL),
                Ok(false) => return self.step_down(SUPERSEDED.into()),
                Err(error) => {
                    cause = error.to_string();
                    thread::park_timeout(RETRY_INTERVAL);
                }
            }
        }
        self.step_down(cause);
    }

    fn keep_compacting(&self, mut session: Session, store: &Store) {
        let mut is_measured = false;
        while self.lease.is_held() {
            let outcome = if is_measured {
                self.compact_if_due(&mut session, store)
            } else {
                session.journal_bytes().map(|bytes| {
                    self.journal_bytes.fetch_max(bytes, Relaxed);
                    is_measured = true;
                })
            };
            self.shared.note(Task::Compaction, &outcome);
            thread::sleep(match outcome {
                Ok(()) => REPORT_INTERVAL,
                Err(_) => COMPACTION_RETRY_INTERVAL,
            });
        }
    }

    /// What the new snapshot replaces stays until the next one, so that a standby that is reading it can finish.
    fn compact_if_due(&self, session: &mut Session, store: &Store) -> Result<()> {
        let bytes = self.journal_bytes.load(Relaxed);
        if bytes < SMALLEST_JOURNAL.max(2 * store.usage().used) {
            return Ok(());
        }
        session.trim(self.lease.term)?;
        let snapshot = session.write_snapshot(&store.snapshot().parts()?, |_| Ok(()))?;
        session.publish(self.lease.term, snapshot)?;
        self.journal_bytes.fetch_sub(bytes, Relaxed);
        Ok(())
    }
}
