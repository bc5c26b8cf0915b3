//! The command line. Apart from `serve`, commands are clients: of the REST API, since sled locks its directory, or of
//! the broker.

mod api;
mod backup;
mod broker;
mod check;
mod definition;
mod delivery;
mod demo;
mod emit;
mod explain;
mod filters;
mod import;
mod man;
mod output;
mod publish;
mod repair;
mod serve;
mod source;
mod status;
mod tail;
mod token;
mod webhook;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

pub use self::output::OutputClosed;
use self::{api::Api, output::Output};
use crate::settings::Settings;

/// A bridge between MQTT and signed webhooks that never loses what it has acknowledged.
#[derive(Parser)]
#[command(
    name = "mqhook",
    version,
    after_help = "\
Examples:
  mqhook demo
  mqhook serve
  mqhook webhook create chores http://127.0.0.1:9000/hook --events 'notify.*'
  mqhook emit notify.job_completed --label 'Empty the dishwasher'"
)]
pub struct Arguments {
    /// The settings file [default: ./mqhook.toml, or else /etc/mqhook/mqhook.toml, if there is one]
    #[arg(
        long,
        global = true,
        env = "MQHOOK_CONFIG",
        value_name = "FILE",
        display_order = 900
    )]
    config: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true, display_order = 901)]
    json: bool,
    /// Do not ask before deleting or discarding. Only a terminal is ever asked
    #[arg(short, long, global = true, display_order = 902)]
    yes: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker, the ingest port and the admin port
    Serve,
    /// Send an event out and a batch in, on free ports and with throwaway data
    Demo,
    /// Say whether anything is wrong. Fails if mqhook is not ready
    Status,
    /// Check the settings, and change nothing
    Check,
    /// Publish an event, and wait until the broker confirms it
    Emit(emit::Emit),
    /// Publish a message on any topic, and wait until it is on disk
    Publish(publish::Publish),
    /// Show events and pushes as they happen
    Tail(tail::Tail),
    /// Show what each webhook would do with a message, and send nothing
    Explain(explain::Explain),
    /// Where events go
    #[command(subcommand)]
    Webhook(Box<webhook::Command>),
    /// What became of each event
    #[command(subcommand)]
    Delivery(Box<delivery::Command>),
    /// Where pushes come in
    #[command(subcommand)]
    Source(Box<source::Command>),
    /// Who may connect to the embedded broker
    #[command(subcommand)]
    User(broker::UserCommand),
    /// The embedded broker's clients, and what waits for them
    #[command(subcommand)]
    Session(broker::SessionCommand),
    /// Who may use the admin port, and for what
    #[command(subcommand)]
    Token(token::Command),
    /// Print the settings that replace another broker's
    #[command(subcommand)]
    Import(import::Command),
    /// Save all that a running server has stored, secrets included
    Backup {
        /// Where to write it, or - for standard output [default: mqhook-<time>.jsonl]
        file: Option<PathBuf>,
    },
    /// Fill an empty data directory from a backup, while the server is stopped
    Restore {
        /// The backup, or - for standard input
        file: PathBuf,
    },
    /// Check the store for damage, while the server is stopped. Fails if there is any
    Verify,
    /// Salvage all that can be read of a damaged store, and keep the original
    Repair,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a directory
    Man {
        /// Such as /usr/local/share/man/man1
        directory: PathBuf,
    },
}

impl Arguments {
    pub fn output(&self) -> Output {
        Output {
            json: self.json,
            yes: self.yes,
        }
    }
}

pub async fn run(arguments: Arguments) -> Result<ExitCode> {
    let (output, config) = (arguments.output(), arguments.config.as_deref());
    let settings = || Settings::load(config);
    let api = || Api::new(&settings()?);
    match arguments.command {
        Command::Serve => serve::serve(settings()?, output).await?,
        Command::Demo => demo::run(output).await?,
        Command::Status => return status::show(&api()?, output).await,
        Command::Check => check::check(&settings()?, output)?,
        Command::Emit(emit) => emit.run(&settings()?, output).await?,
        Command::Publish(publish) => publish.run(&api()?, output).await?,
        Command::Tail(tail) => tail.run(&settings()?, output).await?,
        Command::Explain(explain) => explain.run(&api()?, output).await?,
        Command::Webhook(command) => return command.run(&api()?, output).await,
        Command::Delivery(command) => command.run(&api()?, output).await?,
        Command::Source(command) => command.run(&api()?, output).await?,
        Command::User(command) => command.run(&settings()?, output).await?,
        Command::Session(command) => command.run(&api()?, output).await?,
        Command::Token(command) => command.run(&api()?, output).await?,
        Command::Import(command) => command.run(output)?,
        Command::Backup { file } => backup::save(&api()?, file, output).await?,
        Command::Restore { file } => backup::restore(&settings()?, &file, output)?,
        Command::Verify => return repair::verify(&settings()?, output),
        Command::Repair => repair::repair(&settings()?, output)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "mqhook", &mut script);
            output::write(&script)?;
        }
        Command::Man { directory } => man::write(Arguments::command(), &directory, output)?,
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_are_consistent() {
        Arguments::command().debug_assert();
    }
}
