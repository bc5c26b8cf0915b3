//! The admin token: the one in the settings, or the one generated into the data directory.

use std::{
    fs,
    io::{ErrorKind, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, anyhow};
use mqhook_core::secret::Secret;

use crate::settings::Settings;

pub fn path(settings: &Settings) -> Result<PathBuf> {
    Ok(settings.data_dir()?.join("admin.token"))
}

/// `None` if there is none yet.
pub fn read(settings: &Settings) -> Result<Option<Secret>> {
    if let Some(token) = &settings.admin.token {
        return Ok(token.trimmed());
    }
    let path = path(settings)?;
    match fs::read_to_string(&path) {
        Ok(text) => Ok(Secret::from(text).trimmed()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(anyhow!(
            "cannot read {} ({error}); run this as the server's user, or set MQHOOK_ADMIN__TOKEN",
            path.display()
        )),
    }
}

/// The caller has locked the data directory.
pub fn read_or_generate(settings: &Settings) -> Result<Secret> {
    if let Some(token) = read(settings)? {
        return Ok(token);
    }
    // Letters and digits only, so that it can be pasted anywhere.
    let random = mqhook_engine::new_secret()
        .expose()
        .trim_start_matches("whsec_")
        .replace(['+', '/', '='], "");
    let token = format!("mqhook_{random}").into();
    write(settings, &token).map(|()| token)
}

pub fn write(settings: &Settings, token: &Secret) -> Result<()> {
    let path = path(settings)?;
    let write = || -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(settings.data_dir()?)?;
        writeln!(file, "{}", token.expose())?;
        file.as_file().sync_all()?;
        Ok(file.persist(&path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
