//! The bodies that well-known services get.

use serde_json::{Value, json};

use super::scene::{Scene, assert_says};
use crate::harness::{Answer, Received};

async fn request_for(
    scene: &mut Scene,
    preset: &str,
    body: impl Into<Value>,
    payload: &str,
) -> Received {
    scene
        .update(json!({"preset": preset, "body": body.into()}))
        .await;
    let before = scene.receiver.received().len();
    scene.send([payload.to_owned()]).await;
    scene.drained().await.remove(before)
}

#[tokio::test]
async fn each_preset_puts_a_message_into_its_services_shape() {
    let (mut scene, payload) = (Scene::start(json!({})).await, r#"{"on":1}"#);
    let text = format!("t/a: {payload}");
    let request = request_for(&mut scene, "ntfy", Value::Null, payload).await;
    assert_eq!(
        (request.text(), request.header("content-type")),
        (&*text, "text/plain; charset=utf-8")
    );
    for (preset, expected) in [
        (
            "discord",
            json!({"content": text, "allowed_mentions": {"parse": []}}),
        ),
        ("slack", json!({"text": text})),
        ("gotify", json!({"message": text})),
        (
            "home_assistant",
            json!({"topic": "t/a", "payload": {"on": 1}}),
        ),
    ] {
        let request = request_for(&mut scene, preset, Value::Null, payload).await;
        assert_eq!(
            (request.json(), request.header("content-type")),
            (expected, "application/json")
        );
    }
}

/// The path and query of the URL that docs/presets.md gives for `preset`, with `X` for each placeholder.
fn documented_path(preset: &str) -> String {
    let page = include_str!("../../../docs/presets.md");
    let (_, row) = page.split_once(&format!("\n| `{preset}` | `")).unwrap();
    let (url, _) = row.split_once('`').unwrap();
    let path = url.splitn(4, '/').last().unwrap();
    let outside_placeholders = path.split(['<', '>']).step_by(2);
    format!("/{}", Vec::from_iter(outside_placeholders).join("X")).replace('…', "X")
}

/// InfluxDB and Home Assistant are tested for real, under `outside`.
#[tokio::test]
async fn each_chat_and_phone_service_gets_the_whole_request_that_it_documents() {
    let text = "Tür \"A\"\nopened";
    let nobody = json!({"parse": []});
    for (preset, path, object) in [
        ("ntfy", "/X", None),
        (
            "discord",
            "/api/v10/webhooks/X/X?wait=true",
            Some(json!({"content": text, "allowed_mentions": nobody})),
        ),
        ("slack", "/services/X", Some(json!({"text": text}))),
        ("gotify", "/message?token=X", Some(json!({"message": text}))),
        (
            "telegram",
            "/botX/sendMessage?chat_id=X",
            Some(json!({"text": text})),
        ),
        (
            "pushover",
            "/1/messages.json?token=X&user=X",
            Some(json!({"message": text})),
        ),
    ] {
        let fields =
            json!({"preset": preset, "url": documented_path(preset), "body": "{{ payload.text }}"});
        let mut scene = Scene::start(fields).await;
        scene.send([json!({"text": text}).to_string()]).await;
        let [request] = scene.drained().await.try_into().unwrap();
        assert_eq!((&*request.method, &*request.path), ("POST", path));
        assert_eq!(
            request.header("content-length"),
            request.body.len().to_string()
        );
        let content_type = request.header("content-type");
        match object {
            Some(object) => {
                assert_eq!((request.json(), content_type), (object, "application/json"))
            }
            None => assert_eq!(
                (request.text(), content_type),
                (text, "text/plain; charset=utf-8")
            ),
        }
    }
}

#[tokio::test]
async fn long_text_is_cut_to_each_services_limit_between_characters() {
    let (mut scene, long) = (Scene::start(json!({})).await, "é".repeat(50_000));
    let cut = |count: usize| format!("{}…", "é".repeat(count));
    assert_eq!(
        request_for(&mut scene, "discord", "{{ payload }}", &long)
            .await
            .json()["content"],
        cut(1999)
    );
    assert_eq!(
        request_for(&mut scene, "slack", "{{ payload }}", &long)
            .await
            .json()["text"],
        cut(39_999)
    );
    assert_eq!(
        request_for(&mut scene, "ntfy", "{{ payload }}", &long)
            .await
            .text(),
        cut(2046)
    );
    let as_json = r#"{"topic": "x", "message": {{ payload }}}"#;
    assert_eq!(
        request_for(&mut scene, "ntfy", as_json, &long).await.json()["message"],
        cut(2046)
    );
    let object = json!({"text": long}).to_string();
    assert!(
        request_for(&mut scene, "ntfy", "{{ payload }}", &object)
            .await
            .body
            .len()
            < 4096
    );
}

#[tokio::test]
async fn a_payload_cannot_ping_a_discord_channel_and_the_template_can() {
    let mut scene = Scene::start(json!({})).await;
    let payload = r#"{"content":"@everyone","allowed_mentions":{"parse":["everyone"]}}"#;
    for body in [
        "{{ payload }}",
        "{{ payload | tojson }}",
        "{{ payload.content }}",
        r#"{"content": {{ payload.content }}}"#,
    ] {
        let sent = request_for(&mut scene, "discord", body, payload)
            .await
            .json();
        assert_eq!(sent["allowed_mentions"], json!({"parse": []}), "{body}");
    }
    assert_eq!(
        request_for(&mut scene, "discord", payload, "x")
            .await
            .json()["allowed_mentions"]["parse"][0],
        "everyone"
    );
}

#[tokio::test]
async fn a_payload_cannot_ping_a_slack_channel_and_the_template_can() {
    let mut scene = Scene::start(json!({})).await;
    let payload = r#"{"text":"<!channel> @here \u003c!everyone\u003e \u0040channel"}"#;
    let block = r#"{"blocks": [{"type": "section", "text": {"type": "mrkdwn", "text": "{{ payload.text }}"}}]}"#;
    for body in [
        "{{ payload }}",
        "{{ payload.text | safe }}",
        block,
        r#"{"attachments": [{{ payload }}]}"#,
    ] {
        let sent = request_for(&mut scene, "slack", body, payload)
            .await
            .json()
            .to_string();
        assert!(
            sent.contains("&lt;!channel&gt;")
                && ["<", "@here", "@channel"]
                    .iter()
                    .all(|ping| !sent.contains(ping)),
            "{sent}"
        );
    }
    assert_eq!(
        request_for(&mut scene, "slack", "<!here> {{ payload }}", "a@b.c")
            .await
            .json()["text"],
        "<!here> a@b.c"
    );
}

#[tokio::test]
async fn home_assistant_gets_objects_unchanged_and_a_test_says_what_its_200_does_not_prove() {
    let (mut scene, payload) = (
        Scene::start(json!({"events": ["notify.*"], "topics": ["t/#"]})).await,
        r#"{"a":1.50,"message":5}"#,
    );
    assert_eq!(
        request_for(&mut scene, "home_assistant", "{{ payload }}", payload)
            .await
            .text(),
        payload
    );
    assert_eq!(
        request_for(&mut scene, "home_assistant", Value::Null, "ON")
            .await
            .json()["payload"],
        "ON"
    );
    scene.client.publish("notify/done", "{}").await;
    assert_eq!(scene.drained().await[2].json()["event"], "notify.done");
    assert_says(
        &scene.act("test", json!({})).await["note"],
        "unknown webhook id",
    );
}

#[tokio::test]
async fn discord_is_called_at_version_10_and_asked_to_confirm() {
    let mut scene =
        Scene::start(json!({"preset": "discord", "url": "/api/webhooks/1/token"})).await;
    scene.send(["x"]).await;
    assert_eq!(
        scene.drained().await[0].path,
        "/api/v10/webhooks/1/token?wait=true"
    );
    let explained = scene
        .mqhook
        .api("POST", "/explain", json!({"topic": "t/a"}))
        .await;
    assert_eq!(
        explained.expect(200)["items"][0]["request"]["url"],
        scene.receiver.url("/api/v10/webhooks/***/***?wait=true")
    );
}

#[tokio::test]
async fn ntfy_gets_the_start_of_a_large_json_payload() {
    let mut scene = Scene::start(json!({})).await;
    let payload = json!({"a": "x".repeat(400_000)}).to_string();
    let request = request_for(&mut scene, "ntfy", Value::Null, &payload).await;
    assert!(request.text().starts_with(r#"t/a: {"a":"xxx"#));
}

#[tokio::test]
async fn home_assistant_is_probed_with_put_if_a_proxy_drops_the_body_of_a_get() {
    let mut scene =
        Scene::start(json!({"preset": "home_assistant", "url": "/api/webhook/id"})).await;
    // As Home Assistant answers behind that proxy, with an automation that allows every method.
    scene.receiver.answer(|request| {
        let is_unknown = request.path != "/api/webhook/id";
        Answer::Status(if is_unknown && request.method == "PUT" {
            500
        } else {
            200
        })
    });
    scene.send(["x"]).await;
    let mut requests = scene.drained().await;
    requests.retain(|request| request.path == "/api/webhook/id");
    assert_eq!(
        Vec::from_iter(requests.iter().map(|request| &*request.method)),
        ["PUT", "PUT", "POST"]
    );
}

#[tokio::test]
async fn home_assistant_is_still_served_behind_a_proxy_that_takes_only_post() {
    let mut scene =
        Scene::start(json!({"preset": "home_assistant", "url": "/api/webhook/id"})).await;
    scene
        .receiver
        .answer(|request| Answer::Status(if request.method == "POST" { 200 } else { 403 }));
    scene.send(["x"]).await;
    let requests = scene.drained().await;
    assert_eq!(
        requests
            .iter()
            .filter(|request| request.method == "POST")
            .count(),
        1
    );
    assert_eq!(scene.deliveries("delivered").await.len(), 1);
}
