//! The routes of the admin port. Each one calls one operation of the engine.
//!
//! A handler's annotation is the only place that gives its method and path, so the router and the OpenAPI document
//! cannot disagree. Its doc comment is its text in that document.

mod backup;
mod broker;
mod deliveries;
mod messages;
pub mod monitoring;
mod sources;
mod tokens;
mod webhooks;

use std::sync::Arc;

use axum::{Router, handler::Handler, middleware, routing::on};
use mqhook_engine::Engine;
use utoipa::openapi::OpenApi;
use utoipa_axum::{PathItemExt, paste, router::OpenApiRouter, routes};

use super::access::{Access, authorize};

/// Defines a function that routes the handlers, and one that describes them. `OpenApiRouter` alone does both at once,
/// which would build every schema in a process that is never asked for them.
///
/// A handler can be listed only under an [`Access`], so none is without a role or outside the audit trail.
macro_rules! route_table {
    ($($access:ident: [$($module:ident::$handler:ident),+ $(,)?]),+ $(,)?) => {
        pub fn with_token() -> Router<Arc<Engine>> {
            let router = Router::new();
            $($(
                let guard = middleware::from_fn_with_state((Access::$access, stringify!($handler)), authorize);
                let router = paste!(route::<$module::[<__path_ $handler>], _>(router, $module::$handler.layer(guard)));
            )+)+
            router
        }

        pub fn describe_with_token() -> Vec<(Access, OpenApi)> {
            vec![$({
                let router = OpenApiRouter::<Arc<Engine>>::default();
                $(let router = router.routes(routes!($module::$handler));)+
                (Access::$access, router.into_openapi())
            }),+]
        }
    };
}

fn route<P: utoipa::Path, T: 'static>(
    router: Router<Arc<Engine>>,
    handler: impl Handler<T, Arc<Engine>>,
) -> Router<Arc<Engine>> {
    P::methods().iter().fold(router, |router, method| {
        router.route(&P::path(), on(method.to_method_filter(), handler.clone()))
    })
}

route_table! {
    Metrics: [monitoring::metrics],
    Read: [
        webhooks::list_webhooks, webhooks::show_webhook,
        deliveries::list_deliveries, deliveries::show_delivery,
        sources::list_sources, sources::show_source, sources::read_sync_log, sources::list_pushes,
        broker::list_users, broker::list_sessions,
        messages::list_retained,
        monitoring::status,
    ],
    Emit: [messages::emit_event, messages::publish_message],
    Inspect: [webhooks::test_webhook, webhooks::explain, tokens::list_tokens],
    Act: [
        webhooks::create_webhook, webhooks::update_webhook, webhooks::delete_webhook, webhooks::send_queued,
        webhooks::rotate_webhook, webhooks::pause_webhook, webhooks::resume_webhook,
        deliveries::replay_delivery, deliveries::cancel_delivery, deliveries::send_delivery,
        deliveries::replay_selection, deliveries::purge_selection,
        deliveries::replay_deliveries, deliveries::purge_deliveries,
        sources::create_source, sources::update_source, sources::delete_source, sources::reveal_source_secret,
        sources::rotate_source_secret, sources::set_source_secret, sources::replay_pushes, sources::purge_source,
        broker::add_user, broker::remove_user, broker::remove_session,
        tokens::create_token, tokens::delete_token,
        backup::download_backup,
    ],
}

pub fn without_token() -> Router<Arc<Engine>> {
    let router = route::<monitoring::__path_liveness, _>(Router::new(), monitoring::liveness);
    route::<monitoring::__path_readiness, _>(router, monitoring::readiness)
}

pub fn describe_without_token() -> OpenApi {
    OpenApiRouter::<Arc<Engine>>::default()
        .routes(routes!(monitoring::liveness))
        .routes(routes!(monitoring::readiness))
        .into_openapi()
}
