//! Events and MQTT messages over HTTP.

use axum::{Json, extract::State};
use http::{HeaderMap, StatusCode};
use mqhook_core::{json::without_byte_order_mark, topic::Filter, trace};
use mqhook_engine::control::{Emitted, Page, Paging, Publish, RetainedMessage};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use crate::api::{
    extract::{Body, PagedQuery, RawBody},
    handler::{Answer, JsonAnswer, Shared},
};

/// An envelope. It may also have the envelope's other fields, such as `entity_label` and `context`.
#[derive(Serialize, ToSchema)]
pub struct NewEvent {
    /// Such as `notify.job_completed`.
    event: String,
    /// Generated unless given. An id that was seen before makes the event a duplicate.
    id: Option<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Serialize, ToSchema)]
pub struct Published {
    topic: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Topics {
    /// An MQTT filter.
    topic: Filter,
}

fn trace_context(headers: &HeaderMap) -> Vec<(String, String)> {
    trace::from_headers(|name| headers.get(name)?.to_str().ok()).collect()
}

/// Publish an event
#[utoipa::path(
    post, path = "/api/v1/events", tag = "Messages",
    request_body = NewEvent,
    responses((status = 202, description = "It is on disk, or it is a duplicate.", body = Emitted)),
)]
pub async fn emit_event(
    State(engine): Shared,
    headers: HeaderMap,
    RawBody(json): RawBody,
) -> Answer<(StatusCode, Json<Emitted>)> {
    let emitted = engine
        .messages
        .emit(without_byte_order_mark(&json), trace_context(&headers))
        .await?;
    Ok((StatusCode::ACCEPTED, Json(emitted)))
}

/// Publish an MQTT message
#[utoipa::path(
    post, path = "/api/v1/publish", tag = "Messages",
    request_body = Publish,
    responses((status = 202, description = "It is on disk.", body = Published)),
)]
pub async fn publish_message(
    State(engine): Shared,
    headers: HeaderMap,
    Body(publish): Body<Publish>,
) -> Answer<(StatusCode, Json<Published>)> {
    let topic = publish.topic.clone();
    engine
        .messages
        .publish(publish, trace_context(&headers))
        .await?;
    Ok((StatusCode::ACCEPTED, Json(Published { topic })))
}

/// Read retained messages
#[utoipa::path(
    get, path = "/api/v1/retained", tag = "Messages",
    params(Topics, Paging),
    responses((status = 200, description = "In the order of their topics.", body = Page<RetainedMessage>)),
)]
pub async fn list_retained(
    State(engine): Shared,
    PagedQuery(Topics { topic }, paging): PagedQuery<Topics>,
) -> JsonAnswer<Page<RetainedMessage>> {
    Ok(Json(engine.messages.retained(topic, paging).await?))
}
