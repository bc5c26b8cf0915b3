//! Prometheus metrics, read from the engine at each scrape. Labels hold only names that an admin gave, and fixed words.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use mqhook_engine::{Engine, now};
use mqhook_failover::Member;
use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder},
    metrics::{MetricType, counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

type Labels = Vec<(&'static str, String)>;

/// Histograms that the engine already holds. A `Family` can only make its own.
#[derive(Debug)]
struct Histograms(Vec<(Labels, Histogram)>);

impl EncodeMetric for Histograms {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        for (labels, histogram) in &self.0 {
            histogram.encode(encoder.encode_family(labels)?)?;
        }
        Ok(())
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

struct Scrape(Registry);

impl Scrape {
    fn counter(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels, u64)>,
    ) {
        let family = Family::<Labels, Counter>::default();
        for (labels, value) in samples {
            family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }

    fn gauge(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Gauge<u64, AtomicU64>>::default();
        for (labels, value) in samples {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }

    fn single(&mut self, name: &str, help: &str, value: u64) {
        let gauge = Gauge::<u64, AtomicU64>::default();
        gauge.set(value);
        self.0.register(name, help, gauge);
    }
}

pub fn scrape(engine: &Engine, member: Option<&Member>, is_ready: bool) -> String {
    let mut scrape = Scrape(Registry::with_prefix("mqhook"));
    let usage = engine.store.usage();
    scrape.single(
        "ready",
        "Whether mqhook can take input and publish",
        is_ready.into(),
    );
    scrape.single(
        "store_used_bytes",
        "The disk space that the store's content needs",
        usage.used,
    );
    scrape.single("store_max_bytes", "storage.max_size", usage.max_size);
    scrape.single(
        "store_full",
        "Whether new input is refused for lack of room",
        usage.full.is_some().into(),
    );
    scrape.single(
        "disk_free_bytes",
        "Free space on the disk of the data directory",
        usage.disk_free,
    );
    if let Some(member) = member {
        scrape.single(
            "failover_standbys",
            "Nodes of the failover group that could take over",
            member.status().ready_standbys() as u64,
        );
    }
    let incidents = engine.incidents.counts().into_iter();
    scrape.counter(
        "incidents",
        "What was dropped, refused or lost",
        incidents.map(|(kind, count)| (vec![("kind", kind.to_owned())], count)),
    );
    webhook_metrics(engine, &mut scrape);
    latency_metrics(engine, &mut scrape);
    source_metrics(engine, &mut scrape);
    if let Some(external) = engine.bus.external() {
        scrape.single(
            "broker_connected",
            "Whether the external broker is connected",
            external.is_connected().into(),
        );
    }
    if let Some(statistics) = engine.bus.embedded().map(|broker| broker.statistics()) {
        scrape.single(
            "broker_clients",
            "Connected MQTT clients",
            statistics.clients as u64,
        );
        scrape.single(
            "broker_retained_messages",
            "Retained messages",
            statistics.retained as u64,
        );
        scrape.single(
            "broker_queued_messages",
            "Messages on disk for persistent subscribers",
            engine
                .users
                .sessions()
                .iter()
                .map(|session| session.queued)
                .sum(),
        );
        let refused: Counter = Counter::default();
        refused.inc_by(statistics.refused_publishes);
        scrape.0.register(
            "broker_refused_publishes",
            "Publishes that were refused",
            refused,
        );
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &scrape.0)
        .expect("a string takes any text");
    text
}

fn webhook_metrics(engine: &Engine, scrape: &mut Scrape) {
    let running = engine.outbound.all();
    let rows: Vec<_> = running
        .iter()
        .map(|active| {
            (
                vec![("webhook", active.definition().fields().name.to_string())],
                active.queue.ledger(),
                &active.activity,
            )
        })
        .collect();
    let each = |value: fn(&mqhook_store::Ledger) -> u64| {
        rows.iter()
            .map(move |(labels, ledger, _)| (labels.clone(), value(ledger)))
    };
    scrape.counter(
        "deliveries",
        "Deliveries ever queued",
        each(|ledger| ledger.received()),
    );
    scrape.gauge(
        "deliveries_queued",
        "Deliveries that wait",
        each(|ledger| ledger.queued()),
    );
    scrape.gauge(
        "dead_letters",
        "Deliveries that were given up",
        each(|ledger| ledger.dead),
    );
    scrape.gauge(
        "webhook_failing",
        "Whether the last attempt failed",
        each(|ledger| ledger.stamp.failing_since.is_some().into()),
    );
    let attempts = rows.iter().flat_map(|(labels, _, activity)| {
        [
            ("success", &activity.succeeded),
            ("failure", &activity.failed),
        ]
        .map(|(result, count)| (with(labels, "result", result), count.load(Relaxed)))
    });
    let filtered = running.iter().flat_map(|active| {
        let webhook = active.definition();
        let labels = vec![("webhook", webhook.fields().name.to_string())];
        let counts = active.filtered.read(webhook.fields()).into_iter();
        counts.map(move |(filter, count)| (with(&labels, "filter", &filter), count))
    });
    scrape.counter("filtered", "Messages that a filter dropped", filtered);
    scrape.counter("attempts", "HTTP requests of deliveries", attempts);
}

fn latency_metrics(engine: &Engine, scrape: &mut Scrape) {
    let (mut ages, mut attempts, mut deliveries) = (Vec::new(), Vec::new(), Vec::new());
    for active in engine.outbound.all() {
        let labels = vec![("webhook", active.definition().fields().name.to_string())];
        // A queue that cannot be read has no sample, because 0 would say that nothing waits.
        if let Ok(oldest) = active.queue.oldest_queued() {
            let age = oldest.map_or(0, |received_at| now().since(received_at).as_secs());
            ages.push((labels.clone(), age));
        }
        attempts.push((labels.clone(), active.latency.attempts.clone()));
        deliveries.push((labels, active.latency.deliveries.clone()));
    }
    scrape.gauge(
        "oldest_queued_age_seconds",
        "How long the oldest queued delivery has waited, or 0 if there is none",
        ages,
    );
    scrape.0.register(
        "attempt_duration_seconds",
        "How long attempts took",
        engine.outbound.attempt_seconds.clone(),
    );
    scrape.0.register(
        "webhook_attempt_duration_seconds",
        "How long the attempts of each webhook took",
        Histograms(attempts),
    );
    scrape.0.register(
        "delivery_latency_seconds",
        "From a message's arrival until its endpoint took it",
        Histograms(deliveries),
    );
}

fn source_metrics(engine: &Engine, scrape: &mut Scrape) {
    let all = engine.inbound.all();
    let rows: Vec<_> = all
        .iter()
        .map(|active| {
            (
                vec![("source", active.definition().stored.fields.name.to_string())],
                active,
            )
        })
        .collect();
    scrape.counter(
        "pushes_accepted",
        "Pushes answered with success",
        rows.iter()
            .map(|(labels, active)| (labels.clone(), active.accepted.load(Relaxed))),
    );
    let refusals = rows
        .iter()
        .map(|(labels, active)| (labels.clone(), &active.refusals))
        .chain([(vec![("source", String::new())], &engine.inbound.strays)]);
    let refused = refusals.flat_map(|(labels, refusals)| {
        refusals
            .counts()
            .into_iter()
            .map(move |(reason, count)| (with(&labels, "reason", reason), count))
    });
    scrape.counter("pushes_refused", "Pushes that were refused", refused);
    let unpublished = rows
        .iter()
        .map(|(labels, active)| (labels.clone(), active.outbox.queue.ledger().queued()));
    scrape.gauge(
        "unpublished_messages",
        "Stored messages that the broker has not yet accepted",
        unpublished,
    );
}

fn with(labels: &Labels, key: &'static str, value: &str) -> Labels {
    labels
        .iter()
        .cloned()
        .chain([(key, value.to_owned())])
        .collect()
}
