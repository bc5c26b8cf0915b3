//! Sources, their secrets and their history.

use axum::{Json, extract::State};
use http::StatusCode;
use mqhook_engine::control::{
    Created, Credential, Fields, Page, Paging, Purged, Replayed, Rotation, Selection, SourceSecret,
    SourceView, StoredPush, SyncRow, parse,
};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::api::{
    extract::{Body, Named, PagedQuery, Query},
    handler::{Answer, JsonAnswer, Shared},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Force {
    /// Also discard the pushes that the broker has not accepted.
    #[serde(default)]
    force: bool,
}

#[derive(Deserialize, ToSchema)]
pub struct SourceReplay {
    /// Only this stored push.
    id: Option<String>,
    // Read in a second step, since serde lets unknown fields pass in a flattened struct.
    #[serde(flatten)]
    #[schema(value_type = Selection)]
    selection: Fields,
}

/// List the sources
#[utoipa::path(
    get, path = "/api/v1/sources", tag = "Sources",
    responses((status = 200, description = "All of them.", body = Page<SourceView>)),
)]
pub async fn list_sources(State(engine): Shared) -> Json<Page<SourceView>> {
    Json(engine.sources.list())
}

/// Create a source
#[utoipa::path(
    post, path = "/api/v1/sources", tag = "Sources",
    request_body = ref("#/components/schemas/NewSource"),
    responses(
        (status = 201, description = "The source, with its secret.", body = Created<SourceView>),
        (status = 409, description = "The name is taken."),
    ),
)]
pub async fn create_source(
    State(engine): Shared,
    Body(fields): Body<Fields>,
) -> Answer<(StatusCode, Json<Created<SourceView>>)> {
    Ok((
        StatusCode::CREATED,
        Json(engine.sources.create(fields).await?),
    ))
}

/// Show a source
#[utoipa::path(
    get, path = "/api/v1/sources/{name}", tag = "Sources",
    responses((status = 200, description = "The source, with its latest refusals.", body = SourceView)),
)]
pub async fn show_source(State(engine): Shared, Named(name): Named) -> JsonAnswer<SourceView> {
    Ok(Json(engine.sources.get(&name)?))
}

/// Change a source
#[utoipa::path(
    patch, path = "/api/v1/sources/{name}", tag = "Sources",
    request_body = ref("#/components/schemas/SourcePatch"),
    responses(
        (status = 200, description = "The source as it is now.", body = SourceView),
        (status = 409, description = "It is declared in the settings file."),
    ),
)]
pub async fn update_source(
    State(engine): Shared,
    Named(name): Named,
    Body(patch): Body<Fields>,
) -> JsonAnswer<SourceView> {
    Ok(Json(engine.sources.update(&name, patch).await?))
}

/// Delete a source
///
/// Its log, stored pushes and dedup keys go with it.
#[utoipa::path(
    delete, path = "/api/v1/sources/{name}", tag = "Sources",
    params(Force),
    responses(
        (status = 204, description = "It is gone."),
        (status = 409, description = "It is built in or declared in the settings file, or its pushes wait."),
    ),
)]
pub async fn delete_source(
    State(engine): Shared,
    Named(name): Named,
    Query(Force { force }): Query<Force>,
) -> Answer<StatusCode> {
    engine.sources.delete(&name, force).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Reveal a source's secret
#[utoipa::path(
    get, path = "/api/v1/sources/{name}/secret", tag = "Sources",
    responses((status = 200, description = "What a sender needs.", body = SourceSecret)),
)]
pub async fn reveal_source_secret(
    State(engine): Shared,
    Named(name): Named,
) -> JsonAnswer<SourceSecret> {
    Ok(Json(engine.sources.reveal(&name).await?))
}

/// Replace a source's secret
///
/// The old one ends at once, unless there is an `overlap`.
#[utoipa::path(
    post, path = "/api/v1/sources/{name}/secret/rotate", tag = "Sources",
    request_body = Rotation,
    responses(
        (status = 200, description = "The new secret.", body = SourceSecret),
        (status = 409, description = "It is declared in the settings file."),
    ),
)]
pub async fn rotate_source_secret(
    State(engine): Shared,
    Named(name): Named,
    Body(how): Body<Rotation>,
) -> JsonAnswer<SourceSecret> {
    Ok(Json(engine.sources.rotate(&name, how).await?))
}

/// Set the secret that a sender already uses
#[utoipa::path(
    put, path = "/api/v1/sources/{name}/credential", tag = "Sources",
    request_body = Credential,
    responses(
        (status = 200, description = "The source.", body = SourceView),
        (status = 409, description = "It is declared in the settings file."),
    ),
)]
pub async fn set_source_secret(
    State(engine): Shared,
    Named(name): Named,
    Body(given): Body<Credential>,
) -> JsonAnswer<SourceView> {
    Ok(Json(engine.sources.set_secret(&name, given).await?))
}

/// Read a source's sync log
#[utoipa::path(
    get, path = "/api/v1/sources/{name}/log", tag = "Sources",
    params(Paging),
    responses((status = 200, description = "A row for each verified batch, newest first.", body = Page<SyncRow>)),
)]
pub async fn read_sync_log(
    State(engine): Shared,
    Named(name): Named,
    Query(paging): Query<Paging>,
) -> JsonAnswer<Page<SyncRow>> {
    Ok(Json(engine.pushes.sync_log(&name, paging).await?))
}

/// List a source's stored pushes
#[utoipa::path(
    get, path = "/api/v1/sources/{name}/pushes", tag = "Sources",
    params(Selection, Paging),
    responses((status = 200, description = "Newest first.", body = Page<StoredPush>)),
)]
pub async fn list_pushes(
    State(engine): Shared,
    Named(name): Named,
    PagedQuery(selection, paging): PagedQuery<Selection>,
) -> JsonAnswer<Page<StoredPush>> {
    Ok(Json(engine.pushes.list(&name, selection, paging).await?))
}

/// Publish stored pushes again
///
/// They go out oldest first, and skip deduplication. With `{}`, all of them do, and the dead letters too.
#[utoipa::path(
    post, path = "/api/v1/sources/{name}/replay", tag = "Sources",
    request_body = SourceReplay,
    responses((status = 200, description = "How many will be published.", body = Replayed)),
)]
pub async fn replay_pushes(
    State(engine): Shared,
    Named(name): Named,
    Query(query): Query<Selection>,
    Body(SourceReplay { id, selection }): Body<SourceReplay>,
) -> JsonAnswer<Replayed> {
    let selection = parse::<Selection>(selection)?.or(query)?;
    Ok(Json(engine.pushes.replay(&name, id, selection).await?))
}

/// Discard a source's dead letters, or what waits for the broker
#[utoipa::path(
    post, path = "/api/v1/sources/{name}/purge", tag = "Sources",
    request_body = Selection,
    responses((status = 200, description = "How many were discarded.", body = Purged)),
)]
pub async fn purge_source(
    State(engine): Shared,
    Named(name): Named,
    Query(query): Query<Selection>,
    Body(body): Body<Selection>,
) -> JsonAnswer<Purged> {
    let selection = body.or(query)?.of_source(&name)?;
    Ok(Json(engine.deliveries.purge(selection).await?))
}
