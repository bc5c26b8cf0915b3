//! What a standby does next. These rules have no I/O, and read no clock.

use std::time::Duration;

use mqhook_store::Position;

/// How long a lease lasts after its last renewal, and how long a node counts as running after its last report.
pub const LEASE: Duration = Duration::from_secs(6);
/// After connecting, a node gives the others this long to report how far they are, before it takes a lease that was
/// not released. If PostgreSQL has lost commits, the node that has most of them then goes first.
const ROLL_CALL: Duration = Duration::from_secs(2);

/// The commits that PostgreSQL has.
#[derive(Clone, Copy, Debug)]
pub struct History {
    /// `None` if the database is empty.
    pub group: Option<i64>,
    pub term: i64,
    /// The journal has the commits from this one to the last. Earlier ones are only in the snapshot.
    pub first_serial: i64,
    pub last_serial: i64,
    /// The earliest term whose end is on record.
    pub oldest_term: i64,
    /// The last commit of the term that the node's copy is in, if that term has ended and is on record.
    pub end_of_own_term: Option<i64>,
}

/// How a node's copy of the store stands to the [`History`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Current,
    /// The journal has all that it lacks.
    Behind,
    /// It needs the snapshot, and holds nothing that the group lacks.
    FarBehind,
    /// It has commits that PostgreSQL lacks, and no node has taken over since, so it can put them back.
    Ahead,
    /// It has commits that PostgreSQL lacks, and the group has gone on without them.
    Diverged,
    /// It is another group's, or a single node's.
    Foreign,
}

pub fn standing(copy: Position, history: &History) -> Standing {
    match history.group {
        None => return Standing::Ahead,
        Some(group) if group == copy.group => {}
        Some(_) if copy.serial == 0 => return Standing::FarBehind,
        Some(_) => return Standing::Foreign,
    }
    if copy.term < history.oldest_term && copy.serial <= history.last_serial {
        return Standing::FarBehind;
    }
    let end_of_term = if copy.term == history.term {
        Some(history.last_serial)
    } else {
        history.end_of_own_term
    };
    if end_of_term.is_none_or(|end| copy.serial > end) {
        return if history.term <= copy.term {
            Standing::Ahead
        } else {
            Standing::Diverged
        };
    }
    if copy.serial == history.last_serial {
        Standing::Current
    } else if copy.serial + 1 >= history.first_serial {
        Standing::Behind
    } else {
        Standing::FarBehind
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseState {
    Held,
    /// By a clean stop.
    Released,
    /// Or it has never been taken.
    Expired,
}

/// Whether a node whose copy is current or ahead may take the lease. `others` are how far the other healthy nodes are.
pub fn may_take_over(
    lease: LeaseState,
    connected_for: Duration,
    own_serial: i64,
    mut others: impl Iterator<Item = i64>,
) -> bool {
    let is_free = match lease {
        LeaseState::Held => false,
        LeaseState::Released => true,
        LeaseState::Expired => connected_for >= ROLL_CALL,
    };
    is_free && others.all(|serial| serial <= own_serial)
}

#[cfg(test)]
mod tests {
    use super::{Standing::*, *};

    /// Term 10 ended at commit 100 and term 20 at commit 200. Term 30 has come to 300.
    fn standing_of(group: i64, term: i64, serial: i64) -> Standing {
        let history = History {
            group: Some(1),
            term: 30,
            first_serial: 151,
            last_serial: 300,
            oldest_term: 10,
            end_of_own_term: [10, 20].contains(&term).then_some(term * 10),
        };
        standing(
            Position {
                group,
                term,
                serial,
            },
            &history,
        )
    }

    #[test]
    fn a_copy_follows_the_journal_as_far_back_as_that_reaches() {
        assert_eq!(standing_of(1, 30, 300), Current);
        assert_eq!(standing_of(1, 20, 200), Behind);
        assert_eq!(standing_of(1, 20, 150), Behind);
        assert_eq!(standing_of(1, 20, 149), FarBehind);
        assert_eq!(standing_of(1, 5, 50), FarBehind);
    }

    #[test]
    fn commits_that_postgresql_lacks_are_noticed_even_after_it_has_counted_past_them() {
        assert_eq!(standing_of(1, 30, 301), Ahead);
        assert_eq!(standing_of(1, 40, 310), Ahead);
        assert_eq!(standing_of(1, 20, 201), Diverged);
        assert_eq!(standing_of(1, 25, 250), Diverged);
        assert_eq!(standing_of(1, 5, 400), Diverged);
    }

    #[test]
    fn only_an_empty_store_joins_another_group() {
        assert_eq!(standing_of(2, 0, 0), FarBehind);
        assert_eq!(standing_of(2, 0, 1), Foreign);
    }

    #[test]
    fn an_expired_lease_waits_for_the_roll_call_and_for_a_node_that_is_further() {
        let may = |lease, connected_for, other| {
            may_take_over(lease, connected_for, 5, [other].into_iter())
        };
        assert!(may(LeaseState::Released, Duration::ZERO, 5));
        assert!(!may(LeaseState::Expired, Duration::ZERO, 5));
        assert!(may(LeaseState::Expired, ROLL_CALL, 5));
        assert!(!may(LeaseState::Expired, ROLL_CALL, 6));
        assert!(!may(LeaseState::Held, ROLL_CALL, 0));
    }
}
