//! `mqhook webhook`.

mod export;
mod options;

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use clap::Subcommand;
use http::Method;
use mqhook_engine::control::{Fields, Rotation, TestResult};
use serde_json::{Value, json};

use self::options::Options;
use super::{
    api::{Api, escaped},
    definition::Overlap,
    delivery::{deliveries, discarded},
    filters::Filters,
    output::{Output, Unit, cell, counted, details, plain},
};

#[derive(Subcommand)]
pub enum Command {
    /// List the webhooks
    List,
    /// Show a webhook's fields and how it is doing
    Show { name: String },
    /// Print a webhook as a table for the settings file, without its secrets
    Export { name: String },
    /// Add a webhook, and show its secret once
    #[command(after_help = "\
Examples:
  mqhook webhook create chores http://127.0.0.1:9000/hook --events 'notify.*,mutation.item.*'
  mqhook webhook create door https://ntfy.sh/my-topic --topics 'zigbee2mqtt/+' --preset ntfy \\
      --on-change payload.contact --when 'payload.contact == false' --body '{{ segments[1] }} opened'")]
    Create {
        name: String,
        /// Where to send the requests
        #[arg(
            id = "address",
            value_name = "URL",
            required_unless_present = "url",
            conflicts_with = "url"
        )]
        url: Option<String>,
        #[command(flatten)]
        options: Options,
    },
    /// Change the given fields of a webhook
    Update {
        name: String,
        #[command(flatten)]
        options: Options,
        /// Give a field its default again
        #[arg(long, value_name = "FIELD", value_delimiter = ',')]
        unset: Vec<String>,
    },
    /// Delete a webhook with its queue, dead letters and history
    Delete { name: String },
    /// Send one signed request now, past the filters. Fails if the endpoint does not take it
    #[command(after_help = "\
Without a sample message, it sends the event webhook.test.

Example:
  mqhook webhook test door --topic zigbee2mqtt/door --payload '{\"contact\":false}'")]
    Test {
        name: String,
        /// The topic of a sample message [default: one that the webhook gets]
        #[arg(long)]
        topic: Option<String>,
        /// The payload of a sample message, or - for standard input [default: {}]
        #[arg(long, allow_negative_numbers = true)]
        payload: Option<String>,
    },
    /// Try the queued deliveries now, without waiting for their next retry
    Send { name: String },
    /// Replace the secret, and print the new one
    Rotate {
        name: String,
        #[command(flatten)]
        overlap: Overlap,
    },
    /// Stop sending. Events go on being queued
    Pause { name: String },
    /// Send again after a pause
    Resume { name: String },
    /// Queue all dead letters again, or all that a filter selects, delivered or not
    Replay {
        name: String,
        /// Only deliveries in this state
        #[arg(long, value_parser = ["dead", "delivered", "replaced"])]
        state: Option<String>,
        #[command(flatten)]
        filters: Filters,
    },
    /// Discard the dead letters, or the queue
    Purge {
        name: String,
        #[arg(long, value_parser = ["dead", "queued"], default_value = "dead")]
        state: String,
        #[command(flatten)]
        filters: Filters,
    },
}

fn path(name: &str, action: &str) -> String {
    format!("/webhooks/{}{action}", escaped(name))
}

