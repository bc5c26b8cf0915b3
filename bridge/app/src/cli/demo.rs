//! `mqhook demo`: a real server, a real receiver and real sockets. Each step is shown once it has happened.

use std::{
    borrow::Cow,
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::{Router, routing::post};
use bytes::Bytes;
use http::{HeaderMap, Request, StatusCode};
use mqhook_core::{
    secret::Secret,
    signature::{self, Key, KeyForm, Signable},
    verify::{Head, NamedHeaders, Scheme, Verifier},
};
use mqhook_engine::now;
use mqhook_sink::{AuditSink, Details};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc, time::timeout};

use super::{
    api::{AdminServer, Api, exchange, json_of},
    output::Output,
    tail::Watch,
};
use crate::{
    server::{Base, Server},
    settings::Settings,
};

const BATCH: &str = r#"{"accounts":[{"external_id":"jar","name":"Coin jar","transactions":[{"external_id":"t1","amount":-3.20,"date":"2026-09-21","description":"Bread"}]}]}"#;

struct Demo {
    api: Api,
    broker_url: String,
    ingest: SocketAddr,
    output: Output,
}

pub async fn run(output: Output) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let settings = Settings::throwaway(directory.path());
    let server = Server::start(&settings, || Base::open(&settings)).await?;
    let broker_url = format!(
        "mqtt://{}",
        server
            .addresses
            .broker
            .context("the demo needs the embedded broker")?
    );
    let api = Api {
        server: AdminServer::Local(server.addresses.admin),
        token: Some(server.token.clone()),
    };
    let demo = Demo {
        api,
        broker_url,
        ingest: server.addresses.ingest,
        output,
    };
    let Demo {
        api,
        broker_url,
        ingest,
        ..
    } = &demo;
    demo.step(
        "Started mqhook with throwaway data",
        &format!(
            "broker {broker_url}, ingest http://{ingest}, admin http://{}",
            api.server
        ),
    )?;

    let both_ways = async {
        demo.event_out().await?;
        demo.batch_in().await
    };
    timeout(Duration::from_secs(30), both_ways)
        .await
        .context("a step of the demo did not happen")??;
    server.shut_down().await?;
    demo.step("Shut down. To keep one running", "mqhook serve")
}

impl Demo {
    fn step(&self, what: &str, detail: &str) -> Result<()> {
        self.output
            .show(&json!({"step": what, "detail": detail}), || {
                format!("* {what}\n    {detail}")
            })
    }

    async fn event_out(&self) -> Result<()> {
        let (receiver, mut requests) = start_receiver().await?;
        let url = format!("http://{receiver}/hook");
        let webhook = self
            .api
            .post(
                "/webhooks",
                &json!({"name": "chores", "url": url, "events": ["notify.*"]}),
            )
            .await?;
        let verifier = Verifier::new(
            &Scheme::default(),
            NamedHeaders::default(),
            &[(secret_in(&webhook)?, None)],
        )
        .map_err(anyhow::Error::msg)?;
        self.step(
            "Created a webhook to a built-in receiver, which will fail once",
            &format!("notify.* -> {url}"),
        )?;

        let details = Details::new()
            .actor("u1", "Aoife")
            .entity_type("item")
            .entity_label("Empty the dishwasher")
            .context("points", 5);
        AuditSink::connect(&self.broker_url)?
            .notify("job_completed", details)
            .await?;
        self.step(
            "Published an event, and the broker acknowledged it once it was on disk",
            "notify/job_completed",
        )?;

        while let Some((headers, body, status)) = requests.recv().await {
            let headers = Headers(headers);
            verifier.claim(&headers, now())?.verify(&body)?;
            let id = headers.header("webhook-id").unwrap_or_default();
            if status.is_success() {
                return self.step(
                    &format!("mqhook tried {id} again. The signature is right, and the receiver answered {status}"),
                    &String::from_utf8_lossy(&body),
                );
            }
            let signature = headers
                .header("x-eagrai-clainne-signature")
                .unwrap_or_default();
            self.step(
                &format!("The receiver got {id}, and answered {status}"),
                &format!("X-Eagrai-Clainne-Signature: {signature}"),
            )?;
        }
        Ok(())
    }

    async fn batch_in(&self) -> Result<()> {
        let secret = secret_in(
            &self
                .api
                .post("/sources/webhook/secret/rotate", &json!({}))
                .await?,
        )?;
        let mut watch = Watch::start(
            self.broker_url.parse()?,
            vec!["inbound/#".parse().map_err(anyhow::Error::msg)?],
        )
        .await?;
        self.step(
            "Gave the source `webhook` a secret, and subscribed to inbound/#",
            &format!("pushing {BATCH}"),
        )?;

        self.push(
            "Pushed it with the wrong secret",
            &mqhook_engine::new_secret(),
            StatusCode::UNAUTHORIZED,
        )
        .await?;
        self.push(
            "Pushed it with the right secret",
            &secret,
            StatusCode::ACCEPTED,
        )
        .await?;
        let message = watch.next().await?.message;
        self.step(
            &format!("The subscriber got it on {}", message.topic),
            &String::from_utf8_lossy(&message.payload),
        )?;
        self.push("Pushed it again", &secret, StatusCode::ACCEPTED)
            .await
    }

    async fn push(&self, what: &str, secret: &Secret, expected: StatusCode) -> Result<()> {
        let mut headers = Vec::new();
        let signable = Signable {
            id: "demo",
            event: "batch",
            unix_seconds: now().seconds(),
            body: BATCH.as_bytes(),
        };
        signature::Scheme::Kasas.sign(
            &Key::new(secret, KeyForm::Text)?,
            None,
            &signable,
            |name, value| headers.push((name, value.to_owned())),
        );
        let request = headers.into_iter().fold(
            Request::post("/api/v1/sources/webhook/ingest"),
            |request, (name, value)| request.header(name, value),
        );
        let response = exchange(self.ingest, request, BATCH.into()).await?;
        let status = response.status();
        self.step(
            &format!("{what}: {status}"),
            &json_of(response).await?.to_string(),
        )?;
        ensure!(status == expected, "the answer should have been {expected}");
        Ok(())
    }
}

fn secret_in(answer: &Value) -> Result<Secret> {
    Ok(serde_json::from_value(answer["secret"].clone())?)
}

/// Gives its address, and each request with the status that it was answered with.
async fn start_receiver() -> Result<(
    SocketAddr,
    mpsc::UnboundedReceiver<(HeaderMap, Bytes, StatusCode)>,
)> {
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (received, requests) = mpsc::unbounded_channel();
    let address = listener.local_addr()?;
    let receive = async move |headers, body| {
        let status = if HAS_FAILED.swap(true, Relaxed) {
            StatusCode::OK
        } else {
            StatusCode::INTERNAL_SERVER_ERROR
        };
        received.send((headers, body, status)).ok();
        status
    };
    tokio::spawn(axum::serve(listener, Router::new().route("/hook", post(receive))).into_future());
    Ok((address, requests))
}

struct Headers(HeaderMap);

impl Head for Headers {
    fn header(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.to_str().ok()
    }

    fn query_token(&self) -> Option<Cow<'_, str>> {
        None
    }
}
