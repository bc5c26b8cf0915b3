//! The embedded broker's users and sessions.

use axum::{
    Json,
    extract::{Query, State, rejection::QueryRejection},
};
use http::StatusCode;
use mqhook_engine::control::{NewUser, Page, SessionView, UserView};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::api::{
    error::ApiError,
    extract::{Body, Named},
    handler::{Answer, Shared},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Owner {
    /// Whose session, if several users have this client id. Empty means the anonymous client.
    user: Option<String>,
}

/// List the users
#[utoipa::path(
    get, path = "/api/v1/users", tag = "Broker",
    responses((status = 200, description = "All of them.", body = Page<UserView>)),
)]
pub async fn list_users(State(engine): Shared) -> Json<Page<UserView>> {
    Json(engine.users.list().await)
}

/// Add a user, or replace one's password and rules
#[utoipa::path(
    post, path = "/api/v1/users", tag = "Broker",
    request_body = NewUser,
    responses(
        (status = 201, description = "The user.", body = UserView),
        (status = 409, description = "It is declared in the settings file, or the broker is external."),
    ),
)]
pub async fn add_user(
    State(engine): Shared,
    Body(user): Body<NewUser>,
) -> Answer<(StatusCode, Json<UserView>)> {
    Ok((StatusCode::CREATED, Json(engine.users.add(user).await?)))
}

/// Remove a user, and end its sessions
#[utoipa::path(
    delete, path = "/api/v1/users/{name}", tag = "Broker",
    responses(
        (status = 204, description = "It is gone."),
        (status = 409, description = "It is declared in the settings file."),
    ),
)]
pub async fn remove_user(State(engine): Shared, Named(name): Named) -> Answer<StatusCode> {
    engine.users.remove(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the sessions
#[utoipa::path(
    get, path = "/api/v1/sessions", tag = "Broker",
    responses((status = 200, description = "All of them.", body = Page<SessionView>)),
)]
pub async fn list_sessions(State(engine): Shared) -> Json<Page<SessionView>> {
    Json(Page::from_iter(engine.users.sessions()))
}

/// Discard a session, and all that waits for it
#[utoipa::path(
    delete, path = "/api/v1/sessions/{client_id}", tag = "Broker",
    params(Owner),
    responses(
        (status = 204, description = "It is gone."),
        (status = 409, description = "Several users have this client id."),
    ),
)]
pub async fn remove_session(
    State(engine): Shared,
    Named(client_id): Named,
    // The API's own extractor would take an empty `user` for none.
    owner: Result<Query<Owner>, QueryRejection>,
) -> Answer<StatusCode> {
    let Query(Owner { user }) =
        owner.map_err(|rejection| ApiError::invalid(rejection.body_text()))?;
    engine
        .users
        .remove_session(&client_id, user.as_deref())
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
