//! Defaults, then the settings file, then `MQHOOK_*` variables. docs/settings.md describes each key.

mod address;
mod admin_url;
mod broker;
mod kubernetes;
mod mistake;
mod ports;
mod tls;
mod variables;

use std::{
    fs::File,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use etcetera::BaseStrategy;
use figment::{
    Figment,
    providers::{Env, Format, Serialized, Toml},
    value::magic::RelativePathBuf,
};
use mqhook_core::{secret::Secret, time::Span};
use mqhook_engine::{
    AddressPolicy, TimeZone,
    control::{Declared, Fields, Tables},
};
use mqhook_home_assistant::HomeAssistantSettings;
use mqhook_store::{Quota, Retention};
use serde::Deserialize;

pub use self::{
    address::Address,
    admin_url::AdminUrl,
    broker::{BrokerPort, Transport},
    tls::{Certificate, PortTls},
};
use self::{
    broker::Broker,
    mistake::describe,
    ports::{Admin, Ingest},
    variables::{PREFIX, items},
};

const DEFAULT_FILE: &str = "mqhook.toml";
/// The settings of the system's service, so that the CLI finds that service from any directory.
const SYSTEM_FILE: &str = "/etc/mqhook/mqhook.toml";

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The settings file, if there is one.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    /// The `MQHOOK_` variables that are no settings, without that prefix.
    #[serde(skip)]
    other_variables: Vec<String>,
    data_dir: Option<RelativePathBuf>,
    timezone: Option<String>,
    pub broker: Broker,
    pub ingest: Ingest,
    pub admin: Admin,
    pub home_assistant: HomeAssistantSettings,
    outbound: Outbound,
    storage: Storage,
    retention: Keep,
    pub log: Log,
    secrets: Fields,
    acl: Fields,
    webhook: Vec<Fields>,
    source: Vec<Fields>,
    user: Vec<Fields>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Outbound {
    #[serde(deserialize_with = "mqhook_engine::one_or_many")]
    allow: Vec<String>,
    /// Its URL may hold a password.
    proxy: Option<Secret>,
    http2: bool,
}

impl Default for Outbound {
    fn default() -> Self {
        Self {
            allow: Vec::new(),
            proxy: None,
            http2: true,
        }
    }
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Storage {
    max_size: ByteSize,
    min_free: ByteSize,
    /// Its URL may hold a password.
    postgres: Option<Secret>,
}

impl Default for Storage {
    fn default() -> Self {
        Self {
            max_size: ByteSize::gib(4),
            min_free: ByteSize::mib(128),
            postgres: None,
        }
    }
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Keep {
    deliveries: Span,
    pushes: Span,
    max_history: u64,
    dead_letters: Option<Span>,
    dedup: Span,
}

impl Default for Keep {
    fn default() -> Self {
        Self {
            deliveries: Span::days(7),
            pushes: Span::days(30),
            max_history: 100_000,
            dead_letters: None,
            dedup: Span::days(90),
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub level: LogLevel,
    pub format: LogFormat,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

impl Settings {
    pub fn load(given_file: Option<&Path>) -> Result<Self> {
        let mut other_variables = vec!["CONFIG".into()];
        for (name, value) in Env::prefixed(PREFIX).lowercase(false).iter() {
            if kubernetes::is_service_link(name.as_str(), &value) {
                other_variables.push(name.to_string());
            }
        }
        Self::load_ignoring(given_file, other_variables)
    }

    /// A variable that held a secret stays set while the process runs, though the file may no longer name it.
    pub fn reload(&self) -> Result<Self> {
        Self::load_ignoring(self.file.as_deref(), self.other_variables.clone())
    }

    fn load_ignoring(given_file: Option<&Path>, mut other_variables: Vec<String>) -> Result<Self> {
        let file = given_file
            .or(Some(Path::new(DEFAULT_FILE)).filter(|file| file.exists()))
            // Whoever may not read it is no admin of that service, and gets the defaults.
            .or_else(|| {
                File::open(SYSTEM_FILE)
                    .is_ok()
                    .then_some(Path::new(SYSTEM_FILE))
            })
            .map(std::path::absolute)
            .transpose()?;
        if let Some(file) = &file {
            ensure!(
                file.try_exists().unwrap_or(true),
                "{} is missing",
                file.display()
            );
        }
        let mut figment = file.as_ref().map_or_else(Figment::new, |file| {
            Figment::from(Toml::file(file).search(false))
        });
        other_variables.extend(variables_with_secrets(&figment));
        // As text, or figment would read a token such as 0123 as a number.
        for (key, value) in Env::prefixed(PREFIX)
            .ignore(
                &other_variables
                    .iter()
                    .map(String::as_str)
                    .collect::<Vec<_>>(),
            )
            .split("__")
            .iter()
        {
            figment = figment.merge(Serialized::default(key.as_str(), value));
        }
        let settings = Self {
            file: file.clone(),
            other_variables,
            ..figment
                .extract_lossy()
                .map_err(|error| describe(error, file.as_deref()))?
        };
        ensure!(
            settings
                .admin
                .token
                .as_ref()
                .is_none_or(|token| token.trimmed().is_some()),
            "admin.token: it is blank; leave it out to have one generated"
        );
        Ok(settings)
    }

    /// Settings with a data directory of their own, and ports from the system.
    pub fn throwaway(data_dir: &Path) -> Self {
        let mut settings = Self {
            data_dir: Some(data_dir.into()),
            ..Self::default()
        };
        for listen in [
            &mut settings.broker.listen,
            &mut settings.ingest.listen,
            &mut settings.admin.listen,
        ] {
            listen.0.set_port(0);
        }
        settings.storage.min_free = ByteSize(0);
        settings
    }

    pub fn data_dir(&self) -> Result<PathBuf> {
        if let Some(given) = &self.data_dir {
            return Ok(given.relative());
        }
        let platform = etcetera::choose_base_strategy()
            .context("data_dir: there is no home directory, so set it")?;
        Ok(platform
            .state_dir()
            .unwrap_or_else(|| platform.data_dir())
            .join("mqhook"))
    }

    pub fn time_zone(&self) -> Result<TimeZone> {
        let Some(name) = &self.timezone else {
            return Ok(TimeZone::system());
        };
        TimeZone::get(name.trim()).map_err(|_| {
            anyhow!("timezone: {name:?} is not in this system's tzdata; write a name such as \"Europe/Berlin\"")
        })
    }

    pub fn store_limits(&self) -> (Quota, Retention) {
        let Keep {
            deliveries,
            pushes,
            max_history,
            dead_letters,
            dedup,
        } = self.retention;
        let dead_letters = dead_letters.map(|span| span.0);
        (
            Quota {
                max_size: self.storage.max_size.0,
                min_free: self.storage.min_free.0,
            },
            Retention {
                deliveries: deliveries.0,
                pushes: pushes.0,
                max_history: max_history.min(1 << 48),
                dead_letters,
                seen: dedup.0,
            },
        )
    }

    /// The database of the failover group, if this node is in one. A blank URL counts as none.
    pub fn postgres(&self) -> Result<Option<mqhook_failover::Address>> {
        let url = self.storage.postgres.as_ref().and_then(Secret::trimmed);
        let address = url.map(|url| mqhook_failover::Address::parse(url.expose()));
        address
            .transpose()
            .map_err(|cause| anyhow!("storage.postgres: {cause}"))
    }

    pub fn policy(&self, admin: SocketAddr) -> Result<AddressPolicy> {
        let mut policy = AddressPolicy::new(admin);
        for item in items(&self.outbound.allow) {
            policy
                .allow(item)
                .map_err(|cause| anyhow!("outbound.allow: {cause}"))?;
        }
        if let Some(url) = self.outbound.proxy.as_ref().and_then(Secret::trimmed) {
            policy
                .use_proxy(url.expose())
                .map_err(|cause| anyhow!("outbound.proxy: {cause}"))?;
        }
        policy.offers_http2 = self.outbound.http2;
        Ok(policy)
    }

    pub fn declared(&self, policy: &AddressPolicy) -> Result<Declared> {
        let Some(directory) = self.file.as_deref().and_then(Path::parent) else {
            return Ok(Declared::without_file());
        };
        let tables = Tables {
            webhooks: self.webhook.clone(),
            sources: self.source.clone(),
            users: self.user.clone(),
            acl: self.acl.clone(),
            secrets: self.secrets.clone(),
        };
        Ok(Declared::read(
            tables,
            self.broker.certificates_log_in(),
            directory,
            policy,
        )?)
    }

    /// Takes from `new` what a reload applies, and warns if that is not all that has changed.
    pub fn with_reloadable_parts_of(&self, new: Self) -> Self {
        let reloaded = Self {
            file: new.file.clone(),
            other_variables: new.other_variables.clone(),
            secrets: new.secrets.clone(),
            acl: new.acl.clone(),
            webhook: new.webhook.clone(),
            source: new.source.clone(),
            user: new.user.clone(),
            ..self.clone()
        };
        if reloaded != new {
            tracing::warn!(
                "only webhooks, sources, users, rules and secrets are reloaded; the other changes need a restart"
            );
        }
        reloaded
    }
}

/// The `MQHOOK_` variables that the file names as holding a secret, without that prefix.
fn variables_with_secrets(file: &Figment) -> Vec<String> {
    let tables = ["webhook", "source", "user"]
        .into_iter()
        .flat_map(|kind| file.extract_inner::<Vec<Fields>>(kind).unwrap_or_default());
    let named = tables
        .flatten()
        .filter_map(|(key, value)| match key.as_str() {
            "oauth2" => value.get("client_secret_env").cloned(),
            _ => key.ends_with("_env").then_some(value),
        });
    let secrets = file.extract_inner::<Fields>("secrets").unwrap_or_default();
    named
        .chain(
            secrets
                .values()
                .filter_map(|origin| origin.get("env").cloned()),
        )
        .filter_map(|variable| Some(variable.as_str()?.strip_prefix(PREFIX)?.to_owned()))
        .collect()
}
