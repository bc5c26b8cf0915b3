//! A webhook's HTTP fields, compiled, and the signing of a request.

use std::sync::Arc;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Uri,
    header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HOST, USER_AGENT},
};
use http_body_util::Full;
use mqhook_core::{
    signature::{Key, Signable},
    time::UnixMillis,
};
use mqhook_template::{Image, NamedSecrets, Needs, Place, Template, preset::Preset, syntax};

use super::{
    client::{AGENT, Endpoint},
    discord, home_assistant,
    oauth2::Issuer,
    policy::AddressPolicy,
    redact,
    secrets::{self, UsedSecrets},
    target::Target,
};
use crate::{
    fields::{FieldError, Secrets},
    outbound::definition::{Method, WebhookFields},
};

/// Headers that a webhook cannot set, beside those of the signature, because they frame the request.
const FRAMING: [&str; 6] = [
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
    "expect",
    "te",
];
const SIGNING: [&str; 3] = ["webhook-", "x-eagrai-clainne-", "x-kasas-"];
/// The most that a scheme adds.
const SIGNING_HEADERS: usize = 5;

pub struct HttpSender {
    fields: WebhookFields,
    pub endpoint: Endpoint,
    pub target: Target,
    pub hidden: redact::Hidden,
    /// Set if the endpoint is Home Assistant itself.
    pub(super) home_assistant: Option<home_assistant::Prober>,
    pub(super) is_discord: bool,
    pub(super) issuer: Option<Issuer>,
    pub(super) named_secrets: UsedSecrets,
    key: Key,
    previous_key: Option<(Key, UnixMillis)>,
    pub(super) fixed_headers: HeaderMap,
    pub(super) header_templates: Vec<(HeaderName, Template)>,
    pub(super) body: Option<Template>,
}

/// A request that is not yet signed.
pub struct Prepared {
    pub path: Uri,
    pub body: Bytes,
    pub(super) content_type: HeaderValue,
    /// Whether the body has been found to be JSON.
    pub(super) is_json: bool,
    pub(super) is_all_binary: bool,
    /// An image that the preset has yet to attach. The body is its caption.
    pub(super) image: Option<Image>,
    pub(super) headers: Vec<(HeaderName, HeaderValue)>,
    /// What its path and headers hold that was made from secrets.
    pub(super) secret_parts: Vec<String>,
    pub(super) id: String,
    pub(super) event: String,
}

impl HttpSender {
    /// Files are read later, so that a missing one cannot stop mqhook from starting.
    pub fn compile(
        fields: &WebhookFields,
        secrets: &Secrets,
        policy: Arc<AddressPolicy>,
    ) -> Result<Self, FieldError> {
        let target = Target::parse(&fields.url).map_err(FieldError::at("url"))?;
        let key =
            |secret| Key::new(secret, fields.scheme.key_form()).map_err(FieldError::at("secret"));

        let mut fixed_headers = HeaderMap::new();
        fixed_headers.insert(HOST, target.host_header.clone());
        fixed_headers.insert(USER_AGENT, HeaderValue::from_static(AGENT));
        fixed_headers.extend(
            target
                .authorization
                .clone()
                .map(|value| (AUTHORIZATION, value)),
        );
        let mut header_templates = Vec::new();
        for (name, value) in &fields.headers {
            let name = HeaderName::try_from(name.trim()).map_err(|_| {
                FieldError::new("headers", "a name has only letters, digits and dashes")
            })?;
            let refuse = |cause: &str| FieldError::new(format!("headers.{name}"), cause);
            if FRAMING.contains(&name.as_str())
                || SIGNING
                    .iter()
                    .any(|family| name.as_str().starts_with(family))
            {
                return Err(refuse("mqhook sets this header itself"));
            } else if value.0 == redact::HIDDEN {
                return Err(refuse("this stands for a hidden value; give the real one"));
            } else if !Template::has_tags(&value.0) {
                let value = HeaderValue::from_bytes(value.0.trim().as_bytes())
                    .map_err(|_| refuse("a value is one line"))?;
                fixed_headers.insert(name, value);
            } else if name == HOST || name == CONTENT_TYPE {
                return Err(refuse("this header cannot be a template"));
            } else {
                header_templates.push((
                    name.clone(),
                    Template::compile_with_secrets(&value.0, Place::Header)
                        .map_err(|cause| refuse(&cause))?,
                ));
            }
        }

        let body = fields
            .body
            .as_deref()
            .or(fields.preset.map(Preset::default_body))
            .map(|source| {
                let template = Template::compile_with_secrets(
                    source,
                    place_of_body(source, fields, &fixed_headers),
                );
                template
                    .map(|template| template.for_slack(fields.preset == Some(Preset::Slack)))
                    .map_err(FieldError::at("body"))
            });
        let has_authorization = fixed_headers.contains_key(AUTHORIZATION)
            || header_templates
                .iter()
                .any(|(name, _)| name == AUTHORIZATION);
        if fields.oauth2.is_some() && has_authorization {
            return Err(FieldError::new(
                "oauth2",
                "it sets Authorization, so remove that header and any login in the URL",
            ));
        }
        let issuer = fields
            .oauth2
            .as_ref()
            .map(|grant| Issuer::compile(grant, fields, policy.clone()));
        let mut sender = Self {
            issuer: issuer.transpose()?,
            fields: fields.clone(),
            named_secrets: UsedSecrets::default(),
            endpoint: Endpoint::new(target.server.clone(), fields, policy)?,
            home_assistant: home_assistant::Prober::of(fields),
            is_discord: discord::is_endpoint(fields.preset, &target.server.host),
            target,
            hidden: redact::Hidden::of(fields),
            key: key(&secrets.current)?,
            previous_key: secrets
                .previous
                .as_ref()
                .and_then(|(secret, until)| Some((key(secret).ok()?, *until))),
            fixed_headers,
            header_templates,
            body: body.transpose()?,
        };
        sender.named_secrets = UsedSecrets::unbound(&sender.needs().secrets);
        Ok(sender)
    }

