//! The admin port of a standby: the health routes and `status`, and nothing else.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::get,
};
use http::{
    HeaderMap, StatusCode,
    header::{CACHE_CONTROL, CONNECTION},
};
use mqhook_monitoring::StandbyMonitor;

use super::{
    access::{Access, bearer_token, unauthorized},
    error::ApiError,
    routes::monitoring::{Readiness, liveness},
};

type Shared = State<Arc<StandbyMonitor>>;

pub fn router(monitor: StandbyMonitor) -> Router {
    // A client's next request must reach the full admin port, if this node has taken over by then.
    let close = async |response: Response| {
        (
            [(CONNECTION, "close"), (CACHE_CONTROL, "no-store")],
            response,
        )
    };
    Router::new()
        .route("/healthz", get(liveness))
        .route("/readyz", get(readiness))
        .route("/api/v1/status", get(status))
        .fallback(refuse)
        .layer(map_response(close))
        .with_state(monitor.into())
}

async fn readiness(State(monitor): Shared) -> impl IntoResponse {
    Readiness::answer(monitor.unready())
}

async fn status(State(monitor): Shared, headers: HeaderMap) -> Response {
    let Some(caller) = bearer_token(&headers).and_then(|token| monitor.authenticate(token)) else {
        return unauthorized();
    };
    match caller.require(Access::Read.role()) {
        Ok(()) => Json(monitor.status()).into_response(),
        Err(error) => ApiError::from(error).into_response(),
    }
}

async fn refuse() -> ApiError {
    ApiError::new(
        StatusCode::SERVICE_UNAVAILABLE,
        "standby",
        "this node is a standby; use the active node, which `mqhook status` names",
    )
}
