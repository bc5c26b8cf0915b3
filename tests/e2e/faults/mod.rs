//! The promise under faults. By default these are short; `tests/faults/run` runs them at full length.
//!
//! The seed fixes the sizes, the kinds of fault and their delays. It cannot fix how the threads happen to run.

mod broker_memory;
mod clock;
mod damage;
mod delivery_memory;
pub mod dice;
mod disk;
mod endpoints;
mod external;
mod failover;
mod formats;
mod image;
mod kill;
mod limits;
mod shim;
mod soak;
mod torn_writes;
mod trial;
mod wear;
mod write_log;

/// The first for CI, and the second for the full suite.
fn short_or_full<T>(short: T, full: T) -> T {
    if std::env::var_os("FAULTS_FULL").is_some() {
        full
    } else {
        short
    }
}
