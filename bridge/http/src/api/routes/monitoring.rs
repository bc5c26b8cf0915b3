//! How the server is doing.

use std::sync::Arc;

use axum::{Extension, Json, response::IntoResponse};
use http::{StatusCode, header::CONTENT_TYPE};
use mqhook_monitoring::{Monitor, Status};
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Liveness {
    /// Always `ok`.
    status: &'static str,
}

#[derive(Serialize, ToSchema)]
pub struct Readiness {
    ready: bool,
    /// Why it is not ready.
    problems: Vec<String>,
}

impl Readiness {
    pub fn answer(problems: Vec<String>) -> (StatusCode, Json<Self>) {
        let ready = problems.is_empty();
        let status = if ready {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        };
        (status, Json(Self { ready, problems }))
    }
}

/// Say whether anything is wrong
#[utoipa::path(
    get, path = "/api/v1/status", tag = "Server",
    responses((status = 200, description = "What `mqhook status` shows.", body = Status)),
)]
pub async fn status(Extension(monitor): Extension<Arc<Monitor>>) -> Json<Status> {
    Json(monitor.status())
}

/// Read the metrics
#[utoipa::path(
    get, path = "/metrics", tag = "Server",
    responses((status = 200, description = "For Prometheus.", content_type = "application/openmetrics-text")),
)]
pub async fn metrics(Extension(monitor): Extension<Arc<Monitor>>) -> impl IntoResponse {
    (
        [(
            CONTENT_TYPE,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        monitor.metrics(),
    )
}

/// Say whether the process runs
#[utoipa::path(
    get, path = "/healthz", tag = "Server",
    responses((status = 200, description = "It runs.", body = Liveness)),
)]
pub async fn liveness() -> Json<Liveness> {
    Json(Liveness { status: "ok" })
}

/// Say whether mqhook can take input and publish
#[utoipa::path(
    get, path = "/readyz", tag = "Server",
    responses(
        (status = 200, description = "It can.", body = Readiness),
        (status = 503, description = "It cannot.", body = Readiness),
    ),
)]
pub async fn readiness(
    Extension(monitor): Extension<Arc<Monitor>>,
) -> (StatusCode, Json<Readiness>) {
    Readiness::answer(monitor.unready())
}
