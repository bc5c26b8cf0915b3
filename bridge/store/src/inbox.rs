//! Jobs on their way to the writer. They run in the order in which they were posted.
//!
//! Whatever arrives during one sync shares the next. Only under heavy load does the writer wait for a group to grow.

use std::{
    collections::VecDeque,
    ops::Range,
    pin::Pin,
    sync::OnceLock,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::{runtime::Handle, sync::oneshot};

use crate::{
    error::{Error, Result},
    txn::Txn,
};

/// How long a group waits for more jobs before it looks again whether that is still of use. With more than a
/// millisecond in all, publishers run out of their windows of unacknowledged messages.
const LINGER_STEPS: [Duration; 3] = [
    Duration::from_micros(200),
    Duration::from_micros(300),
    Duration::from_micros(500),
];
/// A group with this many jobs waits no longer.
const AMPLE_JOBS: usize = 32;
/// A group waits only after a commit of this many bytes. After a smaller one there are few senders, who are waiting for
/// their replies. In a larger one, the sync is a small part of the cost.
const WORTH_LINGERING: Range<u64> = 8 << 10..256 << 10;

pub type Reply = Box<dyn FnOnce() + Send>;
type Run = Box<dyn FnOnce(&mut Txn) -> Result<Reply> + Send>;

pub struct Job {
    pub run: Run,
    pub waits_for_disk: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Durable, and refused if the store is full.
    Admit,
    Durable,
    Deferred,
}

/// Resolves once its writes are committed. They are made whether or not it is awaited.
pub struct Commit<T>(oneshot::Receiver<Result<T>>);

impl<T> Commit<T> {
    pub(crate) fn refused(error: Error) -> Self {
        let (sender, receiver) = oneshot::channel();
        sender.send(Err(error)).ok();
        Self(receiver)
    }

    /// For a thread that may block.
    pub(crate) fn wait(self) -> Result<T> {
        self.0.blocking_recv().unwrap_or(Err(Error::Closed))
    }
}

impl<T> Future for Commit<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<T>> {
        Pin::new(&mut self.0)
            .poll(context)
            .map(|reply| reply.unwrap_or(Err(Error::Closed)))
    }
}

#[derive(Default)]
pub struct Inbox {
    waiting: Mutex<Waiting>,
    posted: Condvar,
    /// The one that jobs come from.
    runtime: OnceLock<Handle>,
}

#[derive(Default)]
struct Waiting {
    jobs: VecDeque<Job>,
    is_closed: bool,
}

impl Inbox {
    pub fn post<T: Send + 'static>(
        &self,
        mode: Mode,
        write: impl FnOnce(&mut Txn) -> Result<T> + Send + 'static,
    ) -> Commit<T> {
        let (sender, receiver) = oneshot::channel();
        let run: Run = Box::new(move |txn| {
            let result = match txn.full {
                Some(full) if mode == Mode::Admit => Err(full.into()),
                _ => Ok(write(txn)?),
            };
            Ok(Box::new(move || {
                sender.send(result).ok();
            }))
        });
        if self.runtime.get().is_none()
            && let Ok(runtime) = Handle::try_current()
        {
            self.runtime.set(runtime).ok();
        }
        let mut waiting = self.waiting.lock();
        if !waiting.is_closed {
            waiting.jobs.push_back(Job {
                run,
                waits_for_disk: mode != Mode::Deferred,
            });
            if matches!(waiting.jobs.len(), 1 | AMPLE_JOBS) {
                self.posted.notify_one();
            }
        }
        Commit(receiver)
    }

    /// Takes no more jobs. Those already posted still run.
    pub fn close(&self) {
        self.waiting.lock().is_closed = true;
        self.posted.notify_one();
    }

    /// Fails the jobs that are still waiting.
    pub fn abandon(&self) {
        self.close();
        self.waiting.lock().jobs.clear();
    }

    /// Whether none of the runtime's workers is idle.
    fn is_runtime_saturated(&self) -> bool {
        self.runtime.get().is_some_and(|runtime| {
            let metrics = runtime.metrics();
            // The count is odd while a worker is parked.
            (0..metrics.num_workers())
                .all(|worker| metrics.worker_park_unpark_count(worker).is_multiple_of(2))
        })
    }

    /// While the CPU is what limits the senders, an early reply is of no use to them, and a larger group saves CPU.
    fn linger(&self, waiting: &mut MutexGuard<Waiting>) {
        for step in LINGER_STEPS {
            if waiting.jobs.len() >= AMPLE_JOBS || !self.is_runtime_saturated() {
                return;
            }
            self.posted.wait_for(waiting, step);
        }
    }

    /// Waits for jobs until `deadline`, and moves them to `jobs`. Says whether the inbox is still open.
    ///
    /// `last_commit` is the size of the last commit in bytes.
    pub fn collect(&self, jobs: &mut VecDeque<Job>, deadline: Instant, last_commit: u64) -> bool {
        let mut waiting = self.waiting.lock();
        if jobs.is_empty() {
            let is_idle = |waiting: &mut Waiting| waiting.jobs.is_empty() && !waiting.is_closed;
            self.posted
                .wait_while_until(&mut waiting, is_idle, deadline);
            let needs_sync = waiting.jobs.iter().any(|job| job.waits_for_disk);
            if needs_sync && WORTH_LINGERING.contains(&last_commit) {
                self.linger(&mut waiting);
            }
        }
        jobs.append(&mut waiting.jobs);
        !waiting.is_closed
    }
}
