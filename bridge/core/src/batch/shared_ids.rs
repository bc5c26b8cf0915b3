//! Banks give a purchase and its fee the same id. Such transactions are all kept, under ids of their own.
//!
//! The largest amount keeps the plain id, and the others get `#2`, `#3` and so on. So the order in the batch makes no
//! difference, and a purchase that was pushed before its fee was booked keeps its id.

use std::hash::BuildHasher;

use foldhash::{HashMap, quality::FixedState};
use smallvec::SmallVec;

use crate::revision::Fingerprint;

/// More than this under one id means that the sender's ids are placeholders.
const MOST_PER_ID: usize = 16;

/// What tells transactions with the same id apart.
pub struct Booking {
    fingerprint: Fingerprint,
    amount: f64,
    /// A hash of the description and the payee.
    texts: u64,
    is_pending: bool,
}

impl Booking {
    pub fn new(
        fingerprint: Fingerprint,
        amount: Option<&str>,
        texts: [Option<&str>; 2],
        is_pending: bool,
    ) -> Self {
        Self {
            fingerprint,
            amount: amount.and_then(|text| text.parse().ok()).unwrap_or(0.0),
            texts: FixedState::default().hash_one(texts.map(Option::unwrap_or_default)),
            is_pending,
        }
    }

    /// Keeping two versions of one transaction would count its amount twice.
    fn may_be_a_version_of(&self, other: &Self) -> bool {
        self.is_pending != other.is_pending
            || (self.amount == other.amount && self.texts == other.texts)
    }
}

/// The differing transactions of one account, by their id. Each list has the largest amount first.
#[derive(Default)]
pub struct SharedIds {
    bookings: HashMap<String, SmallVec<Booking, 1>>,
    is_any_shared: bool,
}

impl SharedIds {
    pub fn add(&mut self, id: &str, new: Booking) -> Result<(), &'static str> {
        let known = self.bookings.entry(id.into()).or_default();
        if known.iter().any(|old| old.fingerprint == new.fingerprint) {
            return Ok(());
        }
        if known.iter().any(|old| old.may_be_a_version_of(&new)) {
            return Err("as in what looks like another version of it; send only the latest");
        }
        if known.len() == MOST_PER_ID {
            return Err(
                "as in 16 other transactions of this account; leave out an id that is not unique",
            );
        }
        let rank = |booking: &Booking| (booking.amount.abs(), -booking.amount);
        let place = known.partition_point(|old| rank(old) >= rank(&new));
        known.insert(place, new);
        self.is_any_shared |= known.len() > 1;
        Ok(())
    }

    /// The id that a transaction gets instead of `id`, if it has to give that up to another.
    pub fn own_id(&self, id: &str, fingerprint: Fingerprint) -> Option<String> {
        if !self.is_any_shared {
            return None;
        }
        let mut bookings = self.bookings.get(id)?.iter();
        let place = bookings.position(|booking| booking.fingerprint == fingerprint)?;
        (2..)
            .map(|number| format!("{id}#{number}"))
            .filter(|id| !self.bookings.contains_key(id))
            .nth(place.checked_sub(1)?)
    }
}
