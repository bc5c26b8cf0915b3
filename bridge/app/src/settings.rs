//! Defaults, then the settings file, then `MQHOOK_*` variables. docs/settings.md describes each key.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use etcetera::BaseStrategy;
use figment::{
    Figment,
    error::Kind,
    providers::{Env, Format, Serialized, Toml},
    value::magic::RelativePathBuf,
};
use ipnet::IpNet;
use mqhook_core::{name::Name, secret::Secret, time::Span};
use mqhook_engine::{
    AddressPolicy, BrokerChoice, ExternalBroker, HomeAssistantSettings,
    control::{Declared, Fields},
};
use mqhook_sink::{BrokerAddress, tls};
use mqhook_store::{Quota, Retention};
use serde::Deserialize;

const DEFAULT_FILE: &str = "mqhook.toml";
const PREFIX: &str = "MQHOOK_";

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
    pub broker: Broker,
    pub ingest: Ingest,
    pub admin: Admin,
    pub home_assistant: HomeAssistantSettings,
    outbound: Outbound,
    storage: Storage,
    retention: Keep,
    pub log: Log,
    webhook: Vec<Fields>,
    source: Vec<Fields>,
    user: Vec<Fields>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Broker {
    pub listen: Address,
    pub tls: Option<BrokerTls>,
    allow_anonymous: Option<bool>,
    pub max_connections: NonZeroUsize,
    max_packet_size: ByteSize,
    max_subscriptions: usize,
    max_persistent_sessions: usize,
    pub connect_timeout: Span,
    session_expiry: Span,
    max_session_expiry: Span,

    url: Option<Secret>,
    username: Option<String>,
    password: Option<Secret>,
    password_file: Option<RelativePathBuf>,
    ca_file: Option<RelativePathBuf>,
    client_id: Option<Name>,
    share_group: Option<Name>,
}

