//! Who may call a route, and whether the call goes into the audit trail.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{
    HeaderMap, HeaderValue, StatusCode,
    header::{AUTHORIZATION, CACHE_CONTROL, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS},
};
use mqhook_engine::{
    Engine,
    control::{Caller, Role},
};

use super::{error::ApiError, handler::Shared};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Metrics,
    Read,
    Emit,
    /// For an admin, but it changes nothing and reveals no secret.
    Inspect,
    /// It changes something or reveals a secret, so it is an event in the audit trail.
    Act,
}

impl Access {
    pub fn role(self) -> Role {
        match self {
            Self::Metrics => Role::Metrics,
            Self::Read => Role::Read,
            Self::Emit => Role::Emit,
            Self::Inspect | Self::Act => Role::Admin,
        }
    }
}

pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let value = str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?;
    let (kind, token) = value.split_once(' ')?;
    kind.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

pub fn unauthorized() -> Response {
    let error =
        "send `Authorization: Bearer <token>`, with the token in admin.token in the data directory";
    let error = ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", error);
    ([(WWW_AUTHENTICATE, "Bearer")], error).into_response()
}

/// Lets through a request with any valid token, and gives it a [`Caller`].
pub async fn authenticate(State(engine): Shared, mut request: Request, next: Next) -> Response {
    let token = bearer_token(request.headers());
    let Some(caller) = token.and_then(|token| engine.tokens.authenticate(token)) else {
        return unauthorized();
    };
    request.extensions_mut().insert((caller, engine));
    // An operation runs to its end even if its client goes away.
    let mut response = tokio::spawn(next.run(request))
        .await
        .unwrap_or_else(|_| ApiError::internal().into_response());
    response.headers_mut().extend(
        [
            (CACHE_CONTROL, "no-store"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ]
        .map(|(name, value)| (name, HeaderValue::from_static(value))),
    );
    response
}

/// What [`authenticate`] adds to a request.
pub type Authenticated = Extension<(Caller, Arc<Engine>)>;

/// Holds one route to its access. `operation` is its name in the OpenAPI document.
pub async fn authorize(
    State((access, operation)): State<(Access, &'static str)>,
    Extension((caller, engine)): Authenticated,
    request: Request,
    next: Next,
) -> Response {
    if let Err(error) = caller.require(access.role()) {
        return ApiError::from(error).into_response();
    }
    if access != Access::Act {
        return next.run(request).await;
    }
    let succeeded = |response: &Response| response.status().is_success();
    engine
        .audit
        .perform(caller.name, operation, next.run(request), succeeded)
        .await
}
