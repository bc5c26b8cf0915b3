//! The allocator, and when it gives memory back to the system.

use std::{convert::Infallible, fs, time::Duration};

use mimalloc::{MiMalloc, sys::mi_option_purge_delay};
use tokio::time::sleep;

/// Long enough for one round of commits to leave its buffers to the next. Under load, purging at once costs a page
/// fault for every second message.
const PURGE_DELAY_MS: u16 = 1000;
/// The delay can make the process half as large again, so from this size on it purges at once.
const LARGE_PROCESS: usize = 80 << 20;
const SIZE_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Messages are made on one thread and freed on another, which glibc's allocator does under a lock.
#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// The start needs this too, since it frees large buffers.
pub fn purge_at_once() {
    mimalloc::option_set(mi_option_purge_delay, 0);
}

/// Delays the purging of freed memory while the process is small.
pub async fn adapt_purge_delay() -> Infallible {
    loop {
        if resident_bytes().is_some_and(|bytes| bytes < LARGE_PROCESS) {
            mimalloc::option_set(mi_option_purge_delay, PURGE_DELAY_MS.into());
        } else if mimalloc::option_get(mi_option_purge_delay) > 0 {
            purge_at_once();
            mimalloc::collect(true);
        }
        sleep(SIZE_CHECK_INTERVAL).await;
    }
}

fn resident_bytes() -> Option<usize> {
    let pages = fs::read_to_string("/proc/self/statm").ok()?;
    let resident: usize = pages.split(' ').nth(1)?.parse().ok()?;
    Some(resident * rustix::param::page_size())
}

/// mimalloc gives memory back to the system only while it allocates, so an idle process would keep its peak.
pub async fn keep_purging() -> Infallible {
    loop {
        sleep(Duration::from_secs(5)).await;
        mimalloc::collect(true);
    }
}
