//! Keeps deliveries with the same order key in line. Only the head of a lane may be sent.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use roaring::RoaringTreemap;

use super::model::OrderKey;

/// About what a lane takes in memory, and what a number in it takes at worst.
const LANE_BYTES: usize = 160;
const NUMBER_BYTES: usize = 2;

#[derive(Default)]
pub struct Lanes {
    lanes: HashMap<OrderKey, Lane>,
    heads: HashMap<u64, OrderKey>,
    waiting_count: usize,
}

struct Lane {
    head: u64,
    waiting: RoaringTreemap,
}

impl Lanes {
    /// Adds a delivery to its lane, and says whether it is the head.
    pub fn join(&mut self, number: u64, key: OrderKey) -> bool {
        match self.lanes.entry(key) {
            Entry::Occupied(mut lane) => {
                self.waiting_count += usize::from(lane.get_mut().waiting.insert(number));
                false
            }
            Entry::Vacant(lane) => {
                lane.insert(Lane {
                    head: number,
                    waiting: RoaringTreemap::new(),
                });
                self.heads.insert(number, key);
                true
            }
        }
    }

    pub fn head_of(&self, key: OrderKey) -> Option<u64> {
        Some(self.lanes.get(&key)?.head)
    }

    pub fn oldest_waiting(&self, key: OrderKey) -> Option<u64> {
        self.lanes.get(&key)?.waiting.min()
    }

    pub fn newest_waiting(&self, key: OrderKey) -> Option<u64> {
        self.lanes.get(&key)?.waiting.max()
    }

    /// The lane of which `number` is the head.
    pub fn key_of(&self, number: u64) -> Option<OrderKey> {
        self.heads.get(&number).copied()
    }

    /// Takes the first number that waits behind a lane's head.
    pub fn take_waiting(&mut self, key: OrderKey) -> Option<u64> {
        let lane = &mut self.lanes.get_mut(&key)?.waiting;
        let number = lane.min()?;
        lane.remove(number);
        self.waiting_count -= 1;
        Some(number)
    }

    /// If `number` is the head of a lane, removes it and gives the next head.
    pub fn advance(&mut self, number: u64) -> Option<u64> {
        let key = self.heads.remove(&number)?;
        let Some(next) = self.take_waiting(key) else {
            self.lanes.remove(&key);
            return None;
        };
        self.lanes.get_mut(&key)?.head = next;
        self.heads.insert(next, key);
        Some(next)
    }

    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    pub fn footprint(&self) -> usize {
        self.heads.len() * LANE_BYTES + self.waiting_count * NUMBER_BYTES
    }
}
