//! The web admin in Chromium, and its curl examples in a shell.

use std::path::Path;

use serde_json::json;
use tokio::process::Command;

use super::{output_of, script};
use crate::{
    harness::Mqhook,
    web::admin::{Admin, between},
};

/// A test for each of these files in `tests/outside/web_admin`. They start mqhook themselves, so they can restart it.
macro_rules! in_chromium {
    ($($subject:ident),+) => {$(
        #[tokio::test]
        #[ignore = "needs outside programs; .ci/run runs it"]
        async fn $subject() {
            let mut command = script(concat!("web_admin/", stringify!($subject), ".py"));
            command.env("MQHOOK", Mqhook::new("").program.clone()).env("PYTHONDONTWRITEBYTECODE", "1");
            // Each wait in the script has its own time limit.
            let output = command.output().await.expect("run tests/outside/install");
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
    )+};
}

in_chromium!(
    life_cycle, refreshing, sessions, forms, deliveries, sources, live_view, layout, search, access
);

#[tokio::test]
#[ignore = "needs outside programs; .ci/run runs it"]
async fn the_curl_example_of_every_scheme_is_accepted_as_it_is_shown() {
    let mqhook = Mqhook::start("").await;
    let admin = Admin::sign_in(&mqhook).await;
    let named = [
        "kasas",
        "standard",
        "github",
        "stripe",
        "slack",
        "shopify",
        "grafana",
        "tailscale",
        "token",
    ];
    let table = json!({"signature_header": "X-Sig", "prefix": "it's $HOME=", "signed": "`{ts}'%s{body}",
        "timestamp": "header:X-Time", "timestamp_format": "rfc3339"});
    let others = [
        json!({"payload": "batch"}),
        json!({"scheme": "grafana", "timestamp_header": "X-Time"}),
        json!({"scheme": table, "secret": "a'b \"$c\""}),
    ];
    let binaries = Path::new(env!("CARGO_BIN_EXE_mqhook"))
        .parent()
        .unwrap()
        .display();
    for (number, mut fields) in named
        .map(|scheme| json!({"scheme": scheme}))
        .into_iter()
        .chain(others)
        .enumerate()
    {
        fields["name"] = format!("s{number}").into();
        mqhook
            .api("POST", "/sources", fields.clone())
            .await
            .expect(201);
        let path = format!("/sources/s{number}");
        for page in [
            admin.page(&path).await,
            admin.submit(&format!("{path}/reveal"), &[]).await,
        ] {
            let example = between(&page, r#"class="script" tabindex="0">"#, "</pre>");
            let mut shell = Command::new("sh");
            shell
                .args(["-c", &example])
                .envs(mqhook.env.clone())
                .env("no_proxy", "*");
            shell.env(
                "PATH",
                format!("{binaries}:{}", std::env::var("PATH").unwrap()),
            );
            let answer = output_of(&mut shell).await;
            assert!(
                answer.contains(r#""status":"accepted""#),
                "{fields}\n{example}\n{answer}"
            );
        }
    }
}
