//! Renders an entry into a request that is not yet signed.

use std::{borrow::Cow, cell::LazyCell, sync::Arc};

use bytes::Bytes;
use http::{HeaderName, HeaderValue};
use mqhook_core::{
    delivery::{DeadReason, Entry, Purpose, Unsendable},
    hops, json, trace,
};
use mqhook_template::{
    Context, Image, NamedSecrets, Null, Rendered, Scope, Template, preset::shortened,
};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{
    discord, redact,
    request::{HttpSender, Prepared},
};
use crate::outbound::{context, definition::Method, join::Member};

const MAX_HEADER_VALUE: usize = 4 << 10;
pub(super) const TOPIC: HeaderName = HeaderName::from_static("mqhook-topic");
const HOPS: HeaderName = HeaderName::from_static(hops::HEADER);
const BINARY: HeaderValue = HeaderValue::from_static("application/octet-stream");
pub(super) const JSON: HeaderValue = HeaderValue::from_static("application/json");
pub(super) const TEXT: HeaderValue = HeaderValue::from_static("text/plain; charset=utf-8");

/// A publisher's text in a header: unchanged if it is printable ASCII, and percent-encoded otherwise.
fn header_safe(text: &str) -> Cow<'_, str> {
    const ENCODED: &AsciiSet = &CONTROLS.add(b' ');
    // With no early exit, this check takes many bytes at a time.
    if text
        .bytes()
        .fold(true, |is_safe, byte| is_safe & byte.is_ascii_graphic())
    {
        return text.into();
    }
    utf8_percent_encode(text, ENCODED).into()
}

pub(super) fn failed(field: &str, cause: String) -> Unsendable {
    Unsendable {
        reason: DeadReason::Template,
        error: format!("{field}: {cause}"),
    }
}

pub(super) fn scope(entry: &Entry, secrets: &Option<Arc<NamedSecrets>>) -> Scope {
    let context = Context {
        secrets: secrets.clone(),
        ..context::of(entry)
    };
    Scope::new(&entry.message, context, Null::None)
}

impl HttpSender {
    pub fn prepare(&self, member: Member) -> Result<Prepared, Unsendable> {
        self.shape(self.draft(member.entry)?, member)
    }

    /// The request before its preset has shaped it.
    pub(super) fn draft(&self, entry: &Entry) -> Result<Prepared, Unsendable> {
        let prepared = self.render(entry, &self.named_secrets.values);
        if self.named_secrets.values.is_none() {
            return prepared;
        }
        // An error can quote what the template made of a secret.
        match (prepared, self.render(entry, &self.named_secrets.masks)) {
            (Ok(prepared), masked) => Ok(Prepared {
                secret_parts: unmasked_parts(&prepared, masked.ok().as_ref()),
                ..prepared
            }),
            (Err(_), Err(masked)) => Err(masked),
            (Err(Unsendable { reason, error }), Ok(_)) => {
                let field = error.split(':').next().unwrap_or_default();
                let error = format!("{field}: the template fails on the value of a secret");
                Err(Unsendable { reason, error })
            }
        }
    }

    /// Whether the entry is sent as an event's envelope, or else as it was published.
    fn is_event(&self, entry: &Entry) -> Result<bool, Unsendable> {
        let wants_topic = || {
            self.fields()
                .topics
                .iter()
                .any(|filter| filter.matches(&entry.message.topic))
        };
        match &entry.purpose {
            Purpose::Event { .. } => Ok(true),
            Purpose::Raw { .. } => Ok(false),
            // It is a replay, and the hint has been followed.
            Purpose::Rejected { .. } if wants_topic() => Ok(false),
            other => Err(Unsendable {
                reason: DeadReason::Rejected,
                error: rejection(other),
            }),
        }
    }

