//! Webhooks, and what they would do with a message.

use axum::{Json, extract::State};
use http::StatusCode;
use mqhook_engine::control::{
    Created, Explain, Explanation, Fields, Hurried, Page, Rotation, TestMessage, TestResult,
    WebhookView,
};

use crate::api::{
    extract::{Body, Named},
    handler::{Answer, JsonAnswer, Shared},
};

/// List the webhooks
#[utoipa::path(
    get, path = "/api/v1/webhooks", tag = "Webhooks",
    responses((status = 200, description = "All of them.", body = Page<WebhookView>)),
)]
pub async fn list_webhooks(State(engine): Shared) -> Json<Page<WebhookView>> {
    Json(engine.webhooks.list())
}

/// Create a webhook
///
/// Only this answer and that of a rotation show its secret.
#[utoipa::path(
    post, path = "/api/v1/webhooks", tag = "Webhooks",
    request_body = ref("#/components/schemas/NewWebhook"),
    responses(
        (status = 201, description = "The webhook, with its secret.", body = Created<WebhookView>),
        (status = 409, description = "The name is taken."),
    ),
)]
pub async fn create_webhook(
    State(engine): Shared,
    Body(fields): Body<Fields>,
) -> Answer<(StatusCode, Json<Created<WebhookView>>)> {
    Ok((
        StatusCode::CREATED,
        Json(engine.webhooks.create(fields).await?),
    ))
}

/// Show a webhook
#[utoipa::path(
    get, path = "/api/v1/webhooks/{name}", tag = "Webhooks",
    responses((status = 200, description = "The webhook.", body = WebhookView)),
)]
pub async fn show_webhook(State(engine): Shared, Named(name): Named) -> JsonAnswer<WebhookView> {
    Ok(Json(engine.webhooks.get(&name)?))
}

/// Change a webhook
///
/// The change applies also to what is already queued. A value that is still `***` stays as it is.
#[utoipa::path(
    patch, path = "/api/v1/webhooks/{name}", tag = "Webhooks",
    request_body = ref("#/components/schemas/WebhookPatch"),
    responses(
        (status = 200, description = "The webhook as it is now.", body = WebhookView),
        (status = 409, description = "It is declared in the settings file."),
    ),
)]
pub async fn update_webhook(
    State(engine): Shared,
    Named(name): Named,
    Body(patch): Body<Fields>,
) -> JsonAnswer<WebhookView> {
    Ok(Json(engine.webhooks.update(&name, patch).await?))
}

/// Delete a webhook
///
/// Its queue, dead letters and history go with it.
#[utoipa::path(
    delete, path = "/api/v1/webhooks/{name}", tag = "Webhooks",
    responses(
        (status = 204, description = "It is gone."),
        (status = 409, description = "It is declared in the settings file."),
    ),
)]
pub async fn delete_webhook(State(engine): Shared, Named(name): Named) -> Answer<StatusCode> {
    engine.webhooks.delete(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Send a test
///
/// One signed request goes out now, past the queue and the filters. It is not retried.
#[utoipa::path(
    post, path = "/api/v1/webhooks/{name}/test", tag = "Webhooks",
    request_body = TestMessage,
    responses((status = 200, description = "How the attempt went, also if it failed.", body = TestResult)),
)]
pub async fn test_webhook(
    State(engine): Shared,
    Named(name): Named,
    Body(message): Body<TestMessage>,
) -> JsonAnswer<TestResult> {
    Ok(Json(engine.webhooks.test(&name, message).await?))
}

/// Try a webhook's queued deliveries now
///
/// It ends their waits for a retry, and the wait for the next probe.
#[utoipa::path(
    post, path = "/api/v1/webhooks/{name}/send", tag = "Webhooks",
    responses(
        (status = 200, description = "How many are queued.", body = Hurried),
        (status = 409, description = "It is paused."),
    ),
)]
pub async fn send_queued(State(engine): Shared, Named(name): Named) -> JsonAnswer<Hurried> {
    Ok(Json(engine.webhooks.send_now(&name).await?))
}

/// Replace a webhook's secret
///
/// The old one ends at once. Only the `standard` scheme can have an `overlap`.
#[utoipa::path(
    post, path = "/api/v1/webhooks/{name}/rotate", tag = "Webhooks",
    request_body = Rotation,
    responses(
        (status = 200, description = "The webhook, with its new secret.", body = Created<WebhookView>),
        (status = 409, description = "It is declared in the settings file."),
    ),
)]
pub async fn rotate_webhook(
    State(engine): Shared,
    Named(name): Named,
    Body(how): Body<Rotation>,
) -> JsonAnswer<Created<WebhookView>> {
    Ok(Json(engine.webhooks.rotate(&name, how).await?))
}

/// Pause a webhook
///
/// It goes on queueing, and sends nothing.
#[utoipa::path(
    post, path = "/api/v1/webhooks/{name}/pause", tag = "Webhooks",
    responses(
        (status = 200, description = "The paused webhook.", body = WebhookView),
        (status = 409, description = "It is declared in the settings file."),
    ),
)]
pub async fn pause_webhook(State(engine): Shared, Named(name): Named) -> JsonAnswer<WebhookView> {
    Ok(Json(engine.webhooks.pause(&name, true).await?))
}

/// Resume a webhook
#[utoipa::path(
    post, path = "/api/v1/webhooks/{name}/resume", tag = "Webhooks",
    responses(
        (status = 200, description = "The webhook.", body = WebhookView),
        (status = 409, description = "It is declared in the settings file."),
    ),
)]
pub async fn resume_webhook(State(engine): Shared, Named(name): Named) -> JsonAnswer<WebhookView> {
    Ok(Json(engine.webhooks.pause(&name, false).await?))
}

/// Show what each webhook would do with a message
///
/// Nothing is sent, and nothing changes.
#[utoipa::path(
    post, path = "/api/v1/explain", tag = "Webhooks",
    request_body = Explain,
    responses((status = 200, description = "One item for each webhook.", body = Page<Explanation>)),
)]
pub async fn explain(
    State(engine): Shared,
    Body(message): Body<Explain>,
) -> JsonAnswer<Page<Explanation>> {
    Ok(Json(engine.webhooks.explain(message)?))
}
