//! A replica must come to hold what the active store does, wherever the rounds of the two end.

use std::{
    sync::mpsc,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use super::bench::*;
use crate::{Error, Lease, Original, QueuePurpose, Replica, Result, Store, Upstream};

struct Records(mpsc::Sender<Vec<u8>>);

impl Upstream for Records {
    fn commit(&mut self, _: i64, record: &[u8]) -> Result<()> {
        self.0.send(record.into()).map_err(|_| Error::Closed)
    }
}

/// The quota decides the size of a round.
fn empty_replica(dice: &mut Dice) -> (Replica, TempDir) {
    let directory = TempDir::new().unwrap();
    let quota = quota([2 << 20, 5 << 20, 1 << 30][dice.below(3)]);
    (Replica::open(directory.path(), quota).unwrap(), directory)
}

fn promote(replica: Replica, term: i64) -> (Store, mpsc::Receiver<Vec<u8>>) {
    let (sender, records) = mpsc::channel();
    let lease = Lease::new(term, Instant::now() + Duration::from_hours(1));
    let store = replica.promote(lease, Box::new(Records(sender)), KEEP_ALL);
    (store.unwrap(), records)
}

fn backup(store: &Store) -> String {
    let mut backup = Vec::new();
    store.snapshot().write_backup(&mut backup).unwrap();
    String::from_utf8(backup).unwrap()
}

#[test]
fn a_replica_that_takes_over_has_the_same_content_as_the_store_that_it_followed() {
    let mut dice = Dice(17);
    let (first, mut _directory) = empty_replica(&mut dice);
    let (mut active, mut records) = promote(first, 1);
    let create = active.commit(|txn| Ok(txn.create_queue(QueuePurpose::Deliveries)));
    let queue = create.wait().unwrap();
    let mut count = 0;
    for term in 2..8 {
        let (mut replica, directory) = empty_replica(&mut dice);
        let parts = active.snapshot().parts().unwrap();
        let fetched = parts.iter().map(|part| part.map(Into::into));
        replica
            .replace(fetched, parts.position, Original::Remove)
            .unwrap();
        drop(parts);
        records.try_iter().for_each(drop);

        for _ in 0..150 {
            count += 1;
            let entry = entry(count, [20, 700, 700, 9000][dice.below(4)]);
            let settled = dice.below(count as usize) as u64;
            let outcome = match dice.below(3) {
                0 => finished(),
                1 => retry(attempts(2, "busy")),
                _ => dead(attempts(3, "no")),
            };
            let commit = active.commit(move |txn| {
                txn.append(queue, entry)?;
                txn.settle(queue, settled, outcome)
            });
            commit.wait().unwrap();
        }
        let expected = backup(&active);
        block_on(active.close()).unwrap();
        for record in records.try_iter() {
            replica.apply(record.into()).unwrap();
        }
        assert_eq!(replica.position().unwrap().term, term - 1);
        (active, records) = promote(replica, term);
        _directory = directory;
        assert!(backup(&active) == expected, "in term {term}");
    }
    assert_eq!(active.queue(queue).unwrap().ledger().received(), count);
}

#[test]
fn once_its_lease_has_ended_a_store_confirms_not_even_an_empty_commit() {
    let (replica, _directory) = empty_replica(&mut Dice(1));
    let lease = Lease::new(1, Instant::now() + Duration::from_hours(1));
    let upstream = Box::new(Records(mpsc::channel().0));
    let store = replica.promote(lease.clone(), upstream, KEEP_ALL).unwrap();
    assert!(store.commit(|_| Ok(())).wait().is_ok());
    lease.end();
    lease.extend(Instant::now() + Duration::from_hours(1));
    assert!(store.is_fenced());
    assert!(store.commit(|_| Ok(())).wait().is_err());
}
