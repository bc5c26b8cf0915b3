//! What every handler takes and gives.

use std::sync::Arc;

use axum::{Json, extract::State};
use mqhook_engine::Engine;

use super::error::ApiError;

pub type Shared = State<Arc<Engine>>;
pub type Answer<T> = Result<T, ApiError>;
pub type JsonAnswer<T> = Answer<Json<T>>;
