//! A queue, an endpoint and a clock for the scheduler to run against. Time jumps from one deadline to the next.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    time::{Duration, Instant},
};

use crate::{
    availability::Verdict::{self, Success},
    delivery::{Attempt, DeadLetter, Outcome, Retry, Stamp, Unsendable},
    schedule::Schedule,
    scheduler::*,
    time::{Span, UnixMillis},
};

/// Times in a simulation are milliseconds since this one.
const EPOCH: u64 = 1_800_000_000_000;
pub const SECOND: u64 = 1000;
pub const HOUR: u64 = 3600 * SECOND;
const LATENCY: u64 = 20;
const COMMIT_TIME: u64 = 3;

pub fn policy() -> Policy {
    Policy {
        retry: Schedule::default(),
        concurrency: 32,
        ordered: false,
        batch: None,
        latest: false,
        spacing: None,
        max_age: None,
        longest_outage: Some(Span::days(3)),
        paused: false,
    }
}

#[derive(Clone, Default)]
pub struct Message {
    pub key: Option<u64>,
    pub size: usize,
    pub received_at: u64,
    pub expires_at: Option<u64>,
}

#[derive(Default)]
struct Queue {
    messages: Vec<Message>,
    queued: BTreeMap<u64, Option<Retry>>,
}

impl Backlog for Queue {
    type Item = u64;
    type Error = Infallible;

    fn first_from(&mut self, number: u64) -> Result<Option<Delivery<u64>>, Infallible> {
        let first = self.queued.range(number..).next();
        first
            .map(|(&number, _)| number)
            .map_or(Ok(None), |number| self.get(number))
    }

    fn get(&mut self, number: u64) -> Result<Option<Delivery<u64>>, Infallible> {
        let message = &self.messages[number as usize];
        Ok(self.queued.get(&number).map(|retry| Delivery {
            number,
            size: message.size,
            received_at: UnixMillis(EPOCH + message.received_at),
            expires_at: message.expires_at.map(|at| UnixMillis(EPOCH + at)),
            retry: retry.clone().map(Box::new),
            item: number,
        }))
    }

    fn load(&mut self, _: &mut u64) -> Result<Result<(), Unsendable>, Infallible> {
        Ok(Ok(()))
    }

    fn order_key(
        &mut self,
        number: &mut u64,
    ) -> Result<Result<Option<OrderKey>, Unsendable>, Infallible> {
        Ok(Ok(self.messages[*number as usize].key.map(OrderKey)))
    }
}

/// One delivery in one attempt.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub number: u64,
    pub at: u64,
    pub verdict: Verdict,
}

/// Judges the delivery with a number at a time.
type Endpoint = Box<dyn FnMut(u64, u64) -> Verdict>;

pub struct Simulation {
    pub time: u64,
    pub scheduler: Scheduler<u64>,
    pub policy: Policy,
    pub endpoint: Endpoint,
    pub budgets: Budgets,
    pub takes_one_by_one: bool,
    pub requests: Vec<Request>,
    pub batches: Vec<Vec<u64>>,
    pub finished: Vec<u64>,
    pub dead: BTreeMap<u64, (u64, DeadLetter)>,
    pub most_in_flight: usize,
    start: Instant,
    queue: Queue,
    stamp: Stamp,
    /// With the times at which they end.
    attempts: Vec<(u64, Dispatch<u64>, Report)>,
    commit: Option<(u64, Vec<Record<u64>>, Stamp)>,
}

impl Simulation {
    pub fn new(policy: Policy, endpoint: impl FnMut(u64, u64) -> Verdict + 'static) -> Self {
        let now = Now {
            wall: UnixMillis(EPOCH),
            instant: Instant::now(),
        };
        let budgets = Budgets::default();
        Self {
            time: 0,
            scheduler: Scheduler::new(policy.clone(), Stamp::default(), false, &budgets, now),
            policy,
            endpoint: Box::new(endpoint),
            budgets,
            takes_one_by_one: false,
            requests: Vec::new(),
            batches: Vec::new(),
            finished: Vec::new(),
            dead: BTreeMap::new(),
            most_in_flight: 0,
            start: now.instant,
            queue: Queue::default(),
            stamp: Stamp::default(),
            attempts: Vec::new(),
            commit: None,
        }
    }

    pub fn now(&self) -> Now {
        Now {
            wall: UnixMillis(EPOCH + self.time),
            instant: self.start + Duration::from_millis(self.time),
        }
    }

    pub fn add(&mut self, message: Message) -> u64 {
        let number = self.queue.messages.len() as u64;
        self.queue.messages.push(Message {
            received_at: self.time,
            ..message
        });
        self.queue.queued.insert(number, None);
        number
    }

    pub fn publish(&mut self, key: Option<u64>) -> u64 {
        self.add(Message {
            key,
            ..Message::default()
        })
    }

    pub fn messages(&self) -> &[Message] {
        &self.queue.messages
    }

    pub fn queued(&self) -> usize {
        self.queue.queued.len()
    }

    pub fn purge(&mut self) {
        self.queue.queued.clear();
        self.scheduler.reload();
    }

    pub fn replay(&mut self) {
        let now = self.now().wall;
        for (number, (_, letter)) in std::mem::take(&mut self.dead) {
            let retry = Retry {
                due: now,
                queued_at: now,
                failures: 0,
                attempts: letter.attempts,
            };
            self.queue.queued.insert(number, Some(retry));
            self.scheduler.requeue(number);
        }
    }

    /// Loses all that is not committed.
    pub fn crash(&mut self) {
        self.attempts.clear();
        self.commit = None;
        self.scheduler = Scheduler::new(
            self.policy.clone(),
            self.stamp.clone(),
            false,
            &self.budgets,
            self.now(),
        );
    }

