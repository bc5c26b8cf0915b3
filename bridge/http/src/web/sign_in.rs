//! Trading a token for a session, and ending one.

use std::sync::Arc;

use askama::Template;
use axum::{
    Form,
    extract::{Query, State},
    response::{IntoResponse, Redirect, Response},
};
use http::{HeaderMap, StatusCode, Uri, header::SET_COOKIE};
use mqhook_engine::control::Role;

use super::{
    session::cookie,
    site::Site,
    visit::{Input, render},
    wording::in_query,
};

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    next: &'a str,
    error: Option<&'a str>,
}

/// A page with no content. Its script keeps a new session's key, or uses the one it has to fetch the real page.
#[derive(Template)]
#[template(path = "loader.html")]
struct Loader<'a> {
    /// After signing in: the key, and the page to go on to.
    signed_in: Option<(&'a str, &'a str)>,
}

/// Answers a browser that goes to a page. It cannot send the session's key with that request.
pub fn loader() -> Response {
    render(StatusCode::OK, &Loader { signed_in: None })
}

/// Sends a browser without a session to sign in, and from there to `uri`.
pub fn first(uri: &Uri) -> Response {
    match uri
        .path_and_query()
        .map(|place| place.as_str())
        .filter(|&place| place != "/")
    {
        Some(next) => Redirect::to(&format!("/sign-in?next={}", in_query(next))),
        None => Redirect::to("/sign-in"),
    }
    .into_response()
}

/// Answers a request whose session has ended. The page that made it then asks for the token in a dialog.
pub fn lapsed(status: StatusCode) -> Response {
    let error = "Your session has ended, so nothing was changed.";
    render(
        status,
        &SignIn {
            next: "/",
            error: Some(error),
        },
    )
}

pub async fn show(Query(input): Query<Input>) -> Response {
    render(
        StatusCode::OK,
        &SignIn {
            next: input.text("next"),
            error: None,
        },
    )
}

pub async fn sign_in(
    State(site): State<Arc<Site>>,
    headers: HeaderMap,
    Form(input): Form<Input>,
) -> Response {
    let next = input.text("next");
    let refuse = |status, error| {
        render(
            status,
            &SignIn {
                next,
                error: Some(error),
            },
        )
    };
    let Some(caller) = site.engine.tokens.authenticate(input.text("token")) else {
        return refuse(StatusCode::UNAUTHORIZED, "mqhook does not know that token.");
    };
    if !caller.role.allows(Role::Read) {
        return refuse(
            StatusCode::FORBIDDEN,
            "The web admin needs a token with the role admin or read.",
        );
    }
    let session = site.sessions.begin(caller);
    let next = if is_own_path(next) { next } else { "/" };
    let loader = Loader {
        signed_in: Some((session.key.expose(), next)),
    };
    (
        [(SET_COOKIE, cookie(&headers, Some(&session)))],
        render(StatusCode::OK, &loader),
    )
        .into_response()
}

/// It succeeds also if the session has already ended.
pub async fn sign_out(
    State(site): State<Arc<Site>>,
    headers: HeaderMap,
    Form(input): Form<Input>,
) -> Response {
    if let Some(session) = site.sessions.find(&headers)
        && session.key.is(input.text("csrf").as_bytes())
    {
        site.sessions.end(&session);
    }
    (
        [(SET_COOKIE, cookie(&headers, None))],
        Redirect::to("/sign-in"),
    )
        .into_response()
}

/// Browsers take `//host` and `/\host` for another site, also with tabs in between.
fn is_own_path(next: &str) -> bool {
    next.strip_prefix('/')
        .is_some_and(|rest| !rest.starts_with(['/', '\\']))
        && next.bytes().all(|byte| byte.is_ascii_graphic())
}
