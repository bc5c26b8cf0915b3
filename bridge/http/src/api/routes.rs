//! The routes under `/api/v1`. Each one calls one operation of the engine. docs/api.md describes them.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    response::{IntoResponse, Response},
    routing::{delete, get, post, put},
};
use http::StatusCode;
use mqhook_engine::{
    Engine,
    control::{Page, Result},
};
use serde::{Deserialize, Serialize};

use super::{
    Shared, backup,
    error::ApiError,
    extract::{Body, Named, Query},
};

fn ok(result: Result<impl Serialize>) -> Response {
    result.map(Json).map_err(ApiError::from).into_response()
}

fn created(result: Result<impl Serialize>) -> Response {
    result.map(|value| (StatusCode::CREATED, Json(value))).map_err(ApiError::from).into_response()
}

fn gone(result: Result<()>) -> Response {
    result.map(|()| StatusCode::NO_CONTENT).map_err(ApiError::from).into_response()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Force {
    #[serde(default)]
    force: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Owner {
    user: Option<String>,
}

pub fn router() -> Router<Arc<Engine>> {
    Router::new()
        .route("/status", get(async |State(engine): Shared| Json(engine.status())))
        .route("/explain", post(async |State(engine): Shared, Body(message)| ok(engine.explain(message))))
        .route("/backup", get(backup::download))
        .merge(webhooks())
        .merge(deliveries())
        .merge(sources())
        .merge(broker())
}

fn webhooks() -> Router<Arc<Engine>> {
    let list = async |State(engine): Shared| Json(engine.webhooks());
    let create = async |State(engine): Shared, Body(fields)| created(engine.create_webhook(fields).await);
    let show = async |State(engine): Shared, Named(name)| ok(engine.webhook(&name));
    let update = async |State(engine): Shared, Named(name), Body(patch)| ok(engine.update_webhook(&name, patch).await);
    let remove = async |State(engine): Shared, Named(name)| gone(engine.delete_webhook(&name).await);
    let test = async |State(engine): Shared, Named(name)| ok(engine.test_webhook(&name).await);
    let rotate = async |State(engine): Shared, Named(name), Body(how)| ok(engine.rotate_webhook(&name, how).await);
    let replay =
        async |State(engine): Shared, Named(name), Body(which)| ok(engine.replay_deliveries(&name, which).await);
    let purge = async |State(engine): Shared, Named(name), Body(which)| ok(engine.purge_deliveries(&name, which).await);
    let pause = async |State(engine): Shared, Named(name)| ok(engine.pause_webhook(&name, true).await);
    let resume = async |State(engine): Shared, Named(name)| ok(engine.pause_webhook(&name, false).await);
    Router::new()
        .route("/webhooks", get(list).post(create))
        .route("/webhooks/{name}", get(show).patch(update).delete(remove))
        .route("/webhooks/{name}/test", post(test))
        .route("/webhooks/{name}/rotate", post(rotate))
        .route("/webhooks/{name}/replay", post(replay))
        .route("/webhooks/{name}/purge", post(purge))
        .route("/webhooks/{name}/pause", post(pause))
        .route("/webhooks/{name}/resume", post(resume))
}

fn deliveries() -> Router<Arc<Engine>> {
    let list = async |State(engine): Shared, Query(query)| ok(engine.deliveries(query).await);
    let show = async |State(engine): Shared, Named(id)| ok(engine.delivery(&id));
    let replay = async |State(engine): Shared, Named(id)| ok(engine.replay_delivery(&id).await);
    Router::new()
        .route("/deliveries", get(list))
        .route("/deliveries/{id}", get(show))
        .route("/deliveries/{id}/replay", post(replay))
}

fn sources() -> Router<Arc<Engine>> {
    let list = async |State(engine): Shared| Json(engine.sources());
    let create = async |State(engine): Shared, Body(fields)| created(engine.create_source(fields).await);
    let show = async |State(engine): Shared, Named(name)| ok(engine.source(&name));
    let update = async |State(engine): Shared, Named(name), Body(patch)| ok(engine.update_source(&name, patch).await);
    let remove = async |State(engine): Shared, Named(name), Query(Force { force })| {
        gone(engine.delete_source(&name, force).await)
    };
    let reveal = async |State(engine): Shared, Named(name)| ok(engine.source_secret(&name));
    let rotate = async |State(engine): Shared, Named(name), Body(how)| ok(engine.rotate_source(&name, how).await);
    let set_secret =
        async |State(engine): Shared, Named(name), Body(given)| ok(engine.set_source_secret(&name, given).await);
    let log = async |State(engine): Shared, Named(name), Query(paging)| ok(engine.sync_log(&name, paging).await);
    let pushes =
        async |State(engine): Shared, Named(name), Query(paging)| ok(engine.stored_pushes(&name, paging).await);
    let replay = async |State(engine): Shared, Named(name), Body(which)| ok(engine.replay_pushes(&name, which).await);
    Router::new()
        .route("/sources", get(list).post(create))
        .route("/sources/{name}", get(show).patch(update).delete(remove))
        .route("/sources/{name}/secret", get(reveal))
        .route("/sources/{name}/secret/rotate", post(rotate))
        .route("/sources/{name}/credential", put(set_secret))
        .route("/sources/{name}/log", get(log))
        .route("/sources/{name}/pushes", get(pushes))
        .route("/sources/{name}/replay", post(replay))
}

fn broker() -> Router<Arc<Engine>> {
    let users = async |State(engine): Shared| Json(engine.users().await);
    let add_user = async |State(engine): Shared, Body(user)| created(engine.add_user(user).await);
    let remove_user = async |State(engine): Shared, Named(name)| gone(engine.remove_user(&name).await);
    let sessions = async |State(engine): Shared| Json(Page::from_iter(engine.sessions()));
    let remove_session = async |State(engine): Shared, Named(id), Query(Owner { user })| {
        gone(engine.remove_session(&id, user.as_deref()).await)
    };
    Router::new()
        .route("/users", get(users).post(add_user))
        .route("/users/{name}", delete(remove_user))
        .route("/sessions", get(sessions))
        .route("/sessions/{client_id}", delete(remove_session))
}
