//! The entry point for the interfaces, and the owner of the background tasks.

use std::sync::Arc;

use mqhook_core::time::UnixMillis;
use mqhook_engine::{Engine, now};
use mqhook_failover::Member;

use crate::{
    health::HealthReporter,
    metrics,
    status::{self, Status},
    trends::{Period, Point, Recorder},
};

pub struct Monitor {
    engine: Arc<Engine>,
    /// Set on the active node of a failover group.
    member: Option<Member>,
    started_at: UnixMillis,
    health: HealthReporter,
    trends: Arc<Recorder>,
}

impl Monitor {
    /// Publishes `online`, and from then on the health of each webhook and source.
    pub fn start(engine: Arc<Engine>, member: Option<Member>) -> Arc<Self> {
        let trends = Arc::new(Recorder::new(engine.clone()));
        tokio::spawn(trends.clone().run());
        Arc::new(Self {
            started_at: now(),
            health: HealthReporter::start(engine.clone()),
            trends,
            engine,
            member,
        })
    }

    /// Publishes no more health, so that `offline` can be the last word.
    pub fn stop(&self) {
        self.health.stop();
    }

    /// Why mqhook is not ready. An endpoint that fails is no reason, since its deliveries are safe.
    pub fn unready(&self) -> Vec<String> {
        let mut reasons = status::unready(&self.engine);
        reasons.extend(self.health.refusal());
        reasons.extend(self.member.as_ref().and_then(Member::outage));
        reasons
    }

    /// The problems that belong to no one webhook or source.
    pub fn general_problems(&self) -> Vec<String> {
        let mut problems = self.unready();
        problems.extend(status::general_problems(&self.engine, self.member.as_ref()));
        problems
    }

    pub fn status(&self) -> Status {
        Status::read(
            &self.engine,
            self.member.as_ref(),
            self.started_at,
            self.unready(),
        )
    }

    /// In the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        metrics::scrape(
            &self.engine,
            self.member.as_ref(),
            self.unready().is_empty(),
        )
    }

    /// Oldest first. The last point is still under way, and there are none from before the start of the process.
    pub fn trend(&self, period: Period) -> Vec<Point> {
        self.trends.points(period)
    }
}
