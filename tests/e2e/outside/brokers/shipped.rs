//! The files in `broker-config/`, and those for Docker.

use serde_json::{Value, json};
use tokio::process::Command;

use super::mosquitto::{Mosquitto, PASSWORD, ready, shipped_file};
use crate::{
    harness::{Authority, Mqhook, free_address, in_time},
    outside::{output_of, packages},
};

/// Whether `mosquitto_pub` is let in, and its message taken.
async fn may_publish(url: &str, topic: &str, options: &[&str]) -> bool {
    let mut command = Command::new("mosquitto_pub");
    command
        .args([
            "-L",
            &format!("{url}/{topic}"),
            "-V",
            "5",
            "-q",
            "1",
            "-m",
            "{}",
        ])
        .args(options);
    let output = in_time(command.kill_on_drop(true).output()).await.unwrap();
    output.status.success() && output.stderr.is_empty()
}

async fn check_rules(url_for: impl Fn(&str) -> String, options: &[&str]) {
    for (user, topic, allowed) in [
        ("app", "notify/done", true),
        ("app", "zigbee2mqtt/lamp/set", false),
        ("app", "inbound/webhook/batch", false),
        ("homeassistant", "zigbee2mqtt/lamp/set", true),
        ("homeassistant", "mqhook/status", false),
        ("homeassistant", "sync/completed", false),
        ("stranger", "notify/done", false),
    ] {
        assert_eq!(
            may_publish(&url_for(user), topic, options).await,
            allowed,
            "{user} on {topic}"
        );
    }
}

#[tokio::test]
#[ignore = "needs outside programs; .ci/run runs it"]
async fn the_settings_for_a_lan_hold_each_user_to_its_rules_with_and_without_tls() {
    let (mut mqhook, authority, secure) = (
        Mqhook::new(&shipped_file("broker-config/embedded-lan.toml")),
        Authority::new(),
        free_address(),
    );
    mqhook
        .env
        .push(("MQHOOK_BROKER__TLS__LISTEN".into(), secure.to_string()));
    let (cert, key) = authority.issue(secure.ip());
    mqhook.write("broker.crt", cert);
    mqhook.write("broker.key", key);
    for user in ["homeassistant", "zigbee2mqtt", "app"] {
        mqhook.write(&format!("{user}.password"), format!("{PASSWORD}\n"));
    }
    mqhook.serve().await;

    check_rules(
        |user| format!("mqtt://{user}:{PASSWORD}@{}", mqhook.broker),
        &[],
    )
    .await;
    let ca_file = mqhook
        .write("ca.pem", authority.pem())
        .display()
        .to_string();
    check_rules(
        |user| format!("mqtts://{user}:{PASSWORD}@{secure}"),
        &["--cafile", &ca_file],
    )
    .await;
}

#[tokio::test]
#[ignore = "needs outside programs; .ci/run runs it"]
async fn the_acl_for_mosquitto_lets_mqhook_publish_all_it_needs_and_nobody_else_on_its_topics() {
    let mut mosquitto = Mosquitto::shipped("").await;
    mosquitto.serve().await;
    let mut mqhook = mosquitto.shipped_mqhook("");
    mqhook.serve().await;
    let secret = mqhook.open_source().await;
    mqhook
        .push_signed(&secret, r#"{"accounts":[{"external_id":"jar"}]}"#)
        .await
        .expect(202);
    mqhook
        .get_when("/status", |status| {
            status["sources"]["webhook"]["unpublished"] == 0
        })
        .await;
    ready(&mqhook).await;

    check_rules(|user| mosquitto.url_for(user), &[]).await;
    assert!(!may_publish(&mosquitto.url(), "notify/done", &[]).await);
}

async fn compose_config(options: &[&str], variable: (&str, &str)) -> Value {
    let mut command = Command::new(packages().join("compose/bin/docker-compose"));
    command
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .envs([variable]);
    serde_json::from_str(
        &output_of(command.args(options).args(["config", "--format", "json"])).await,
    )
    .unwrap()
}

#[tokio::test]
#[ignore = "needs outside programs; .ci/run runs it"]
async fn compose_accepts_the_file_and_adds_mosquitto_only_with_its_profile() {
    let broker = ("BROKER_URL", "mqtt://mosquitto");
    let services = &compose_config(&[], broker).await["services"];
    assert_eq!(
        services["mqhook"]["environment"]["MQHOOK_STORAGE__POSTGRES"],
        ""
    );
    assert!(services["mosquitto"].is_null());
    assert_eq!(
        services["mqhook"]["healthcheck"]["test"],
        json!(["CMD", "mqhook", "source", "readyz"])
    );
    assert_eq!(services["mqhook"]["volumes"][0]["target"], "/data");

    let services = &compose_config(&["--profile", "mosquitto"], broker).await["services"];
    assert_eq!(
        services["mqhook"]["environment"]["MQHOOK_BROKER__URL"],
        "mqtt://mosquitto"
    );
    let settings = services["mosquitto"]["volumes"][0]["source"]
        .as_str()
        .unwrap();
    assert!(
        std::path::Path::new(settings)
            .join("mosquitto.conf")
            .is_file()
    );
}

#[tokio::test]
#[ignore = "needs outside programs; .ci/run runs it"]
async fn the_failover_profile_has_two_nodes_with_one_database_and_a_disk_each() {
    let config = compose_config(&["--profile", "failover"], ("FAILOVER_PASSWORD", "pw")).await;
    let services = &config["services"];
    assert_eq!(
        services["postgres"]["environment"]["POSTGRES_PASSWORD"],
        "pw"
    );
    let [first, second] = [&services["mqhook"], &services["mqhook-2"]];
    assert_eq!(first["environment"], second["environment"]);
    assert_ne!(first["volumes"], second["volumes"]);
    let url = first["environment"]["MQHOOK_STORAGE__POSTGRES"]
        .as_str()
        .unwrap();
    assert!(url.starts_with("postgres://mqhook:pw@postgres/"), "{url}");
    assert!(mqhook_failover::Address::parse(url).is_ok());
}
