//! The OpenAPI document of both ports. It is built for each request, so it costs an idle server no memory.
//!
//! A route's annotation says what is particular to it. What follows from the token, a path's parameter or a body is
//! added here, once.

mod ingest;
mod schemas;

use mqhook_engine::control::Role;
use serde_json::{Map, Value, json};
use utoipa::OpenApi;

use self::schemas::entries;
use super::{error::ApiError, routes};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "mqhook",
        description = "The admin API of mqhook, a bridge between MQTT and signed webhooks, and the route on its ingest \
                       port that takes pushes.",
    ),
    tags(
        (name = "Webhooks", description = "Outbound subscriptions: MQTT traffic becomes signed HTTP requests."),
        (name = "Deliveries", description = "What became of each message that a webhook wanted."),
        (name = "Sources", description = "Inbound endpoints, each with its own secret."),
        (name = "Ingest", description = "Pushes to a source. They go to the ingest port, without the admin token."),
        (name = "Broker", description = "The users and sessions of the embedded broker."),
        (name = "Messages", description = "Events and MQTT messages, for programs that speak only HTTP."),
        (name = "Tokens", description = "Tokens for this API, each with a name and a role."),
        (name = "Server", description = "Health, metrics and backup."),
    ),
    paths(ingest::push),
    components(schemas(ApiError)),
)]
struct Frame;

pub fn document() -> Value {
    let mut api = Frame::openapi().merge_from(routes::describe_without_token());
    let mut guarded = Vec::new();
    for (access, part) in routes::describe_with_token() {
        guarded.push((access.role(), json!(part.paths)));
        api.merge(part);
    }
    let mut document = json!(api);

    for (role, paths) in &mut guarded {
        for (path, operations) in entries(paths) {
            for (method, _) in entries(operations) {
                complete(path, *role, &mut document["paths"][path][method]);
            }
        }
    }
    document["components"]["securitySchemes"] = json!({"admin_token": {
        "type": "http",
        "scheme": "bearer",
        "description": "The setting `admin.token`, the file `admin.token` in the data directory, or a token from \
                        `POST /api/v1/tokens`. An operation's `x-role` is the role that it needs.",
    }});
    schemas::tidy(&mut document);
    document
}

/// Adds the token, the path's parameter, and the errors that come with them.
fn complete(path: &str, role: Role, operation: &mut Value) {
    operation["security"] = json!([{"admin_token": []}]);
    operation["x-role"] = json!(role);
    let in_path = path
        .split(['{', '}'])
        .nth(1)
        .map(|name| path_parameter(path, name));
    let (is_named, has_body) = (in_path.is_some(), operation.get("requestBody").is_some());
    let in_query = operation["parameters"].take();
    let parameters = Vec::from_iter(
        in_path
            .iter()
            .chain(in_query.as_array().into_iter().flatten()),
    );
    operation["parameters"] = json!(parameters);

    let responses = &mut operation["responses"];
    for (status, applies, description) in [
        (
            "400",
            has_body || !parameters.is_empty(),
            "A field or parameter is wrong. `error` names it.",
        ),
        ("401", true, "The token is missing or wrong."),
        ("403", true, "The token's role does not allow this."),
        ("404", is_named, "It does not exist."),
        ("413", has_body, "The body is over 4 MiB."),
        (
            "503",
            has_body || !parameters.is_empty(),
            "The store has failed or is closing.",
        ),
    ] {
        if applies {
            responses[status] = json!({"description": description});
        }
    }
    for (_, response) in entries(responses).filter(|(status, _)| !status.starts_with('2')) {
        response["content"] = json!({"application/json": {"schema": schemas::reference("Error")}});
    }
    responses
        .as_object_mut()
        .into_iter()
        .for_each(Map::sort_keys);
}

fn path_parameter(path: &str, name: &str) -> Value {
    // A user's name is freer than other names.
    let schema = if name == "name" && !path.starts_with("/api/v1/users/") {
        schemas::reference("Name")
    } else {
        json!({"type": "string"})
    };
    json!({"name": name, "in": "path", "required": true, "schema": schema})
}
