//! The latest entries of a queue, kept as they came, so that a consumer that has caught up decodes nothing.

use std::collections::VecDeque;

use crate::page::Stored;

/// How much memory such entries may take, for all queues together.
pub const FRESH_BYTES: usize = 4 << 20;

pub struct FreshEntry {
    pub number: u64,
    pub stored: Stored,
    /// About how much memory it takes.
    pub bytes: usize,
}

#[derive(Default)]
pub struct Fresh {
    /// In the order of their numbers.
    entries: VecDeque<FreshEntry>,
    pub bytes: usize,
}

impl Fresh {
    pub fn extend(&mut self, entries: Vec<FreshEntry>) {
        self.bytes += entries.iter().map(|entry| entry.bytes).sum::<usize>();
        self.entries.extend(entries);
    }

    /// Removes the entry numbered `number` and gives it. A consumer reads in order, so earlier ones are dropped.
    pub fn take(&mut self, number: u64) -> Option<Stored> {
        loop {
            let entry = self.entries.pop_front_if(|entry| entry.number <= number)?;
            self.bytes -= entry.bytes;
            if entry.number == number {
                return Some(entry.stored);
            }
        }
    }
}
