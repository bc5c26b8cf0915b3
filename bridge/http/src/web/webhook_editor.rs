//! The form that creates or changes a webhook.

use askama::Template;
use axum::extract::Path;
use http::StatusCode;
use mqhook_core::{event, name::Name};
use mqhook_engine::control::{self, Error, Fields};

use super::{
    field::{Field, Group, Kind, Shown},
    form::{self, Form},
    recipes::{self, Recipe},
    sample::Sample,
    session::Notice,
    visit::{Failure, Frame, PageResult, Visit, render},
    wording::{Prose, webhook_path},
};

pub const SECRET_ADVICE: &str =
    "Give this secret to the receiver, to check signatures with. It will not be shown again.";

const PRESETS: Kind = Kind::Choice(&[
    ("", "None: send the message as it is"),
    ("ntfy", "ntfy"),
    ("discord", "Discord"),
    ("slack", "Slack"),
    ("gotify", "Gotify"),
    ("telegram", "Telegram"),
    ("pushover", "Pushover"),
    ("home_assistant", "Home Assistant"),
    ("influxdb", "InfluxDB"),
]);
const SCHEMES: Kind = Kind::Choice(&[
    ("eagrai", "eagrai"),
    ("kasas", "kasas"),
    ("standard", "Standard Webhooks"),
]);
const METHODS: Kind = Kind::Choice(&[
    ("POST", "POST"),
    ("PUT", "PUT"),
    ("PATCH", "PATCH"),
    ("DELETE", "DELETE"),
    ("GET", "GET"),
]);

