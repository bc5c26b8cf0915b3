//! The task of one consumer. It connects the scheduler to the store, the sender and the clock.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use mqhook_core::{
    availability::Verdict,
    delivery::{Attempt, Attempts, Outcome},
    message::Message,
    scheduler::{Budgets, Dispatch, Next, Now, Record, Scheduler, Shortage},
    throttle::Throttle,
};
use mqhook_store::{QueueId, Queued, Reader, Result, Store, Write};
use tokio::{sync::mpsc, time::sleep};

use super::{
    activity::Activity,
    backlog::StoredBacklog,
    dead_letters::{Announcer, Owner},
    handle::{Command, Consumer},
    parallel::Spawner,
    recorder::Recorder,
    sender::{Completion, Sender, Sent},
};
use crate::{
    ambient::{self, both_clocks as now},
    supervisor::Supervisor,
};

/// After this long without an attempt, a consumer closes its connections and gives back its memory.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// How often idle connections are checked for having been closed by the other end.
const PRUNE_INTERVAL: Duration = Duration::from_millis(500);
const SLOWED: &str = "delivery_slowed";

/// What all consumers share.
#[derive(Clone)]
pub struct Context {
    pub store: Store,
    pub supervisor: Supervisor,
    pub budgets: Budgets,
    /// Gives the write that publishes one of mqhook's own messages.
    pub publish: Arc<dyn Fn(Message) -> Write + Send + Sync>,
}

pub fn start<S: Sender>(
    context: &Context,
    queue: QueueId,
    announcer: Arc<Announcer>,
    sender: S,
) -> Result<Consumer<S::Definition>> {
    let queue = context.store.queue(queue)?;
    let stamp = queue.ledger().stamp;
    let failure = stamp
        .last
        .as_ref()
        .filter(|attempt| attempt.error.is_some());
    let status = failure.and_then(|attempt| attempt.status);
    let is_gone = status.is_some_and(|status| Verdict::of_failure(status, None) == Verdict::Gone);
    let activity = Arc::new(Activity::default());
    activity.set_gone(is_gone);

    let task = Task {
        scheduler: Scheduler::new(sender.policy(), stamp, is_gone, &context.budgets, now()),
        reader: queue.reader(),
        recorder: Recorder::new(context.store.clone(), queue.id()),
        context: context.clone(),
        activity: activity.clone(),
        sender,
        announcer,
        log: Throttle::new(),
        last_attempt: Some(Instant::now()),
        prune_at: None,
        slowed_at: None,
        holds: 0,
        is_stopping: false,
    };
    let (commands, inbox) = mpsc::unbounded_channel();
    context.supervisor.spawn("delivering", task.run(inbox));
    Ok(Consumer {
        queue,
        activity,
        commands,
    })
}

struct Task<S> {
    context: Context,
    scheduler: Scheduler<Queued>,
    reader: Reader,
    sender: S,
    recorder: Recorder,
    announcer: Arc<Announcer>,
    activity: Arc<Activity>,
    log: Throttle,
    /// When the last attempt ended, until the consumer has gone idle.
    last_attempt: Option<Instant>,
    /// When to check the idle connections, while there may be any.
    prune_at: Option<Instant>,
    /// When it was last reported as slowed, until it has caught up.
    slowed_at: Option<Instant>,
    /// How many purges are under way. No attempt starts meanwhile.
    holds: usize,
    is_stopping: bool,
}

