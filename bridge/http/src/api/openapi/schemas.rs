//! Turns the schemas that are derived from our types into those of what goes over the wire.

use serde_json::{Value, json};

pub fn entries(object: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    object.as_object_mut().into_iter().flatten()
}

const PREFIX: &str = "#/components/schemas/";

pub fn reference(name: &str) -> Value {
    json!({"$ref": format!("{PREFIX}{name}")})
}

pub fn tidy(document: &mut Value) {
    let schemas = &mut document["components"]["schemas"];
    let derived = schemas.clone();
    for (name, schema) in entries(schemas) {
        // utoipa repeats the whole schema of a generic type's argument.
        if let Some(item) = name.strip_prefix("Page_") {
            schema["properties"]["items"]["items"] = reference(item);
        }
        if let Some(mut object) = schema
            .get("allOf")
            .and_then(|_| one_object(schema, &derived))
        {
            if let Some(description) = schema.get("description") {
                object["description"] = description.clone();
            }
            *schema = object;
        }
    }
    for kind in ["Webhook", "Source"] {
        let definition = definition(kind, &derived[format!("{kind}Fields")]);
        schemas[format!("{kind}Patch")] = patch(definition.clone());
        schemas[format!("New{kind}")] = definition;
    }

    let text = document.to_string();
    if let Some(schemas) = document["components"]["schemas"].as_object_mut() {
        schemas.retain(|name, _| text.contains(&format!("{PREFIX}{name}\"")));
        schemas.sort_keys();
    }
}

/// Joins the parts of a type with flattened fields, if all are objects. As an `allOf`, a part that allows no unknown
/// fields would refuse those of the other parts.
fn one_object(schema: &Value, schemas: &Value) -> Option<Value> {
    if let Some(target) = schema["$ref"].as_str() {
        return one_object(&schemas[target.strip_prefix(PREFIX)?], schemas);
    }
    let Some(parts) = schema["allOf"].as_array() else {
        return (schema["type"] == "object").then(|| schema.clone());
    };
    let (mut properties, mut required) = (serde_json::Map::new(), Vec::new());
    for part in parts {
        let part = one_object(part, schemas)?;
        properties.extend(part["properties"].as_object()?.clone());
        required.extend(part["required"].as_array().into_iter().flatten().cloned());
    }
    Some(json!({"type": "object", "required": required, "properties": properties}))
}

/// What creating takes. The engine takes the secret out before it reads the other fields, so no type has both.
fn definition(kind: &str, fields: &Value) -> Value {
    let mut schema = fields.clone();
    schema["description"] = format!("The fields of a new {}.", kind.to_lowercase()).into();
    schema["properties"]["secret"] = reference("Secret");
    schema["properties"]["secret"]["description"] = "Generated unless given.".into();
    schema
}

/// What changing takes: any of a definition's fields. Only those that have a default may be null.
fn patch(mut definition: Value) -> Value {
    let (required, null_schema) = (definition["required"].take(), json!({"type": "null"}));
    let lists =
        |list: &Value, item: &Value| list.as_array().is_some_and(|list| list.contains(item));
    let mut properties = definition["properties"].take();
    properties["secret"]["description"] = "Replaces the secret at once.".into();
    for (name, field) in entries(&mut properties) {
        // A generated client would send a default, and so undo what was set.
        field
            .as_object_mut()
            .and_then(|field| field.shift_remove("default"));
        let takes_null =
            lists(&field["type"], &null_schema["type"]) || lists(&field["oneOf"], &null_schema);
        if !takes_null && name != "secret" && !lists(&required, &json!(name)) {
            *field = json!({"oneOf": [field, null_schema]});
        }
    }
    json!({
        "type": "object",
        "description": "The fields to change. Null restores a default, and the name cannot change. Read-only fields \
                        are ignored, so an answer can be edited and sent back.",
        "properties": properties,
    })
}
