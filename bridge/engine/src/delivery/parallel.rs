//! Lets one consumer's attempts use all of the runtime's threads.

use std::panic::resume_unwind;

use futures_util::{FutureExt, future::Either};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy)]
pub struct Spawner {
    has_other_threads: bool,
}

impl Spawner {
    pub fn current() -> Self {
        Self {
            has_other_threads: Handle::current().metrics().num_workers() > 1,
        }
    }

    /// Gives `attempt` a task of its own. With one thread that would only cost time, so it stays in the caller's task.
    pub fn spawn<F>(self, attempt: F) -> impl Future<Output = F::Output> + use<F>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        if !self.has_other_threads {
            return Either::Left(attempt);
        }
        let task = AbortOnDropHandle::new(tokio::spawn(attempt));
        Either::Right(task.then(async |joined| match joined {
            Ok(output) => output,
            Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
            // The runtime is shutting down.
            Err(_) => std::future::pending().await,
        }))
    }
}
