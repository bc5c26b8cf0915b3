//! The allocator, and when it gives memory back to the system.

use std::{convert::Infallible, time::Duration};

use mimalloc::{MiMalloc, sys::mi_option_purge_delay};

/// A round's buffers then serve the next round. Under load, purging at once costs a page fault for every second message.
const PURGE_DELAY_MS: u16 = 1000;

/// Messages are made on one thread and freed on another, which glibc's allocator does under a lock.
#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// For the start, whose large buffers would make the process half as large again.
pub fn purge_at_once() {
    mimalloc::option_set(mi_option_purge_delay, 0);
}

pub fn purge_after_delay() {
    mimalloc::option_set(mi_option_purge_delay, PURGE_DELAY_MS.into());
}

/// mimalloc gives memory back to the system only while it allocates, so an idle process would keep its peak.
pub async fn keep_purging() -> Infallible {
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        mimalloc::collect(true);
    }
}
