//! The clients of `tests/outside/paho_clients.py`.

use std::ops::Range;

use tokio::process::Command;

use crate::outside::{output_of, script};

pub fn command(url: &str, arguments: &[&str]) -> Command {
    let mut command = script("paho_clients.py");
    command.arg(url).args(arguments);
    command
}

/// Publishes `notify.counted` at QoS 1 with each number as its `entity_uid`. Each must be acknowledged.
pub async fn publish(url: &str, numbers: Range<usize>, publishers: usize) {
    let arguments = [numbers.start, numbers.len(), publishers].map(|number| number.to_string());
    output_of(command(url, &["publish", "notify/counted"]).args(arguments)).await;
}
