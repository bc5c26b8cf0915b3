//! `mqhook source`.

mod readyz;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use http::Method;
use mqhook_engine::{
    control::{CHOICES, Credential, Rotation},
    inbound::definition::BUILT_IN,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    api::{Api, escaped},
    definition::{self, Overlap, Paging, one_of},
    filters::{Filters, as_query},
    output::{Output, Unit, cell, counted, details, plain, table},
};
use crate::settings::Settings;

#[derive(Subcommand)]
pub enum Command {
    /// List the sources
    List,
    /// Show a source's fields and why it last refused pushes
    Show(Which),
    /// Add a source
    #[command(after_help = "\
Examples:
  mqhook source create github --scheme github
  mqhook source create button --scheme token --allow-get
  mqhook source create bank --payload batch")]
    Create {
        name: String,
        #[command(flatten)]
        options: Options,
    },
    /// Change the given fields of a source
    Update {
        name: String,
        #[command(flatten)]
        options: Options,
        /// Give a field its default again
        #[arg(long, value_name = "FIELD", value_delimiter = ',')]
        unset: Vec<String>,
    },
    /// Delete a source with its log, stored pushes and dedup keys
    Delete {
        name: String,
        /// Even if pushes still wait for the broker
        #[arg(long)]
        force: bool,
    },
    /// Ask the ingest port's /readyz whether a push can be stored now. Fails if not
    Readyz {
        #[arg(from_global)]
        config: Option<PathBuf>,
    },
    /// Print the secret
    Reveal(Which),
    /// Generate a new secret, and print it. This is also what opens a closed source
    Rotate {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        overlap: Overlap,
    },
    /// Use the secret that a sender already has
    SetSecret {
        #[command(flatten)]
        which: Which,
        /// [default: from a prompt or standard input]
        secret: Option<String>,
        #[command(flatten)]
        overlap: Overlap,
    },
    /// Show the sync log, which has a row for each batch
    Log {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        paging: Paging,
    },
    /// List the stored pushes
    Pushes {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        paging: Paging,
        #[command(flatten)]
        filters: Filters,
    },
    /// Publish stored pushes and dead letters again: all of them, unless an option narrows it
    Replay {
        name: String,
        /// Only this push
        #[arg(long)]
        id: Option<String>,
        /// Only the dead letters, or only what was published
        #[arg(long, value_parser = ["dead", "delivered"])]
        state: Option<String>,
        #[command(flatten)]
        filters: Filters,
    },
    /// Discard the dead letters, or what waits for the broker
    Purge {
        name: String,
        #[arg(long, value_parser = ["dead", "queued"], default_value = "dead")]
        state: String,
        #[command(flatten)]
        filters: Filters,
    },
}

#[derive(Args)]
pub struct Which {
    #[arg(default_value = BUILT_IN)]
    name: String,
}

#[derive(Args, Serialize)]
pub struct Options {
    /// kasas, standard, github, stripe, slack, shopify, grafana, tailscale, meta, gitlab, twilio, token, or parameters as JSON [default: kasas]
    #[arg(long, value_parser = name_or_table)]
    scheme: Option<Value>,
    /// What the bodies are [default: raw]
    #[arg(long, value_parser = one_of(&CHOICES.payload))]
    payload: Option<String>,
    /// The secret, or - to read it [default: a generated one]
    #[arg(long, allow_hyphen_values = true)]
    secret: Option<String>,
    /// The largest body, also after inflating [default: 1MiB, and 25MiB for github]
    #[arg(long, value_name = "SIZE")]
    max_body: Option<String>,
    /// The most verified pushes in a time, such as 10/s
    #[arg(long, value_name = "RATE")]
    rate_limit: Option<String>,
    /// With the token scheme, take a GET's query as the push
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    allow_get: Option<bool>,
    /// Which bytes of a gzip body the sender signs [default: sent]
    #[arg(long, value_parser = one_of(&CHOICES.signed_body))]
    signed_body: Option<String>,
    /// With the grafana scheme, the header that has the signed time
    #[arg(long, value_name = "NAME")]
    timestamp_header: Option<String>,
    /// With the token scheme, the header that has the token [default: X-Gitlab-Token]
    #[arg(long, value_name = "NAME")]
    token_header: Option<String>,
    /// The query parameter that names the event type, such as event for ?event=up
    #[arg(long, value_name = "NAME")]
    event_query: Option<String>,
    /// The response to a stored push: a status and perhaps a body, such as '200 []', or a table as JSON [default: 202]
    #[arg(long, value_name = "RESPONSE", value_parser = status_and_body)]
    respond: Option<Value>,
    /// With the meta scheme, the token of its handshake [default: the secret]
    #[arg(long, value_name = "TEXT")]
    verify_token: Option<String>,
    /// With the twilio scheme, the source's URL as Twilio has it, if a proxy changes the host or path
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
}

fn status_and_body(text: &str) -> Result<Value> {
    let text = text.trim_start();
    if text.starts_with('{') {
        return Ok(serde_json::from_str(text)?);
    }
    let (status, body) = text.split_once(' ').unwrap_or((text, ""));
    let status: u16 = status
        .parse()
        .ok()
        .context("start with the status, as in '200 OK'")?;
    Ok(json!({"status": status, "body": body}))
}

fn name_or_table(text: &str) -> serde_json::Result<Value> {
    if text.trim_start().starts_with('{') {
        serde_json::from_str(text)
    } else {
        Ok(text.into())
    }
}

fn path(name: &str, action: &str) -> String {
    format!("/sources/{}{action}", escaped(name))
}

