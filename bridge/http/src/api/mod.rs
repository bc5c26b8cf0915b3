//! The admin port. Everything on it but `/healthz` and `/readyz` needs a token.

mod access;
mod error;
mod extract;
mod handler;
mod openapi;
mod routes;
mod standby;

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json, Router,
    extract::DefaultBodyLimit,
    middleware,
    routing::{any, get},
};
use http::StatusCode;
use hyper_util::service::TowerToHyperService;
use mqhook_engine::Engine;
use mqhook_monitoring::{Monitor, StandbyMonitor};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

pub(crate) use self::{access::Authenticated, error::ApiError};

const HEADER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_BODY: usize = 4 << 20;

pub struct AdminPort(Router);

impl AdminPort {
    pub fn new(
        engine: Arc<Engine>,
        monitor: Arc<Monitor>,
        serves_mcp: bool,
        ingest: crate::web::IngestAddress,
    ) -> Self {
        let mcp = if serves_mcp {
            any(crate::mcp::serve)
        } else {
            any(mcp_is_off)
        };
        let router = routes::with_token()
            .route("/openapi.json", get(async || Json(openapi::document())))
            .route("/mcp", mcp)
            .fallback(async || {
                ApiError::new(
                    StatusCode::NOT_FOUND,
                    "not_found",
                    "there is no such route; pushes go to the ingest port",
                )
            })
            .method_not_allowed_fallback(async || {
                ApiError::new(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "method_not_allowed",
                    "the route does not take this method",
                )
            })
            .layer(middleware::from_fn_with_state(
                engine.clone(),
                access::authenticate,
            ))
            .layer(DefaultBodyLimit::max(MAX_BODY))
            .merge(routes::without_token())
            .layer(Extension(monitor.clone()));
        Self(
            router
                .with_state(engine.clone())
                .merge(crate::web::router(engine, monitor, ingest))
                .layer(middleware::from_fn(crate::web::unknown_page)),
        )
    }

    pub fn of_standby(monitor: StandbyMonitor) -> Self {
        Self(standby::router(monitor))
    }

    pub async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        closing: &CancellationToken,
    ) {
        crate::connection::serve(
            stream,
            TowerToHyperService::new(self.0.clone()),
            HEADER_TIMEOUT,
            closing,
        )
        .await
        .ok();
    }
}

async fn mcp_is_off() -> ApiError {
    ApiError::new(
        StatusCode::NOT_FOUND,
        "not_found",
        "MCP is off; set admin.mcp = true, and restart mqhook",
    )
}
