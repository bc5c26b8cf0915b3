//! `mqhook man`: a manual page for each command, from the same definitions as `--help`.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use clap::Command;
use rustix::fs::Mode;
use serde_json::json;

use super::output::Output;

pub fn write(command: Command, directory: &Path, output: Output) -> Result<()> {
    // Unlike mqhook's other files, these are for everyone to read.
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    let shown = directory.display().to_string();
    fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(command, directory))
        .with_context(|| format!("cannot write into {shown}"))?;
    output.show(&json!({"directory": shown}), || format!("Wrote the manual pages into {shown}."))
}
