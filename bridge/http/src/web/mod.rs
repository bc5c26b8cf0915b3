//! The web admin: pages rendered on the server, and plain forms. docs/web-admin.md describes it.
//!
//! Every route but signing in or out and the assets is behind [`guard::signed_in`]. A GET changes nothing and shows no secret,
//! apart from the one notice that a POST of the same session left for it. Each action calls one operation of the engine.
//! Templates escape all that they are given, and the content security policy lets nothing run but our scripts.

mod access;
mod assets;
mod chart;
mod curl;
mod deliveries;
mod field;
mod form;
mod guard;
mod live;
mod overview;
mod pager;
mod preview;
mod printable;
mod pushes;
mod recipes;
mod sample;
mod search;
mod session;
mod sign_in;
mod site;
mod source_editor;
mod sources;
mod visit;
mod webhook_editor;
mod webhooks;
mod wording;

use std::sync::Arc;

use axum::{
    Router, middleware,
    routing::{get, post},
};
use mqhook_engine::Engine;
use mqhook_monitoring::Monitor;

pub use self::{curl::IngestAddress, guard::unknown_page};
use self::{session::Sessions, site::Site};

pub fn router(engine: Arc<Engine>, monitor: Arc<Monitor>, ingest: IngestAddress) -> Router {
    let site = Arc::new(Site {
        engine,
        monitor,
        ingest,
        sessions: Sessions::default(),
    });
    // The forms for new things are not under `/webhooks` and `/sources`, where `new` is a name like any other.
    Router::new()
        .route("/", get(overview::show))
        .route("/webhooks", get(webhooks::list))
        .route(
            "/new-webhook",
            get(webhook_editor::blank).post(webhook_editor::create),
        )
        .route("/new-webhook/preview", post(preview::of_new))
        .route("/webhooks/{name}", get(webhooks::show))
        .route(
            "/webhooks/{name}/edit",
            get(webhook_editor::filled).post(webhook_editor::update),
        )
        .route("/webhooks/{name}/edit/preview", post(preview::of_changed))
        .route("/webhooks/{name}/preview", post(preview::of_saved))
        .route("/webhooks/{name}/test", post(webhooks::test))
        .route("/webhooks/{name}/send", post(webhooks::send_now))
        .route("/webhooks/{name}/pause", post(webhooks::pause))
        .route("/webhooks/{name}/resume", post(webhooks::resume))
        .route("/webhooks/{name}/rotate", post(webhooks::rotate))
        .route("/webhooks/{name}/replay", post(webhooks::replay))
        .route("/webhooks/{name}/purge", post(webhooks::purge))
        .route("/webhooks/{name}/delete", post(webhooks::delete))
        .route("/deliveries", get(deliveries::list))
        .route("/deliveries/{id}", get(deliveries::show))
        .route("/deliveries/{id}/replay", post(deliveries::replay))
        .route("/deliveries/{id}/cancel", post(deliveries::cancel))
        .route("/deliveries/{id}/send", post(deliveries::send_now))
        .route("/deliveries/replay", post(deliveries::replay_selection))
        .route("/sources", get(sources::list))
        .route(
            "/new-source",
            get(source_editor::blank).post(source_editor::create),
        )
        .route("/sources/{name}", get(sources::show))
        .route(
            "/sources/{name}/edit",
            get(source_editor::filled).post(source_editor::update),
        )
        .route("/sources/{name}/reveal", post(sources::reveal))
        .route("/sources/{name}/open", post(sources::open))
        .route("/sources/{name}/rotate", post(sources::rotate))
        .route("/sources/{name}/replay", post(pushes::replay))
        .route("/sources/{name}/pushes", get(pushes::list))
        .route("/sources/{name}/purge", post(sources::purge))
        .route("/sources/{name}/delete", post(sources::delete))
        .route("/access", get(access::show))
        .route("/access/tokens/create", post(access::create_token))
        .route("/access/tokens/delete", post(access::delete_token))
        .route("/access/users/save", post(access::save_user))
        .route("/access/users/remove", post(access::remove_user))
        .route("/access/sessions/remove", post(access::remove_session))
        .route("/live", get(live::show))
        .route("/live/news", get(live::news))
        .route_layer(middleware::from_fn_with_state(
            site.clone(),
            guard::signed_in,
        ))
        .route("/sign-in", get(sign_in::show).post(sign_in::sign_in))
        .route("/sign-out", post(sign_in::sign_out))
        .merge(assets::router())
        .route_layer(middleware::from_fn(guard::confined))
        .with_state(site)
}