impl<S: Sender> Task<S> {
    async fn run(
        mut self,
        mut inbox: mpsc::UnboundedReceiver<Command<S::Definition>>,
    ) -> Result<()> {
        let spawner = Spawner::current();
        let mut attempts = FuturesUnordered::new();
        let mut alarm = pin!(sleep(Duration::ZERO));
        loop {
            let now = now();
            let mut next_poll = None;
            let is_fenced = self.context.store.is_fenced();
            while !self.is_stopping && self.holds == 0 && !is_fenced {
                match self.next(attempts.len(), now)? {
                    Next::Send(dispatch) => {
                        attempts.push(spawner.spawn(self.sender.send(dispatch)))
                    }
                    Next::Wait(until) => {
                        next_poll = until;
                        break;
                    }
                }
            }
            let next_commit = self.record(now);
            if self.is_stopping && attempts.is_empty() {
                break;
            }
            let idle_at = if attempts.is_empty() {
                self.rest(now)
            } else {
                None
            };
            let wake = [next_poll, next_commit, idle_at, self.prune(now.instant)]
                .into_iter()
                .flatten()
                .min();
            let has_more = wake.is_some_and(|wake| wake <= now.instant);
            if let Some(wake) = wake.filter(|&wake| alarm.deadline() != wake.into()) {
                alarm.as_mut().reset(wake.into());
            }

            tokio::select! {
                biased;
                command = inbox.recv() => match command {
                    None => return Ok(()),
                    Some(Command::Abandon) => break,
                    Some(command) => self.obey(command),
                },
                numbers = self.recorder.committed() => self.scheduler.recorded(&numbers?),
                Some(sent) = attempts.next() => {
                    let now = self::now();
                    self.finish(sent, now);
                    while let Some(Some(sent)) = attempts.next().now_or_never() {
                        self.finish(sent, now);
                    }
                }
                () = self.reader.changed() => {}
                () = tokio::task::yield_now(), if has_more => {}
                () = &mut alarm, if wake.is_some() && !has_more => {}
            }
        }
        self.announce_summary(Instant::now());
        self.recorder.flush(self.scheduler.stamp());
        Ok(())
    }

    fn next(&mut self, in_flight: usize, now: Now) -> Result<Next<Queued>> {
        let mut backlog = StoredBacklog {
            reader: &mut self.reader,
            sender: &self.sender,
        };
        let next = self
            .scheduler
            .poll(&mut backlog, || self.sender.reserve(), now)?;
        match self.scheduler.shortage() {
            Some(Shortage::Memory(bytes)) => {
                let held = format!("{} of messages in flight", ByteSize(bytes as u64));
                self.report_slowed("memory", &held, now);
            }
            Some(Shortage::Sender) if in_flight > 1 => {
                self.report_slowed("file descriptors", &format!("{in_flight} connections"), now)
            }
            Some(Shortage::Sender) | None => {}
        }
        Ok(next)
    }

    fn report_slowed(&mut self, resource: &str, held: &str, now: Now) {
        if self
            .slowed_at
            .is_some_and(|at| now.instant - at < Duration::from_secs(10))
        {
            return;
        }
        self.slowed_at = Some(now.instant);
        let owner = self.announcer.owner.to_string();
        let description =
            format!("{owner} is slowed, because it has its full share of {resource}: {held}");
        self.context
            .store
            .incidents()
            .report(SLOWED, &owner, now.wall, description);
    }

    fn obey(&mut self, command: Command<S::Definition>) {
        let now = now();
        match command {
            Command::Redefine(definition) => {
                if self.sender.redefine(definition) {
                    self.scheduler.reload();
                }
                if self.scheduler.is_gone() {
                    self.activity.set_gone(false);
                    self.recorder.hurry(now.instant);
                }
                self.scheduler.set_policy(self.sender.policy(), now);
            }
            Command::SendNow => self.scheduler.end_waits(now),
            Command::EndWait(number) => self.scheduler.end_wait(number, now),
            Command::Tested(attempt) => {
                self.scheduler.record_test(&attempt, now);
                self.recorder.hurry(now.instant);
            }
            Command::Hold(reply) => {
                self.holds += 1;
                reply.send(self.scheduler.unsettled()).ok();
            }
            Command::Release => {
                self.holds -= 1;
                self.scheduler.reload();
            }
            Command::Requeued(numbers) => {
                for number in numbers {
                    self.scheduler.requeue(number);
                }
            }
            Command::Stop | Command::Abandon => self.is_stopping = true,
        }
        self.activity.set_next_probe(self.scheduler.next_probe(now));
    }

