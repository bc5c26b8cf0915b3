//! The form that creates or changes a source.
//!
//! A source's `scheme` is a name or a table. In the form, the name `custom` brings up the table's controls.

use askama::Template;
use axum::extract::Path;
use mqhook_core::secret::Secret;
use mqhook_engine::control::{self, Error, Fields};

use super::{
    field::{Field, Group, Kind, Shown},
    form::{self, Form},
    recipes::{self, Recipe},
    session::Notice,
    visit::{Failure, Frame, PageResult, Visit, page, render},
    wording::{Prose, source_path},
};

const CUSTOM: &str = "custom";
const SCHEMES: Kind = Kind::Choice(&[
    ("kasas", "kasas, or another mqhook"),
    ("standard", "Standard Webhooks, Svix"),
    ("github", "GitHub, Gitea"),
    ("gitlab", "GitLab"),
    ("stripe", "Stripe"),
    ("slack", "Slack"),
    ("shopify", "Shopify"),
    ("grafana", "Grafana"),
    ("tailscale", "Tailscale"),
    ("meta", "Meta: WhatsApp, Messenger"),
    ("twilio", "Twilio"),
    ("token", "A plain token"),
    (CUSTOM, "Custom: another way of signing"),
]);
const PAYLOADS: Kind = Kind::Choice(&[
    ("raw", "Raw: published as it is"),
    ("json", "JSON: a form or query becomes an object"),
    ("batch", "ImportBatch"),
]);
const SIGNED_BODIES: Kind = Kind::Choice(&[
    ("sent", "The bytes as sent"),
    ("inflated", "The inflated bytes"),
]);
const ENCODINGS: Kind = Kind::Choice(&[("hex", "Hex"), ("base64", "Base64")]);
const ALGORITHMS: Kind = Kind::Choice(&[
    ("sha256", "SHA-256"),
    ("sha1", "SHA-1"),
    ("sha512", "SHA-512"),
]);
const KEYS: Kind = Kind::Choice(&[
    ("text", "The secret as text"),
    ("whsec-base64", "The secret decoded from base64"),
]);
const TIME_FORMATS: Kind = Kind::Choice(&[
    ("unix", "Unix seconds"),
    ("unix_ms", "Unix milliseconds"),
    ("rfc3339", "RFC 3339"),
]);

#[rustfmt::skip]
pub const GROUPS: &[Group] = &[
    Group { title: "Sender", shown: Shown::Always, fields: &[
        Field::new("name", "Name", Kind::Name).like("github").hint("It becomes part of the URL and of the topic."),
        Field::new("scheme", "Scheme", SCHEMES).hint("How the sender proves who it is."),
        Field::new("payload", "Payload", PAYLOADS),
        Field::new("secret", "Secret", Kind::Secret).default_is("generated").hint("Fill it in if the sender has its own."),
    ] },
    Group { title: "Custom scheme", shown: Shown::OnlyIf { field: "scheme", value: CUSTOM }, fields: &[
        Field::new("scheme.signature_header", "Signature header", Kind::Text).like("X-Shop-Signature").hint("Its name alone."),
        Field::new("scheme.prefix", "Prefix", Kind::Exact).like("sha256=").hint("What comes before the signature."),
        Field::new("scheme.encoding", "Encoding", ENCODINGS),
        Field::new("scheme.algorithm", "Algorithm", ALGORITHMS),
        Field::new("scheme.key", "Key", KEYS),
        Field::new("scheme.signed", "Signed text", Kind::Exact).default_is("{body}").hint("With `{body}`, and perhaps `{ts}` and `{id}`."),
        Field::new("scheme.separator", "Separator", Kind::Exact).default_is("none").hint("Between the header’s items, if it has several."),
        Field::new("scheme.timestamp", "Timestamp", Kind::Text).default_is("none")
            .hint("Where `{ts}` is: `header:X-Time`, or `item:t=` in the signature header."),
        Field::new("scheme.timestamp_format", "Timestamp format", TIME_FORMATS),
        Field::new("scheme.tolerance_s", "Tolerance", Kind::Number).default_is("300").hint("How many seconds the timestamp may be off."),
        Field::new("scheme.id_header", "Id header", Kind::Text).default_is("none").hint("A repeated id is a duplicate."),
        Field::new("scheme.id_field", "Id field", Kind::Text).default_is("none").hint("The id’s path in the body, such as `data.id`."),
        Field::new("scheme.event_header", "Event header", Kind::Text).default_is("none").hint("The event type becomes part of the topic."),
        Field::new("scheme.event_field", "Event field", Kind::Text).default_is("none").hint("The event type’s path in the body."),
    ] },
    Group { title: "Topic and response", shown: Shown::Folded("The event type, and what the sender is told"), fields: &[
        Field::new("event_query", "Event parameter", Kind::Text).like("event").hint("The query parameter that names the event type."),
        Field::new("respond.status", "Response status", Kind::Number).like("200").hint("The default is 202, with a receipt."),
        Field::new("respond.body", "Response body", Kind::Exact).like("OK"),
        Field::new("respond.content_type", "Response type", Kind::Text).like("text/xml"),
    ] },
    Group { title: "Limits", shown: Shown::Folded("Size and rate"), fields: &[
        Field::new("max_body", "Largest body", Kind::Size).like("256 KiB").hint("At most 32 MiB. The default is 1 MiB, and 25 MiB for GitHub."),
        Field::new("rate_limit", "Rate limit", Kind::Text).default_is("none").hint("Such as `10/s` or `30/m`."),
    ] },
    Group { title: "Verification", shown: Shown::Folded("Headers, handshakes, GET and gzip"), fields: &[
        Field::new("token_header", "Token header", Kind::Text).default_is("X-Gitlab-Token").hint("For a plain token."),
        Field::new("timestamp_header", "Timestamp header", Kind::Text).default_is("none").hint("For Grafana."),
        Field::new("verify_token", "Verify token", Kind::Text).default_is("the secret").hint("For Meta’s handshake."),
        Field::new("public_url", "Public URL", Kind::Text).like("https://example.com/sms").hint("For Twilio behind a proxy."),
        Field::new("signed_body", "A gzip body is signed as", SIGNED_BODIES),
        Field::new("allow_get", "Take GET requests", Kind::Flag).hint("For a plain token. The query is the push."),
    ] },
];

