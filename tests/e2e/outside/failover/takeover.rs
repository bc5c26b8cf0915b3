//! What a standby does, and what it takes over.

use rumqttc::v5::mqttbytes::v5::PubAckReason;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    create_paused_webhook, drain, following, node, postgres::Postgres, problem, ready, start,
};
use crate::{
    harness::{Answer, Http, Mqtt, Receiver},
    outside::Mosquitto,
    web::admin::{Admin, between},
};

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn a_standby_serves_only_health_and_status_and_both_nodes_list_the_group() {
    let postgres = Postgres::start().await;
    let active = start(&postgres.url()).await;
    problem(&active, "has no standby").await;
    let reader = json!({"name": "reader", "role": "read"});
    let reader = active.api("POST", "/tokens", reader).await.expect(201);
    let mut standby = start(&postgres.url()).await;
    following(&standby).await;

    assert_eq!(standby.token(), active.token());
    let reader = format!("Bearer {}", reader["token"].as_str().unwrap());
    for (path, authorization, status) in [
        ("/healthz", "", 200),
        ("/readyz", "", 503),
        ("/api/v1/status", "Bearer wrong", 401),
        ("/api/v1/status", &reader, 200),
        ("/api/v1/webhooks", &reader, 503),
        ("/", "", 503),
    ] {
        let headers = [("authorization", authorization.into())];
        let reply = Http::once(standby.admin, "GET", path, &headers, b"").await;
        assert_eq!(reply.status, status, "{path}");
    }
    assert!(Http::connect(standby.ingest).await.is_err());
    assert!(Mqtt::try_connect(standby.broker).await.is_none());
    let printed = standby.cli(&["status"]).await.stdout;
    assert!(
        printed.starts_with("This node is a standby. Nothing is wrong."),
        "{printed}"
    );

    active
        .get_when("/status", |status| status["problems"] == json!([]))
        .await;
    let printed = active.cli(&["status"]).await.text();
    let name = format!(":{} ", standby.admin.port());
    let row = printed.lines().find(|line| line.contains(&name)).unwrap();
    assert!(row.contains("standby"), "{printed}");
    let overview = Admin::sign_in(&active).await.page("/").await;
    let group = between(&overview, r#"id="failover""#, "</section>");
    assert!(group.contains(&format!(":{}", standby.admin.port())) && group.contains("this node"));
    let metrics = active.admin("GET", "/metrics", Value::Null).await;
    assert!(metrics.text.contains("mqhook_failover_standbys 1"));
    standby.terminate().await;
    problem(&active, "has no standby").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn a_clean_stop_releases_the_lease_and_a_timer_fires_on_the_next_node() {
    let (postgres, receiver) = (Postgres::start().await, Receiver::start().await);
    let mut first = start(&postgres.url()).await;
    let fields = json!({"name": "door", "url": receiver.url("/"), "topics": "door", "for": "4s", "when": "payload == 'open'"});
    first.create_webhook(fields).await;
    Mqtt::connect(first.broker)
        .await
        .publish("door", "open")
        .await;
    first.terminate().await;
    let holders = postgres.sql("SELECT count(holder) FROM mqhook_group").await;
    assert_eq!((holders.as_str(), receiver.received().len()), ("0", 0));

    let _second = start(&postgres.url()).await;
    assert_eq!(receiver.wait_for(1).await[0].text(), "open");
}

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn the_history_of_deliveries_stays_whole_through_several_takeovers() {
    let (postgres, receiver) = (Postgres::start().await, Receiver::start().await);
    receiver.answer(|request| Answer::Status(request.text().parse().unwrap()));
    let mut active = start(&postgres.url()).await;
    let mut standby = start(&postgres.url()).await;
    let fields = json!({"name": "out", "url": receiver.url("/"), "topics": "t", "retry": []});
    active.create_webhook(fields).await;
    for _ in 0..3 {
        let mut client = Mqtt::connect(active.broker).await;
        client.publish_all("t", ["200", "400", "204"]).await;
        active
            .get_when("/webhooks/out", |webhook| webhook["queued"] == 0)
            .await;
        active.terminate().await;
        ready(&standby).await;
        active.serve().await;
        std::mem::swap(&mut active, &mut standby);
    }
    let page = active.get("/deliveries?webhook=out").await;
    let items = page["items"].as_array().unwrap().iter();
    let statuses = Vec::from_iter(items.map(|item| item["attempts"][0]["status"].as_u64()));
    assert_eq!(statuses, [Some(204), Some(400), Some(200)].repeat(3));
}

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn a_frozen_node_acknowledges_nothing_after_a_takeover_and_rejoins_as_a_standby() {
    let postgres = Postgres::start().await;
    let frozen = start(&postgres.url()).await;
    create_paused_webhook(&frozen).await;
    let next = start(&postgres.url()).await;
    let mut stored = Mqtt::connect(frozen.broker).await;
    let mut unwanted = Mqtt::connect(frozen.broker).await;
    stored.publish("t", "before").await;
    frozen.signal(Signal::STOP);
    ready(&next).await;

    // The publishes are written first, so they are waiting when the process goes on.
    let (first, second, ()) = tokio::join!(
        stored.try_publish("t", ["late"]),
        unwanted.try_publish("nobody/wants/it", ["late"]),
        async {
            problem(&next, "has no standby").await;
            frozen.signal(Signal::CONT);
        }
    );
    assert!(!first.contains(&PubAckReason::Success) && !second.contains(&PubAckReason::Success));
    following(&frozen).await;
    assert_eq!(drain(&next).await, ["before"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn the_session_on_an_external_broker_moves_to_the_next_node() {
    let (postgres, mosquitto) = (
        Postgres::start().await,
        Mosquitto::start("allow_anonymous true").await,
    );
    let settings = format!("broker.url = '{}'", mosquitto.url());
    let mut first = node(&postgres.url(), &settings);
    let mut second = node(&postgres.url(), &settings);
    first.serve().await;
    ready(&first).await;
    create_paused_webhook(&first).await;
    second.serve().await;
    let mut client = Mqtt::connect(mosquitto.address).await;
    client.publish("t", "before").await;
    first
        .get_when("/webhooks/out", |webhook| webhook["queued"] == 1)
        .await;
    first.kill().await;
    client.publish("t", "between").await;

    ready(&second).await;
    second
        .get_when("/deliveries?q=between", |page| page["items"][0].is_object())
        .await;
    let mut payloads = drain(&second).await;
    payloads.dedup();
    assert_eq!(payloads, ["before", "between"]);
}
