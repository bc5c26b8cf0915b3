//! How nodes and their data get into a group, and out again.

use std::fs;

use serde_json::json;

use super::{
    create_paused_webhook, drain, following, node,
    postgres::{PASSWORD, Postgres},
    problem, ready, start, status,
};
use crate::{
    faults::dice::NOISE,
    harness::{Authority, Mqhook, Mqtt, Receiver, until},
};

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn a_single_node_moves_in_by_the_url_and_out_through_a_backup() {
    let postgres = Postgres::start().await;
    let mut single = Mqhook::start("").await;
    create_paused_webhook(&single).await;
    Mqtt::connect(single.broker)
        .await
        .publish("t", "alone")
        .await;
    single.terminate().await;
    single.write(
        "mqhook.toml",
        format!("storage.postgres = '{}'", postgres.url()),
    );
    single.serve().await;
    Mqtt::connect(single.broker)
        .await
        .publish("t", "in the group")
        .await;
    single.terminate().await;

    single.write("mqhook.toml", "");
    assert!(
        single
            .cli(&["serve"])
            .await
            .failure()
            .contains("set storage.postgres")
    );
    let empty = start(&postgres.url()).await;
    let mut restored = Mqhook::new("");
    let backup = restored.write("backup", empty.cli(&["backup", "-"]).await.text());
    restored
        .cli(&["restore", backup.to_str().unwrap()])
        .await
        .text();
    restored.serve().await;
    assert_eq!(drain(&restored).await, ["alone", "in the group"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn a_store_of_its_own_is_never_replaced_by_that_of_a_group() {
    let postgres = Postgres::start().await;
    let _active = start(&postgres.url()).await;
    let mut single = Mqhook::start("").await;
    create_paused_webhook(&single).await;
    Mqtt::connect(single.broker)
        .await
        .publish("t", "mine")
        .await;
    single.terminate().await;
    single.write(
        "mqhook.toml",
        format!("storage.postgres = '{}'", postgres.url()),
    );
    assert!(
        single
            .cli(&["serve"])
            .await
            .failure()
            .contains("use an empty data directory")
    );
    single.write("mqhook.toml", "");
    single.serve().await;
    assert_eq!(drain(&single).await, ["mine"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn the_first_user_can_be_added_while_no_node_runs() {
    let postgres = Postgres::start().await;
    let add = ["user", "add", "lamp", "--password", "secret"];
    node(&postgres.url(), "").cli(&add).await.text();
    let active = start(&postgres.url()).await;
    assert_eq!(active.get("/users").await["items"][0]["name"], "lamp");
    let refusal = node(&postgres.url(), "").cli(&add).await.stderr;
    assert!(refusal.contains("another node"), "{refusal}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn a_damaged_copy_is_reported_and_replaced() {
    let postgres = Postgres::start().await;
    let mut node = start(&postgres.url()).await;
    create_paused_webhook(&node).await;
    Mqtt::connect(node.broker).await.publish("t", "kept").await;
    node.terminate().await;
    fs::write(node.data_dir().join("store/db"), "").unwrap();
    node.serve().await;
    problem(&node, "check its disk").await;
    assert_eq!(drain(&node).await, ["kept"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn the_tables_stay_bounded_and_a_node_that_was_long_away_catches_up_from_a_snapshot() {
    let (postgres, receiver) = (Postgres::start().await, Receiver::start().await);
    let mut active = node(&postgres.url(), "retention.max_history = 1");
    active.serve().await;
    create_paused_webhook(&active).await;
    let fields = json!({"name": "bulk", "url": receiver.url("/"), "topics": "bulk"});
    active.create_webhook(fields).await;
    let mut away = start(&postgres.url()).await;
    following(&away).await;
    away.terminate().await;

    let mut client = Mqtt::connect(active.broker).await;
    client.publish("t", "before the snapshots").await;
    let mut megabytes = 0;
    until(async || {
        for _ in 0..4 {
            client.publish("bulk", &NOISE[..1_000_000]).await;
        }
        megabytes += 4;
        receiver.forget();
        active
            .get_when("/webhooks/bulk", |webhook| webhook["queued"] == 0)
            .await;
        postgres
            .sql("SELECT min(serial) > 20 FROM mqhook_journal")
            .await
            == "t"
    })
    .await;
    let kept = "SELECT sum(length(record)) / 1000000 FROM mqhook_journal";
    let kept: u64 = postgres.sql(kept).await.parse().unwrap();
    assert!(kept + 30 <= megabytes, "{kept} of {megabytes} MB");
    client.publish("t", "after them").await;

    away.serve().await;
    active.terminate().await;
    ready(&away).await;
    assert_eq!(drain(&away).await, ["before the snapshots", "after them"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn tls_checks_the_certificate_and_no_message_has_the_password() {
    let (mut postgres, authority) = (Postgres::start().await, Authority::new());
    let (cert, key) = authority.issue(postgres.address.ip());
    postgres.write("data/server.crt", &cert);
    postgres.write("data/server.key", &key);
    postgres.write(
        "data/pg_hba.conf",
        "hostssl all all 127.0.0.0/8 scram-sha-256\n",
    );
    postgres.write("data/postgresql.auto.conf", "ssl = on\n");
    postgres.crash().await;
    postgres.serve().await;
    let trusting = |name, authority: &Authority| {
        let file = postgres.write(name, &authority.pem());
        format!(
            "{}?sslmode=verify-full&sslrootcert={}",
            postgres.url(),
            file.display()
        )
    };

    for (url, cause) in [
        (trusting("other.pem", &Authority::new()), "certificate"),
        (
            format!("{}?sslmode=disable", postgres.url()),
            "no encryption",
        ),
        (
            postgres.url().replace(PASSWORD, &format!("{PASSWORD}!")),
            "password authentication",
        ),
    ] {
        let refused = start(&url).await;
        problem(&refused, cause).await;
        let told = refused.log() + &status(&refused).await.unwrap().to_string();
        assert!(told.contains(cause) && !told.contains(PASSWORD), "{told}");
    }
    let active = start(&trusting("ca.pem", &authority)).await;
    create_paused_webhook(&active).await;
    following(&start(&format!("{}?sslmode=require", postgres.url())).await).await;
}
