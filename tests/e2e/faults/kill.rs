//! kill -9.

use std::process::Stdio;

use super::{
    dice::Dice,
    short_or_full,
    trial::{SETTINGS, Trial},
};
use crate::harness::Mqhook;

#[tokio::test(flavor = "multi_thread")]
async fn every_acknowledged_message_survives_kill_9_under_load_and_a_repeat_keeps_its_id() {
    kill_under_load(Mqhook::start(SETTINGS).await, short_or_full(8, 200)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn so_it_does_with_the_threads_of_a_large_machine() {
    let mut mqhook = Mqhook::new(SETTINGS);
    mqhook.env.push(("TOKIO_WORKER_THREADS".into(), "8".into()));
    mqhook.serve().await;
    kill_under_load(mqhook, short_or_full(4, 20)).await;
}

async fn kill_under_load(mqhook: Mqhook, rounds: usize) {
    let mut trial = Trial::begin(mqhook, None).await;
    let mut dice = Dice::new("kill");
    for round in 1..=rounds {
        trial.start_load();
        trial.progress().await;
        dice.dawdle(250).await;
        trial.mqhook.kill().await;
        trial.load_ended().await;
        for _ in 0..dice.within(0..4) {
            let mut recovering = trial
                .mqhook
                .command(&["serve"])
                .stdout(Stdio::null())
                .spawn()
                .unwrap();
            dice.dawdle(60).await;
            recovering.kill().await.unwrap();
        }
        trial.mqhook.serve().await;
        if round % 10 == 0 {
            assert_eq!(trial.audit().await, 0, "by round {round}");
        }
    }
    assert_eq!(trial.end(&format!("{rounds} rounds of kill -9")).await, 0);
}
