//! A store in a temporary directory, and the parts that its tests share.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use mqhook_core::{
    delivery::{Attempt, Attempts, DeadLetter, DeadReason, Entry, Purpose, Retry},
    message::Message,
    time::UnixMillis,
};
use tempfile::TempDir;
use tokio::runtime::Builder;

use crate::{Error, Outcome, Queue, QueueId, QueuePurpose, Quota, Result, Retention, Store, Txn};

const YEAR: Duration = Duration::from_hours(365 * 24);
pub const KEEP_ALL: Retention = Retention {
    deliveries: YEAR,
    pushes: YEAR,
    max_history: 1 << 40,
    dead_letters: None,
    seen: YEAR,
};
pub const ROOMY: Quota = quota(u64::MAX);

pub const fn quota(max_size: u64) -> Quota {
    Quota {
        max_size,
        min_free: 0,
    }
}

/// The first for CI, and the second for the full fault suite.
pub fn short_or_full<T>(short: T, full: T) -> T {
    if std::env::var_os("FAULTS_FULL").is_some() {
        full
    } else {
        short
    }
}

/// Seeded choices, by SplitMix64.
pub struct Dice(pub u64);

impl Dice {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.next() % end as u64) as usize
    }
}

pub struct Bench {
    pub directory: TempDir,
    pub quota: Quota,
    retention: Retention,
    store: Option<Store>,
}

impl Bench {
    pub fn closed(quota: Quota, retention: Retention) -> Self {
        Self {
            directory: TempDir::new().unwrap(),
            quota,
            retention,
            store: None,
        }
    }

    pub fn new(quota: Quota, retention: Retention) -> Self {
        let mut bench = Self::closed(quota, retention);
        bench.open().unwrap();
        bench
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub fn open(&mut self) -> Result<()> {
        self.store = Some(Store::open(self.path(), self.quota, self.retention)?);
        Ok(())
    }

    pub fn close(&mut self) {
        block_on(self.store.take().unwrap().close()).unwrap();
    }

    /// Leaves the journals as they are, as kill -9 does.
    pub fn crash(&mut self) {
        let store = self.store.take().unwrap();
        assert!(
            store
                .commit(|_| Err::<(), _>(Error::Closed))
                .wait()
                .is_err()
        );
        assert!(block_on(store.ended()).is_err());
    }

    pub fn store(&self) -> &Store {
        self.store.as_ref().unwrap()
    }

    pub fn queue(&self, queue: QueueId) -> Queue {
        self.store().queue(queue).unwrap()
    }

    pub fn commit<T: Send + 'static>(
        &self,
        write: impl FnOnce(&mut Txn) -> Result<T> + Send + 'static,
    ) -> T {
        self.store().commit(write).wait().unwrap()
    }

    pub fn new_queue(&self) -> QueueId {
        self.commit(|txn| Ok(txn.create_queue(QueuePurpose::Deliveries)))
    }

    pub fn drop_queue(&self, queue: QueueId) {
        self.commit(move |txn| {
            txn.drop_queue(queue);
            Ok(())
        });
    }

    pub fn append(&self, queue: QueueId, entry: Entry) -> u64 {
        self.commit(move |txn| txn.append(queue, entry)).unwrap()
    }

    pub fn settle(&self, queue: QueueId, number: u64, outcome: Outcome) {
        self.commit(move |txn| txn.settle(queue, number, outcome));
    }

    pub fn backup(&self) -> Vec<u8> {
        let mut backup = Vec::new();
        self.store().snapshot().write_backup(&mut backup).unwrap();
        backup
    }

    /// What `du` would say of a part of the data directory.
    pub fn disk_use(&self, part: &str) -> u64 {
        let files = files_in(&self.path().join(part));
        files
            .iter()
            .filter_map(|path| fs::metadata(path).ok())
            .map(|file| file.blocks() * 512)
            .sum()
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        if self.store.is_some() && !std::thread::panicking() {
            self.close();
        }
    }
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    Builder::new_current_thread()
        .build()
        .unwrap()
        .block_on(future)
}

/// In the order of their paths.
pub fn files_in(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths
        .flat_map(|path| {
            if path.is_dir() {
                files_in(&path)
            } else {
                vec![path]
            }
        })
        .collect();
    files.sort();
    files
}

#[track_caller]
pub fn until(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !holds() {
        assert!(Instant::now() < deadline, "the condition never held");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn now() -> UnixMillis {
    SystemTime::now().into()
}

/// Bytes that do not compress, and that are in memory of their own.
pub fn noise(seed: u64, size: usize) -> Bytes {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut dice = Dice(0);
        (0..1 << 19)
            .flat_map(|_| dice.next().to_le_bytes())
            .collect()
    });
    Bytes::copy_from_slice(&NOISE[seed as usize * 70_001 % (3 << 20)..][..size])
}

pub fn entry(seed: u64, size: usize) -> Entry {
    Entry {
        received_at: now(),
        message: Message::new("a/b", noise(seed, size)),
        purpose: Purpose::Publish,
        context: None,
    }
}

/// Attempts that were each answered with `response`.
pub fn attempts(count: usize, response: &str) -> Attempts {
    let attempt = Attempt {
        status: Some(400),
        response: Some(response.into()),
        ..Attempt::without_answer(now(), Some("answered 400".into()))
    };
    Attempts(vec![attempt; count].into())
}

pub fn finished() -> Outcome {
    Outcome::Finished(Attempts::default())
}

pub fn retry(attempts: Attempts) -> Outcome {
    Outcome::Retry(Retry {
        due: now(),
        queued_at: now(),
        failures: 1,
        attempts,
    })
}

pub fn dead(attempts: Attempts) -> Outcome {
    Outcome::Dead(DeadLetter {
        at: now(),
        reason: DeadReason::Exhausted,
        error: "400".into(),
        attempts,
    })
}
