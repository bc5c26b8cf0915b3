//! A mistake in the settings, in plain words.

use std::path::Path;

use anyhow::anyhow;
use figment::error::Kind;

use super::variables::PREFIX;

/// One line that names the key and where it was set. It quotes no line of the file, which may hold a secret.
pub fn describe(error: figment::Error, file: Option<&Path>) -> anyhow::Error {
    let key = error.path.join(".");
    let variable = format!("{PREFIX}{}", key.replace('.', "__").to_uppercase());
    let set_variable = std::env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .find(|name| *name == variable || name.starts_with(&format!("{variable}__")));
    let place = set_variable
        .or(file.map(|file| file.display().to_string()))
        .unwrap_or("the settings".into());
    let cause = match &error.kind {
        Kind::UnknownField(_, known) => format!(
            "there is no such setting; the ones here are {}",
            known.join(", ")
        ),
        Kind::InvalidType(_, expected) if ["webhook", "source", "user"].contains(&key.as_str()) => {
            format!("expected {expected}; write [[{key}]] above each")
        }
        Kind::InvalidType(_, expected) => format!("expected {expected}"),
        Kind::Message(message) => message
            .lines()
            .filter(|line| {
                !line
                    .trim_start_matches(|c: char| c.is_ascii_digit() || c == ' ')
                    .starts_with('|')
            })
            .collect::<Vec<_>>()
            .join(": "),
        other => other.to_string(),
    };
    if key.is_empty() {
        anyhow!("{place}: {cause}")
    } else {
        anyhow!("{key} (in {place}): {cause}")
    }
}
