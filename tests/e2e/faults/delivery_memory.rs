//! Endpoints that misbehave, and the memory and descriptors that deliveries take meanwhile.

use std::time::Duration;

use serde_json::{Value, json};

use super::short_or_full;
use crate::{
    harness::{Answer, Mqhook, Mqtt, Receiver, free_address, until},
    outbound::scene::{Scene, drained, numbers},
};

const MIB: u64 = 1 << 20;

/// Prints the peak for the docs, and holds it to the bound.
fn assert_within_budget(mqhook: &Mqhook, case: &str) {
    let peak = mqhook.memory("VmHWM");
    println!(
        "{case}: peak {} MiB, now {} MiB",
        peak / MIB,
        mqhook.memory("VmRSS") / MIB
    );
    assert!(peak < 200_000_000, "{case}: {peak}");
}

fn descriptors(mqhook: &Mqhook) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", mqhook.pid()))
        .unwrap()
        .count()
}

async fn problems(mqhook: &Mqhook) -> String {
    mqhook.get("/status").await["problems"].to_string()
}

#[tokio::test]
#[ignore = "takes much CPU and memory"]
async fn large_bodies_for_slow_endpoints_stay_within_the_budget_and_the_memory_comes_back() {
    let mut scene = Scene::start(json!({"topics": ["healthy"]})).await;
    let idle = scene.mqhook.memory("VmRSS");
    let slow = Receiver::start().await;
    slow.answer(|_| Answer::Hang);
    for index in 0..5 {
        let fields = json!({"url": slow.url("/"), "order_by": "none", "timeout": "10m"});
        scene.add(&format!("slow{index}"), fields).await;
    }
    let noise = || Vec::from_iter((0..MIB).map(|index| (index.wrapping_mul(index) >> 7) as u8));
    for _ in 0..32 {
        scene.send([noise()]).await;
    }
    until(async || problems(&scene.mqhook).await.contains("is slowed")).await;
    scene.client.publish("healthy", noise()).await;
    scene.receiver.wait_for(1).await;

    let address = slow.address;
    drop(slow);
    until(async || std::net::TcpListener::bind(address).is_ok()).await;
    let _back = Receiver::start_at(address, None).await;
    drained(&scene.mqhook).await;
    assert_within_budget(&scene.mqhook, "five webhooks with 32 bodies of 1 MiB");
    until(async || scene.mqhook.memory("VmRSS") < idle + 40 * MIB).await;
}

#[tokio::test]
#[ignore = "takes much CPU and memory"]
async fn a_burst_for_500_webhooks_stays_within_the_budget() {
    for (case, filter) in [("plain", ""), ("with on_change", "on_change = 'payload'")] {
        let url = format!("http://{}/", free_address());
        let table = |index| {
            format!("[[webhook]]\nname = 'w{index}'\nurl = '{url}'\ntopics = '#'\n{filter}\n")
        };
        let mqhook = Mqhook::start(&String::from_iter((0..500).map(table))).await;
        let readings = if filter.is_empty() {
            short_or_full(300, 30_000)
        } else {
            3000
        };
        let publishers = (0..10).map(async |index| {
            let mut client = Mqtt::connect(mqhook.broker).await;
            client
                .publish_all(&format!("sensor/{index}"), numbers(0..readings / 10))
                .await;
        });
        futures_util::future::join_all(publishers).await;
        assert_eq!(mqhook.get("/webhooks/w499").await["queued"], readings);
        assert_within_budget(
            &mqhook,
            &format!("500 webhooks {case}, {readings} readings"),
        );
    }
}

#[tokio::test]
#[ignore = "takes much CPU and memory"]
async fn a_failing_topic_with_a_long_backlog_holds_up_no_other_and_takes_no_memory() {
    let mut scene = Scene::start(json!({})).await;
    scene.receiver.answer(|request| {
        Answer::Status(if request.header("mqhook-topic") == "t/a" {
            500
        } else {
            200
        })
    });
    let rounds = short_or_full(5, 100);
    for round in 0..rounds {
        scene.send(numbers(0..10_000)).await;
        scene.client.publish("t/b", round.to_string()).await;
    }
    scene.crash_and_restart().await;
    scene.client.publish("t/b", "last").await;
    until(async || {
        scene
            .receiver
            .received()
            .iter()
            .any(|request| request.text() == "last")
    })
    .await;
    assert_within_budget(
        &scene.mqhook,
        &format!("a backlog of {} on one topic", rounds * 10_000),
    );
}

#[tokio::test]
async fn webhooks_that_hang_leave_descriptors_for_a_healthy_webhook_for_clients_and_for_the_admin()
{
    let mut scene = Scene::start(json!({"topics": ["healthy"]})).await;
    // The kernel accepts the connections, and nothing ever answers.
    let listeners = [(); 35].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    for (index, listener) in listeners.iter().enumerate() {
        let url = format!("http://{}/", listener.local_addr().unwrap());
        scene
            .add(
                &format!("hangs{index}"),
                json!({"url": url, "order_by": "none", "timeout": "10m"}),
            )
            .await;
    }
    let limited = format!(
        "#!/bin/sh\nulimit -n 1024\nexec '{}' \"$@\"\n",
        scene.mqhook.program.display()
    );
    scene.mqhook.program = scene.mqhook.write("limited", limited);
    std::fs::set_permissions(
        &scene.mqhook.program,
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    scene.crash_and_restart().await;

    scene.send(numbers(0..40)).await;
    until(async || {
        problems(&scene.mqhook)
            .await
            .contains("share of file descriptors")
    })
    .await;
    let mut newcomer = Mqtt::connect(scene.mqhook.broker).await;
    newcomer.publish("healthy", "through").await;
    scene.receiver.wait_for(1).await;
    scene
        .mqhook
        .admin("GET", "/healthz", Value::Null)
        .await
        .expect(200);
    assert!(descriptors(&scene.mqhook) < 600);
}

#[tokio::test]
async fn connections_that_the_endpoint_has_closed_are_closed() {
    let mut scene = Scene::start(json!({"order_by": "none", "paused": true})).await;
    scene.send(numbers(0..32)).await;
    let before = descriptors(&scene.mqhook);
    scene.act("resume", json!({})).await;
    scene.drained().await;
    assert!(descriptors(&scene.mqhook) > before + 20);
    scene.receiver = Receiver::start().await;
    // Well before the minute after which idle connections are closed anyway.
    let closed = until(async || descriptors(&scene.mqhook) <= before + 2);
    tokio::time::timeout(Duration::from_secs(30), closed)
        .await
        .unwrap();
}
