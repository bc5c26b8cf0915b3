//! Every release opens the data directories and backups of all earlier ones, which `tests/fixtures` keeps.
//!
//! A release that changes a format adds its own: `KEEP_FIXTURE=tests/fixtures/format-N cargo test todays_format`, and for
//! the tables of a failover group `KEEP_GROUP_FIXTURE=tests/fixtures/format-N/postgres.sql cargo test -- --ignored everything_fails_over`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use rumqttc::v5::mqttbytes::{
    QoS,
    v5::{Packet, Publish},
};
use serde_json::{Value, json};

use super::{image::Image, shim::Shim, short_or_full};
use crate::{
    harness::{Answer, Mqhook, Mqtt, Receiver},
    outside::failover::{node, postgres::Postgres},
};

/// A fixture outlives the usual retention.
const SETTINGS: &str = "retention = { deliveries = '30000d', pushes = '30000d', dedup = '30000d' }";
const BATCH: &str =
    r#"{"accounts":[{"external_id":"jar","transactions":[{"external_id":"t1","amount":"1.50"}]}]}"#;

/// Large enough to be stored in pieces.
fn large() -> Vec<u8> {
    (0..=u8::MAX).cycle().take(40_000).collect()
}

fn tar(arguments: &[&str], archive: &Path, mqhook: &Mqhook) {
    let mut tar = Command::new("tar");
    assert!(
        tar.arg("-f")
            .arg(archive)
            .arg("-C")
            .arg(mqhook.path(""))
            .args(arguments)
            .status()
            .unwrap()
            .success()
    );
}

