//! PostgreSQL is away, or comes back with less than it had.

use std::fs;

use rumqttc::v5::mqttbytes::v5::PubAckReason;

use super::{
    create_paused_webhook, drain, following,
    link::{Condition, Link},
    postgres::{Postgres, url_of},
    problem, ready, start,
};
use crate::harness::{Mqtt, until};

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn nothing_is_acknowledged_while_postgresql_is_away_and_the_node_recovers_by_itself() {
    let mut postgres = Postgres::start().await;
    let node = start(&postgres.url()).await;
    create_paused_webhook(&node).await;
    let mut client = Mqtt::connect(node.broker).await;
    client.publish("t", "before").await;
    postgres.crash().await;
    let replies = client.try_publish("t", ["during"]).await;
    assert!(!replies.contains(&PubAckReason::Success));
    problem(&node, "PostgreSQL cannot be used").await;

    postgres.serve().await;
    ready(&node).await;
    assert_eq!(drain(&node).await, ["before"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn a_commit_whose_answer_was_lost_counts_once() {
    let postgres = Postgres::start().await;
    let link = Link::to(postgres.address).await;
    let mut first = start(&url_of(&[link.address])).await;
    create_paused_webhook(&first).await;
    let mut client = Mqtt::connect(first.broker).await;
    let count = "SELECT count(*) FROM mqhook_journal";
    let before = postgres.sql(count).await;
    link.set(Condition::LosingAnswers);
    tokio::join!(client.publish("t", "once"), async {
        until(async || postgres.sql(count).await != before).await;
        link.set(Condition::Working);
    });
    first.terminate().await;
    assert_eq!(drain(&start(&postgres.url()).await).await, ["once"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn commits_that_postgresql_has_lost_are_reported_and_put_back() {
    let postgres = Postgres::start().await;
    let mut first = start(&postgres.url()).await;
    create_paused_webhook(&first).await;
    let earlier = postgres.dump().await;
    Mqtt::connect(first.broker)
        .await
        .publish("t", "confirmed")
        .await;
    postgres.sql(&format!("BEGIN; {earlier} COMMIT;")).await;

    problem(&first, "that it had confirmed; the node").await;
    ready(&first).await;
    first.terminate().await;
    let second = start(&postgres.url()).await;
    problem(&second, "PostgreSQL has lost").await;
    assert_eq!(drain(&second).await, ["confirmed"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run runs it"]
async fn a_copy_with_commits_that_the_group_went_on_without_is_reported_and_can_be_drained() {
    let postgres = Postgres::start().await;
    let mut first = start(&postgres.url()).await;
    create_paused_webhook(&first).await;
    let earlier = postgres.dump().await;
    Mqtt::connect(first.broker)
        .await
        .publish("t", "stranded")
        .await;
    first.terminate().await;
    postgres.sql(&earlier).await;
    let second = start(&postgres.url()).await;
    ready(&second).await;
    let mut client = Mqtt::connect(second.broker).await;
    for payload in ["1", "2", "3"] {
        client.publish("t", payload).await;
    }

    first.serve().await;
    problem(&second, "store.diverged-").await;
    following(&first).await;
    assert_eq!(drain(&second).await, ["1", "2", "3"]);

    // As the manual says: the kept copy gets a data directory and an empty database of its own.
    let other = Postgres::start().await;
    let mut rescue = super::node(&other.url(), "");
    let entries = fs::read_dir(first.data_dir()).unwrap();
    let mut paths = entries.map(|entry| entry.unwrap().path());
    let kept = paths.find(|path| path.to_string_lossy().contains("store.diverged-"));
    fs::create_dir(rescue.data_dir()).unwrap();
    fs::rename(kept.unwrap(), rescue.data_dir().join("store")).unwrap();
    rescue.serve().await;
    assert_eq!(drain(&rescue).await, ["stranded"]);
}
