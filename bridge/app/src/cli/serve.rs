//! `mqhook serve`.

use std::{
    io::{self, IsTerminal},
    os::unix::process::CommandExt,
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use mqhook_failover::{Address, Member};
use serde_json::json;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::timeout,
};
use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt};

use super::{
    check::validate,
    output::{Output, table},
};
use crate::{
    server::{Base, Server, Standby},
    settings::{Log, LogFormat, LogLevel, Settings},
    token,
};

/// At shutdown, how long PostgreSQL gets to release the lease. Otherwise the lease runs out.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hang_up: Signal,
}

enum Request {
    Reload,
    Stop,
}

impl Signals {
    fn new() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hang_up: signal(SignalKind::hangup())?,
        })
    }

    async fn next(&mut self) -> Request {
        tokio::select! {
            _ = self.hang_up.recv() => Request::Reload,
            _ = self.terminate.recv() => Request::Stop,
            _ = self.interrupt.recv() => Request::Stop,
        }
    }
}

pub async fn serve(settings: Settings, output: Output) -> Result<()> {
    start_logging(settings.log, output);
    let mut signals = Signals::new()?;
    if let Some(address) = settings.postgres()? {
        return serve_in_group(settings, address, &mut signals, output).await;
    }
    let server = Server::start(&settings, || Base::open(&settings)).await?;
    run_until_stopped(&server, &settings, &mut signals, output).await?;
    server.shut_down().await
}

async fn run_until_stopped(
    server: &Server,
    settings: &Settings,
    signals: &mut Signals,
    output: Output,
) -> Result<()> {
    // The server goes on even if nobody reads this.
    announce(server, settings, output).ok();
    loop {
        tokio::select! {
            failure = server.supervisor.failure() => bail!(failure),
            request = signals.next() => match request {
                Request::Reload => reload(server, settings).await,
                Request::Stop => break,
            },
        }
    }
    tracing::info!("shutting down");
    Ok(())
}

async fn serve_in_group(
    mut settings: Settings,
    address: Address,
    signals: &mut Signals,
    output: Output,
) -> Result<()> {
    // A mistake must show now, and not when this node is needed.
    validate(&settings)?;
    let standby = Standby::start(&settings, address)?;
    let member = standby.member.clone();
    let outcome = match stand_by(standby, &mut settings, signals, output).await {
        Ok(Some(base)) => be_active(&member, base, &settings, signals, output).await,
        not_promoted => not_promoted.map(drop),
    };
    timeout(LEAVE_TIMEOUT, member.leave()).await.ok();
    outcome
}

/// Waits until this node takes over. `None` if it is asked to stop first.
async fn stand_by(
    mut standby: Standby,
    settings: &mut Settings,
    signals: &mut Signals,
    output: Output,
) -> Result<Option<Base>> {
    let member = standby.member.clone();
    let mut is_announced = false;
    loop {
        tokio::select! {
            biased;
            base = standby.promoted(settings) => return base.map(Some),
            request = signals.next() => match request {
                Request::Reload => reload_standby(&standby, settings),
                Request::Stop => return Ok(None),
            },
            () = member.standing_by(), if !is_announced => {
                is_announced = true;
                announce_standby(&standby, settings, output).ok();
            }
        }
    }
}

/// A node that loses its lease starts its program again in the same process. That ends every connection and every
/// attempt at once, as a crash would, and the node comes back as a standby.
async fn be_active(
    member: &Member,
    base: Base,
    settings: &Settings,
    signals: &mut Signals,
    output: Output,
) -> Result<()> {
    tracing::info!("this node is now the active one");
    let serving = async {
        let server = Server::start(settings, || Ok(base)).await?;
        run_until_stopped(&server, settings, signals, output).await?;
        Ok::<_, anyhow::Error>(server)
    };
    let cause = tokio::select! {
        biased;
        cause = member.deposed() => cause,
        stopped = serving => match stopped {
            Ok(server) => return server.shut_down().await,
            // A commit fails too once the lease has run out, maybe before the member has noticed.
            Err(_) if member.has_lost_lease() => member.deposed().await,
            Err(error) => return Err(error),
        },
    };
    tracing::error!(cause = ?cause, "this node is no longer the active one, and starts again as a standby");
    let mut arguments = std::env::args_os();
    let program = arguments.next().unwrap_or_default();
    Err(Command::new(program).args(arguments).exec()).context("cannot start again as a standby")
}

