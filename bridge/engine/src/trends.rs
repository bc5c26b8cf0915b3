//! Recent throughput, failures and backlog, kept in memory for the web admin's charts.

use std::sync::Arc;

use crate::Engine;

#[derive(Default)]
pub struct Recorder {}

impl Engine {
    pub(crate) async fn record_trends(self: Arc<Self>) {}
}
