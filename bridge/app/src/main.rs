//! The `mqhook` executable: settings, the server's start and end, and the command line.

mod cli;
mod server;
mod settings;
mod token;

use std::{convert::Infallible, io, process::ExitCode, time::Duration};

use clap::Parser;
use rustix::fs::Mode;

/// Messages are made on one thread and freed on another, which glibc's allocator does under a lock.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // By default mimalloc keeps freed memory for a while, which makes the process half as large again.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    // Each file that mqhook makes can hold secrets.
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    let arguments = cli::Arguments::parse();
    let output = arguments.output();
    match run(arguments) {
        Ok(code) => code,
        // As in `mqhook tail | head`.
        Err(error) if error.is::<cli::OutputClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            output.failure(&error);
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: cli::Arguments) -> anyhow::Result<ExitCode> {
    let runtime = runtime()?;
    runtime.spawn(return_free_memory());
    let outcome = runtime.block_on(async {
        tokio::select! {
            outcome = cli::run(arguments) => outcome,
            // This thread has memory of its own, from the start.
            never = return_free_memory() => match never {},
        }
    });
    // A DNS lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

/// mimalloc gives memory back to the system only while it allocates, so an idle process would keep its peak.
async fn return_free_memory() -> Infallible {
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        mimalloc::collect(true);
    }
}

fn runtime() -> io::Result<tokio::runtime::Runtime> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    // Tokio reads this variable itself. Without it, one core is left to the store's writer.
    if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get());
        builder.worker_threads((cores - 1).max(1));
    }
    builder.enable_all().build()
}
