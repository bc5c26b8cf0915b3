//! Reads a signature, and what it covers beside the body, from a request's head.

use base64::{Engine, engine::general_purpose::STANDARD};

use super::{
    error::Refusal,
    formula::{Encoding, Formula, TimeFormat},
    head::Head,
};
use crate::time::{UnixMillis, parse_instant};

const DEFAULT_TOLERANCE_S: u32 = 300;

pub struct Signature<'a> {
    pub formula: &'a Formula,
    /// One match is enough.
    pub candidates: Vec<Vec<u8>>,
    /// As it was sent, since that is what is signed.
    timestamp: &'a str,
    signed_at: Option<u64>,
    pub id: Option<&'a str>,
}

impl<'a> Signature<'a> {
    /// `header` is the value of the formula's signature header.
    pub fn read(
        formula: &'a Formula,
        header: &'a str,
        head: &'a impl Head,
        now: UnixMillis,
    ) -> Result<Self, Refusal> {
        // No header holds a line break, so without a separator there is one item.
        let separator = formula.separator.as_deref().unwrap_or("\n");
        let items = || header.split(separator).map(str::trim);

        let place = formula
            .timestamp
            .as_deref()
            .and_then(|place| place.split_once(':'));
        let timestamp = match place {
            Some(("header", name)) => {
                let value = head
                    .header(name)
                    .ok_or_else(|| Refusal::missing_header(name))?;
                Some(value.trim())
            }
            Some((_, prefix)) => {
                let item = items().find_map(|item| item.strip_prefix(prefix));
                Some(item.ok_or_else(|| Refusal::Missing(format!("{prefix} item")))?)
            }
            None => None,
        };
        let signed_at = timestamp
            .map(|text| fresh_time(text, formula, now))
            .transpose()?;

        let id_header = formula.id_header.as_deref();
        let id = id_header
            .and_then(|name| head.header(name))
            .filter(|id| !id.is_empty());
        if id.is_none() && formula.signed.contains("{id}") {
            return Err(Refusal::missing_header(id_header.unwrap_or_default()));
        }

        let decode = |item: &str| match formula.encoding {
            Encoding::Hex => {
                let mut bytes = vec![0; item.len() / 2];
                hex::decode_to_slice(item, &mut bytes).ok().map(|()| bytes)
            }
            Encoding::Base64 => STANDARD.decode(item).ok(),
        };
        let candidates = items().filter_map(|item| decode(item.strip_prefix(&formula.prefix)?));
        Ok(Self {
            formula,
            candidates: candidates.collect(),
            timestamp: timestamp.unwrap_or_default(),
            signed_at,
            id,
        })
    }

    /// The pieces of the signed text, in order.
    pub fn signed_parts<'b>(&'b self, body: &'b [u8]) -> impl Iterator<Item = &'b [u8]> {
        // Every second piece of the formula was in braces.
        let pieces = self.formula.signed.split(['{', '}']).enumerate();
        pieces.map(move |(index, piece)| match piece {
            _ if index % 2 == 0 => piece.as_bytes(),
            "ts" => self.timestamp.as_bytes(),
            "id" => self.id.unwrap_or_default().as_bytes(),
            _ => body,
        })
    }

    /// The Unix second in the signature, and how far from now it may be.
    pub fn signed_time(&self) -> Option<(u64, u64)> {
        Some((self.signed_at?, tolerance(self.formula)))
    }
}

fn tolerance(formula: &Formula) -> u64 {
    formula.tolerance_s.unwrap_or(DEFAULT_TOLERANCE_S).into()
}

fn fresh_time(text: &str, formula: &Formula, now: UnixMillis) -> Result<u64, Refusal> {
    let seconds = match formula.timestamp_format.unwrap_or(TimeFormat::Unix) {
        TimeFormat::Unix => text.parse().ok(),
        TimeFormat::UnixMs => text.parse().ok().map(|millis| UnixMillis(millis).seconds()),
        TimeFormat::Rfc3339 => {
            parse_instant(text).and_then(|time| time.as_second().try_into().ok())
        }
    };
    let seconds: u64 = seconds.ok_or(Refusal::UnreadableTimestamp)?;
    match seconds.checked_signed_diff(now.seconds()) {
        Some(skew) if skew.unsigned_abs() <= tolerance(formula) => Ok(seconds),
        skew => Err(Refusal::ClockSkew(skew.unwrap_or(i64::MAX))),
    }
}
