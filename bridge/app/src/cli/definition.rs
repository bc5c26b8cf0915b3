//! Arguments that several commands share.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use clap::{Args, builder::PossibleValuesParser};
use mqhook_core::time::{Span, UnixMillis};
use mqhook_engine::control::{Fields, Rotation};
use serde::Serialize;
use serde_json::Value;

pub fn one_of(choices: &'static [String]) -> PossibleValuesParser {
    PossibleValuesParser::new(choices.iter().map(String::as_str))
}

/// The options that were given, as the API's fields. Each of `unset` becomes null, which restores its default.
pub fn fields(options: &impl Serialize, unset: &[String]) -> Result<Fields> {
    let mut fields: Fields = serde_json::from_value(serde_json::to_value(options)?)?;
    fields.retain(|_, value| !value.is_null());
    if let Some(secret) = fields.get_mut("secret") {
        *secret = secret_from(secret.as_str().map(String::from), "Secret")?.into();
    }
    fields.extend(
        unset
            .iter()
            .map(|field| (field.replace('-', "_"), Value::Null)),
    );
    Ok(fields)
}

/// The secret that was given, or for `-` or none, one from a prompt or standard input. Other users of a machine can see
/// a command's arguments.
pub fn secret_from(given: Option<String>, prompt: &str) -> Result<String> {
    match given.filter(|given| given != "-") {
        Some(given) => Ok(given),
        None if io::stdin().is_terminal() => Ok(rpassword::prompt_password(format!("{prompt}: "))?),
        None => Ok(io::read_to_string(io::stdin())
            .context("cannot read standard input")?
            .trim_end_matches(['\r', '\n'])
            .into()),
    }
}

/// A time, or a duration that means so long ago.
pub fn since(text: &str) -> Result<UnixMillis, String> {
    UnixMillis::from_time_or_age(text, mqhook_engine::now())
}

#[derive(Args)]
pub struct Overlap {
    /// Keep the old secret working for this long, such as 24h
    #[arg(long, value_name = "DURATION")]
    pub overlap: Option<Span>,
}

impl From<Overlap> for Rotation {
    fn from(Overlap { overlap }: Overlap) -> Self {
        Self {
            overlap,
            secret: None,
        }
    }
}

#[derive(Args)]
pub struct Paging {
    /// How many to show, newest first
    #[arg(long, default_value_t = 25)]
    limit: usize,
    /// Where the last page ended
    #[arg(long)]
    cursor: Option<String>,
}

impl Paging {
    pub fn query(self) -> String {
        super::api::query([
            ("limit", Some(self.limit.to_string())),
            ("cursor", self.cursor),
        ])
    }
}
