//! The `mqhook` executable: settings, the server's start and end, and the command line.

mod cli;
mod memory;
mod server;
mod settings;
mod token;

use std::{io, process::ExitCode};

use clap::Parser;
use rustix::fs::Mode;

fn main() -> ExitCode {
    memory::purge_at_once();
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
    runtime.spawn(memory::keep_purging());
    let outcome = runtime.block_on(async {
        tokio::select! {
            outcome = cli::run(arguments) => outcome,
            // This thread has memory of its own, from the start.
            never = memory::keep_purging() => match never {},
        }
    });
    // A DNS lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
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