fn describe(source: &Value) -> String {
    let refusals = source["refusals"].as_array().into_iter().flatten();
    let rows: Vec<_> = refusals
        .map(|refusal| {
            ["at", "from", "error"]
                .map(|key| cell(&refusal[key]))
                .into()
        })
        .collect();
    let refusals =
        (!rows.is_empty()).then(|| format!("\n\n{}", table(["REFUSED", "FROM", "BECAUSE"], rows)));
    details(source, &["refusals"]) + &refusals.unwrap_or_default()
}

impl Command {
    pub async fn run(self, api: &Api, output: Output) -> Result<()> {
        match self {
            Self::List => {
                let columns = [
                    ("NAME", "name"),
                    ("STATE", "state"),
                    ("DEAD", "dead"),
                    ("PAYLOAD", "payload"),
                    ("LAST PUSH", "last_push_at"),
                    ("PATH", "ingest_path"),
                    ("SCHEME", "scheme"),
                ];
                let mut page = api.get("/sources").await?;
                // A table of parameters is wider than a terminal, and `show` has it.
                let sources = page["items"].as_array_mut().into_iter().flatten();
                for source in sources.filter(|source| !output.json && source["scheme"].is_object())
                {
                    source["scheme"] = "custom".into();
                }
                output.list(&page, &columns, "There are no sources.")
            }
            Self::Show(Which { name }) => {
                let source = api.get(&path(&name, "")).await?;
                output.show(&source, || describe(&source))
            }
            Self::Create { name, options } => {
                let mut fields = definition::fields(&options, &[])?;
                fields.insert("name".into(), name.clone().into());
                let source = api.post("/sources", &fields).await?;
                let (path, secret) = (cell(&source["ingest_path"]), cell(&source["secret"]));
                output.show(&source, || format!("Created the source {name}. Give its sender this path on the ingest port, and this secret:\n  {path}\n  {secret}"))
            }
            Self::Update {
                name,
                options,
                unset,
            } => {
                let fields = definition::fields(&options, &unset)?;
                ensure!(
                    !fields.is_empty(),
                    "name a field to change; `mqhook source update --help` lists them"
                );
                let source = api.send(Method::PATCH, &path(&name, ""), &fields).await?;
                output.show(&source, || describe(&source))
            }
            Self::Delete { name, force } => {
                output.confirm(&format!(
                    "Delete the source {name}, with its secret and stored pushes?"
                ))?;
                api.delete(&path(&name, &format!("?force={force}"))).await?;
                output.show(&json!({"deleted": name}), || {
                    format!("Deleted the source {name}.")
                })
            }
            Self::Readyz { config } => {
                readyz::ask(&Settings::load(config.as_deref())?, output).await
            }
            Self::Reveal(Which { name }) => {
                let answer = api.get(&path(&name, "/secret")).await?;
                let secret = answer["secret"].as_str().with_context(|| {
                    format!("the source {name} has no secret yet; give it one with `mqhook source rotate {name}`")
                })?;
                output.show(&answer, || plain(secret))
            }
            Self::Rotate {
                which: Which { name },
                overlap,
            } => {
                let answer = api
                    .post(&path(&name, "/secret/rotate"), &Rotation::from(overlap))
                    .await?;
                output.show(&answer, || cell(&answer["secret"]))
            }
            Self::SetSecret {
                which: Which { name },
                secret,
                overlap: Overlap { overlap },
            } => {
                let credential = Credential {
                    token: definition::secret_from(secret, "Secret")?.into(),
                    overlap,
                };
                output.show(
                    &api.send(Method::PUT, &path(&name, "/credential"), &credential)
                        .await?,
                    || format!("Set the secret of the source {name}."),
                )
            }
            Self::Log {
                which: Which { name },
                paging,
            } => {
                let columns = [
                    ("AT", "at"),
                    ("ACCOUNTS", "accounts"),
                    ("NEW", "new_transactions"),
                    ("UPDATED", "updated_transactions"),
                    ("DUPLICATE", "duplicate_transactions"),
                ];
                output.list(
                    &api.get(&path(&name, &format!("/log?{}", paging.query())))
                        .await?,
                    &columns,
                    "No batch has come in.",
                )
            }
            Self::Pushes {
                which: Which { name },
                paging,
                filters,
            } => {
                let filters = as_query(&filters.and([])?);
                let columns = [
                    ("ID", "id"),
                    ("RECEIVED", "received_at"),
                    ("PUBLISHED", "published"),
                    ("TOPIC", "topic"),
                ];
                output.list(
                    &api.get(&path(
                        &name,
                        &format!("/pushes?{}&{filters}", paging.query()),
                    ))
                    .await?,
                    &columns,
                    "No push is stored.",
                )
            }
            Self::Purge {
                name,
                state,
                filters,
            } => {
                output.confirm(&filters.purge_question(&state, "messages", &name))?;
                let answer = api
                    .post(
                        &path(&name, "/purge"),
                        &filters.and([("state", Some(&state))])?,
                    )
                    .await?;
                output.show(&answer, || {
                    format!("Discarded {} {state}.", answer["purged"])
                })
            }
            Self::Replay {
                name,
                id,
                state,
                filters,
            } => {
                let fields = filters.and([("id", id.as_deref()), ("state", state.as_deref())])?;
                let spinner = output.progress("Working", None, Unit::Items);
                let answer = api.post(&path(&name, "/replay"), &fields).await;
                spinner.finish_and_clear();
                let answer = answer?;
                output.show(&answer, || {
                    format!(
                        "Publishing {} again.",
                        counted(answer["replayed"].as_u64().unwrap_or(0), "push", "pushes")
                    )
                })
            }
        }
    }
}
