//! What the ingest port answers.

use bytes::Bytes;
use http::{
    HeaderValue, StatusCode,
    header::{ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
};
use http_body_util::Full;
use mqhook_engine::inbound::{Accepted, Receipt, Rejection, Reply};
use serde::Serialize;
use serde_json::json;

pub type Response = http::Response<Full<Bytes>>;

/// Some senders offer their token as Basic only once they are asked. Every 401 asks, so none tells a source's scheme.
const CHALLENGE: &str = r#"Basic realm="mqhook""#;

pub fn acceptance(accepted: Accepted) -> Response {
    #[derive(Serialize)]
    struct Body {
        status: &'static str,
        #[serde(flatten)]
        receipt: Receipt,
    }
    let Reply {
        status,
        content_type,
        body,
    } = match accepted {
        Accepted::Stored {
            receipt,
            reply: None,
        } => {
            return respond(
                StatusCode::ACCEPTED,
                &Body {
                    status: "accepted",
                    receipt,
                },
            );
        }
        Accepted::Stored {
            reply: Some(reply), ..
        }
        | Accepted::Handshake(reply) => reply,
        Accepted::Head => Reply::default(),
    };
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    if let Some(content_type) = content_type {
        response.headers_mut().insert(CONTENT_TYPE, content_type);
    }
    response
}

#[cold]
pub fn refusal(rejection: Rejection) -> Response {
    let (status, header) = match &rejection {
        Rejection::Unauthorized(_) => {
            let mut response = respond(StatusCode::UNAUTHORIZED, &json!({"error": "unauthorized"}));
            response
                .headers_mut()
                .insert(WWW_AUTHENTICATE, HeaderValue::from_static(CHALLENGE));
            return response;
        }
        Rejection::Method => (
            StatusCode::METHOD_NOT_ALLOWED,
            Some((ALLOW, HeaderValue::from_static("POST, PUT"))),
        ),
        Rejection::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, None),
        Rejection::Incomplete => (StatusCode::REQUEST_TIMEOUT, None),
        Rejection::Unusable(_) => (StatusCode::BAD_REQUEST, None),
        Rejection::RateLimited(wait) | Rejection::CannotStore(wait) => (
            StatusCode::SERVICE_UNAVAILABLE,
            Some((
                RETRY_AFTER,
                (wait.as_secs() + u64::from(wait.subsec_nanos() > 0)).into(),
            )),
        ),
    };
    let mut response = respond(
        status,
        &json!({"error": rejection.to_string(), "code": rejection.code()}),
    );
    response.headers_mut().extend(header);
    response
}

pub fn respond(status: StatusCode, body: &impl Serialize) -> Response {
    let mut response = Response::new(serde_json::to_vec(body).unwrap_or_default().into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
