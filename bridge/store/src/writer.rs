//! The one thread that writes, and the group commit.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use mqhook_core::{incidents::Incidents, time::UnixMillis};

use crate::{
    codec::decode,
    content::Content,
    disk::Committer,
    document::StoredDocument,
    error::Result,
    inbox::{Inbox, Job},
    janitor::{Janitor, Retention},
    keys::{Table, document_key},
    loss::Loss,
    owner::Owners,
    space::{Level, Space},
    state::State,
    txn::Txn,
    view::Shown,
};

/// How long a deferred write waits for a sync. Each sync writes at least a page, so this decides the wear of a trickle.
const DEFERRAL: Duration = Duration::from_millis(1250);
/// How often the free space is measured under load.
const MEASURE_INTERVAL: Duration = Duration::from_millis(100);
/// How often the writer wakes when it has nothing to do.
const IDLE_TICK: Duration = Duration::from_secs(1);
/// How often it looks whether the filer has finished.
const FILING_TICK: Duration = Duration::from_millis(5);

pub(crate) struct Writer {
    committer: Committer,
    state: State,
    space: Space,
    janitor: Janitor,
    level: Level,
    pub content: Arc<Content>,
    pub inbox: Arc<Inbox>,
    pub shown: Arc<Shown>,
    pub incidents: Arc<Incidents>,
    /// When the deferred writes must be synced.
    sync_due: Option<Instant>,
    /// About how many bytes the last commit had.
    last_commit: u64,
    /// The same for the last group. Deferred groups share a commit.
    last_group: u64,
    measured_at: Instant,
    ticked_at: Instant,
}

impl Writer {
    pub fn new(committer: Committer, space: Space, retention: Retention) -> Result<Self> {
        let now = Instant::now();
        let incidents = Arc::<Incidents>::default();
        let mut writer = Self {
            state: State::read(committer.disk.values(State::keys()))?,
            content: Content::new(committer.disk.clone()).into(),
            committer,
            space,
            janitor: Janitor::new(retention, incidents.clone(), now),
            level: Level::default(),
            inbox: Arc::default(),
            shown: Arc::default(),
            incidents,
            sync_due: None,
            last_commit: 0,
            last_group: 0,
            measured_at: now,
            ticked_at: now,
        };
        writer
            .shown
            .set_densities(&mut writer.state, &writer.committer.footprint.densities);
        writer.show(now);
        writer.measure(now)?;
        writer.show_losses(SystemTime::now().into())?;
        Ok(writer)
    }

    /// Runs until the inbox is closed and empty, or a write fails.
    pub fn run(mut self) -> Result<()> {
        let mut jobs = VecDeque::new();
        loop {
            let is_open = self
                .inbox
                .collect(&mut jobs, self.next_work(), self.last_commit);
            let now = Instant::now();
            if !is_open && jobs.is_empty() {
                return self.close();
            }
            self.observe(now)?;
            if self.is_round_full() && !self.end_round()? {
                // Neither the journal nor the disk has room, so nothing can be written until someone makes some.
                if !is_open {
                    return Ok(());
                }
                std::thread::sleep(IDLE_TICK / 4);
                continue;
            }
            self.run_group(&mut jobs, now)?;
            if self.is_round_full() || self.would_filing_free_room(now) {
                self.end_round()?;
            }
        }
    }

    fn next_work(&self) -> Instant {
        let now = Instant::now();
        let tick = now
            + if self.committer.is_filing() {
                FILING_TICK
            } else {
                IDLE_TICK
            };
        [self.sync_due, self.janitor.due(now)]
            .into_iter()
            .flatten()
            .fold(tick, Instant::min)
    }

    fn observe(&mut self, now: Instant) -> Result<()> {
        if self.committer.collect_filing(false)? {
            self.take_footprint(now)?;
        } else if now - self.measured_at >= MEASURE_INTERVAL {
            self.measure(now)?;
        }
        self.shown.make_fresh_room(&mut self.state);
        if now - self.ticked_at >= IDLE_TICK {
            self.ticked_at = now;
            // What is in use is soon read again, and the rest would only hold memory.
            self.shown.clear_fresh(&mut self.state);
            self.content.clear_caches();
        }
        Ok(())
    }

    fn take_footprint(&mut self, now: Instant) -> Result<()> {
        self.shown
            .set_densities(&mut self.state, &self.committer.footprint.densities);
        self.measure(now)
    }

    fn measure(&mut self, now: Instant) -> Result<()> {
        let reserved = self
            .state
            .queues
            .values()
            .map(|queue| queue.ledger.reserved_bytes())
            .sum();
        let level = self.space.measure(
            &self.committer.footprint,
            self.committer.journal_size(),
            reserved,
        )?;
        match (self.level.usage.full, level.usage.full) {
            (None, Some(full)) => tracing::error!("acknowledging nothing new, because {full}"),
            (Some(_), None) => tracing::info!("the store has room again"),
            _ => {}
        }
        self.level = level;
        self.measured_at = now;
        self.shown.set_level(&mut self.state, level, now);
        Ok(())
    }