    pub(super) fn render(
        &self,
        entry: &Entry,
        secrets: &Option<Arc<NamedSecrets>>,
    ) -> Result<Prepared, Unsendable> {
        let message = &entry.message;
        let fields = self.fields();
        let is_event = self.is_event(entry)?;
        let scope = LazyCell::new(|| scope(entry, secrets));

        let mut image = None;
        let mut is_all_binary = false;
        let (body, content_type, is_json) = match &self.body {
            Some(template) => {
                let rendered;
                (rendered, image) = self.render_body(template, entry, &scope)?;
                is_all_binary = rendered.is_all_binary;
                let content_type = content_type_of_rendered(&rendered);
                (rendered.bytes.into(), content_type, rendered.is_json)
            }
            None if fields.method == Method::Get => (Bytes::new(), TEXT, false),
            None if is_event => (message.payload.clone(), JSON, true),
            None => match declared_content_type(entry) {
                Some(declared) => (message.payload.clone(), declared, false),
                None => {
                    let content_type = content_type_of(&message.payload);
                    let is_json = content_type == JSON;
                    (message.payload.clone(), content_type, is_json)
                }
            },
        };
        let mut headers = Vec::new();
        if !is_event && let Ok(topic) = HeaderValue::try_from(&*header_safe(&message.topic)) {
            headers.push((TOPIC, topic));
        }
        for (name, template) in &self.header_templates {
            let failed = |cause| failed(&format!("headers.{name}"), cause);
            let rendered = template.render(&scope).map_err(failed)?;
            let value = shortened(
                String::from_utf8_lossy(&rendered.bytes).trim(),
                MAX_HEADER_VALUE,
                char::len_utf8,
            );
            let value = HeaderValue::from_bytes(value.as_bytes())
                .map_err(|_| failed("a value is one line".into()))?;
            headers.push((name.clone(), value));
        }
        for (name, value) in trace::of(message) {
            headers.extend(
                HeaderValue::from_str(value).map(|value| (HeaderName::from_static(name), value)),
            );
        }
        if let Some(hops) = hops::of(message) {
            headers.push((HOPS, u16::from(hops.saturating_add(1)).into()));
        }
        let mut path = self
            .target
            .path(|| &scope)
            .map_err(|cause| failed("url", cause))?;
        if self.is_discord {
            path = discord::versioned(path);
        }
        Ok(Prepared {
            path,
            body,
            content_type,
            is_json,
            is_all_binary,
            image,
            headers,
            secret_parts: Vec::new(),
            id: header_safe(entry.purpose.event_id().unwrap_or_default()).into_owned(),
            event: header_safe(&message.topic).replace('/', "."),
        })
    }

    /// The body, or an image with its caption if the preset takes one. The image is the payload, or else all that the
    /// template gives. The caption is the topic unless the template gives text.
    fn render_body(
        &self,
        template: &Template,
        entry: &Entry,
        scope: &Scope,
    ) -> Result<(Rendered, Option<Image>), Unsendable> {
        let render = || {
            template
                .render(scope)
                .map_err(|cause| failed("body", cause))
        };
        if !self
            .fields()
            .preset
            .is_some_and(|preset| preset.takes_images())
        {
            return Ok((render()?, None));
        }
        let topic = || Rendered {
            bytes: entry.message.topic.as_bytes().into(),
            is_json: false,
            is_all_binary: false,
        };
        let image = Image::of(&entry.message.payload);
        if image.is_some() && self.fields().body.is_none() {
            return Ok((topic(), image));
        }
        let rendered = render()?;
        let own_image = rendered
            .is_all_binary
            .then(|| Image::of(&rendered.bytes.clone().into()));
        Ok(match own_image.flatten() {
            Some(image) => (topic(), Some(image)),
            None => (rendered, image),
        })
    }
}

/// The words in the path and the headers that masks would change.
fn unmasked_parts(real: &Prepared, masked: Option<&Prepared>) -> Vec<String> {
    let text = |prepared: &Prepared| {
        let values = prepared
            .headers
            .iter()
            .map(|(_, value)| String::from_utf8_lossy(value.as_bytes()));
        values.fold(prepared.path.to_string(), |text, value| text + " " + &value)
    };
    redact::parts_not_in(&text(real), &masked.map(text).unwrap_or_default()).collect()
}

pub(super) fn content_type_of_rendered(rendered: &Rendered) -> HeaderValue {
    match str::from_utf8(&rendered.bytes) {
        Ok(_) if rendered.is_json => JSON,
        Ok(_) => TEXT,
        Err(_) => BINARY,
    }
}

fn declared_content_type(entry: &Entry) -> Option<HeaderValue> {
    let declared = entry.message.properties.as_ref()?.content_type.as_deref()?;
    let is_media_type = declared.contains('/') && declared.len() < 200;
    declared.try_into().ok().filter(|_| is_media_type)
}

fn content_type_of(payload: &[u8]) -> HeaderValue {
    match str::from_utf8(payload) {
        Ok(_) if json::Value::parse(payload).is_ok_and(|value| !value.is_scalar()) => JSON,
        Ok(_) => TEXT,
        Err(_) => BINARY,
    }
}

/// Why an entry is nothing that a webhook can send.
pub fn rejection(purpose: &Purpose) -> String {
    match purpose {
        Purpose::Rejected { cause, .. } => {
            format!("the payload {cause}, so it is no event; use `topics` to forward it as it is")
        }
        Purpose::Oversize { bytes, .. } => {
            format!(
                "the message had {bytes} bytes, which is over broker.max_packet_size, and was not kept"
            )
        }
        _ => "the entry is not meant for a webhook".into(),
    }
}
