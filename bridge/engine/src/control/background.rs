//! Runs an admin's slow work, such as a search, so that traffic does not suffer from it.

use std::thread;

use tokio::sync::oneshot;

use super::error::Result;

/// On a busy core, a thread with this nice value gets a tenth of the time.
const NICENESS: i32 = 10;

pub async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = oneshot::channel();
    // Not on tokio's blocking pool, since a thread cannot get its priority back.
    thread::Builder::new()
        .name("background".into())
        .spawn(move || {
            // On Linux this holds for the calling thread alone.
            rustix::process::nice(NICENESS).ok();
            sender.send(work()).ok();
        })
        .map_err(mqhook_store::Error::from)?;
    receiver.await.map_err(|_| mqhook_store::Error::Closed)?
}
