//! Removes what is no longer needed, a slice at a time, so that no commit waits long for it.
//!
//! It writes only when it removes something, so an idle store writes nothing.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use mqhook_core::{incidents::Incidents, time::UnixMillis};

use crate::{
    error::Result,
    keys::{Key, QueueId, Table},
    ledger::Purpose,
    numbers::Set,
    sweep::{SLICE_BYTES, SLICE_KEYS},
    txn::{Mark, Txn},
};

/// The most marks that a queue keeps. Past it, the oldest quarter goes.
const MAX_MARKS: u64 = 100_000;
/// How long changed queues wait for the janitor, so that it deals with many entries at once.
const PAUSE: Duration = Duration::from_millis(40);

/// About how many bytes a step reads while the writer has little to do. The next commit waits for that.
const SHORT_STEP: u64 = 192 << 10;

/// How long things are kept after they have served.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub deliveries: Duration,
    pub pushes: Duration,
    /// The most finished entries that one queue keeps.
    pub max_history: u64,
    /// `None` keeps dead letters until they are replayed or purged.
    pub dead_letters: Option<Duration>,
    pub seen: Duration,
}

impl Retention {
    fn shortest(&self) -> Duration {
        self.deliveries
            .min(self.pushes)
            .min(self.dead_letters.unwrap_or(Duration::MAX))
    }
}

enum Chore {
    TrimByAge(QueueId),
    /// From this number on.
    ExpireDead(QueueId, u64),
    /// From this key on.
    ExpireSeen(Key),
    RemoveMarks(Vec<Key>),
}

pub(crate) struct Janitor {
    retention: Retention,
    incidents: Arc<Incidents>,
    /// Queues that have changed since it last looked at them.
    changed: BTreeSet<QueueId>,
    /// Queues that it is working through.
    in_progress: VecDeque<QueueId>,
    chores: VecDeque<Chore>,
    next_pass: Instant,
    next_expiry: Instant,
    next_seen_expiry: Instant,
}

/// How often to look for what has outlived `retention`.
fn interval(retention: Duration) -> Duration {
    (retention / 16).max(Duration::from_secs(1))
}

impl Janitor {
    pub fn new(retention: Retention, incidents: Arc<Incidents>, now: Instant) -> Self {
        // Not at once, when the backlog needs the disk; and soon enough for a machine that is restarted daily.
        let soon = |retention| now + interval(retention).min(Duration::from_mins(10));
        Self {
            retention,
            incidents,
            changed: BTreeSet::new(),
            in_progress: VecDeque::new(),
            chores: VecDeque::new(),
            next_pass: now,
            next_expiry: soon(retention.shortest()),
            next_seen_expiry: soon(retention.seen),
        }
    }

    pub fn notice(&mut self, changed: QueueId) {
        self.changed.insert(changed);
    }

    /// When it next has work, unless that is only the look for what has expired.
    pub fn due(&self, now: Instant) -> Option<Instant> {
        if self.in_progress.is_empty() && self.chores.is_empty() {
            (!self.changed.is_empty()).then_some(self.next_pass)
        } else {
            Some(now)
        }
    }

    /// Does a slice of work. `shortage` is how many bytes of history should go ahead of their time, and `written` how
    /// many the last group wrote.
    pub fn step(
        &mut self,
        txn: &mut Txn,
        shortage: u64,
        written: u64,
        now: Instant,
        time: UnixMillis,
    ) -> Result<()> {
        if self.in_progress.is_empty() && now >= self.next_pass {
            self.next_pass = now + PAUSE;
            self.in_progress.extend(std::mem::take(&mut self.changed));
        }
        if self.in_progress.is_empty() && txn.committer.freed < shortage {
            let longest = txn
                .state
                .queues
                .keys()
                .map(|&queue| (txn.history_length(queue), queue))
                .max();
            if let Some((1.., queue)) = longest {
                txn.trim_bytes(
                    queue,
                    (shortage - txn.committer.freed).min(SLICE_BYTES),
                    |_| true,
                )?;
                self.in_progress.push_back(queue);
            }
        }

        // It sweeps faster than the writer writes, or garbage would pile up under load.
        let budget = (shortage + 2 * written).clamp(SHORT_STEP, SLICE_BYTES);
        let mut cost = 0;
        while cost < budget
            && let Some(queue) = self.in_progress.pop_front()
        {
            if let Some(spent) = self.tidy(txn, queue)? {
                cost += spent;
                self.in_progress.push_back(queue);
            }
        }
        // With few queues in progress, the others need not wait until a large purge has been swept.
        if !self.in_progress.is_empty() && now >= self.next_pass {
            self.changed.extend(self.in_progress.drain(..));
        }

        self.plan(txn, now);
        if let Some(chore) = self.chores.pop_front()
            && let Some(rest) = self.work_on(txn, chore, time)?
        {
            self.chores.push_front(rest);
        }
        Ok(())
    }