    /// Each template, with the name of its field.
    pub(super) fn templates(&self) -> impl Iterator<Item = (String, &Template)> {
        let url = self.target.template().map(|url| ("url".into(), url));
        let headers = self
            .header_templates
            .iter()
            .map(|(name, template)| (format!("headers.{name}"), template));
        let body = self.body.as_ref().map(|body| ("body".into(), body));
        url.into_iter().chain(headers).chain(body)
    }

    /// What its templates read.
    pub fn needs(&self) -> Needs {
        let mut needs = Needs::default();
        for (_, template) in self.templates() {
            needs.merge(template.needs());
        }
        needs
    }

    /// Finds what is certain to fail later.
    pub fn check(&self) -> Result<(), FieldError> {
        for (name, value) in &self.fields.headers {
            let is_hidden = redact::header(name.trim(), &value.0) == redact::HIDDEN;
            if is_hidden && value.0.contains(redact::HIDDEN) {
                return Err(FieldError::new(
                    format!("headers.{}", name.trim().to_lowercase()),
                    format!(
                        "it holds {}, which stands for a hidden value; give the whole value",
                        redact::HIDDEN
                    ),
                ));
            }
        }
        for (field, template) in self.templates() {
            template.check().map_err(FieldError::at(&field))?;
        }
        self.check_parameters()?;
        self.endpoint.check()
    }

    pub fn bind_secrets(&mut self, all: &NamedSecrets) {
        self.named_secrets.bind(all);
        self.hidden.add(self.named_secrets.spellings());
    }

    pub fn check_secrets(&self, all: &NamedSecrets) -> Result<(), FieldError> {
        for (field, template) in self.templates() {
            if let Some(name) = template
                .needs()
                .secrets
                .iter()
                .find(|name| !all.contains_key(*name))
            {
                return Err(FieldError::new(field, secrets::unknown(name)));
            }
        }
        Ok(())
    }

    pub(super) fn fields(&self) -> &WebhookFields {
        &self.fields
    }

    /// A request with the webhook's path and own headers, and nothing else.
    pub(super) fn bare_request(&self, prepared: &Prepared) -> http::Request<Full<Bytes>> {
        // Beside the signature, there is room for the body's type and length.
        let mut headers = HeaderMap::with_capacity(
            self.fixed_headers.len() + prepared.headers.len() + SIGNING_HEADERS + 2,
        );
        for (name, value) in &self.fixed_headers {
            headers.insert(name, value.clone());
        }
        for (name, value) in &prepared.headers {
            headers.insert(name, value.clone());
        }
        let mut request = http::Request::new(Full::default());
        *request.uri_mut() = prepared.path.clone();
        *request.headers_mut() = headers;
        request
    }

    pub fn sign(&self, prepared: &Prepared, now: UnixMillis) -> http::Request<Full<Bytes>> {
        let Prepared {
            body,
            content_type,
            id,
            event,
            ..
        } = prepared;
        let method = self.fields().method;
        let mut request = self.bare_request(prepared);
        *request.method_mut() = method.into();
        *request.body_mut() = Full::new(body.clone());
        let headers = request.headers_mut();
        if method != Method::Get {
            headers
                .entry(CONTENT_TYPE)
                .or_insert_with(|| content_type.clone());
        }
        // hyper leaves it out for an empty body, which some servers answer with 411.
        if body.is_empty() && matches!(method, Method::Post | Method::Put | Method::Patch) {
            headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        let previous = self
            .previous_key
            .as_ref()
            .filter(|(_, until)| now < *until)
            .map(|(key, _)| key);
        let signable = Signable {
            id,
            event,
            unix_seconds: now.seconds(),
            body,
        };
        self.fields()
            .scheme
            .sign(&self.key, previous, &signable, |name, value| {
                headers.insert(
                    name,
                    HeaderValue::try_from(value)
                        .expect("signatures, ids and names are printable ASCII"),
                );
            });
        request
    }
}

fn place_of_body(source: &str, fields: &WebhookFields, headers: &HeaderMap) -> Place {
    let declared = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok())
        .filter(|_| fields.preset.is_none());
    match declared.map(str::to_lowercase) {
        _ if fields.preset == Some(Preset::Influxdb) => Place::LineProtocol,
        Some(kind) if kind.contains("json") && !kind.contains("ndjson") => Place::Json,
        Some(kind) if kind.contains("urlencoded") => Place::Url,
        Some(kind) if kind.contains("xml") || kind.contains("html") => Place::Markup,
        _ if syntax::starts_like_json(source) => Place::Json,
        _ => Place::Text,
    }
}
