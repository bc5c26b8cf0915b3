//! The README's commands, as they stand there. `tests/shipping readme` runs those that build mqhook.

use std::{fs, path::Path, process::Stdio};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
};

use crate::harness::{Mqhook, Mqtt, Receiver, free_address, hmac, in_time};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The first block of `language` under a heading of a Markdown file.
fn block_under(file: &str, heading: &str, language: &str) -> String {
    let page = fs::read_to_string(Path::new(ROOT).join(file)).unwrap();
    let (_, section) = page.split_once(&format!("\n## {heading}\n")).unwrap();
    let (_, block) = section.split_once(&format!("```{language}\n")).unwrap();
    block.split_once("```").unwrap().0.into()
}

pub fn commands_under(file: &str, heading: &str) -> String {
    block_under(file, heading, "sh")
}

/// Types `commands` into a shell, with this test's addresses for the default ones, and leaves it open until it has
/// printed each of `expected`. Every command must succeed. Gives what was printed up to then.
pub async fn run_until(mqhook: &Mqhook, commands: &str, expected: &[&str]) -> String {
    let broker = format!("-h {} -p {}", mqhook.broker.ip(), mqhook.broker.port());
    let (receiver, programs) = (
        free_address(),
        Path::new(env!("CARGO_BIN_EXE_mqhook")).parent().unwrap(),
    );
    // A person takes longer to type the next line than the subscriber takes to connect.
    let await_subscriber =
        r#"until mqhook session list --json | grep -q '"online":true'; do sleep 0.05; done"#;
    let commands: String = commands
        .lines()
        .map(|line| {
            if line.starts_with("mosquitto_sub") {
                format!("{line}\n{await_subscriber}\n")
            } else {
                format!("{line}\n")
            }
        })
        .collect();
    let commands = commands
        .replace("mosquitto_pub", &format!("mosquitto_pub {broker}"))
        .replace("mosquitto_sub", &format!("mosquitto_sub {broker}"))
        .replace("my-secret &", &format!("my-secret {receiver} &"))
        .replace("127.0.0.1:9000", &receiver.to_string())
        .replace("127.0.0.1:8780", &mqhook.ingest.to_string());
    let mut shell = Command::new("bash");
    shell
        .arg("-eu")
        .current_dir(ROOT)
        .envs(mqhook.env.clone())
        .env("MQHOOK_CONFIG", mqhook.path("mqhook.toml"));
    shell.env(
        "PATH",
        format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()),
    );
    let mut shell = shell
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, mut lines) = (
        shell.stdin.take().unwrap(),
        BufReader::new(shell.stdout.take().unwrap()).lines(),
    );
    // The `echo` ends the last line, which curl leaves open.
    let script = format!("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{commands}echo\n");
    input.write_all(script.as_bytes()).await.unwrap();
    let mut printed = String::new();
    while !expected.iter().all(|text| printed.contains(text)) {
        let line = in_time(lines.next_line()).await.unwrap();
        printed += &line.unwrap_or_else(|| panic!("a command failed after:\n{printed}"));
        printed.push('\n');
    }
    drop(input);
    assert!(in_time(shell.wait()).await.unwrap().success(), "{printed}");
    printed
}

#[tokio::test]
async fn the_readme_s_settings_report_a_door_and_publish_a_git_push() {
    let ntfy = Receiver::start().await;
    let settings = block_under("README.md", "What it looks like", "toml");
    let (before, after) = settings.split_once("https://ntfy.sh").unwrap();
    let mut mqhook = Mqhook::new(&format!("{before}{}{after}", ntfy.url("")));
    mqhook
        .env
        .push(("GITHUB_WEBHOOK_SECRET".into(), "secret".into()));
    mqhook.serve().await;

    let mut client = Mqtt::connect(mqhook.broker).await;
    let reports = [r#"{"contact":true}"#, r#"{"contact":false}"#];
    client.publish_all("zigbee2mqtt/Front door", reports).await;
    let request = ntfy.wait_for(1).await.remove(0);
    assert_eq!(
        (&*request.path, request.text()),
        ("/my-topic", "Front door opened")
    );

    client.subscribe("inbound/#").await;
    let body = br#"{"ref":"refs/heads/main"}"#;
    let signature = format!("sha256={}", hex::encode(hmac(b"secret", &[body])));
    let headers = [
        ("X-Hub-Signature-256", signature),
        ("X-GitHub-Event", "push".into()),
    ];
    mqhook.push("github", &headers, body).await.expect(202);
    let (topic, payload) = client.receive_json().await;
    assert_eq!(topic, "inbound/github/push");
    assert_eq!(payload["ref"], "refs/heads/main");

    let status = mqhook.cli(&["status"]).await.text();
    assert!(status.contains("Nothing is wrong"), "{status}");
}

#[tokio::test]
#[ignore = "needs outside programs; .ci/run runs it"]
async fn the_readme_s_event_reaches_the_example_receiver() {
    let mqhook = Mqhook::start("").await;
    let printed = run_until(
        &mqhook,
        &commands_under("README.md", "An event out"),
        &["notify.job_completed {"],
    )
    .await;
    assert!(
        printed.contains(r#""entity_label":"Empty the dishwasher""#),
        "{printed}"
    );
}

#[tokio::test]
#[ignore = "needs outside programs; .ci/run runs it"]
async fn the_readme_s_batch_is_signed_with_openssl_and_shown_by_mosquitto_sub() {
    let mqhook = Mqhook::start("").await;
    let printed = run_until(
        &mqhook,
        &commands_under("README.md", "A batch in"),
        &["inbound/webhook/batch {"],
    )
    .await;
    assert!(
        printed.contains(r#""external_id":"webhook:t1","amount":"-3.20""#),
        "{printed}"
    );
}