impl Command {
    pub async fn run(self, api: &Api, output: Output) -> Result<ExitCode> {
        match self {
            Self::List => {
                let columns = [
                    ("NAME", "name"),
                    ("STATE", "state"),
                    ("QUEUED", "queued"),
                    ("DEAD", "dead"),
                    ("EVENTS", "events"),
                    ("TOPICS", "topics"),
                    ("URL", "url"),
                ];
                output.list(
                    &api.get("/webhooks").await?,
                    &columns,
                    "There are no webhooks. Add one with `mqhook webhook create`.",
                )?;
            }
            Self::Show { name } => {
                let webhook = api.get(&path(&name, "")).await?;
                output.show(&webhook, || details(&webhook, &[]))?;
            }
            Self::Export { name } => export::print(&api.get(&path(&name, "")).await?, output)?,
            Self::Create {
                name,
                url,
                mut options,
            } => {
                options.url = url.or(options.url);
                let mut fields = options.into_fields(&[])?;
                fields.insert("name".into(), name.clone().into());
                let webhook = api.post("/webhooks", &fields).await?;
                output.show(&webhook, || format!("Created the webhook {name}. Its secret is shown only now:\n  {}\nNext:\n  mqhook webhook test {name}", cell(&webhook["secret"])))?;
                if !["events", "topics", "every"]
                    .iter()
                    .any(|key| fields.contains_key(*key))
                {
                    output.remark("It gets nothing until it has --events, --topics or --every.");
                }
            }
            Self::Update {
                name,
                options,
                unset,
            } => {
                let fields = options.into_fields(&unset)?;
                ensure!(
                    !fields.is_empty(),
                    "name a field to change; `mqhook webhook update --help` lists them"
                );
                let webhook = api.send(Method::PATCH, &path(&name, ""), &fields).await?;
                output.show(&webhook, || details(&webhook, &[]))?;
            }
            Self::Delete { name } => {
                let webhook = api.get(&path(&name, "")).await?;
                let (queued, dead) = (&webhook["queued"], &webhook["dead"]);
                output.confirm(&format!(
                    "Delete the webhook {name}, with {queued} queued and {dead} dead?"
                ))?;
                api.delete(&path(&name, "")).await?;
                output.show(
                    &json!({"deleted": name, "queued": queued, "dead": dead}),
                    || format!("Deleted the webhook {name}, with {queued} queued and {dead} dead."),
                )?;
            }
            Self::Test {
                name,
                topic,
                payload,
            } => {
                let payload = match payload.as_deref() {
                    Some("-") => Some(std::io::read_to_string(std::io::stdin())?),
                    _ => payload,
                };
                return test(
                    api,
                    &name,
                    json!({"topic": topic, "payload": payload}),
                    output,
                )
                .await;
            }
            Self::Send { name } => {
                let answer = api.post(&path(&name, "/send"), &json!({})).await?;
                let queued = counted(
                    answer["queued"].as_u64().unwrap_or(0),
                    "queued delivery",
                    "queued deliveries",
                );
                output.show(&answer, || format!("Trying {queued} now."))?;
            }
            Self::Rotate { name, overlap } => {
                let webhook = api
                    .post(&path(&name, "/rotate"), &Rotation::from(overlap))
                    .await?;
                output.show(&webhook, || cell(&webhook["secret"]))?;
            }
            Self::Pause { name } => output
                .show(&api.post(&path(&name, "/pause"), &json!({})).await?, || {
                    format!("Paused {name}. Its events go on being queued.")
                })?,
            Self::Resume { name } => output.show(
                &api.post(&path(&name, "/resume"), &json!({})).await?,
                || format!("Resumed {name}."),
            )?,
            Self::Replay {
                name,
                state,
                filters,
            } => {
                let takes_all_dead =
                    filters.is_empty() && state.as_deref().is_none_or(|state| state == "dead");
                let fields = filters.and([("state", state.as_deref())])?;
                let answer = with_progress(
                    api,
                    &name,
                    "/replay",
                    fields,
                    takes_all_dead.then_some("dead"),
                    output,
                )
                .await?;
                let count = answer["replayed"].as_u64().unwrap_or(0);
                output.show(&answer, || format!("Queued {} again.", deliveries(count)))?;
            }
            Self::Purge {
                name,
                state,
                filters,
            } => {
                output.confirm(&filters.purge_question(&state, "deliveries", &name))?;
                let fields = filters.and([("state", Some(&state))])?;
                let answer = with_progress(
                    api,
                    &name,
                    "/purge",
                    fields,
                    filters.is_empty().then_some(&state),
                    output,
                )
                .await?;
                output.show(&answer, || discarded(&answer, &state))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn test(api: &Api, name: &str, sample: Value, output: Output) -> Result<ExitCode> {
    let result: TestResult =
        serde_json::from_value(api.post(&path(name, "/test"), &sample).await?)?;
    let attempt = &result.attempt;
    output.show(&result, || {
        let verdict = match &attempt.error {
            Some(error) => format!("The test failed: {}", plain(error)),
            None => match attempt.status {
                Some(status) => format!(
                    "The endpoint answered {status} in {} ms.",
                    attempt.duration_ms
                ),
                None => format!("The broker took the message in {} ms.", attempt.duration_ms),
            },
        };
        let response = attempt
            .response
            .as_deref()
            .map(|response| format!("Response: {}", plain(response)));
        [Some(verdict), response, result.note.clone()]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("\n")
    })?;
    Ok(if result.ok {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Runs a long operation. `shrinking` is the webhook's count that falls as it goes on, if there is one.
async fn with_progress(
    api: &Api,
    name: &str,
    action: &str,
    body: Fields,
    shrinking: Option<&str>,
    output: Output,
) -> Result<Value> {
    let remaining = async || {
        api.get(&path(name, ""))
            .await
            .ok()?
            .get(shrinking?)?
            .as_u64()
    };
    let total = remaining().await;
    let bar = output.progress("Working", total, Unit::Items);
    let follow = async {
        loop {
            tokio::time::sleep(Duration::from_millis(200)).await;
            bar.set_position(
                total
                    .zip(remaining().await)
                    .map_or(0, |(total, remaining)| total.saturating_sub(remaining)),
            );
        }
    };
    let path = path(name, action);
    let answer = tokio::select! {
        answer = api.post(&path, &body) => answer,
        never = follow => never,
    };
    bar.finish_and_clear();
    answer
}
