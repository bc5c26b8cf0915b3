//! Failover groups on real PostgreSQL. `faults::failover` has the same under load.

mod joining;
pub mod link;
mod outages;
pub mod postgres;
mod takeover;

use serde_json::{Value, json};

use crate::harness::{Http, Mqhook, Receiver, eventually, until};

pub fn node(url: &str, settings: &str) -> Mqhook {
    let mut node = Mqhook::new(settings);
    node.env
        .push(("MQHOOK_STORAGE__POSTGRES".into(), url.into()));
    node
}

async fn start(url: &str) -> Mqhook {
    let mut node = node(url, "");
    node.serve().await;
    node
}

/// `None` while the node's admin port is closed, as it is when the node starts again.
pub async fn status(node: &Mqhook) -> Option<Value> {
    let headers = [("authorization", format!("Bearer {}", node.token()))];
    let mut connection = Http::connect(node.admin).await.ok()?;
    let reply = connection
        .send("GET", "/api/v1/status", &headers, b"")
        .await;
    let reply = reply.ok().filter(|reply| reply.status == 200)?;
    Some(reply.expect(200))
}

pub async fn is_ready(node: &Mqhook) -> bool {
    status(node)
        .await
        .is_some_and(|status| status["ready"] == true)
}

async fn ready(node: &Mqhook) {
    until(async || is_ready(node).await).await;
}

/// Waits until `node` is a standby that has all the commits of an active node.
pub async fn following(node: &Mqhook) {
    let follows = |status: Value| {
        let nodes = status["failover"]["nodes"].as_array().unwrap();
        let is_current = |node: &Value| node["behind"] == 0 && node["problem"].is_null();
        status["failover"]["role"] == "standby"
            && nodes.iter().any(|node| node["role"] == "active")
            && nodes.iter().all(is_current)
    };
    until(async || status(node).await.is_some_and(follows)).await;
}

/// Waits for a problem in `status` that has these words.
async fn problem(node: &Mqhook, words: &str) -> String {
    eventually(async || {
        let status = status(node).await?;
        let mut problems = status["problems"]
            .as_array()?
            .iter()
            .filter_map(Value::as_str);
        problems
            .find(|problem| problem.contains(words))
            .map(String::from)
    })
    .await
}

/// Creates the webhook `out`, which holds what is published to `t`.
async fn create_paused_webhook(node: &Mqhook) {
    let fields =
        json!({"name": "out", "url": "http://127.0.0.1:9/", "topics": "t", "paused": true});
    node.create_webhook(fields).await;
}

/// Resumes the webhook `out`, and gives the payloads that it held.
async fn drain(node: &Mqhook) -> Vec<String> {
    let receiver = Receiver::start().await;
    let change = json!({"url": receiver.url("/"), "paused": false});
    node.api("PATCH", "/webhooks/out", change).await.expect(200);
    node.get_when("/webhooks/out", |webhook| webhook["queued"] == 0)
        .await;
    let requests = receiver.received();
    requests
        .iter()
        .map(|request| request.text().into())
        .collect()
}