    fn plan(&mut self, txn: &Txn, now: Instant) {
        if self.chores.is_empty() && now >= self.next_expiry {
            self.next_expiry = now + interval(self.retention.shortest());
            for (&id, queue) in &txn.state.queues {
                if queue.sets[Set::Finished].len() > 0 {
                    self.chores.push_back(Chore::TrimByAge(id));
                }
                if queue.ledger.dead > 0 {
                    self.chores.push_back(Chore::ExpireDead(id, 0));
                }
            }
        }
        if now >= self.next_seen_expiry
            && !self
                .chores
                .iter()
                .any(|chore| matches!(chore, Chore::ExpireSeen(_)))
        {
            self.next_seen_expiry = now + interval(self.retention.seen);
            self.chores.push_back(Chore::ExpireSeen(Table::Seen.key()));
        }
    }

    /// Does one piece of work on a queue, and gives about how many bytes that read. `None` if there is none left.
    fn tidy(&mut self, txn: &mut Txn, queue: QueueId) -> Result<Option<u64>> {
        if !txn.state.queues.contains_key(&queue) {
            return Ok(None);
        }
        let Some(marks) = txn.ledger(queue).map(|ledger| ledger.marks) else {
            return txn.clear(queue).map(|()| Some(SLICE_BYTES / 4));
        };
        if marks > MAX_MARKS
            && !self
                .chores
                .iter()
                .any(|chore| matches!(chore, Chore::RemoveMarks(_)))
        {
            self.chores.push_front(Chore::RemoveMarks(oldest_marks(
                txn,
                queue,
                marks as usize / 4,
            )?));
        }
        // The slack makes for fewer, larger steps.
        let excess = txn
            .history_length(queue)
            .saturating_sub(self.retention.max_history);
        if excess > self.retention.max_history / 16 {
            txn.trim_count(queue, excess);
        }
        txn.sweep(queue)
    }

    /// Gives what is left of the chore.
    fn work_on(&self, txn: &mut Txn, chore: Chore, now: UnixMillis) -> Result<Option<Chore>> {
        match chore {
            Chore::TrimByAge(queue) => {
                let age = match txn.ledger(queue).map(|ledger| ledger.purpose) {
                    Some(Purpose::Pushes) => self.retention.pushes,
                    _ => self.retention.deliveries,
                };
                let has_more = txn.trim_bytes(queue, SLICE_BYTES / 4, |received| {
                    now.since(received) >= age
                })?;
                Ok(has_more.then_some(chore))
            }
            Chore::ExpireDead(queue, from) => self.expire_dead(txn, queue, from, now),
            Chore::ExpireSeen(from) => {
                let keys = txn.slice_of(from..Table::Seen.key().and_below().end)?;
                for key in &keys {
                    txn.expire_seen(key, |seen| {
                        now.since(seen.last_seen()) <= self.retention.seen
                    })?;
                }
                Ok(keys
                    .last()
                    .map(|last| Chore::ExpireSeen(last.clone().successor())))
            }
            Chore::RemoveMarks(mut keys) => {
                for key in keys.split_off(keys.len().saturating_sub(SLICE_KEYS)) {
                    if let Some(queue) = txn.state.get_mut(key.queue()) {
                        queue.ledger.marks -= 1;
                        txn.committer.remove(key, 0);
                    }
                }
                Ok((!keys.is_empty()).then_some(Chore::RemoveMarks(keys)))
            }
        }
    }

    fn expire_dead(
        &self,
        txn: &mut Txn,
        queue: QueueId,
        from: u64,
        now: UnixMillis,
    ) -> Result<Option<Chore>> {
        let (Some(age), Some(state)) = (self.retention.dead_letters, txn.state.get(queue)) else {
            return Ok(None);
        };
        let numbers: Vec<u64> = state.sets[Set::Dead]
            .iter_from(from)
            .take(SLICE_KEYS)
            .collect();
        let mut expired = 0;
        for &number in &numbers {
            if txn
                .dead_letter_at(queue, number)?
                .is_some_and(|letter| now.since(letter.at) >= age)
            {
                txn.discard(queue, number)?;
                expired += 1;
            }
        }
        if expired > 0 {
            self.incidents.count("dead_letter_expired", expired);
            tracing::warn!(
                count = expired,
                "removed dead letters older than retention.dead_letters"
            );
        }
        Ok(numbers
            .last()
            .map(|last| Chore::ExpireDead(queue, last + 1)))
    }
}

fn oldest_marks(txn: &Txn, queue: QueueId, count: usize) -> Result<Vec<Key>> {
    let disk = &txn.content.disk;
    let mut marks = Vec::new();
    for key in disk.keys(Table::Marks.of(queue).and_below()) {
        let key = key?;
        marks.extend(disk.decode::<Mark>(&key)?.map(|mark| (mark.at, key)));
    }
    marks.sort_unstable();
    Ok(marks.into_iter().take(count).map(|(_, key)| key).collect())
}