#[rustfmt::skip]
pub const GROUPS: &[Group] = &[
    Group { title: "Endpoint", shown: Shown::Always, fields: &[
        Field::new("name", "Name", Kind::Name).like("chores").hint("Letters, digits, `-`, `_` or `.`"),
        Field::new("preset", "Preset", PRESETS).hint("Shapes the body for a known service."),
        Field::new("url", "URL", Kind::Url).like("https://example.com/hook")
            .hint("Once saved, parts that may be credentials show as `***`. To change it then, give all of it."),
    ] },
    Group { title: "What it gets", shown: Shown::Always, fields: &[
        Field::new("events", "Events", Kind::Lines).like("notify.*")
            .hint("One pattern a line. The body is the envelope."),
        Field::new("topics", "MQTT topics", Kind::Lines).like("zigbee2mqtt/+")
            .hint("One filter a line. The body is the payload."),
    ] },
    Group { title: "Filters and body", shown: Shown::Folded("Conditions, timers and templates"), fields: &[
        Field::new("when", "Only when", Kind::Expression).like("payload.battery < 20")
            .hint("Over `payload`, `topic`, `segments` and `event`."),
        Field::new("on_change", "On change of", Kind::Expression).like("payload.state")
            .hint("Passes if this differs from the topic’s last."),
        Field::new("cooldown", "Cooldown", Kind::Text).default_is("none").hint("The least time between two, such as `5m`."),
        Field::new("cooldown_per", "Cooldown per", Kind::Expression).default_is("topic").hint("Each value cools down by itself."),
        Field::new("once_per", "Once per", Kind::Expression).like("payload.order_id").hint("Only the first with each value passes."),
        Field::new("for", "Only after it held for", Kind::Text).like("5m").hint("Fires once when the condition has held this long."),
        Field::new("quiet", "When silent for", Kind::Text).like("1h").hint("Fires once when a topic stays silent this long."),
        Field::new("every", "On a schedule", Kind::Text).like("10m").hint("A duration, or a cron line such as `0 8 * * *`. It needs no topics."),
        Field::new("body", "Body", Kind::Template).like("{{ segments[1] }} is {{ payload.state }}")
            .hint("Values are escaped for their place. With a preset, this is the text of the message."),
        Field::new("entity_fields", "Entity fields", Kind::NamedLists).like("item: name, points")
            .hint("One entity type a line, with the fields that this webhook may receive."),
    ] },
    Group { title: "Request", shown: Shown::Folded("Signature, headers, TLS, OAuth2 and the response"), fields: &[
        Field::new("scheme", "Signature scheme", SCHEMES),
        Field::new("secret", "Secret", Kind::Secret).default_is("generated"),
        Field::new("method", "Method", METHODS),
        Field::new("success", "Also a success", Kind::Numbers).default_is("only 2xx").hint("Statuses, such as `302`."),
        Field::new("headers", "Headers", Kind::Headers).like("Authorization: Bearer …")
            .hint("One a line. A value that shows as `***` stays as it is."),
        Field::new("ca_file", "CA file", Kind::Text).default_is("the system’s").hint("A PEM file on the server."),
        Field::new("client_cert", "Client certificate", Kind::Text).default_is("none"),
        Field::new("client_key", "Client key", Kind::Text).default_is("none"),
        Field::new("connect_to", "Connect to", Kind::Text).default_is("the URL’s host").hint("An address. TLS and `Host` keep the name."),
        Field::new("oauth2.token_url", "OAuth2 token URL", Kind::Text).hint("For the client-credentials grant."),
        Field::new("oauth2.client_id", "OAuth2 client id", Kind::Text),
        Field::new("oauth2.client_secret", "OAuth2 client secret", Kind::Text).hint("If it shows as `***`, it stays as it is."),
        Field::new("oauth2.scope", "OAuth2 scope", Kind::Text),
        Field::new("oauth2.audience", "OAuth2 audience", Kind::Text),
        Field::new("reply_to", "Publish the response on", Kind::Expression).like("weather/now").hint("A topic, which can be a template."),
        Field::new("retain", "Retain", Kind::Flag).hint("For the response, or for a URL that starts with `mqtt:`."),
    ] },
    Group { title: "Retries and flow", shown: Shown::Folded("Timeout, rate, order, queue limit and batches"), fields: &[
        Field::new("timeout", "Timeout", Kind::Text).default_is("5s").hint("For each attempt."),
        Field::new("retry", "Retry after", Kind::Waits).default_is("1s, 5s, 25s, 60s, 120s")
            .hint("The waits between attempts, or `none`."),
        Field::new("concurrency", "Concurrency", Kind::Number).default_is("32").hint("The most attempts at once."),
        Field::new("rate_limit", "Rate limit", Kind::Text).default_is("none").hint("Such as `10/s` or `30/m`."),
        Field::new("max_age", "Give up after", Kind::Text).default_is("none").hint("Time in the queue, such as `1h`."),
        Field::new("order_by", "Order by", Kind::Expression).like("payload.device")
            .hint("Messages with the same value go one at a time, in order. For MQTT topics the default is `topic`, and `none` turns it off."),
        Field::new("latest", "Only the latest", Kind::Flag).hint("A new message replaces a waiting one with the same value."),
        Field::new("ordered", "In order", Kind::Flag).hint("One at a time. Nothing overtakes a delivery that fails."),
        Field::new("max_queue", "Queue limit", Kind::Text).default_is("no limit").hint("With its dead letters, such as `64 MiB`."),
        Field::new("when_full", "When full", Kind::Choice(&[("refuse", "Refuse new messages"), ("drop_oldest", "Drop the oldest")])),
        Field::new("batch.max", "Batch of at most", Kind::Number).like("1000").hint("Any of the three limits turns batches on."),
        Field::new("batch.wait", "Batch waits", Kind::Text).like("1s"),
        Field::new("batch.max_bytes", "Batch size", Kind::Size).like("1 MiB"),
    ] },
];

#[derive(Template)]
#[template(path = "webhook_editor.html")]
struct Editor<'a> {
    frame: Frame,
    /// `None` for a new webhook.
    name: Option<&'a str>,
    action: &'a str,
    form: Form,
    recipes: &'static [Recipe],
    sample: Sample,
    /// The live view could not hand over the payload of its message.
    lacks_payload: bool,
}

