//! Deliveries: search, replay and purge.

use axum::{Json, extract::State};
use http::StatusCode;
use mqhook_engine::control::{DeliveryView, Page, Paging, Purged, Replayed, Selection, StateKind};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::api::{
    extract::{Body, Named, PagedQuery, Query},
    handler::{Answer, JsonAnswer, Shared},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Expected {
    /// Do nothing unless the delivery is in this state.
    #[param(inline)]
    state: Option<StateKind>,
}

/// List deliveries
#[utoipa::path(
    get, path = "/api/v1/deliveries", tag = "Deliveries",
    params(Selection, Paging),
    responses(
        (status = 200, description = "Newest first, without their payloads.", body = Page<DeliveryView>),
        (status = 404, description = "There is no such webhook."),
    ),
)]
pub async fn list_deliveries(
    State(engine): Shared,
    PagedQuery(selection, paging): PagedQuery<Selection>,
) -> JsonAnswer<Page<DeliveryView>> {
    Ok(Json(engine.deliveries.list(selection, paging).await?))
}

/// Show a delivery
///
/// The id can also be a `Webhook-Id`.
#[utoipa::path(
    get, path = "/api/v1/deliveries/{id}", tag = "Deliveries",
    responses(
        (status = 200, description = "The delivery, with its payload.", body = DeliveryView),
        (status = 409, description = "Several deliveries have this `Webhook-Id`."),
    ),
)]
pub async fn show_delivery(State(engine): Shared, Named(id): Named) -> JsonAnswer<DeliveryView> {
    Ok(Json(engine.deliveries.get(&id).await?))
}

/// Queue a delivery again
///
/// It keeps its `Webhook-Id`, and uses the webhook's present URL, secret and templates.
#[utoipa::path(
    post, path = "/api/v1/deliveries/{id}/replay", tag = "Deliveries",
    responses(
        (status = 200, description = "It is queued.", body = Replayed),
        (status = 409, description = "It is still queued."),
    ),
)]
pub async fn replay_delivery(State(engine): Shared, Named(id): Named) -> JsonAnswer<Replayed> {
    Ok(Json(engine.deliveries.replay_one(&id).await?))
}

/// Give a queued delivery up
///
/// It becomes a dead letter, so it can still be replayed. One that is a dead letter already is discarded.
#[utoipa::path(
    delete, path = "/api/v1/deliveries/{id}", tag = "Deliveries",
    params(Expected),
    responses(
        (status = 204, description = "It will not be sent."),
        (status = 409, description = "It is finished."),
    ),
)]
pub async fn cancel_delivery(
    State(engine): Shared,
    Named(id): Named,
    Query(Expected { state }): Query<Expected>,
) -> Answer<StatusCode> {
    engine.deliveries.cancel(&id, state).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// End a queued delivery's wait
#[utoipa::path(
    post, path = "/api/v1/deliveries/{id}/send", tag = "Deliveries",
    responses(
        (status = 204, description = "It is due, once those before it in its order are sent."),
        (status = 409, description = "It is not queued, or its webhook is paused."),
    ),
)]
pub async fn send_delivery(State(engine): Shared, Named(id): Named) -> Answer<StatusCode> {
    engine.deliveries.send_now(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Queue the selected deliveries again
///
/// With `{}`, every webhook's dead letters. The filters can also be in the query.
#[utoipa::path(
    post, path = "/api/v1/deliveries/replay", tag = "Deliveries",
    request_body = Selection,
    responses(
        (status = 200, description = "How many were queued.", body = Replayed),
        (status = 404, description = "There is no such webhook or source."),
    ),
)]
pub async fn replay_selection(
    State(engine): Shared,
    Query(query): Query<Selection>,
    Body(body): Body<Selection>,
) -> JsonAnswer<Replayed> {
    let selection = body.or(query)?;
    Ok(Json(engine.deliveries.replay(selection).await?))
}

/// Discard the selected deliveries
///
/// They are dead letters, unless `state` is `queued`. The filters can also be in the query.
#[utoipa::path(
    post, path = "/api/v1/deliveries/purge", tag = "Deliveries",
    request_body = Selection,
    responses(
        (status = 200, description = "How many were discarded.", body = Purged),
        (status = 404, description = "There is no such webhook or source."),
    ),
)]
pub async fn purge_selection(
    State(engine): Shared,
    Query(query): Query<Selection>,
    Body(body): Body<Selection>,
) -> JsonAnswer<Purged> {
    let selection = body.or(query)?;
    Ok(Json(engine.deliveries.purge(selection).await?))
}

/// Queue a webhook's deliveries again
///
/// With `{}`, all its dead letters. The filters can also be in the query.
#[utoipa::path(
    post, path = "/api/v1/webhooks/{name}/replay", tag = "Deliveries",
    request_body = Selection,
    responses((status = 200, description = "How many were queued.", body = Replayed)),
)]
pub async fn replay_deliveries(
    State(engine): Shared,
    Named(name): Named,
    Query(query): Query<Selection>,
    Body(body): Body<Selection>,
) -> JsonAnswer<Replayed> {
    let selection = body.or(query)?.of_webhook(&name)?;
    Ok(Json(engine.deliveries.replay(selection).await?))
}

/// Discard a webhook's dead letters, or what it has queued
///
/// With `{}`, all its dead letters. The filters can also be in the query.
#[utoipa::path(
    post, path = "/api/v1/webhooks/{name}/purge", tag = "Deliveries",
    request_body = Selection,
    responses((status = 200, description = "How many were discarded.", body = Purged)),
)]
pub async fn purge_deliveries(
    State(engine): Shared,
    Named(name): Named,
    Query(query): Query<Selection>,
    Body(body): Body<Selection>,
) -> JsonAnswer<Purged> {
    let selection = body.or(query)?.of_webhook(&name)?;
    Ok(Json(engine.deliveries.purge(selection).await?))
}
