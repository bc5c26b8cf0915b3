//! The answer to "is anything wrong?".

use std::collections::BTreeMap;

use bytesize::ByteSize;
use mqhook_core::{name::Name, time::UnixMillis};
use mqhook_engine::{
    Engine,
    bus::Bus,
    control::{SourceHealth, WebhookHealth},
    inbound::Refusing,
    now,
};
use mqhook_failover::{GroupStatus, Member};
use mqhook_store::Usage;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A persistent subscriber that is away with this many messages waiting is worth a look.
const LARGE_SESSION_BACKLOG: u64 = 10_000;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub version: String,
    pub started_at: UnixMillis,
    /// Whether mqhook can take input and publish.
    pub ready: bool,
    /// All that needs an admin, in plain words.
    pub problems: Vec<String>,
    /// How often something was dropped, refused or lost since the start, by its kind.
    pub incidents: BTreeMap<String, u64>,
    pub broker: BrokerStatus,
    pub store: Usage,
    /// Only with `storage.postgres`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub failover: Option<GroupStatus>,
    pub webhooks: BTreeMap<Name, WebhookHealth>,
    pub sources: BTreeMap<Name, SourceHealth>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "mode", rename_all = "lowercase")]
pub enum BrokerStatus {
    Embedded {
        clients: usize,
        retained: usize,
        refused_publishes: u64,
    },
    External {
        url: String,
        connected: bool,
    },
    /// A standby of a failover group uses no broker.
    Standby,
}

/// Why the engine cannot take input or publish.
pub fn unready(engine: &Engine) -> Vec<String> {
    let mut reasons = Vec::new();
    if engine.stopping.is_cancelled() {
        reasons.push("mqhook is shutting down".into());
    }
    reasons.extend(engine.store.usage().full.map(|full| full.to_string()));
    if let Some(external) = engine.bus.external() {
        reasons.extend(external.problems());
    }
    let sources = engine.inbound.all();
    let outboxes = sources
        .iter()
        .map(|source| &source.outbox)
        .chain([&*engine.notices]);
    let refusals = outboxes.filter_map(|outbox| outbox.refusal());
    reasons.extend(refusals.map(|refusal| format!("{refusal}; the message is kept")));
    reasons
}

/// The problems that leave mqhook ready, and belong to no one webhook or source.
pub fn general_problems(engine: &Engine, member: Option<&Member>) -> Vec<String> {
    let mut problems = member.map(Member::problems).unwrap_or_default();
    if let Some(cause) = engine.settings_file.failure() {
        problems.push(format!("the settings file was not applied: {cause}"));
    }
    problems.extend(engine.store.losses(now()));
    problems.extend(engine.incidents.problems(now()));
    let store = engine.store.usage();
    if store.full.is_none() && store.used > store.max_size / 10 * 9 {
        problems.push("the store is nearly at storage.max_size".into());
    }
    for session in engine.users.sessions() {
        if !session.online && session.queued >= LARGE_SESSION_BACKLOG {
            problems.push(format!(
                "{} messages wait for the absent subscriber {:?}; see `mqhook session list`",
                session.queued, session.client_id
            ));
        }
    }
    problems
}

fn webhook_problems(name: &Name, health: &WebhookHealth) -> Vec<String> {
    let mut problems = Vec::new();
    if let Some(cause) = &health.paused_because {
        problems.push(format!(
            "the webhook {name} is paused, because {cause}; mend its URL, or run `mqhook webhook resume {name}`"
        ));
    } else if let (Some(since), Some(error)) = (health.failing_since, &health.last_error) {
        let mut problem = format!("the webhook {name} has been failing since {since}: {error}");
        if let Some(at) = health.next_probe_at {
            problem += &format!("; the next probe is at {at}");
        }
        problems.push(problem);
    }
    let remedy = format!("mend its endpoint, or see `mqhook webhook purge {name} --help`");
    let held = ByteSize(health.held_bytes);
    if health.full {
        problems.push(format!(
            "the webhook {name} is full with {held}, and has no room for more messages; {remedy}"
        ));
    } else if let Some(left) = health.full_in {
        problems.push(format!(
            "the webhook {name} holds {held}, and will be full in about {left}; {remedy}"
        ));
    }
    problems.extend(dead_letters("webhook", name, health.dead));
    problems
}

fn source_problems(name: &Name, health: &SourceHealth) -> Vec<String> {
    let mut problems = Vec::new();
    if let Some(Refusing { since, error }) = &health.refusing {
        problems.push(format!(
            "the source {name} refused its last push, and every one since {since}: {error}"
        ));
    }
    problems.extend(dead_letters("source", name, health.dead));
    problems
}

fn dead_letters(kind: &str, name: &Name, count: u64) -> Option<String> {
    let command = format!("mqhook delivery list --{kind} {name} --state dead");
    (count > 0).then(|| format!("the {kind} {name} has dead letters ({count}); see `{command}`"))
}

impl BrokerStatus {
    fn of(bus: &Bus) -> Self {
        match bus {
            Bus::External(external) => Self::External {
                url: external.settings.address.to_string(),
                connected: external.is_connected(),
            },
            Bus::Embedded(broker, _) => {
                let statistics = broker.statistics();
                Self::Embedded {
                    clients: statistics.clients,
                    retained: statistics.retained,
                    refused_publishes: statistics.refused_publishes,
                }
            }
        }
    }
}

impl Status {
    pub(crate) fn read(
        engine: &Engine,
        member: Option<&Member>,
        started_at: UnixMillis,
        unready: Vec<String>,
    ) -> Self {
        let ready = unready.is_empty();
        let mut problems = unready;
        problems.extend(general_problems(engine, member));

        let mut webhooks = BTreeMap::new();
        for webhook in engine.outbound.all() {
            let name = webhook.name();
            let health = WebhookHealth::of(&webhook);
            problems.extend(webhook_problems(&name, &health));
            webhooks.insert(name, health);
        }
        let mut sources = BTreeMap::new();
        for source in engine.inbound.all() {
            let name = source.definition().stored.fields.name.clone();
            let health = SourceHealth::of(&source);
            problems.extend(source_problems(&name, &health));
            sources.insert(name, health);
        }

        let incidents = engine.incidents.counts().into_iter();
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            started_at,
            ready,
            problems,
            incidents: incidents
                .map(|(kind, count)| (kind.into(), count))
                .collect(),
            broker: BrokerStatus::of(&engine.bus),
            store: engine.store.usage(),
            failover: member.map(Member::status),
            webhooks,
            sources,
        }
    }
}
