//! `mqhook status`.

use std::process::ExitCode;

use anyhow::Result;
use bytesize::ByteSize;
use mqhook_failover::{GroupStatus, Node};
use mqhook_monitoring::{BrokerStatus, Status};
use serde::Serialize;
use serde_json::json;

use super::{
    api::Api,
    output::{Output, cell, counted, plain, table},
};

/// Each part has at most this many lines, so that all fits one screen.
const LINES: usize = 8;

pub async fn show(api: &Api, output: Output) -> Result<ExitCode> {
    let status: Status = serde_json::from_value(api.get("/status").await?)?;
    output.show(&status, || describe(&status))?;
    Ok(if status.ready {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn describe(status: &Status) -> String {
    let verdict = match (status.problems.len() as u64, status.ready) {
        (0, false) => "This node is a standby. Nothing is wrong.".into(),
        (0, true) => "Nothing is wrong.".into(),
        (count, ready) => {
            format!(
                "{}{}:",
                if ready { "" } else { "Not ready. " },
                counted(count, "problem", "problems")
            )
        }
    };
    let problems = status
        .problems
        .iter()
        .take(LINES)
        .map(|problem| format!("\n  ! {}", plain(problem)));
    let broker = match &status.broker {
        BrokerStatus::Embedded {
            clients,
            retained,
            refused_publishes,
        } => {
            format!(
                "embedded, {}, {retained} retained, {refused_publishes} publishes refused",
                counted(*clients as u64, "client", "clients")
            )
        }
        BrokerStatus::Standby => "none while this node is a standby".into(),
        BrokerStatus::External { url, connected } => {
            format!(
                "{url}, {}",
                if *connected {
                    "connected"
                } else {
                    "not connected"
                }
            )
        }
    };
    let store = format!(
        "{} of {} used, {} free on the disk",
        ByteSize(status.store.used),
        ByteSize(status.store.max_size),
        ByteSize(status.store.disk_free)
    );
    let facts = [
        (
            "mqhook",
            format!("{}, up since {}", status.version, status.started_at),
        ),
        ("Broker", broker),
        ("Store", store),
    ];

    let webhooks = [
        ("STATE", "state"),
        ("QUEUED", "queued"),
        ("DEAD", "dead"),
        ("LAST STATUS", "last_delivery_status"),
        ("LAST ATTEMPT", "last_delivery_at"),
    ];
    let sources = [
        ("STATE", "state"),
        ("ACCEPTED", "accepted"),
        ("REFUSED", "refused"),
        ("UNPUBLISHED", "unpublished"),
        ("DEAD", "dead"),
        ("LAST PUSH", "last_push_at"),
    ];
    let mut parts = vec![
        verdict
            + &problems.collect::<String>()
            + &more(status.problems.len(), "mqhook status --json"),
        table([], facts.map(|(what, fact)| vec![what.into(), fact])),
    ];
    let group = status.failover.as_ref();
    parts.extend(group.filter(|group| !group.nodes.is_empty()).map(nodes));
    if !matches!(status.broker, BrokerStatus::Standby) {
        parts.push(part("webhook", &status.webhooks, &webhooks));
        parts.push(part("source", &status.sources, &sources));
    }
    parts.join("\n\n")
}

fn nodes(group: &GroupStatus) -> String {
    let row = |node: &Node| {
        let remark = if node.is_this_node {
            " (this node)"
        } else {
            ""
        };
        vec![
            format!("{}{remark}", plain(&node.name)),
            node.role.name().into(),
            plain(&node.version),
            node.behind.to_string(),
        ]
    };
    table(
        ["NODE", "ROLE", "VERSION", "COMMITS BEHIND"],
        group.nodes.iter().map(row),
    )
}

/// Those in trouble come first.
fn part(kind: &str, healths: &impl Serialize, columns: &[(&str, &str)]) -> String {
    let healths = json!(healths);
    let mut healths: Vec<_> = healths.as_object().into_iter().flatten().collect();
    if healths.is_empty() {
        return format!("There are no {kind}s. Add one with `mqhook {kind} create`.");
    }
    healths.sort_by_key(|(_, health)| {
        health["state"] == "ok" && health["dead"].as_u64().unwrap_or(0) == 0
    });
    let row = |(name, health): &(&String, &serde_json::Value)| {
        [name.to_string()]
            .into_iter()
            .chain(columns.iter().map(|(_, key)| cell(&health[key])))
            .collect()
    };
    let first_heading = kind.to_uppercase();
    let headings = [first_heading.as_str()]
        .into_iter()
        .chain(columns.iter().map(|(heading, _)| *heading));
    table(headings, healths.iter().take(LINES).map(row))
        + &more(healths.len(), &format!("mqhook {kind} list"))
}

fn more(count: usize, command: &str) -> String {
    if count > LINES {
        format!("\n  and {} more; see `{command}`", count - LINES)
    } else {
        String::new()
    }
}
