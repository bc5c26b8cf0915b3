//! The port that may face the internet. It takes pushes, and says whether it can.

mod bodies;
mod forwarded;
mod responses;

use std::{convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use http::{Method, Request, StatusCode, header::EXPECT, request::Parts};
use hyper::{
    body::{Body, Incoming},
    service::service_fn,
};
use ipnet::IpNet;
use mqhook_engine::{
    Engine,
    inbound::{self, Accepted, Ingest, Rejection},
};
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use self::{
    bodies::BodyReader,
    responses::{Response, respond},
};
use crate::connection;

#[derive(Clone, Copy, Debug)]
pub struct IngestTimeouts {
    pub header: Duration,
    pub body: Duration,
}

pub struct IngestPort {
    engine: Arc<Engine>,
    timeouts: IngestTimeouts,
    bodies: BodyReader,
    trusted_proxies: Vec<IpNet>,
}

impl IngestPort {
    pub fn new(engine: Arc<Engine>, timeouts: IngestTimeouts) -> Self {
        Self {
            engine,
            timeouts,
            bodies: BodyReader::new(),
            trusted_proxies: Vec::new(),
        }
    }

    /// Believes the `X-Forwarded-For` of peers in these networks.
    pub fn trusting(self, trusted_proxies: Vec<IpNet>) -> Self {
        Self {
            trusted_proxies,
            ..self
        }
    }

    pub async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        from: IpAddr,
        closing: &CancellationToken,
    ) {
        let service =
            service_fn(
                |request| async move { Ok::<_, Infallible>(self.handle(request, from).await) },
            );
        let served = connection::serve(stream, service, self.timeouts.header, closing).await;
        if let Err(error) = served
            && error.is_parse()
        {
            tracing::debug!(%from, "closed a connection to the ingest port: {error}");
            self.engine.incidents.count("ingest_not_http", 1);
        }
    }

    async fn handle(&self, request: Request<Incoming>, peer: IpAddr) -> Response {
        let (head, mut body) = request.into_parts();
        let from = forwarded::sender(peer, &head.headers, &self.trusted_proxies);
        let Some(request) = inbound::Request::new(&head, from) else {
            return self.handle_other_path(&head, from);
        };
        let ingest = Ingest::begin(&self.engine.inbound, request);
        let outcome = match ingest.check_url() {
            Some(outcome) => outcome,
            None => self.take(&ingest, &head, &mut body).await,
        };
        ingest.record(&outcome);
        outcome.map_or_else(responses::refusal, responses::acceptance)
    }

    /// `/readyz` gives no reason, since anyone may ask. The broker's state does not count: pushes wait for it on disk.
    #[cold]
    fn handle_other_path(&self, head: &Parts, from: IpAddr) -> Response {
        if head.uri.path() == "/readyz" && matches!(head.method, Method::GET | Method::HEAD) {
            let ready =
                !self.engine.stopping.is_cancelled() && self.engine.store.usage().full.is_none();
            let status = if ready {
                StatusCode::OK
            } else {
                StatusCode::SERVICE_UNAVAILABLE
            };
            return respond(status, &json!({"ready": ready}));
        }
        // The path stays out of the log, since it may hold a secret.
        tracing::debug!(%from, "refused a request for a path that the ingest port does not have");
        self.engine.incidents.count("ingest_unknown_path", 1);
        let error = "this port has only /api/v1/sources/{name}/ingest and /readyz";
        respond(StatusCode::NOT_FOUND, &json!({"error": error}))
    }

    async fn take(
        &self,
        ingest: &Ingest<'_>,
        head: &Parts,
        body: &mut Incoming,
    ) -> Result<Accepted, Rejection> {
        let limit = ingest.max_body();
        if body.size_hint().lower() > limit as u64 {
            // Reading would tell a sender that waits for permission to go ahead.
            if !head.headers.contains_key(EXPECT) {
                bodies::discard(body).await;
            }
            return Err(Rejection::TooLarge(limit));
        }
        // The body of a hopeless push is read like any other, so that the answer's timing gives nothing away.
        let claim = ingest.claim();
        let reading = async {
            match claim {
                Ok(_) => self.bodies.read(body, limit).await,
                Err(_) => bodies::skip(body, limit).await.map(|()| Default::default()),
            }
        };
        let read = timeout(self.timeouts.body, reading)
            .await
            .unwrap_or(Err(Rejection::Incomplete));
        if let Err(Rejection::TooLarge(_) | Rejection::CannotStore(_)) = read {
            bodies::discard(body).await;
        }
        let (bytes, _reservation) = read?;
        ingest.accept(claim?, bytes).await
    }
}
