//! The client-credentials grant of OAuth 2.0. All of a webhook's requests share one token.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::{
    HeaderValue, Request,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, USER_AGENT},
};
use http_body_util::Full;
use mqhook_core::{json::Object, time::Span};
use mqhook_template::{Template, url_encoded};
use tokio::{sync::Mutex, time::Instant};

use super::{
    client::{AGENT, Endpoint},
    connection::Response,
    policy::AddressPolicy,
    redact::HIDDEN,
    target::Target,
};
use crate::{
    fields::FieldError,
    outbound::definition::{OAuth2, WebhookFields},
};

/// For a token whose issuer names no lifetime.
const DEFAULT_LIFETIME: Duration = Duration::from_hours(1);
/// For this long after a failure, other requests get its error instead of asking again.
const AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Issuer {
    grant: OAuth2,
    target: Target,
    endpoint: Endpoint,
    timeout: Span,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    token: Option<Arc<Token>>,
    failure: Option<(Instant, String)>,
    /// RFC 6749 says to send the credentials in a header, but some issuers take them only in the form.
    wants_form: bool,
}

pub struct Token {
    pub text: String,
    pub header: HeaderValue,
    renew_at: Instant,
    expires_at: Instant,
}

impl Issuer {
    pub fn compile(
        grant: &OAuth2,
        fields: &WebhookFields,
        policy: Arc<AddressPolicy>,
    ) -> Result<Self, FieldError> {
        let texts = [
            ("token_url", &*grant.token_url),
            ("client_id", &grant.client_id),
            ("client_secret", &grant.client_secret),
        ];
        for (member, text) in texts {
            let cause = match text.trim() {
                "" => "it is blank",
                HIDDEN => "this stands for a hidden value; give the real one",
                text if text.contains("{{") && Template::has_tags(text) => {
                    "it cannot be a template; a settings file can give client_secret_env or client_secret_file"
                }
                _ => continue,
            };
            return Err(FieldError::new(format!("oauth2.{member}"), cause));
        }
        let target = Target::parse(&grant.token_url).map_err(FieldError::at("oauth2.token_url"))?;
        Ok(Self {
            endpoint: Endpoint::for_issuer(target.server.clone(), fields, policy),
            target,
            grant: grant.clone(),
            timeout: fields.timeout,
            state: Mutex::default(),
        })
    }

    /// A token that is not the `rejected` one. One that is due for renewal is still used while the issuer fails.
    pub async fn token(
        &self,
        rejected: Option<&Arc<Token>>,
        deadline: Instant,
    ) -> Result<Arc<Token>, String> {
        let mut state = self.state.lock().await;
        let now = Instant::now();
        state.token.take_if(|token| {
            token.expires_at <= now || rejected.is_some_and(|rejected| Arc::ptr_eq(rejected, token))
        });
        let needs_new = state
            .token
            .as_ref()
            .is_none_or(|token| token.renew_at <= now);
        if needs_new
            && state
                .failure
                .as_ref()
                .is_none_or(|(at, _)| at.elapsed() >= AFTER_FAILURE)
        {
            // An old token must have time left for the request itself.
            let deadline = if state.token.is_some() {
                now + (deadline - now) / 2
            } else {
                deadline
            };
            match self.fetch(&mut state.wants_form, deadline).await {
                Ok(token) => (state.token, state.failure) = (Some(token.into()), None),
                Err(cause) => {
                    state.failure = Some((Instant::now(), format!("no OAuth2 token: {cause}")))
                }
            }
        }
        state.token.clone().ok_or_else(|| {
            state
                .failure
                .clone()
                .map(|(_, cause)| cause)
                .unwrap_or_default()
        })
    }

    async fn fetch(&self, wants_form: &mut bool, deadline: Instant) -> Result<Token, String> {
        let asked_at = Instant::now();
        let mut response = self.ask(*wants_form, deadline).await?;
        if matches!(response.head.status.as_u16(), 400 | 401) {
            let other = self.ask(!*wants_form, deadline).await?;
            if other.head.status.is_success() {
                *wants_form = !*wants_form;
                response = other;
            }
        }
        let answer = Object::parse(&response.body).unwrap_or_default();
        let member = |name| answer.get(name).and_then(|value| value.text());
        if !response.head.status.is_success() {
            // Only the error's code is shown, since the rest of an answer can repeat the credentials.
            let code = member("error").filter(|code| {
                code.len() < 40
                    && code
                        .bytes()
                        .all(|byte| byte.is_ascii_lowercase() || byte == b'_')
            });
            let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
            return Err(format!(
                "the issuer answered {}{code}; check token_url, client_id, client_secret and scope",
                response.head.status
            ));
        }
        let text = member("access_token")
            .filter(|text| !text.is_empty())
            .ok_or("the issuer's answer has no access_token")?;
        let seconds = member("expires_in").and_then(|seconds| seconds.parse::<f32>().ok());
        let lifetime = seconds
            .filter(|&seconds| seconds > 0.0)
            .map_or(DEFAULT_LIFETIME, |seconds| {
                Duration::from_secs_f32(seconds.min(1e8))
            });
        let mut header = HeaderValue::try_from(format!("Bearer {text}"))
            .map_err(|_| "its access_token cannot stand in a header")?;
        header.set_sensitive(true);
        Ok(Token {
            text: text.into(),
            header,
            renew_at: asked_at + lifetime * 3 / 4,
            expires_at: asked_at + lifetime,
        })
    }

    async fn ask(&self, in_form: bool, deadline: Instant) -> Result<Response, String> {
        let OAuth2 {
            client_id,
            client_secret,
            scope,
            audience,
            ..
        } = &self.grant;
        let (id, secret) = (
            url_encoded(client_id.trim()),
            url_encoded(client_secret.trim()),
        );
        let mut form = String::from("grant_type=client_credentials");
        for (name, value) in [("scope", scope), ("audience", audience)] {
            form.extend(
                value
                    .as_deref()
                    .map(|value| format!("&{name}={}", url_encoded(value))),
            );
        }
        let mut head = Request::post(self.target.fixed_path().ok_or("token_url is a template")?)
            .header(HOST, &self.target.host_header)
            .header(USER_AGENT, AGENT)
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        if in_form {
            form += &format!("&client_id={id}&client_secret={secret}");
        } else {
            head = head.header(
                AUTHORIZATION,
                format!("Basic {}", STANDARD.encode(format!("{id}:{secret}"))),
            );
        }
        let request = head
            .body(Full::new(Bytes::from(form)))
            .map_err(|error| error.to_string())?;
        let answer = self
            .endpoint
            .send(&mut None, || request.clone(), deadline)
            .await;
        answer.map_err(|failure| failure.explain(&self.endpoint.server, self.timeout))
    }
}
