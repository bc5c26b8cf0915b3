//! What the writer shows to readers. It shows a group once that is committed.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    fresh::{FRESH_BYTES, Fresh},
    keys::QueueId,
    ledger::{Ledger, Purpose},
    loss::Loss,
    numbers::Sets,
    share::{Growth, Shares},
    space::{Level, Usage},
    state::{Changes, State},
};

pub struct View {
    pub ledger: Ledger,
    pub sets: Sets,
    pub fresh: Mutex<Fresh>,
}

/// How a queue stands to its share.
#[derive(Default)]
pub struct Standing {
    pub is_over: AtomicBool,
    pub time_left: Mutex<Option<Duration>>,
    /// In bytes a second.
    pub growth: Mutex<f64>,
}

pub struct ShownQueue {
    pub view: watch::Sender<View>,
    pub standing: Arc<Standing>,
    growth: Growth,
}

#[derive(Default)]
pub struct Shown {
    pub queues: Mutex<HashMap<QueueId, ShownQueue>>,
    pub usage: Mutex<Usage>,
    /// Each with its line for `status`.
    pub losses: Mutex<Vec<(Loss, String)>>,
}

impl Shown {
    pub fn show(&self, state: &mut State, changes: &Changes, now: Instant) {
        let mut shown = self.queues.lock();
        for (&id, chunks) in changes {
            let Some(queue) = state
                .queues
                .get_mut(&id)
                .filter(|queue| queue.ledger.purpose != Purpose::Dropped)
            else {
                if let Some(dropped) = shown.remove(&id) {
                    dropped.standing.is_over.store(false, Relaxed);
                    dropped.view.send_modify(|view| {
                        view.sets = Sets::default();
                        view.fresh = Mutex::default();
                    });
                }
                continue;
            };
            let shown = shown.entry(id).or_insert_with(|| ShownQueue {
                view: watch::Sender::new(View {
                    ledger: queue.ledger.clone(),
                    sets: Sets::default(),
                    fresh: Mutex::default(),
                }),
                standing: Arc::default(),
                growth: Growth::new(now, queue.ledger.held_bytes()),
            });
            shown.view.send_modify(|view| {
                view.ledger = queue.ledger.clone();
                view.fresh
                    .get_mut()
                    .extend(std::mem::take(&mut queue.fresh));
                for &(set, index) in chunks {
                    view.sets[set].set_chunk(index, queue.sets[set].chunk(index));
                }
            });
        }
    }

    /// Changes each view without waking its readers.
    fn change_quietly(&self, mut change: impl FnMut(QueueId, &mut View)) {
        for (&id, shown) in self.queues.lock().iter() {
            shown.view.send_if_modified(|view| {
                change(id, view);
                false
            });
        }
    }

    pub fn clear_fresh(&self, state: &mut State) {
        if state.fresh_bytes > 0 {
            state.fresh_bytes = 0;
            self.change_quietly(|_, view| view.fresh = Mutex::default());
        }
    }

    /// Near the limit, counts what the consumers have taken. If they lag, the rest is dropped to make room.
    pub fn make_fresh_room(&self, state: &mut State) {
        let is_near_limit = |state: &State| state.fresh_bytes >= FRESH_BYTES / 8 * 7;
        if is_near_limit(state) {
            state.fresh_bytes = 0;
            self.change_quietly(|_, view| state.fresh_bytes += view.fresh.get_mut().bytes);
        }
        if is_near_limit(state) {
            self.clear_fresh(state);
        }
    }

    pub fn set_densities(&self, state: &mut State, densities: &HashMap<QueueId, f64>) {
        for (id, queue) in &mut state.queues {
            queue.ledger.density = densities.get(id).copied();
        }
        self.change_quietly(|id, view| view.ledger.density = densities.get(&id).copied());
    }

    /// Judges each queue against its share, and shows the usage.
    pub fn set_level(&self, state: &mut State, mut level: Level, now: Instant) {
        let mut shown = self.queues.lock();
        let shares = Shares::new(level, shown.len());
        let mut queues = Vec::with_capacity(shown.len());
        for (&id, shown) in shown.iter_mut() {
            let Some(queue) = state.queues.get_mut(&id) else {
                continue;
            };
            let held = queue.ledger.held_bytes();
            let is_over = shares.is_over(held, queue.is_over_share);
            queue.is_over_share = is_over;
            let rate = shown.growth.rate(now, held);
            queues.push((
                &shown.standing,
                is_over,
                held,
                if is_over { 0.0 } else { rate },
            ));
        }
        let all_held = queues.iter().map(|(_, _, held, _)| held).sum();
        let all_rate = queues.iter().map(|(_, _, _, rate)| rate).sum();
        level.usage.tight |= queues.iter().any(|(_, is_over, _, _)| *is_over);
        *self.usage.lock() = level.usage;
        for (standing, is_over, held, rate) in queues {
            standing.is_over.store(is_over, Relaxed);
            *standing.growth.lock() = rate;
            *standing.time_left.lock() = if is_over {
                Some(Duration::ZERO)
            } else {
                shares.time_left(held, rate, all_held, all_rate)
            };
        }
    }
}
