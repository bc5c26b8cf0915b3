//! One request of a signed-in admin, and the ways to answer it.

use std::{collections::BTreeMap, sync::Arc};

use askama::Template;
use axum::{
    Extension,
    extract::FromRequestParts,
    response::{Html, IntoResponse, Redirect, Response},
};
use http::{StatusCode, request::Parts, uri::Authority};
use mqhook_engine::{
    Engine,
    control::{self, Error, Fields, Role},
};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    session::{Notice, Session},
    site::Site,
    wording::{Prose, in_query},
};
use crate::api::ApiError;

#[derive(Clone)]
pub struct Visit {
    pub site: Arc<Site>,
    pub session: Arc<Session>,
    pub host: Option<Authority>,
    pub path: String,
    /// The script asked, and the admin will not see the whole answer.
    pub is_background: bool,
    pub input: Input,
}

/// The form of a POST, or the query of a GET.
#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct Input(BTreeMap<String, String>);

/// What the layout needs.
pub struct Frame {
    pub section: &'static str,
    pub csrf: String,
    /// False if the session's token may only read.
    pub may_act: bool,
    pub notice: Option<Notice>,
}

/// A page that cannot be shown, or an action that was refused. The guard puts the layout around it.
#[derive(Clone)]
pub struct Failure {
    pub status: StatusCode,
    pub error: String,
}

pub type PageResult = Result<Response, Failure>;

impl<S: Send + Sync> FromRequestParts<S> for Visit {
    type Rejection = axum::extract::rejection::ExtensionRejection;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Self::Rejection> {
        Extension::from_request_parts(parts, state)
            .await
            .map(|visit| visit.0)
    }
}

impl Visit {
    pub fn engine(&self) -> &Engine {
        &self.site.engine
    }

    pub fn monitor(&self) -> &mqhook_monitoring::Monitor {
        &self.site.monitor
    }

    pub fn frame(&self, section: &'static str) -> Frame {
        let notice = if self.is_background {
            None
        } else {
            self.session.take_notice(&self.path)
        };
        Frame {
            section,
            csrf: self.session.key.expose().into(),
            may_act: self.session.caller.role == Role::Admin,
            notice,
        }
    }

    /// Ends an action by going to `path`, which shows the notice. So reloading repeats nothing.
    pub fn conclude(&self, path: &str, notice: Notice) -> PageResult {
        let without_query = path.split_once('?').map_or(path, |(page, _)| page);
        self.session.leave_notice(without_query, notice);
        Ok(Redirect::to(path).into_response())
    }

    /// As [`Self::conclude`], with a plain confirmation.
    pub fn done(&self, path: &str, text: impl Into<String>) -> PageResult {
        self.conclude(path, Notice::Done(text.into()))
    }
}

impl Input {
    /// As it was sent. An unticked box is not.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Trimmed, and empty if it was not sent.
    pub fn text(&self, key: &str) -> &str {
        self.get(key).unwrap_or_default().trim()
    }

    pub fn given(&self, key: &str) -> Option<&str> {
        Some(self.text(key)).filter(|text| !text.is_empty())
    }

    /// Those of `keys` that are not blank, each with its text.
    pub fn all_given<'a>(
        &'a self,
        keys: impl IntoIterator<Item = &'a str>,
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        keys.into_iter()
            .filter_map(|key| Some((key, self.given(key)?)))
    }

    /// The same as the query of a URL. It starts with `?`, and each parameter ends in `&`, so that another can follow.
    pub fn query<'a>(&'a self, keys: impl IntoIterator<Item = &'a str>) -> String {
        let parameters = self
            .all_given(keys)
            .map(|(key, text)| format!("{key}={}&", in_query(text)));
        format!("?{}", String::from_iter(parameters))
    }

    /// Reads a request of the engine from those of `keys` that are not blank.
    pub fn request<T: DeserializeOwned>(&self, keys: &[&str]) -> control::Result<T> {
        let given = self.all_given(keys.iter().copied());
        control::parse(Fields::from_iter(
            given.map(|(key, text)| (key.into(), text.into())),
        ))
    }
}

pub fn render(status: StatusCode, page: &impl Template) -> Response {
    match page.render() {
        Ok(html) => (status, Html(html)).into_response(),
        Err(error) => (
            StatusCode::INTERNAL_SERVER_ERROR,
            format!("The page cannot be drawn: {error}"),
        )
            .into_response(),
    }
}

pub fn page(page: &impl Template) -> PageResult {
    Ok(render(StatusCode::OK, page))
}

impl Failure {
    pub fn new(status: StatusCode, error: impl ToString) -> Self {
        Self {
            status,
            error: error.to_string(),
        }
    }

    pub fn page(&self, visit: &Visit) -> Response {
        #[derive(Template)]
        #[template(path = "failure.html")]
        struct FailurePage<'a> {
            frame: Frame,
            failure: &'a Failure,
        }
        render(
            self.status,
            &FailurePage {
                frame: visit.frame(""),
                failure: self,
            },
        )
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let text = error.to_string();
        Self::new(ApiError::from(error).status(), text)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Extension(self)).into_response()
    }
}
