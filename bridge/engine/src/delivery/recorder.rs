//! Commits a consumer's outcomes, many at a time.
//!
//! Nothing is written when an attempt begins. After a crash, whatever was not recorded is simply due again.

use std::time::{Duration, Instant};

use mqhook_core::delivery::{Outcome, Stamp};
use mqhook_store::{Commit, QueueId, Result, Store, Write};

/// How long a success waits for others to share its commit.
const DELAY: Duration = Duration::from_millis(25);
/// This many outcomes do not wait. More at once would delay the acknowledgements that share their commit.
const AMPLE: usize = 64;

pub struct Recorder {
    store: Store,
    queue: QueueId,
    outcomes: Vec<(u64, Outcome)>,
    announcements: Vec<Write>,
    /// When to commit what has been added, if anything has.
    due: Option<Instant>,
    /// The commit that is under way, which gives the numbers of its outcomes. One at a time keeps them in order.
    commit: Option<Commit<Vec<u64>>>,
}

impl Recorder {
    pub fn new(store: Store, queue: QueueId) -> Self {
        Self {
            store,
            queue,
            outcomes: Vec::new(),
            announcements: Vec::new(),
            due: None,
            commit: None,
        }
    }

    pub fn add(&mut self, number: u64, outcome: Outcome, now: Instant) {
        // A delivery that must be tried again cannot be until its failure is recorded.
        if matches!(outcome, Outcome::Retry(_)) || self.outcomes.len() >= AMPLE {
            self.hurry(now);
        }
        self.outcomes.push((number, outcome));
        self.due.get_or_insert(now + DELAY);
    }

    /// Adds a write to the commit of the outcomes that were added before it.
    pub fn announce(&mut self, announcement: Write, now: Instant) {
        self.announcements.push(announcement);
        self.due.get_or_insert(now + DELAY);
    }

    /// Makes the next commit as soon as possible, even if it has only the stamp to record.
    pub fn hurry(&mut self, now: Instant) {
        self.due = Some(now);
    }

    /// Commits if it is time, and otherwise gives the time at which it will be.
    pub fn poll(&mut self, stamp: &Stamp, now: Instant) -> Option<Instant> {
        let due = self.due.filter(|_| self.commit.is_none())?;
        if now < due {
            return Some(due);
        }
        self.flush(stamp);
        None
    }

    /// Commits what has been added, if anything has.
    pub fn flush(&mut self, stamp: &Stamp) {
        if self.due.take().is_none() {
            return;
        }
        let outcomes = std::mem::take(&mut self.outcomes);
        let announcements = std::mem::take(&mut self.announcements);
        let queue = self.queue;
        let stamp = stamp.clone();
        self.commit = Some(self.store.commit_deferred(move |txn| {
            let numbers = outcomes.iter().map(|(number, _)| *number).collect();
            for (number, outcome) in outcomes {
                txn.settle(queue, number, outcome)?;
            }
            txn.set_stamp(queue, stamp);
            for announcement in announcements {
                announcement(txn)?;
            }
            Ok(numbers)
        }));
    }

    /// Waits for the commit that is under way, and gives the numbers of its outcomes.
    pub async fn committed(&mut self) -> Result<Vec<u64>> {
        let Some(commit) = &mut self.commit else {
            return std::future::pending().await;
        };
        let numbers = commit.await;
        self.commit = None;
        numbers
    }
}