    /// On a disk that is nearly full, a round ends while its journal still has room for another group.
    fn is_round_full(&self) -> bool {
        let round = self.committer.sizes.round;
        self.committer.is_round_full()
            || (self.level.usage.disk_free < round && self.committer.round_bytes() >= round / 2)
    }

    fn would_filing_free_room(&self, now: Instant) -> bool {
        let Committer {
            footprint,
            freed,
            sizes,
            ..
        } = &self.committer;
        let worth_a_filing = if self.level.usage.full.is_some() {
            sizes.round / 16
        } else {
            sizes.round
        };
        let has_garbage =
            footprint.can_free_more || (footprint.pinned > 0 && self.ticked_at == now);
        !self.committer.is_filing() && (*freed >= worth_a_filing || has_garbage)
    }

    fn sync(&mut self) -> Result<()> {
        self.state.save(&mut self.committer)?;
        self.sync_due = None;
        self.committer.sync()
    }

    /// Says whether the disk has room for that.
    fn end_round(&mut self) -> Result<bool> {
        self.sync()?;
        if self.committer.collect_filing(true)? {
            self.take_footprint(Instant::now())?;
        }
        let has_room = self.space.make_room(self.committer.round_bytes())?;
        if has_room {
            self.committer.end_round(self.level.room())?;
        }
        Ok(has_room)
    }

    fn run_group(&mut self, jobs: &mut VecDeque<Job>, now: Instant) -> Result<()> {
        let round = self.committer.sizes.round;
        let shortage = match self.level.excess() {
            0 => 0,
            excess => excess + 2 * round,
        };
        let mut txn = Txn::new(&mut self.committer, &mut self.state, &self.content);
        let time = txn.now;
        txn.room = self.level.room();
        txn.full = self.level.usage.full;
        self.janitor
            .step(&mut txn, shortage, self.last_group, now, time)?;

        let unsynced_before = txn.committer.unsynced_bytes();
        // This bounds how long a small commit waits.
        let limit = unsynced_before + round / 2;
        let mut replies = Vec::with_capacity(jobs.len());
        let mut waits_for_disk = false;
        let round_id = txn.committer.round_id();
        while txn.committer.unsynced_bytes() < limit
            && txn.committer.round_id() == round_id
            && let Some(job) = jobs.pop_front()
        {
            replies.push((job.run)(&mut txn)?);
            waits_for_disk |= job.waits_for_disk;
        }
        let was_split = txn.committer.round_id() != round_id;
        self.last_group = if was_split {
            round
        } else {
            txn.committer
                .unsynced_bytes()
                .saturating_sub(unsynced_before)
        };
        for damage in self.content.take_damage() {
            txn.write_off(damage)?;
        }
        let new_losses = txn.new_losses;

        if waits_for_disk || new_losses > 0 || self.sync_due.is_some_and(|due| due <= now) {
            self.last_commit = self.committer.unsynced_bytes();
            self.sync()?;
        } else if self.committer.unsynced_bytes() > 0 || self.state.has_unsaved() {
            self.sync_due.get_or_insert(now + DEFERRAL);
        }
        if new_losses > 0 {
            self.incidents.count("store_damage", new_losses);
            self.show_losses(time)?;
        }
        self.show(now);
        if was_split {
            self.take_footprint(now)?;
        }
        for reply in replies {
            reply();
        }
        Ok(())
    }

    fn show(&mut self, now: Instant) {
        let changes = self.state.take_unshown();
        self.shown.show(&mut self.state, &changes, now);
        for queue in changes.into_keys() {
            self.janitor.notice(queue);
        }
    }

    fn show_losses(&self, now: UnixMillis) -> Result<()> {
        let mut owners = Owners::default();
        let mut losses = Vec::new();
        for value in self.content.disk.values(Table::Losses.key().and_below()) {
            losses.extend(Some(decode::<Loss>(&value?.1)?).filter(|loss| loss.is_shown(now)));
        }
        for kind in Owners::kinds().filter(|_| !losses.is_empty()) {
            for value in self.content.disk.values(document_key(kind).and_below()) {
                let document: StoredDocument = decode(&value?.1)?;
                owners.add(kind, &document.name, &document.json);
            }
        }
        let mut shown = self.shown.losses.lock();
        let earlier = std::mem::take(&mut *shown);
        for loss in losses {
            let line = format!(
                "damage to the store has lost {} (noticed at {}); check the disk",
                loss.describe(&owners),
                loss.noticed_at
            );
            if !earlier.iter().any(|(known, _)| *known == loss) {
                tracing::error!("{line}");
            }
            shown.push((loss, line));
        }
        Ok(())
    }

    fn close(mut self) -> Result<()> {
        self.run_group(&mut VecDeque::new(), Instant::now())?;
        self.sync()?;
        self.committer.collect_filing(true)?;
        if self.space.make_room(self.committer.round_bytes())? {
            self.committer.close()?;
        }
        Ok(())
    }
}