fn editor<'a>(visit: &'a Visit, name: Option<&'a str>, form: Form, sample: Sample) -> Editor<'a> {
    Editor {
        frame: visit.frame("webhooks"),
        name,
        action: &visit.path,
        form,
        recipes: &recipes::WEBHOOKS,
        sample,
        lacks_payload: visit.input.given("lacks_payload").is_some(),
    }
}

/// Blank, or filled in from the `recipe` or for the `topic` that the query names.
pub async fn blank(visit: Visit) -> PageResult {
    let (draft, sample) = if let Some(recipe) = recipes::chosen(&recipes::WEBHOOKS, &visit.input)? {
        (
            recipe.fields.clone(),
            recipe.sample.clone().unwrap_or_default(),
        )
    } else if let Some(topic) = visit.input.get("topic") {
        (
            draft_for(&visit, topic),
            Sample {
                topic: topic.into(),
                payload: String::new(),
            },
        )
    } else {
        (Fields::new(), Sample::default())
    };
    let form = Form::drafted(GROUPS, &draft);
    Ok(render(StatusCode::OK, &editor(&visit, None, form, sample)))
}

/// A webhook that gets `topic`. It is named after the topic's last level, unless that name is taken.
fn draft_for(visit: &Visit, topic: &str) -> Fields {
    let mut draft = Fields::new();
    match event::name_of(topic) {
        Some(event) => draft.insert("events".into(), event.into()),
        None => draft.insert("topics".into(), topic.into()),
    };
    let level = topic.rsplit('/').next().unwrap_or_default().to_lowercase();
    let words = level.split(|letter: char| !letter.is_ascii_alphanumeric());
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    if name.parse::<Name>().is_ok() && visit.engine().webhooks.get(&name).is_err() {
        draft.insert("name".into(), name.into());
    }
    draft
}

pub async fn filled(visit: Visit, Path(name): Path<String>) -> PageResult {
    let webhook = visit.engine().webhooks.get(&name)?;
    if webhook.declared {
        return Err(Error::Declared("webhook", name).into());
    }
    let form = Form::new(GROUPS, &form::fields_of(&webhook));
    let sample = Sample::suiting(&visit, &webhook).await?;
    Ok(render(
        StatusCode::OK,
        &editor(&visit, Some(&name), form, sample),
    ))
}

pub async fn create(visit: Visit) -> PageResult {
    let creation = async { visit.engine().webhooks.create(changes(&visit, None)?).await };
    match creation.await {
        Ok(created) => {
            let name = &created.view.fields.name;
            let notice = Notice::Secret {
                title: format!("Created {name}"),
                advice: SECRET_ADVICE,
                secret: created.secret,
            };
            visit.conclude(&webhook_path(name), notice)
        }
        Err(error) => refused(&visit, None, error),
    }
}

pub async fn update(visit: Visit, Path(name): Path<String>) -> PageResult {
    let update = async {
        let patch = changes(&visit, Some(&name))?;
        visit.engine().webhooks.update(&name, patch).await
    };
    match update.await {
        Ok(_) => visit.done(
            &webhook_path(&name),
            "Saved. It applies to what is queued too.",
        ),
        Err(error) => refused(&visit, Some(&name), error),
    }
}

fn saved(visit: &Visit, name: Option<&str>) -> control::Result<Option<Fields>> {
    let webhook = name.map(|name| visit.engine().webhooks.get(name));
    Ok(webhook.transpose()?.as_ref().map(form::fields_of))
}

/// The fields that the form changes in the webhook `name`, or gives to a new one.
pub fn changes(visit: &Visit, name: Option<&str>) -> control::Result<Fields> {
    let saved = saved(visit, name)?;
    let changes = form::changes(GROUPS, saved.as_ref(), &visit.input)?;
    Ok(form::with_tables(changes, saved.as_ref()))
}

fn refused(visit: &Visit, name: Option<&str>, error: Error) -> PageResult {
    let form = Form::refused(GROUPS, saved(visit, name)?.as_ref(), &visit.input, &error);
    let page = editor(visit, name, form, Sample::typed(&visit.input));
    Ok(render(Failure::from(error).status, &page))
}
