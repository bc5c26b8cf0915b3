//! The list of sources, a source's page, and its actions.

use askama::Template;
use axum::extract::Path;
use mqhook_engine::{
    control::{Error, Paging, Purged, Selection, SourceSecret, SourceView, StoredPush, SyncRow},
    inbound::definition::{BUILT_IN, Payload},
};

use super::{
    curl,
    form::{self, Setting},
    pager::Pager,
    session::Notice,
    source_editor::{GROUPS, editable, secret_notice},
    visit::{Frame, PageResult, Visit, page},
    wording::{Amount, Moment, Prose, Word, source_path},
};

const HISTORY_ROWS: usize = 15;

#[derive(Template)]
#[template(path = "sources.html")]
struct List {
    frame: Frame,
    sources: Vec<SourceView>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "source.html")]
struct Details {
    frame: Frame,
    path: String,
    url: String,
    example: String,
    /// The example has the secret in it.
    is_revealed: bool,
    source: SourceView,
    can_be_deleted: bool,
    /// A page that shows the source as closed must not replace a secret that was set since.
    secret_action: &'static str,
    settings: Vec<Setting>,
    /// Only a batch source has one.
    log: Option<Vec<SyncRow>>,
    log_pager: Pager,
    pushes: Vec<StoredPush>,
    pushes_pager: Pager,
}

pub async fn list(visit: Visit) -> PageResult {
    let all = visit.engine().sources.list().items.into_iter();
    let (sources, pager) = Pager::cut(&visit.input, &[], all, |source| &source.fields.name);
    page(&List {
        frame: visit.frame("sources"),
        sources,
        pager,
    })
}

pub async fn show(visit: Visit, Path(name): Path<String>) -> PageResult {
    let engine = visit.engine();
    let input = &visit.input;
    let source = engine.sources.get(&name)?;
    let paging = |key| Paging {
        limit: Some(HISTORY_ROWS),
        cursor: input.given(key).map(String::from),
    };
    let pushes = engine
        .pushes
        .list(&name, Selection::default(), paging("cursor"))
        .await?;
    let log = match source.fields.payload {
        Payload::Batch => Some(engine.pushes.sync_log(&name, paging("log")).await?),
        _ => None,
    };
    let next_of_log = log.as_ref().and_then(|log| log.next.as_deref());
    let frame = visit.frame("sources");
    let url = visit
        .site
        .ingest
        .url(visit.host.as_ref(), &source.ingest_path);
    let revealed = match &frame.notice {
        Some(Notice::Secret { secret, .. }) => Some(secret),
        _ => None,
    };
    page(&Details {
        example: curl::example(&source.fields, &url, revealed)?,
        is_revealed: revealed.is_some(),
        path: source_path(&name),
        secret_action: if source.has_secret { "rotate" } else { "open" },
        can_be_deleted: !source.declared && name != BUILT_IN,
        settings: form::settings(GROUPS, &editable(form::fields_of(&source))),
        log_pager: Pager::with_key("log", input, &["cursor"], next_of_log),
        log: log.map(|log| log.items),
        pushes_pager: Pager::new(input, &["log"], pushes.next.as_deref()),
        pushes: pushes.items,
        frame,
        url,
        source,
    })
}

fn show_secret(visit: &Visit, name: &str, title: String, source: SourceSecret) -> PageResult {
    let missing = || Error::Conflict("the source has no secret yet".into());
    let notice = secret_notice(title, source.secret.ok_or_else(missing)?);
    visit.conclude(&source_path(name), notice)
}

pub async fn reveal(visit: Visit, Path(name): Path<String>) -> PageResult {
    let source = visit.engine().sources.reveal(&name).await?;
    show_secret(&visit, &name, format!("The secret of {name}"), source)
}

pub async fn open(visit: Visit, Path(name): Path<String>) -> PageResult {
    let rotation = visit.input.request(&["secret"])?;
    let source = visit.engine().sources.open(&name, rotation).await?;
    show_secret(&visit, &name, format!("{name} has a new secret"), source)
}

pub async fn rotate(visit: Visit, Path(name): Path<String>) -> PageResult {
    let rotation = visit.input.request(&["overlap", "secret"])?;
    let source = visit.engine().sources.rotate(&name, rotation).await?;
    show_secret(&visit, &name, format!("{name} has a new secret"), source)
}

pub async fn purge(visit: Visit, Path(name): Path<String>) -> PageResult {
    let deliveries = &visit.engine().deliveries;
    let Purged { purged, .. } = deliveries
        .purge(Selection::default().of_source(&name)?)
        .await?;
    let purged = purged.counted("dead letter", "dead letters");
    visit.done(&source_path(&name), format!("Discarded {purged}."))
}

pub async fn delete(visit: Visit, Path(name): Path<String>) -> PageResult {
    let force = visit.input.given("force").is_some();
    visit.engine().sources.delete(&name, force).await?;
    visit.done("/sources", format!("Deleted the source {name}."))
}