impl Default for Broker {
    fn default() -> Self {
        Self {
            listen: Address::loopback(1883),
            tls: None,
            allow_anonymous: None,
            max_connections: const { NonZeroUsize::new(4096).expect("it is not zero") },
            max_packet_size: ByteSize::mib(2),
            max_subscriptions: 10_000,
            max_persistent_sessions: 4096,
            connect_timeout: Span::seconds(10),
            session_expiry: Span::days(7),
            max_session_expiry: Span::days(30),
            url: None,
            username: None,
            password: None,
            password_file: None,
            ca_file: None,
            client_id: None,
            share_group: None,
        }
    }
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BrokerTls {
    pub listen: Address,
    cert: RelativePathBuf,
    key: RelativePathBuf,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ingest {
    pub listen: Address,
    tls: Option<Certificate>,
    pub max_connections: NonZeroUsize,
    pub header_timeout: Span,
    pub body_timeout: Span,
}

impl Default for Ingest {
    fn default() -> Self {
        let max_connections = const { NonZeroUsize::new(1024).expect("it is not zero") };
        Self {
            listen: Address::loopback(8780),
            tls: None,
            max_connections,
            header_timeout: Span::seconds(10),
            body_timeout: Span::seconds(30),
        }
    }
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Certificate {
    cert: RelativePathBuf,
    key: RelativePathBuf,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Admin {
    pub listen: Address,
    pub token: Option<Secret>,
    pub mcp: bool,
}

impl Default for Admin {
    fn default() -> Self {
        Self { listen: Address::loopback(8781), token: None, mcp: false }
    }
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Outbound {
    /// Each item may list several networks, since a variable can only be text.
    #[serde(deserialize_with = "mqhook_engine::one_or_many")]
    allow: Vec<String>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Storage {
    max_size: ByteSize,
    min_free: ByteSize,
}

impl Default for Storage {
    fn default() -> Self {
        Self { max_size: ByteSize::gib(4), min_free: ByteSize::mib(128) }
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

/// Where to listen.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(pub SocketAddr);

impl Address {
    pub fn loopback(port: u16) -> Self {
        Self((Ipv4Addr::LOCALHOST, port).into())
    }

    /// Where a client on this machine finds it.
    pub fn reachable(self) -> SocketAddr {
        match self.0.ip() {
            IpAddr::V4(ip) if ip.is_unspecified() => (Ipv4Addr::LOCALHOST, self.0.port()).into(),
            IpAddr::V6(ip) if ip.is_unspecified() => (Ipv6Addr::LOCALHOST, self.0.port()).into(),
            _ => self.0,
        }
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let address = text.trim().to_socket_addrs().ok().and_then(Iterator::min);
        address.map(Self).ok_or(format!("{text:?} is not an address and port such as \"127.0.0.1:1883\""))
    }
}

impl Settings {
    pub fn load(given_file: Option<&Path>) -> Result<Self> {
        Self::load_ignoring(given_file, vec!["CONFIG".into()])
    }

    /// A variable that held a secret stays set while the process runs, though the file may no longer name it.
    pub fn reload(&self) -> Result<Self> {
        Self::load_ignoring(self.file.as_deref(), self.other_variables.clone())
    }

    fn load_ignoring(given_file: Option<&Path>, mut other_variables: Vec<String>) -> Result<Self> {
        let file = given_file
            .or(Some(Path::new(DEFAULT_FILE)).filter(|file| file.exists()))
            .map(std::path::absolute)
            .transpose()?;
        let mut figment = file.as_ref().map_or_else(Figment::new, |file| Figment::from(Toml::file_exact(file)));
        other_variables.extend(variables_with_secrets(&figment));
        // As text, or figment would read a token such as 0123 as a number.
        for (key, value) in Env::prefixed(PREFIX)
            .ignore(&other_variables.iter().map(String::as_str).collect::<Vec<_>>())
            .split("__")
            .iter()
        {
            figment = figment.merge(Serialized::default(key.as_str(), value));
        }
        let settings = Self {
            file: file.clone(),
            other_variables,
            ..figment.extract_lossy().map_err(|error| describe(error, file.as_deref()))?
        };
        ensure!(
            settings.admin.token.as_ref().is_none_or(|token| token.trimmed().is_some()),
            "admin.token: it is blank; leave it out to have one generated"
        );
        Ok(settings)
    }

    /// Settings with a data directory of their own, and ports from the system.
    pub fn throwaway(data_dir: &Path) -> Self {
        let mut settings = Self { data_dir: Some(data_dir.into()), ..Self::default() };
        [&mut settings.broker.listen, &mut settings.ingest.listen, &mut settings.admin.listen]
            .into_iter()
            .for_each(|listen| listen.0.set_port(0));
        settings.storage.min_free = ByteSize(0);
        settings
    }

    pub fn data_dir(&self) -> Result<PathBuf> {
        if let Some(given) = &self.data_dir {
            return Ok(given.relative());
        }
        let platform = etcetera::choose_base_strategy().context("data_dir: there is no home directory, so set it")?;
        Ok(platform.state_dir().unwrap_or_else(|| platform.data_dir()).join("mqhook"))
    }

    pub fn store_limits(&self) -> (Quota, Retention) {
        let Keep { deliveries, pushes, max_history, dead_letters, dedup } = self.retention;
        let dead_letters = dead_letters.map(|span| span.0);
        (
            Quota { max_size: self.storage.max_size.0, min_free: self.storage.min_free.0 },
            Retention {
                deliveries: deliveries.0,
                pushes: pushes.0,
                max_history: max_history.min(1 << 48),
                dead_letters,
                seen: dedup.0,
            },
        )
    }

    pub fn policy(&self, admin: SocketAddr) -> Result<AddressPolicy> {
        let network = |text: &str| {
            let parsed = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
            parsed
                .map_err(|_| anyhow!("outbound.allow: {text:?} is not an address, or a network such as 192.168.1.0/24"))
        };
        let listed = self.outbound.allow.iter().flat_map(|item| item.split([',', ' '])).filter(|text| !text.is_empty());
        Ok(AddressPolicy { allow: listed.map(network).collect::<Result<_>>()?, admin })
    }

    pub fn declared(&self, policy: &AddressPolicy) -> Result<Declared> {
        let directory = self.file.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        Ok(Declared::read(self.webhook.clone(), self.source.clone(), self.user.clone(), directory, policy)?)
    }

    /// Whether the two differ in something that only a restart applies.
    pub fn needs_restart_for(&self, other: &Self) -> bool {
        *self
            != Self {
                file: self.file.clone(),
                other_variables: self.other_variables.clone(),
                webhook: self.webhook.clone(),
                source: self.source.clone(),
                user: self.user.clone(),
                ..other.clone()
            }
    }
}

impl Broker {
    /// As in Mosquitto, the default depends on where the listener is, not on where the client is.
    pub fn allows_anonymous(&self, listen: SocketAddr) -> bool {
        self.allow_anonymous.unwrap_or(listen.ip().is_loopback())
    }

    /// The external broker, if there is one.
    pub fn external(&self) -> Result<Option<BrokerAddress>> {
        let Some(url) = self.url.as_ref().and_then(Secret::trimmed) else {
            let stray = [
                ("share_group", self.share_group.is_some()),
                ("username", self.username.is_some()),
                ("ca_file", self.ca_file.is_some()),
            ];
            return stray.iter().find(|(_, is_set)| *is_set).map_or(Ok(None), |(key, _)| {
                Err(anyhow!("broker.{key}: it is for an external broker, so set broker.url too"))
            });
        };
        let mut address: BrokerAddress = url.expose().parse().context("broker.url")?;
        let from_file = self
            .password_file
            .as_ref()
            .map(|file| std::fs::read_to_string(file.relative()))
            .transpose()
            .context("broker.password_file")?;
        match (&self.username, from_file.map(|text| text.trim().to_owned().into()).or(self.password.clone())) {
            (Some(username), password) => {
                address = address.with_login(username, password.as_ref().map_or("", Secret::expose))
            }
            (None, password) => ensure!(password.is_none(), "broker.password: it needs broker.username"),
        }
        if let Some(ca_file) = &self.ca_file {
            address = address.with_ca_file(ca_file.relative());
            address.options("").context("broker.ca_file")?;
        }
        Ok(Some(address))
    }

    pub fn choice(&self) -> Result<BrokerChoice> {
        ensure!(
            (ByteSize::kib(1)..=ByteSize::mib(64)).contains(&self.max_packet_size),
            "broker.max_packet_size: it is from 1 KiB to 64 MiB"
        );
        let (max_packet_size, max_session_expiry) = (self.max_packet_size.0 as usize, self.max_session_expiry.0);
        if let Some(address) = self.external()? {
            let (client_id, share_group) = (self.client_id.clone(), self.share_group.clone());
            return Ok(BrokerChoice::External(ExternalBroker {
                address,
                client_id,
                share_group,
                session_expiry: max_session_expiry,
                max_packet_size,
            }));
        }
        let limits = mqhook_broker::Limits {
            max_packet_size,
            max_subscriptions: self.max_subscriptions,
            max_persistent_sessions: self.max_persistent_sessions,
            connect_timeout: self.connect_timeout.0,
            session_expiry: self.session_expiry.0,
            max_session_expiry,
        };
        let mut listeners = [self.listen].into_iter().chain(self.tls.as_ref().map(|tls| tls.listen));
        Ok(BrokerChoice::Embedded {
            limits,
            needs_users: listeners.any(|listen| !listen.0.ip().is_loopback() && !self.allows_anonymous(listen.0)),
        })
    }
}

fn acceptor(cert: &RelativePathBuf, key: &RelativePathBuf) -> Result<tokio_rustls::TlsAcceptor> {
    Ok(std::sync::Arc::new(tls::server_config(tls::Identity { cert: &cert.relative(), key: &key.relative() })?).into())
}

impl Broker {
    pub fn acceptor(&self) -> Result<Option<tokio_rustls::TlsAcceptor>> {
        self.tls.as_ref().map(|tls| acceptor(&tls.cert, &tls.key)).transpose().context("broker.tls")
    }
}

impl Ingest {
    pub fn acceptor(&self) -> Result<Option<tokio_rustls::TlsAcceptor>> {
        self.tls.as_ref().map(|tls| acceptor(&tls.cert, &tls.key)).transpose().context("ingest.tls")
    }
}

/// The `MQHOOK_` variables that the file names as holding a secret, without that prefix.
fn variables_with_secrets(file: &Figment) -> Vec<String> {
    let tables = ["webhook", "source", "user"]
        .into_iter()
        .flat_map(|kind| file.extract_inner::<Vec<Fields>>(kind).unwrap_or_default());
    let named = tables.flatten().filter(|(key, _)| key.ends_with("_env"));
    named.filter_map(|(_, variable)| Some(variable.as_str()?.strip_prefix(PREFIX)?.to_owned())).collect()
}

/// One line that names the key and where it was set. It quotes no line of the file, which may hold a secret.
fn describe(error: figment::Error, file: Option<&Path>) -> anyhow::Error {
    let key = error.path.join(".");
    let variable = format!("{PREFIX}{}", key.replace('.', "__").to_uppercase());
    let set_variable = std::env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .find(|name| *name == variable || name.starts_with(&format!("{variable}__")));
    let place = set_variable.or(file.map(|file| file.display().to_string())).unwrap_or("the settings".into());
    let cause = match &error.kind {
        Kind::UnknownField(_, known) => format!("there is no such setting; the ones here are {}", known.join(", ")),
        Kind::InvalidType(_, expected) if ["webhook", "source", "user"].contains(&key.as_str()) => {
            format!("expected {expected}; write [[{key}]] above each")
        }
        Kind::InvalidType(_, expected) => format!("expected {expected}"),
        Kind::Message(message) => message
            .lines()
            .filter(|line| !line.trim_start_matches(|c: char| c.is_ascii_digit() || c == ' ').starts_with('|'))
            .collect::<Vec<_>>()
            .join(": "),
        other => other.to_string(),
    };
    if key.is_empty() { anyhow!("{place}: {cause}") } else { anyhow!("{key} (in {place}): {cause}") }
}