    pub fn run_for(&mut self, span: u64) {
        let end = self.time + span;
        loop {
            self.end_attempts();
            self.end_commit();
            let wake = self.start_attempts();
            self.start_commit();
            let attempt_ends = self.attempts.iter().map(|(end, ..)| *end);
            let commit_end = self.commit.as_ref().map(|(end, ..)| *end);
            match attempt_ends.chain(commit_end).chain(wake).min() {
                Some(next) if next <= end => self.time = next,
                _ => return self.time = end,
            }
        }
    }

    fn start_attempts(&mut self) -> Option<u64> {
        let now = self.now();
        loop {
            let Ok(next) = self.scheduler.poll(&mut self.queue, || true, now);
            match next {
                Next::Send(dispatch) => {
                    let report = self.attempt(&dispatch);
                    self.attempts.push((self.time + LATENCY, dispatch, report));
                    self.most_in_flight = self.most_in_flight.max(self.attempts.len());
                }
                Next::Wait(until) => {
                    return until
                        .map(|until| (until - self.start).as_nanos().div_ceil(1_000_000) as u64);
                }
            }
        }
    }

    /// A broker takes the members of a batch one by one, and an HTTP endpoint all or none.
    fn attempt(&mut self, dispatch: &Dispatch<u64>) -> Report {
        let numbers = Vec::from_iter(dispatch.deliveries.iter().map(|delivery| delivery.number));
        let verdicts = numbers
            .iter()
            .map(|&number| (self.endpoint)(number, self.time));
        let failure = verdicts
            .enumerate()
            .find(|(_, verdict)| *verdict != Verdict::Success);
        let (sent, accepted, verdict) = match failure {
            None => (numbers.len(), numbers.len(), Verdict::Success),
            Some((index, verdict)) if self.takes_one_by_one => (index + 1, index, verdict),
            Some((_, verdict)) => (numbers.len(), 0, verdict),
        };
        for (index, &number) in numbers[..sent].iter().enumerate() {
            let verdict = if index < accepted {
                Verdict::Success
            } else {
                verdict
            };
            self.requests.push(Request {
                number,
                at: self.time,
                verdict,
            });
        }
        self.batches.push(numbers[..sent].into());
        let mut attempt =
            Attempt::without_answer(self.now().wall, failure.map(|_| "it failed".into()));
        attempt.duration_ms = LATENCY as u32;
        Report {
            attempt,
            sent,
            accepted,
            verdict,
        }
    }

    fn end_attempts(&mut self) {
        let now = self.now();
        let time = self.time;
        for (_, dispatch, report) in self.attempts.extract_if(.., |(end, ..)| *end <= time) {
            self.scheduler.finish(dispatch, report, now, || 0.0);
        }
    }

    fn start_commit(&mut self) {
        if self.commit.is_none() {
            let records = Vec::from_iter(self.scheduler.take_records());
            let stamp = self.scheduler.stamp().clone();
            self.commit =
                (!records.is_empty()).then_some((self.time + COMMIT_TIME, records, stamp));
        }
    }

    fn end_commit(&mut self) {
        let Some((_, records, stamp)) = self.commit.take_if(|(end, ..)| *end <= self.time) else {
            return;
        };
        self.stamp = stamp;
        let numbers = Vec::from_iter(records.iter().map(|record| record.number));
        for Record {
            number, outcome, ..
        } in records
        {
            if self.queue.queued.remove(&number).is_none() {
                continue;
            }
            match outcome {
                Outcome::Finished(_) | Outcome::Replaced(_) => self.finished.push(number),
                Outcome::Retry(retry) => {
                    self.queue.queued.insert(number, Some(retry));
                }
                Outcome::Dead(letter) => {
                    self.dead.insert(number, (self.time, letter));
                }
            }
        }
        self.scheduler.recorded(&numbers);
    }

    /// The times of a delivery's attempts.
    pub fn attempts_of(&self, number: u64) -> Vec<u64> {
        let requests = self
            .requests
            .iter()
            .filter(|request| request.number == number);
        requests.map(|request| request.at).collect()
    }

    /// What the endpoint has accepted, in order, with any repeats.
    pub fn accepted(&self) -> Vec<u64> {
        let accepted = self
            .requests
            .iter()
            .filter(|request| request.verdict == Verdict::Success);
        accepted.map(|request| request.number).collect()
    }
}

pub const UNAVAILABLE: Verdict = Verdict::Unavailable { retry_after: None };

pub fn failing_until(end: u64, verdict: Verdict) -> impl FnMut(u64, u64) -> Verdict {
    move |_, time| if time < end { verdict } else { Success }
}

pub fn with_retry(seconds: &[u64]) -> Policy {
    let retry = Schedule(seconds.iter().copied().map(Span::seconds).collect());
    Policy { retry, ..policy() }
}

pub fn publish_many(simulation: &mut Simulation, count: u64, key: impl Fn(u64) -> Option<u64>) {
    for index in 0..count {
        simulation.publish(key(index));
    }
}

/// In each lane the endpoint accepts deliveries in order. A crash may go back, but only to repeat what it accepted.
#[track_caller]
pub fn assert_in_order(simulation: &Simulation) {
    let mut lanes: BTreeMap<u64, Vec<u64>> = BTreeMap::new();
    for number in simulation.accepted() {
        let key = simulation.messages()[number as usize].key;
        if let Some(key) = simulation.policy.ordered.then_some(0).or(key) {
            lanes.entry(key).or_default().push(number);
        }
    }
    for numbers in lanes.values() {
        let mut seen = std::collections::BTreeSet::new();
        for &number in numbers {
            assert!(
                seen.contains(&number) || seen.last() < Some(&number),
                "{numbers:?}"
            );
            seen.insert(number);
        }
    }
}
