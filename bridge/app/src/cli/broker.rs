//! `mqhook user` and `mqhook session`.

use anyhow::Result;
use clap::Subcommand;
use mqhook_core::topic::Filter;
use mqhook_engine::control::{NewUser, UserName, add_user_offline};
use serde_json::{Value, json};

use super::{
    api::{Api, NotRunning, escaped, query},
    definition::secret_from,
    output::{Output, plain},
};
use crate::{
    server::{open_group_store, open_store},
    settings::Settings,
};

#[derive(Subcommand)]
pub enum UserCommand {
    /// List the users and their rules
    List,
    /// Add a user, or replace one's password and rules. This also works while the server is stopped
    #[command(after_help = "\
Examples:
  mqhook user add homeassistant
  mqhook user add app --write 'notify/#,mutation/#'
  mqhook user add dashboard --read 'zigbee2mqtt/#'
  mqhook user add sensor1 --write 'devices/%u/#' --deny 'devices/+/config'

Without --read and --write, a user may do everything. With either, it may do only what they list.")]
    Add {
        name: UserName,
        /// [default: from a prompt or standard input]
        #[arg(long, allow_hyphen_values = true)]
        password: Option<String>,
        /// The topics that it may receive, or none
        #[arg(long, value_name = "FILTER", value_delimiter = ',')]
        read: Option<Vec<Filter>>,
        /// The topics that it may publish on, or none
        #[arg(long, value_name = "FILTER", value_delimiter = ',')]
        write: Option<Vec<Filter>>,
        /// The topics that it may neither receive nor publish on
        #[arg(long, value_name = "FILTER", value_delimiter = ',')]
        deny: Vec<Filter>,
        /// Give it no password, so that it logs in only with a certificate
        #[arg(long, conflicts_with = "password")]
        certificate_only: bool,
    },
    /// Remove a user, and end its sessions
    Remove { name: String },
}

fn without_none(mut rules: Vec<Filter>) -> Vec<Filter> {
    rules.retain(|rule| &**rule != "none");
    rules
}

fn in_words(rules: &Value) -> String {
    let filters = rules.as_array().into_iter().flatten();
    match filters.filter_map(Value::as_str).collect::<Vec<_>>()[..] {
        [] => "nothing".into(),
        ["#"] => "everything".into(),
        ref some => plain(&some.join(", ")).to_string(),
    }
}

impl UserCommand {
    pub async fn run(self, settings: &Settings, output: Output) -> Result<()> {
        let api = Api::new(settings)?;
        match self {
            Self::List => {
                let columns = [
                    ("NAME", "name"),
                    ("READ", "read"),
                    ("WRITE", "write"),
                    ("DENY", "deny"),
                    ("IN SETTINGS", "declared"),
                ];
                output.list(
                    &api.get("/users").await?,
                    &columns,
                    "There are no users. Add one with `mqhook user add`.",
                )
            }
            Self::Add {
                name,
                password,
                read,
                write,
                deny,
                certificate_only,
            } => {
                let password = (!certificate_only).then(|| secret_from(password, "Password"));
                let user = NewUser {
                    name: name.clone(),
                    password: password.transpose()?.map(Into::into),
                    password_hash: None,
                    deny,
                    read: read.map(without_none),
                    write: write.map(without_none),
                };
                let added = match api.post("/users", &user).await {
                    Err(error) if error.is::<NotRunning>() => {
                        output.remark(&format!(
                            "No server is running, so this goes straight into {}.",
                            settings.data_dir()?.display()
                        ));
                        add_without_server(settings, user).await?
                    }
                    added => added?,
                };
                output.show(&added, || {
                    let read = in_words(&added["read"]);
                    let write = in_words(&added["write"]);
                    let except = match in_words(&added["deny"]).as_str() {
                        "nothing" => String::new(),
                        denied => format!(", except {denied}"),
                    };
                    format!("Saved the user {name}, who may read {read} and write {write}{except}.")
                })
            }
            Self::Remove { name } => {
                output.confirm(&format!("Remove the user {name}, and end its sessions?"))?;
                api.delete(&format!("/users/{}", escaped(&name))).await?;
                output.show(&json!({"removed": name}), || {
                    format!("Removed the user {name}.")
                })
            }
        }
    }
}

#[derive(Subcommand)]
pub enum SessionCommand {
    /// List connected clients, and persistent sessions whose clients are away
    List,
    /// Disconnect a client, and discard its session with all that waits for it
    Remove {
        client_id: String,
        /// Whose session, if several users have this client id. '' is the anonymous client
        #[arg(long)]
        user: Option<String>,
    },
}

impl SessionCommand {
    pub async fn run(self, api: &Api, output: Output) -> Result<()> {
        match self {
            Self::List => {
                let columns = [
                    ("CLIENT ID", "client_id"),
                    ("USER", "user"),
                    ("ONLINE", "online"),
                    ("PERSISTENT", "persistent"),
                    ("QUEUED", "queued"),
                ];
                output.list(
                    &api.get("/sessions").await?,
                    &columns,
                    "There are no sessions.",
                )
            }
            Self::Remove { client_id, user } => {
                output.confirm(&format!(
                    "Discard the session {client_id}, with all that waits for it?"
                ))?;
                api.delete(&format!(
                    "/sessions/{}?{}",
                    escaped(&client_id),
                    query([("user", user)])
                ))
                .await?;
                output.show(&json!({"removed": client_id}), || {
                    format!("Removed the session {}.", plain(&client_id))
                })
            }
        }
    }
}

async fn add_without_server(settings: &Settings, user: NewUser) -> Result<Value> {
    let (store, member) = match settings.postgres()? {
        None => (open_store(settings)?, None),
        Some(address) => {
            let (store, member) = open_group_store(settings, address).await?;
            (store, Some(member))
        }
    };
    let added = add_user_offline(&store, user, settings.broker.certificates_log_in()).await;
    if let Some(member) = member {
        member.leave().await;
    }
    Ok(json!(added?))
}