#[derive(Template)]
#[template(path = "source_editor.html")]
struct Editor<'a> {
    frame: Frame,
    /// `None` for a new source.
    name: Option<&'a str>,
    action: &'a str,
    form: Form,
    recipes: &'static [Recipe],
}

fn editor<'a>(visit: &'a Visit, name: Option<&'a str>, form: Form) -> Editor<'a> {
    Editor {
        frame: visit.frame("sources"),
        name,
        action: &visit.path,
        form,
        recipes: &recipes::SOURCES,
    }
}

pub fn secret_notice(title: String, secret: Secret) -> Notice {
    Notice::Secret {
        title,
        advice: "Give it to the sender. The example below has it too.",
        secret,
    }
}

/// A source's fields as the form has them.
pub fn editable(mut fields: Fields) -> Fields {
    if let Some(table) = fields
        .get("scheme")
        .and_then(|scheme| scheme.as_object())
        .cloned()
    {
        fields.insert("scheme".into(), CUSTOM.into());
        for (member, value) in table {
            fields.insert(format!("scheme.{member}"), value);
        }
    }
    fields
}

fn saved(visit: &Visit, name: Option<&str>) -> control::Result<Option<Fields>> {
    let source = name.map(|name| visit.engine().sources.get(name));
    Ok(source.transpose()?.as_ref().map(form::fields_of))
}

fn changes(visit: &Visit, name: Option<&str>) -> control::Result<Fields> {
    let saved = saved(visit, name)?;
    let shown = saved.clone().map(editable);
    let mut changes = form::changes(GROUPS, shown.as_ref(), &visit.input)?;
    let scheme = changes
        .get("scheme")
        .or_else(|| shown.as_ref()?.get("scheme"));
    if scheme.is_some_and(|scheme| scheme == CUSTOM) {
        // A field that is not sent keeps its value, but a scheme that has only now become custom has none.
        let is_needed =
            changes.contains_key("scheme") || visit.input.get("scheme.signature_header").is_some();
        if is_needed && visit.input.given("scheme.signature_header").is_none() {
            return Err(Error::field(
                "scheme.signature_header",
                "a custom scheme needs it",
            ));
        }
        // Without any member there would be no table, and so the default scheme.
        if changes.shift_remove("scheme").is_some() {
            changes
                .entry("scheme.signature_header")
                .or_insert("".into());
        }
    } else if changes.keys().any(|name| name.starts_with("scheme.")) {
        let cause = "the fields of a custom scheme have no effect with this one; choose “Custom”";
        return Err(Error::field("scheme", cause));
    }
    Ok(form::with_tables(changes, saved.as_ref()))
}

/// Blank, or filled in from the `recipe` that the query names.
pub async fn blank(visit: Visit) -> PageResult {
    let recipe = recipes::chosen(&recipes::SOURCES, &visit.input)?;
    let draft = recipe.map(|recipe| editable(recipe.fields.clone()));
    page(&editor(
        &visit,
        None,
        Form::drafted(GROUPS, &draft.unwrap_or_default()),
    ))
}

pub async fn filled(visit: Visit, Path(name): Path<String>) -> PageResult {
    let source = visit.engine().sources.get(&name)?;
    if source.declared {
        return Err(Error::Declared("source", name).into());
    }
    let form = Form::new(GROUPS, &editable(form::fields_of(&source)));
    page(&editor(&visit, Some(&name), form))
}

pub async fn create(visit: Visit) -> PageResult {
    let creation = async { visit.engine().sources.create(changes(&visit, None)?).await };
    match creation.await {
        Ok(created) => {
            let name = &created.view.fields.name;
            let notice = secret_notice(format!("Created {name}"), created.secret);
            visit.conclude(&source_path(name), notice)
        }
        Err(error) => refused(&visit, None, error),
    }
}

pub async fn update(visit: Visit, Path(name): Path<String>) -> PageResult {
    let update = async {
        let patch = changes(&visit, Some(&name))?;
        visit.engine().sources.update(&name, patch).await
    };
    match update.await {
        Ok(_) => visit.done(&source_path(&name), "Saved."),
        Err(error) => refused(&visit, Some(&name), error),
    }
}

fn refused(visit: &Visit, name: Option<&str>, error: Error) -> PageResult {
    let shown = saved(visit, name)?.map(editable);
    let form = Form::refused(GROUPS, shown.as_ref(), &visit.input, &error);
    Ok(render(
        Failure::from(error).status,
        &editor(visit, name, form),
    ))
}
