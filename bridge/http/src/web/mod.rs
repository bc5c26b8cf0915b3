//! The web admin.

use std::sync::Arc;

use axum::Router;
use mqhook_engine::Engine;

pub fn router(_engine: Arc<Engine>) -> Router {
    Router::new()
}
