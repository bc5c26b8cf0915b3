//! The options that select deliveries and stored pushes.

use anyhow::Result;
use clap::Args;
use mqhook_core::time::UnixMillis;
use mqhook_engine::control::Fields;
use serde::Serialize;

use super::{api::escaped, definition};

#[derive(Args, Default, PartialEq, Serialize)]
pub struct Filters {
    /// Only those with this Webhook-Id, or pushes with this id in their payload
    #[arg(long, value_name = "ID", help_heading = "Filters")]
    event_id: Option<String>,
    /// Only those whose topic matches this MQTT filter
    #[arg(long, value_name = "FILTER", help_heading = "Filters")]
    topic: Option<String>,
    /// Only those received since this time, or so long ago
    #[arg(long, value_name = "TIME", value_parser = definition::since, help_heading = "Filters")]
    since: Option<UnixMillis>,
    /// Only those received before this time, or so long ago
    #[arg(long, value_name = "TIME", value_parser = definition::since, help_heading = "Filters")]
    until: Option<UnixMillis>,
    /// Only those whose last attempt had this HTTP status, such as 503 or 5xx
    #[arg(long, help_heading = "Filters")]
    status: Option<String>,
    /// Only those with this text in their payload. Letter case counts
    #[arg(
        long,
        short = 'q',
        allow_hyphen_values = true,
        help_heading = "Filters"
    )]
    #[serde(rename = "q")]
    text: Option<String>,
}

impl Filters {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// What to ask before a purge of the `items` in `state` that the webhook or source `owner` has.
    pub fn purge_question(&self, state: &str, items: &str, owner: &str) -> String {
        let which = if self.is_empty() {
            "all"
        } else {
            "the matching"
        };
        format!("Discard {which} {state} {items} of {owner}?")
    }

    /// These filters and those of `others` that have a value, as the API's fields.
    pub fn and<const N: usize>(&self, others: [(&str, Option<&str>); N]) -> Result<Fields> {
        let mut fields = definition::fields(self, &[])?;
        for (key, value) in others {
            fields.extend(value.map(|value| (key.into(), value.into())));
        }
        Ok(fields)
    }
}

/// The same fields as a URL's query.
pub fn as_query(fields: &Fields) -> String {
    let parameters = fields.iter().map(|(key, value)| {
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), String::from);
        format!("{key}={}", escaped(&text))
    });
    Vec::from_iter(parameters).join("&")
}
