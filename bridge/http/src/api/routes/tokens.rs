//! The admin port's tokens.

use axum::{Json, extract::State};
use http::StatusCode;
use mqhook_engine::control::{CreatedToken, NewToken, Page, TokenView};

use crate::api::{
    extract::{Body, Named},
    handler::{Answer, Shared},
};

/// List the tokens
#[utoipa::path(
    get, path = "/api/v1/tokens", tag = "Tokens",
    responses((status = 200, description = "Their names and roles.", body = Page<TokenView>)),
)]
pub async fn list_tokens(State(engine): Shared) -> Json<Page<TokenView>> {
    Json(engine.tokens.list())
}

/// Create a token
#[utoipa::path(
    post, path = "/api/v1/tokens", tag = "Tokens",
    request_body = NewToken,
    responses(
        (status = 201, description = "The token, which is shown only here.", body = CreatedToken),
        (status = 409, description = "The name is taken."),
    ),
)]
pub async fn create_token(
    State(engine): Shared,
    Body(token): Body<NewToken>,
) -> Answer<(StatusCode, Json<CreatedToken>)> {
    Ok((
        StatusCode::CREATED,
        Json(engine.tokens.create(token).await?),
    ))
}

/// Delete a token, and end its sessions in the web admin
#[utoipa::path(
    delete, path = "/api/v1/tokens/{name}", tag = "Tokens",
    responses((status = 204, description = "It is gone.")),
)]
pub async fn delete_token(State(engine): Shared, Named(name): Named) -> Answer<StatusCode> {
    engine.tokens.delete(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}
