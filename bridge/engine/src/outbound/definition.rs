//! A webhook as its admin writes it, and as it is stored.

use std::{collections::BTreeMap, path::PathBuf};

use mqhook_core::{
    availability::Schedule,
    event::Pattern,
    name::Name,
    signature::Scheme,
    time::{Span, UnixMillis},
    topic::Filter,
};
use mqhook_store::{Document, QueueId};
use serde::{Deserialize, Serialize};

use super::preset::Preset;
use crate::fields::{Rate, Secrets, Text, one_or_many};

/// The fields of a webhook, apart from its secret. docs/webhooks.md describes them.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookFields {
    pub name: Name,
    pub url: String,
    #[serde(default, deserialize_with = "one_or_many")]
    pub events: Vec<Pattern>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub topics: Vec<Filter>,
    #[serde(default)]
    pub scheme: Scheme,
    #[serde(default = "default_timeout")]
    pub timeout: Span,
    #[serde(default)]
    pub retry: Schedule,

    #[serde(default)]
    pub headers: BTreeMap<String, Text>,
    #[serde(default)]
    pub method: Method,
    /// Statuses that count as success, beside 2xx.
    #[serde(default, deserialize_with = "one_or_many")]
    pub success: Vec<u16>,
    pub ca_file: Option<PathBuf>,
    pub client_cert: Option<PathBuf>,
    pub client_key: Option<PathBuf>,

    #[serde(default = "default_concurrency")]
    pub concurrency: usize,
    #[serde(default)]
    pub ordered: bool,
    pub rate_limit: Option<Rate>,
    pub max_age: Option<Span>,
    #[serde(default)]
    pub paused: bool,

    pub when: Option<String>,
    pub on_change: Option<String>,
    pub once_per: Option<String>,
    pub cooldown: Option<Span>,
    pub cooldown_per: Option<String>,
    pub body: Option<String>,
    pub preset: Option<Preset>,
}

fn default_timeout() -> Span {
    Span::seconds(5)
}

fn default_concurrency() -> usize {
    32
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    #[default]
    #[serde(alias = "post")]
    Post,
    #[serde(alias = "put")]
    Put,
    #[serde(alias = "patch")]
    Patch,
    #[serde(alias = "delete")]
    Delete,
    /// Sends no body.
    #[serde(alias = "get")]
    Get,
}

impl From<Method> for http::Method {
    fn from(method: Method) -> Self {
        match method {
            Method::Post => Self::POST,
            Method::Put => Self::PUT,
            Method::Patch => Self::PATCH,
            Method::Delete => Self::DELETE,
            Method::Get => Self::GET,
        }
    }
}

impl WebhookFields {
    pub(super) fn check_ranges(&self) -> Result<(), &'static str> {
        if !(1..=1024).contains(&self.concurrency) {
            Err("concurrency: it is from 1 to 1024")
        } else if self.timeout.0.is_zero() || self.timeout > Span::seconds(600) {
            Err("timeout: it is from 1ms to 10m")
        } else if self.retry.0.len() > 100 {
            Err("retry: it has at most 100 waits")
        } else if self.success.iter().any(|status| !(200..600).contains(status)) {
            Err("success: a status is from 200 to 599")
        } else if self.max_age.is_some_and(|age| age.0.is_zero()) {
            Err("max_age: with zero, nothing would be sent; leave it out for no limit")
        } else if self.client_cert.is_some() != self.client_key.is_some() {
            Err("client_cert and client_key: give both or neither")
        } else if self.cooldown_per.is_some() && self.cooldown.is_none() {
            Err("cooldown_per: it needs a cooldown")
        } else if self.method == Method::Get && (self.body.is_some() || self.preset.is_some()) {
            Err("method: a GET has no body, so it takes neither body nor preset")
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredWebhook {
    pub fields: WebhookFields,
    pub secrets: Secrets,
    pub queue: QueueId,
    /// Whether it comes from the settings file.
    pub declared: bool,
    pub created_at: UnixMillis,
}

impl Document for StoredWebhook {
    const KIND: &str = "webhook";
}
