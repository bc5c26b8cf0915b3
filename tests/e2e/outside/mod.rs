//! Tests against other people's programs. `tests/outside/install` provides them.

mod brokers;
mod browser;
mod emitters;
pub mod failover;
mod generated_client;
mod home_assistant;
mod influxdb;
mod mcp;
mod metrics;
mod openapi;
mod package;
mod proxies;
mod readme;
mod receivers;
mod senders;
mod tutorials;

use std::{path::PathBuf, process::Stdio};

use tokio::process::Command;

pub use self::brokers::mosquitto::{Mosquitto, ready};

/// Where `tests/outside/install` puts the Python and npm packages.
fn packages() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("target/outside")
}

/// A command that runs a script from `tests/outside`, or from `docs/examples` with a path that leads there.
pub fn script(name: &str) -> Command {
    let mut command = Command::new(if name.ends_with(".py") {
        packages().join("venv/bin/python")
    } else {
        "node".into()
    });
    command.arg(
        PathBuf::from(env!("CARGO_MANIFEST_DIR"))
            .join("tests/outside")
            .join(name),
    );
    command
        .env("NODE_PATH", packages().join("node_modules"))
        .stdin(Stdio::null())
        .kill_on_drop(true);
    command
}

/// Runs a command, which must succeed, and gives what it printed.
pub async fn output_of(command: &mut Command) -> String {
    let output = crate::harness::in_time(command.kill_on_drop(true).output()).await;
    let output = output.unwrap_or_else(|error| {
        panic!("cannot run {command:?} ({error}); run tests/outside/install")
    });
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{command:?} failed:\n{printed}\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    printed
}