fn start_logging(log: Log, output: Output) {
    let level = match log.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    let lines = fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .with_ansi(io::stderr().is_terminal())
        .log_internal_errors(false);
    let lines = if output.json || log.format == LogFormat::Json {
        lines.json().flatten_event(true).boxed()
    } else {
        lines.boxed()
    };
    // Only our own lines. Those of libraries can quote payloads and URLs.
    tracing::subscriber::set_global_default(
        tracing_subscriber::registry()
            .with(lines)
            .with(Targets::new().with_target("mqhook", level)),
    )
    .ok();
}

fn announce_standby(standby: &Standby, settings: &Settings, output: Output) -> Result<()> {
    let admin = standby.admin_address();
    let data_dir = settings.data_dir()?.display().to_string();
    output.show(&json!({"standby": true, "admin": admin, "data_dir": data_dir}), || {
        format!(
            "mqhook {} is a standby. Until it takes over, it listens only on its admin port, {admin}.\nNext, in another terminal:\n  mqhook status",
            env!("CARGO_PKG_VERSION")
        )
    })
}

fn announce(server: &Server, settings: &Settings, output: Output) -> Result<()> {
    let addresses = &server.addresses;
    let data_dir = settings.data_dir()?;
    let external = settings.broker.external()?;
    let token = if settings.admin.token.is_some() {
        "the token from the settings".into()
    } else {
        format!("the token in {}", token::path(settings)?.display())
    };
    let mut listening = json!(addresses);
    listening["data_dir"] = json!(data_dir.display().to_string());
    output.show(&listening, || {
        let rows = [
            (
                "Broker",
                external.map(|address| format!("{address} (external)")),
            ),
            (
                "Broker",
                addresses.broker.map(|address| format!("mqtt://{address}")),
            ),
            (
                "Broker",
                addresses
                    .broker_tls
                    .map(|address| format!("mqtts://{address}")),
            ),
            (
                "Broker",
                addresses.websocket.map(|address| format!("ws://{address}")),
            ),
            (
                "Broker",
                addresses
                    .websocket_tls
                    .map(|address| format!("wss://{address}")),
            ),
            (
                "Ingest",
                Some(format!(
                    "http{}://{}/api/v1/sources/webhook/ingest",
                    if addresses.ingest_uses_tls { "s" } else { "" },
                    addresses.ingest
                )),
            ),
            (
                "Admin",
                Some(format!(
                    "http{}://{}/, with {token}",
                    if addresses.admin_uses_tls { "s" } else { "" },
                    addresses.admin
                )),
            ),
            ("Data", Some(data_dir.display().to_string())),
        ];
        let rows = table(
            [],
            rows.into_iter()
                .filter_map(|(what, place)| Some(vec![format!("  {what}"), place?])),
        );
        let next = if server.engine.webhooks.list().items.is_empty() {
            "mqhook webhook create chores http://127.0.0.1:9000/hook --events 'notify.*'"
        } else {
            "mqhook status"
        };
        format!(
            "mqhook {} is listening.\n{rows}\nNext, in another terminal:\n  {next}",
            env!("CARGO_PKG_VERSION")
        )
    })
}

/// Reads the settings that this node will start with when it takes over.
fn reload_standby(standby: &Standby, settings: &mut Settings) {
    if let Err(error) = standby.renew_certificate() {
        tracing::error!(error = ?format!("{error:#}"), "kept the old certificate");
    }
    let reloaded = settings.reload();
    match reloaded.and_then(|new| validate(&new).map(|_| new)) {
        Ok(new) => {
            *settings = settings.with_reloadable_parts_of(new);
            tracing::info!("reloaded the settings");
        }
        Err(error) => tracing::error!(error = ?format!("{error:#}"), "kept the old settings"),
    }
}

async fn reload(server: &Server, running: &Settings) {
    server.renew_certificates();
    let declared = running.reload().and_then(|settings| {
        settings.broker.choice()?;
        let settings = running.with_reloadable_parts_of(settings);
        settings.declared(&running.policy(server.addresses.admin)?)
    });
    match server
        .engine
        .settings_file
        .reload(declared.map_err(|error| format!("{error:#}")))
        .await
    {
        Ok(()) => tracing::info!("reloaded the settings"),
        Err(error) => tracing::error!(error = ?error.to_string(), "kept the old settings"),
    }
}