/// Stores some of everything, part of it in sled and part still in a journal.
async fn fill(mqhook: &mut Mqhook) {
    let receiver = Receiver::start().await;
    receiver.answer(|request| Answer::Status(if request.body == "refused" { 400 } else { 200 }));
    for (name, retry) in [("out", json!([])), ("retrying", json!(["1d"]))] {
        let topics = if name == "out" { "t" } else { "r" };
        let fields = json!({"name": name, "url": receiver.url("/"), "topics": topics, "retry": retry, "secret": "out"});
        mqhook.create_webhook(fields).await;
    }
    mqhook
        .api(
            "PATCH",
            "/webhooks/out",
            json!({"on_change": "payload", "events": "notify.*"}),
        )
        .await
        .expect(200);
    mqhook
        .api("PUT", "/sources/webhook/credential", json!({"token": "in"}))
        .await
        .expect(200);
    mqhook
        .api(
            "POST",
            "/users",
            json!({"name": "app", "password": "pw", "read": "a/#"}),
        )
        .await
        .expect(201);
    Mqtt::persistent(mqhook.broker, "importer")
        .await
        .subscribe("inbound/#")
        .await;
    let mut client = Mqtt::connect(mqhook.broker).await;
    client.publish_all("t", ["delivered", "refused"]).await;
    client.publish("r", "refused").await;
    client
        .send([Packet::Publish(Publish {
            pkid: 1,
            retain: true,
            ..Publish::new("kept", QoS::AtLeastOnce, "on", None)
        })])
        .await;
    client.reply().await;
    mqhook
        .get_when("/webhooks/out", |webhook| webhook["queued"] == 0)
        .await;
    mqhook
        .get_when("/deliveries?webhook=retrying", |page| {
            page["items"][0]["attempts"][0]["status"] == 400
        })
        .await;
    mqhook.terminate().await;

    mqhook.serve().await;
    mqhook
        .api("POST", "/webhooks/out/pause", Value::Null)
        .await
        .expect(200);
    let mut client = Mqtt::connect(mqhook.broker).await;
    client.publish("t", large()).await;
    client
        .publish("notify/kept", r#"{"id":"e1","context":{"sum":1.50}}"#)
        .await;
    mqhook.push_signed("in", BATCH).await.expect(202);
}

async fn make(fixture: &Path) {
    let mut mqhook = Mqhook::start(SETTINGS).await;
    fill(&mut mqhook).await;
    fs::create_dir_all(fixture).unwrap();
    fs::write(
        fixture.join("backup.jsonl"),
        mqhook.cli(&["backup", "-"]).await.text(),
    )
    .unwrap();
    mqhook.kill().await;
    tar(
        &["-cz", "--numeric-owner", "data/store"],
        &fixture.join("data.tar.gz"),
        &mqhook,
    );
}

async fn assert_whole(mut mqhook: Mqhook) {
    mqhook.serve().await;
    mqhook
        .get_when("/status", |status| status["ready"] == true)
        .await;
    let delivery = async |query: &str| {
        let id = mqhook.get(&format!("/deliveries?{query}")).await["items"][0]["id"]
            .as_str()
            .unwrap()
            .to_owned();
        mqhook.get(&format!("/deliveries/{id}")).await
    };
    for (query, payload, status) in [
        ("state=delivered", "delivered", 200),
        ("state=dead", "refused", 400),
        ("webhook=retrying", "refused", 400),
    ] {
        let delivery = delivery(query).await;
        assert_eq!(
            (&delivery["payload"], &delivery["attempts"][0]["status"]),
            (&json!(payload), &json!(status))
        );
    }
    assert_eq!(
        mqhook.get("/users").await["items"][0]["read"],
        json!(["a/#"])
    );
    assert_eq!(
        mqhook.get("/sources/webhook/log").await["items"][0]["new_transactions"],
        1
    );
    assert_eq!(
        mqhook.push_signed("in", BATCH).await.expect(202)["duplicate_transactions"],
        1
    );
    let batch = Mqtt::persistent(mqhook.broker, "importer")
        .await
        .receive_json()
        .await
        .1;
    assert_eq!(batch["accounts"][0]["transactions"][0]["amount"], "1.50");
    let mut client = Mqtt::subscriber(mqhook.broker, "kept").await;
    assert_eq!(client.receive().await.payload, "on");
    mqhook
        .cli(&[
            "tail",
            "a/b",
            "-n",
            "0",
            "--broker",
            &format!("mqtt://app:pw@{}", mqhook.broker),
        ])
        .await
        .text();

    client.publish("t", large()).await;
    assert_eq!(
        mqhook.get("/webhooks/out").await["queued"],
        2,
        "on_change remembers the last value"
    );
    let receiver = Receiver::start().await;
    let resumed = json!({"url": receiver.url("/"), "ordered": true, "paused": false});
    mqhook
        .api("PATCH", "/webhooks/out", resumed)
        .await
        .expect(200);
    let requests = receiver.wait_for(2).await;
    assert!(requests.iter().all(|request| request.is_signed_by("out")));
    assert!(requests[0].body == large());
    assert!(requests[1].header("webhook-id") == "e1" && requests[1].text().contains("1.50"));
}

async fn assert_opens(fixture: &Path) {
    let (unpacked, restored) = (Mqhook::new(SETTINGS), Mqhook::new(SETTINGS));
    tar(&["-xz"], &fixture.join("data.tar.gz"), &unpacked);
    assert_whole(unpacked).await;
    restored
        .cli(&["restore", fixture.join("backup.jsonl").to_str().unwrap()])
        .await
        .text();
    assert_whole(restored).await;
}

#[tokio::test]
async fn a_data_directory_and_a_backup_of_todays_format_open_whole() {
    let scratch = tempfile::tempdir().unwrap();
    let fixture = std::env::var("KEEP_FIXTURE").map_or(scratch.path().into(), |path| {
        std::path::absolute(path).unwrap()
    });
    make(&fixture).await;
    assert_opens(&fixture).await;
}

fn fixture(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{format}"))
}

fn with_format_1() -> Mqhook {
    let mqhook = Mqhook::new(SETTINGS);
    tar(&["-xz"], &fixture(1).join("data.tar.gz"), &mqhook);
    mqhook
}

#[tokio::test]
async fn those_of_every_released_format_open_whole() {
    for format in 1..=mqhook_store::FORMAT {
        assert_opens(&fixture(format)).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn everything_fails_over_to_an_empty_node() {
    let postgres = Postgres::start().await;
    // It moves in when `fill` restarts it, so part of the data is in a snapshot and part in the journal.
    let mut first = Mqhook::start(SETTINGS).await;
    first
        .env
        .push(("MQHOOK_STORAGE__POSTGRES".into(), postgres.url()));
    fill(&mut first).await;
    first.kill().await;
    if let Ok(path) = std::env::var("KEEP_GROUP_FIXTURE") {
        postgres
            .sql("DELETE FROM mqhook_nodes; UPDATE mqhook_group SET admin_token = NULL")
            .await;
        fs::write(path, postgres.dump().await).unwrap();
    }
    assert_whole(node(&postgres.url(), SETTINGS)).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn the_tables_of_every_released_failover_group_open_whole() {
    let postgres = Postgres::start().await;
    let tables = fs::read_to_string(fixture(2).join("postgres.sql")).unwrap();
    postgres.sql(&tables).await;
    assert_whole(node(&postgres.url(), SETTINGS)).await;
}

#[tokio::test]
async fn a_kill_at_any_sync_of_a_migration_loses_nothing() {
    let shim = Shim::build("track_writes");
    let mut kills = 0;
    for sync in (1..).step_by(short_or_full(5, 1)) {
        let mut mqhook = with_format_1();
        let plain = mqhook.env.clone();
        mqhook
            .env
            .extend([shim.variable(), ("KILL_AT_SYNC".into(), sync.to_string())]);
        let has_started = mqhook.try_serve().await.is_some();
        mqhook.kill().await;
        mqhook.env = plain;
        assert!(mqhook.cli(&["verify"]).await.success, "after sync {sync}");
        let names = fs::read_dir(mqhook.data_dir())
            .unwrap()
            .map(|entry| entry.unwrap().file_name());
        assert_eq!(
            names
                .filter(|name| name.to_string_lossy().starts_with("store"))
                .count(),
            1
        );
        assert_whole(mqhook).await;
        if has_started {
            break;
        }
        kills += 1;
    }
    assert!(kills > 3);
    println!("{kills} kills during a migration: nothing lost");
}

#[tokio::test]
#[ignore = "mounts a file system; .ci/run runs it"]
async fn a_migration_without_room_says_so_and_loses_nothing() {
    let image = Image::new(128);
    let mut mqhook = with_format_1();
    let copied = Command::new("cp")
        .arg("-r")
        .args([mqhook.data_dir(), image.path("data")])
        .status();
    assert!(copied.unwrap().success());
    mqhook.env.push((
        "MQHOOK_DATA_DIR".into(),
        image.path("data").display().to_string(),
    ));
    mqhook
        .env
        .push(("MQHOOK_STORAGE__MIN_FREE".into(), "1 MiB".into()));
    image.fill();
    assert!(
        mqhook
            .cli(&["serve"])
            .await
            .failure()
            .contains("nothing is lost")
    );
    fs::remove_file(image.path("filler")).unwrap();
    assert_whole(mqhook).await;
}