    fn finish(&mut self, sent: Sent<S::Connection>, now: Now) {
        let Sent {
            dispatch,
            completion,
            connection,
        } = sent;
        self.sender.release(connection);
        self.prune_at.get_or_insert(now.instant + PRUNE_INTERVAL);
        self.last_attempt = Some(now.instant);
        match completion {
            Completion::Unsendable { accepted, cause } => {
                self.scheduler.reject(dispatch, accepted, cause, now)
            }
            Completion::Attempted(report) => {
                self.observe(&dispatch, &report.attempt);
                let is_gone = report.verdict == Verdict::Gone;
                self.scheduler
                    .finish(dispatch, report, now, ambient::jitter);
                if is_gone && !self.activity.is_gone() {
                    tracing::warn!(
                        "{} is paused, because its endpoint answered 410 Gone",
                        self.announcer.owner
                    );
                    self.activity.set_gone(true);
                }
            }
        }
        self.activity.set_next_probe(self.scheduler.next_probe(now));
    }

    fn observe(&self, dispatch: &Dispatch<Queued>, attempt: &Attempt) {
        let owner = &self.announcer.owner;
        let was_failing = self.scheduler.stamp().failing_since.is_some();
        let counter = match &attempt.error {
            None => &self.activity.succeeded,
            Some(_) => &self.activity.failed,
        };
        counter.fetch_add(1, Relaxed);
        if attempt.error.is_some() != was_failing && self.log.allows(attempt.at) {
            match &attempt.error {
                Some(error) => tracing::warn!(?error, "{owner} is failing"),
                None => tracing::info!("{owner} works again"),
            }
        }
        if tracing::enabled!(tracing::Level::DEBUG) {
            let result = attempt.error.as_deref().unwrap_or("delivered");
            for delivery in &dispatch.deliveries {
                let entry = &delivery.item.entry;
                let id = entry.purpose.event_id();
                tracing::debug!(topic = ?entry.message.topic, id, result, "{owner} made an attempt");
            }
        }
    }

    /// Hands the scheduler's records to the recorder, and gives the time at which more is due.
    fn record(&mut self, now: Now) -> Option<Instant> {
        for Record {
            number,
            mut outcome,
            item,
        } in self.scheduler.take_records()
        {
            if let (Outcome::Dead(letter), Some(queued)) = (&outcome, item) {
                if let Some(message) = self.announcer.announce(number, &queued.entry, letter) {
                    self.recorder
                        .announce((self.context.publish)(message), now.instant);
                }
                // No command lists or replays notices, so `status` is the place to show that one was lost.
                if matches!(self.announcer.owner, Owner::Notices) {
                    let incidents = self.context.store.incidents();
                    incidents.report(
                        "notice_dropped",
                        "",
                        now.wall,
                        format!("a notice was dropped: {}", letter.error),
                    );
                    outcome = Outcome::Finished(Attempts::default());
                }
            }
            self.recorder.add(number, outcome, now.instant);
        }
        let mut summary_wait = self.announcer.summary_wait(now.wall);
        if summary_wait.take_if(|wait| wait.is_zero()).is_some() {
            self.announce_summary(now.instant);
        }
        let next_commit = self.recorder.poll(self.scheduler.stamp(), now.instant);
        let next_summary = summary_wait.map(|wait| now.instant + wait);
        next_commit.into_iter().chain(next_summary).min()
    }

    fn announce_summary(&mut self, now: Instant) {
        if let Some(message) = self.announcer.take_summary() {
            self.recorder.announce((self.context.publish)(message), now);
        }
    }

    /// Checks the idle connections if it is time, and gives the time of the next check.
    fn prune(&mut self, now: Instant) -> Option<Instant> {
        if self.prune_at? <= now {
            self.prune_at = self.sender.prune_idle().then_some(now + PRUNE_INTERVAL);
        }
        self.prune_at
    }

    /// For a consumer with nothing in flight. Gives the time at which it will have been idle for long.
    fn rest(&mut self, now: Now) -> Option<Instant> {
        if self.scheduler.next_probe(now).is_none() && self.slowed_at.take().is_some() {
            let owner = self.announcer.owner.to_string();
            self.context.store.incidents().resolve(SLOWED, &owner);
        }
        let idle_at = self.last_attempt? + IDLE_TIMEOUT;
        if now.instant < idle_at {
            return Some(idle_at);
        }
        self.last_attempt = None;
        self.sender.close_idle();
        self.scheduler.shrink();
        None
    }
}
