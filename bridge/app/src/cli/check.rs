//! `mqhook check`.

use anyhow::{Context, Result};
use mqhook_engine::{BrokerChoice, control::Declared};
use serde_json::json;

use super::output::{Output, counted};
use crate::settings::Settings;

/// Fails at what would keep the server from starting, as far as the settings show it.
pub fn validate(settings: &Settings) -> Result<Declared> {
    settings.data_dir()?;
    settings.time_zone()?;
    settings.ingest.trusted_proxies()?;
    let of_broker = settings.broker.ports()?.into_iter().map(|port| port.tls);
    let of_http = [
        ("ingest.tls", &settings.ingest.tls),
        ("admin.tls", &settings.admin.tls),
    ];
    let of_http = of_http.map(|(table, files)| Some((table, files.clone()?.into())));
    for (table, tls) in of_broker.chain(of_http).flatten() {
        tls.acceptor().context(table)?;
    }
    settings.postgres()?;
    settings.broker.choice()?;
    settings.declared(&settings.policy(settings.admin.listen.0)?)
}

pub fn check(settings: &Settings, output: Output) -> Result<()> {
    let declared = validate(settings)?;
    let [webhooks, sources, users] = declared.counts().map(|count| count as u64);
    declared.refuse_mistakes()?;
    if matches!(
        settings.broker.choice()?,
        BrokerChoice::Embedded {
            needs_users: true,
            ..
        }
    ) && users == 0
    {
        output.remark(
            "The broker listens beyond this machine, so it starts only once it has a user: `mqhook user add NAME`.",
        );
    }
    let file = settings
        .file
        .as_ref()
        .map(|file| file.display().to_string());
    output.show(&json!({"ok": true, "file": file, "webhooks": webhooks, "sources": sources, "users": users}), || {
        match &file {
            Some(file) => format!(
                "{file} is valid: {}, {} and {}.",
                counted(webhooks, "webhook", "webhooks"),
                counted(sources, "source", "sources"),
                counted(users, "user", "users")
            ),
            None => "There is no settings file. The defaults and variables are valid.".into(),
        }
    })
}
