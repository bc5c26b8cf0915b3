//! Signing in, the cookie, CSRF and the content security policy.

use serde_json::json;

use super::admin::{Admin, between, header, post_form, token_of};
use crate::harness::{Http, Mqhook};

/// Each route behind the guard, read from the router so that a new one cannot be forgotten.
fn guarded(method: &str) -> Vec<String> {
    let (routes, _) = include_str!("../../../bridge/http/src/web/mod.rs")
        .split_once(r#".route("/sign-in""#)
        .unwrap();
    let lines = routes
        .split(".route(")
        .skip(1)
        .filter(|route| route.contains(&format!("{method}(")));
    let paths: Vec<_> = lines
        .map(|line| line.split('"').nth(1).unwrap().replace("{name}", "one"))
        .collect();
    assert!(paths.len() > 10, "{paths:?}");
    paths
}

/// With a webhook and a source named `one`, and the id of a delivery.
async fn furnished() -> (Mqhook, String) {
    let mqhook = Mqhook::start("").await;
    mqhook
        .create_webhook(
            json!({"name": "one", "url": "http://127.0.0.1:9/", "events": "*", "paused": true}),
        )
        .await;
    mqhook
        .api("POST", "/sources", json!({"name": "one"}))
        .await
        .expect(201);
    let id = mqhook.get("/deliveries").await["items"][0]["id"]
        .as_str()
        .unwrap()
        .into();
    (mqhook, id)
}

#[tokio::test]
async fn every_page_and_action_needs_a_session() {
    let (mqhook, id) = furnished().await;
    let admin = Admin::sign_in(&mqhook).await;
    for cookie in [
        String::new(),
        "mqhook_session=".into(),
        format!("mqhook_session={}", token_of(&mqhook)),
    ] {
        let headers = [("cookie", cookie)];
        for path in guarded("get") {
            let reply = Http::once(
                mqhook.admin,
                "GET",
                &path.replace("{id}", &id),
                &headers,
                b"",
            )
            .await;
            assert!(
                reply.status == 303 && header(&reply, "location").starts_with("/sign-in"),
                "{path}: {reply:?}"
            );
        }
        for path in guarded("post") {
            let reply = post_form(
                mqhook.admin,
                &path.replace("{id}", &id),
                &headers,
                &[("csrf", &admin.csrf)],
            )
            .await;
            assert_eq!(reply.status, 401, "{path}");
        }
    }
    // A session is no key to the API.
    admin.get("/api/v1/webhooks").await.expect(401);
}

#[tokio::test]
async fn every_action_needs_its_own_sessions_csrf_token_and_its_own_origin() {
    let (mqhook, id) = furnished().await;
    let (admin, other) = (Admin::sign_in(&mqhook).await, Admin::sign_in(&mqhook).await);
    let before = mqhook.get("/webhooks").await;
    let cookie = [("cookie", admin.cookie.clone())];
    let from_another_port = [cookie[0].clone(), ("sec-fetch-site", "same-site".into())];
    for path in guarded("post").iter().map(|path| path.replace("{id}", &id)) {
        let replies = [
            Http::once(mqhook.admin, "POST", &path, &cookie, b"").await,
            post_form(mqhook.admin, &path, &cookie, &[]).await,
            post_form(mqhook.admin, &path, &cookie, &[("csrf", &other.csrf)]).await,
            post_form(
                mqhook.admin,
                &path,
                &from_another_port,
                &[("csrf", &admin.csrf)],
            )
            .await,
        ];
        assert_eq!(replies.map(|reply| reply.status), [403; 4], "{path}");
    }
    assert_eq!(mqhook.get("/webhooks").await, before);
}

#[tokio::test]
async fn every_page_is_confined_and_has_nothing_inline_or_from_elsewhere() {
    let (mqhook, id) = furnished().await;
    let admin = Admin::sign_in(&mqhook).await;
    for path in guarded("get")
        .into_iter()
        .chain(["/sign-in".into(), "/webhooks/missing".into()])
    {
        let reply = admin.get(&path.replace("{id}", &id)).await;
        assert_eq!(
            reply.status,
            if path.ends_with("missing") { 404 } else { 200 },
            "{path}: {}",
            reply.text
        );
        let policy = header(&reply, "content-security-policy");
        assert!(
            policy.starts_with("default-src 'none'") && policy.contains("frame-ancestors 'none'"),
            "{policy}"
        );
        assert!(!policy.contains("unsafe") && header(&reply, "cache-control") == "no-store");
        for forbidden in [
            "<style",
            "<script>",
            " style=",
            "src=\"http",
            "href=\"http",
            "whsec_",
        ] {
            assert!(!reply.text.contains(forbidden), "{path} has {forbidden}");
        }
    }
}

#[tokio::test]
async fn signing_in_gives_a_guarded_cookie_that_is_not_the_token() {
    let mqhook = Mqhook::start("").await;
    let token = token_of(&mqhook);
    for wrong in ["", "wrong"] {
        let reply = post_form(mqhook.admin, "/sign-in", &[], &[("token", wrong)]).await;
        assert!(reply.status == 401 && reply.text.contains("does not know that token"));
        assert!(!reply.headers.contains_key("set-cookie"));
    }
    let plain = post_form(
        mqhook.admin,
        "/sign-in",
        &[],
        &[("token", &format!(" {token}\n"))],
    )
    .await;
    let cookie = header(&plain, "set-cookie");
    assert!(
        cookie.ends_with("; Path=/; HttpOnly; SameSite=Strict") && !cookie.contains(&token),
        "{cookie}"
    );
    let proxied = post_form(
        mqhook.admin,
        "/sign-in",
        &[("origin", "https://mqhook.test".into())],
        &[("token", &token)],
    )
    .await;
    assert!(header(&proxied, "set-cookie").ends_with("; Secure"));
}

#[tokio::test]
async fn signing_in_leads_to_the_page_that_was_asked_for_and_never_to_another_site() {
    let mqhook = Mqhook::start("").await;
    let asked = Http::once(mqhook.admin, "GET", "/deliveries?state=dead", &[], b"").await;
    assert_eq!(
        header(&asked, "location"),
        "/sign-in?next=/deliveries%3Fstate%3Ddead"
    );
    let own = "/deliveries?state=dead";
    for next in [
        own,
        "//example.com",
        "/\\example.com",
        "/\t/example.com",
        "https://example.com",
    ] {
        let reply = post_form(
            mqhook.admin,
            "/sign-in",
            &[],
            &[("token", &token_of(&mqhook)), ("next", next)],
        )
        .await;
        assert_eq!(
            between(&reply.text, r#"data-next=""#, "\""),
            if next == own { own } else { "/" }
        );
    }
}

#[tokio::test]
async fn signing_out_ends_that_session_only() {
    let mqhook = Mqhook::start("").await;
    let (leaving, mut staying) = (Admin::sign_in(&mqhook).await, Admin::sign_in(&mqhook).await);
    // The cookie alone, which other ports have, ends nothing.
    post_form(
        mqhook.admin,
        "/sign-out",
        &[("cookie", staying.cookie.clone())],
        &[],
    )
    .await;
    assert!(header(&leaving.post("/sign-out", &[]).await, "set-cookie").contains("Max-Age=0"));
    assert_eq!(leaving.get("/").await.status, 401);
    // Cookies from the host's other ports are no obstacle.
    staying.cookie = format!("theme=dörk; {}; {}", leaving.cookie, staying.cookie);
    assert_eq!(staying.get("/").await.status, 200);
}

#[tokio::test]
async fn the_cookie_that_other_ports_receive_shows_nothing_without_the_key() {
    let (mqhook, id) = furnished().await;
    let admin = Admin::sign_in(&mqhook).await;
    let other = Admin::sign_in(&mqhook).await;
    let cookie = [("cookie", admin.cookie.clone())];
    let loader = Http::once(mqhook.admin, "GET", "/", &cookie, b"")
        .await
        .text;
    assert!(!loader.contains("<body") && !loader.contains(&admin.csrf));
    for path in guarded("get").iter().map(|path| path.replace("{id}", &id)) {
        let reply = Http::once(mqhook.admin, "GET", &path, &cookie, b"").await;
        assert_eq!(reply.text, loader, "{path}");
        for key in ["", &other.csrf] {
            let headers = [cookie[0].clone(), ("mqhook-key", key.into())];
            let reply = Http::once(mqhook.admin, "GET", &path, &headers, b"").await;
            assert!(
                reply.status == 401 && !reply.text.contains(&admin.csrf),
                "{path}"
            );
        }
    }
    for path in guarded("post").iter().map(|path| path.replace("{id}", &id)) {
        let no_form = Http::once(mqhook.admin, "POST", &path, &cookie, b"").await;
        let guess = post_form(mqhook.admin, &path, &cookie, &[("csrf", "guess")]).await;
        assert!(
            !no_form.text.contains(&admin.csrf) && !guess.text.contains(&admin.csrf),
            "{path}"
        );
    }
}
