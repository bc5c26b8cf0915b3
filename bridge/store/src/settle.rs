//! The moves of an entry between pending, retry, dead letter, finished and discarded.

use mqhook_core::{
    delivery::{Attempt, Attempts, DeadLetter, DeadReason, Entry, Outcome, Retry},
    time::UnixMillis,
};

use crate::{
    error::Result,
    failures::{Failure, unknown_dead_letter},
    keys::{QueueId, Table},
    ledger::{Purpose, Weight},
    numbers::Set,
    page::{BUCKET, Receipt, push_record},
    records::StateKind,
    txn::Txn,
};

impl Txn<'_> {
    /// Records the outcome of a queued entry. One that has been purged, dropped or lost meanwhile stays so.
    pub fn settle(&mut self, queue: QueueId, number: u64, outcome: Outcome) -> Result<()> {
        if !self.is_in(queue, &[Set::Queued], number) {
            return Ok(());
        }
        match outcome {
            Outcome::Retry(mut retry) => {
                self.fit_to_share(queue, &mut retry.attempts);
                self.put_retry(queue, number, &retry)
            }
            Outcome::Dead(mut letter) => {
                self.fit_to_share(queue, &mut letter.attempts);
                self.put_dead_letter(queue, number, &letter)
            }
            Outcome::Finished(attempts) => self.end(
                queue,
                number,
                Receipt {
                    attempts,
                    replaced: false,
                },
            ),
            Outcome::Replaced(attempts) => self.end(
                queue,
                number,
                Receipt {
                    attempts,
                    replaced: true,
                },
            ),
        }
    }

    fn end(&mut self, queue: QueueId, number: u64, receipt: Receipt) -> Result<()> {
        self.release(queue, number)?;
        self.finish(queue, number, &receipt)
    }

    /// A queue that is over its share takes no new entries, but its failures would still make it grow. So it keeps only
    /// the last attempt of each, without the answer's body. The ledger has reserved room for that much.
    fn fit_to_share(&self, queue: QueueId, attempts: &mut Attempts) {
        if self
            .state
            .get(queue)
            .is_some_and(|queue| queue.is_over_share)
        {
            let last = attempts.0.pop().map(|last| Attempt {
                response: None,
                ..last
            });
            attempts.0 = last.into_iter().collect();
        }
    }

    /// Adds an entry that is a dead letter from the start, and gives its number.
    pub fn append_dead_letter(
        &mut self,
        queue: QueueId,
        entry: Entry,
        letter: DeadLetter,
    ) -> Result<Option<u64>> {
        let number = self.append(queue, entry)?;
        if let Some(number) = number {
            self.put_dead_letter(queue, number, &letter)?;
        }
        Ok(number)
    }

    /// Queues a dead letter or a finished entry again, with a fresh schedule, and says whether there was such an entry.
    /// `attempts` are those of a finished entry.
    pub fn replay(
        &mut self,
        queue: QueueId,
        number: u64,
        attempts: Attempts,
        now: UnixMillis,
    ) -> Result<bool> {
        if self.is_in(queue, &[Set::Queued], number) || !self.is_in(queue, &Set::KEPT, number) {
            return Ok(false);
        }
        let attempts = self
            .dead_letter_at(queue, number)?
            .map_or(attempts, |letter| letter.attempts);
        self.put_retry(
            queue,
            number,
            &Retry {
                due: now,
                queued_at: now,
                failures: 0,
                attempts,
            },
        )?;
        Ok(true)
    }

    pub(crate) fn dead_letter_at(&self, queue: QueueId, number: u64) -> Result<Option<DeadLetter>> {
        let Some(state) = self
            .state
            .get(queue)
            .filter(|state| state.sets[Set::Dead].contains(number))
        else {
            return Ok(None);
        };
        self.content.failure(Failure::Dead, queue, number, || {
            unknown_dead_letter(state.ledger.last_received)
        })
    }

    /// Why an entry was given up, if it is a dead letter.
    pub fn dead_letter_reason(&self, queue: QueueId, number: u64) -> Result<Option<DeadReason>> {
        Ok(self
            .dead_letter_at(queue, number)?
            .map(|letter| letter.reason))
    }

    /// Discards one entry if it is queued or a dead letter, as `state` says, and says whether it was.
    pub fn discard_if(&mut self, queue: QueueId, number: u64, state: StateKind) -> Result<bool> {
        let is_there = match state {
            StateKind::Queued => self.is_in(queue, &[Set::Queued], number),
            StateKind::Dead => self.is_in(queue, &[Set::Dead], number),
            StateKind::Delivered | StateKind::Replaced => false,
        };
        if is_there {
            self.discard(queue, number)?;
        }
        Ok(is_there)
    }

    /// Discards up to `limit` dead letters numbered below `end`, and says how many.
    pub fn purge_dead(&mut self, queue: QueueId, end: u64, limit: usize) -> Result<u64> {
        self.discard_first(queue, Set::Dead, end, limit)
    }

    /// Discards the pending entries and up to `limit` retries numbered below `end`, and says how many.
    pub fn purge_queued(&mut self, id: QueueId, end: u64, limit: usize) -> Result<u64> {
        let retries = self.discard_first(id, Set::Retrying, end, limit)?;
        let Some(queue) = self.state.get_mut(id) else {
            return Ok(0);
        };
        let mut pending = 0;
        let mut from = 0;
        while let Some(number) = queue.sets[Set::Queued]
            .first_from(from)
            .filter(|&number| number < end)
        {
            from = number + 1;
            if !queue.sets[Set::Retrying].contains(number) {
                queue.set(Set::Queued, number, false);
                queue.set(Set::Unswept, number, true);
                pending += 1;
            }
        }
        // Weighing a million entries that go would take far longer than weighing the few that stay.
        if pending > 0 {
            self.weigh_again(id)?;
        }
        Ok(retries + pending)
    }

    /// Discards the oldest dead letters and queued entries until the queue holds at most `keep_bytes`, and says how many.
    pub fn drop_oldest(&mut self, queue: QueueId, keep_bytes: u64) -> Result<u64> {
        let mut dropped = 0;
        while self
            .ledger(queue)
            .is_some_and(|ledger| ledger.held_bytes() > keep_bytes)
            && let Some(number) = self.first_in(queue, &Set::HELD, 0)
        {
            self.discard(queue, number)?;
            dropped += 1;
        }
        Ok(dropped)
    }

    fn discard_first(&mut self, queue: QueueId, set: Set, end: u64, limit: usize) -> Result<u64> {
        let mut discarded = 0;
        while discarded < limit
            && let Some(number) = self
                .first_in(queue, &[set], 0)
                .filter(|&number| number < end)
        {
            self.discard(queue, number)?;
            discarded += 1;
        }
        Ok(discarded as u64)
    }

    /// Ends a queued entry or a dead letter. If it was delivered before a replay, it stays in the history.
    pub(crate) fn discard(&mut self, queue: QueueId, number: u64) -> Result<()> {
        self.release(queue, number)?;
        self.set(queue, Set::Unswept, number, true);
        Ok(())
    }

    /// Puts an entry that is no longer held into the history.
    pub(crate) fn finish(&mut self, id: QueueId, number: u64, receipt: &Receipt) -> Result<()> {
        let Some(queue) = self.state.get_mut(id) else {
            return Ok(());
        };
        let has_history = queue.ledger.purpose != Purpose::Transit;
        queue.set(
            if has_history {
                Set::Finished
            } else {
                Set::Unswept
            },
            number,
            true,
        );
        if queue.ledger.purpose == Purpose::Deliveries {
            self.scratch.clear();
            push_record(&mut self.scratch, number, receipt)?;
            let key = Table::Receipts
                .of(id)
                .number(number / BUCKET)
                .number(self.committer.round_id());
            self.committer.append(&key, &self.scratch);
        }
        Ok(())
    }

    pub(crate) fn put_retry(&mut self, queue: QueueId, number: u64, retry: &Retry) -> Result<()> {
        self.hold(queue, number)?;
        self.put_failure(Failure::Retry, queue, number, retry)
    }

    pub(crate) fn put_dead_letter(
        &mut self,
        queue: QueueId,
        number: u64,
        letter: &DeadLetter,
    ) -> Result<()> {
        self.hold(queue, number)?;
        self.put_failure(Failure::Dead, queue, number, letter)?;
        self.set(queue, Set::Queued, number, false);
        Ok(())
    }

    /// Makes an entry queued, with no record of a failure.
    fn hold(&mut self, queue: QueueId, number: u64) -> Result<()> {
        let was_held = self.is_in(queue, &Set::HELD, number);
        // It is first made queued, so that the queue never looks empty in between, which would reset its weight.
        self.set(queue, Set::Queued, number, true);
        if !was_held {
            let weight = self.weigh(queue, number)?;
            self.change_held(queue, Weight::add, weight);
        }
        self.remove_failures(queue, number)
    }

    /// Makes a held entry neither queued nor dead.
    fn release(&mut self, queue: QueueId, number: u64) -> Result<()> {
        let weight = self.weigh(queue, number)?;
        self.change_held(queue, Weight::subtract, weight);
        self.remove_failures(queue, number)?;
        self.set(queue, Set::Queued, number, false);
        Ok(())
    }

    fn remove_failures(&mut self, queue: QueueId, number: u64) -> Result<()> {
        Failure::ALL
            .into_iter()
            .try_for_each(|kind| self.remove_failure(kind, queue, number))
    }

    pub(crate) fn change_held(
        &mut self,
        queue: QueueId,
        change: fn(&mut Weight, Weight),
        weight: Weight,
    ) {
        if let Some(queue) = self.state.get_mut(queue) {
            change(&mut queue.ledger.held, weight);
        }
    }

    /// An entry that cannot be read counts as an average one.
    fn weigh(&mut self, queue: QueueId, number: u64) -> Result<Weight> {
        if let Some(weight) = self.inspect(queue, number, |record| record.weight())? {
            return Ok(weight);
        }
        Ok(self.ledger(queue).map_or_else(Weight::default, |ledger| {
            let count = (ledger.queued + ledger.dead).max(1);
            Weight {
                packed: ledger.held.packed / count,
                bodies: ledger.held.bodies / count,
            }
        }))
    }

    /// Adds up what the queue holds.
    fn weigh_again(&mut self, queue: QueueId) -> Result<()> {
        let mut held = Weight::default();
        let mut from = 0;
        while let Some(number) = self.first_in(queue, &Set::HELD, from) {
            held.add(
                self.inspect(queue, number, |record| record.weight())?
                    .unwrap_or_default(),
            );
            for kind in Failure::ALL {
                held.add(Weight::packed(self.failure_length(kind, queue, number)?));
            }
            from = number + 1;
        }
        self.change_held(queue, |old, new| *old = new, held);
        Ok(())
    }
}
