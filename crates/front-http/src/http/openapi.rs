//! The API's description, made from the table of routes and their types, so that the two cannot differ.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::api::{BROKER, BodyKind, Coverage, Route};

const ABOUT: &str = "A parameter goes in the query or, unless the body is a message, in a body that is a form or a JSON \
                     object. Times are milliseconds since 1970.";

pub fn document(routes: &[Arc<Route>], is_joined: bool) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|own| own.definitions_path = "/components/schemas".into());
    let mut inputs = settings.clone().with(|own| own.inline_subschemas = true).into_generator();
    let mut outputs = settings.for_serialize().into_generator();

    let mut paths = BTreeMap::<_, BTreeMap<_, _>>::new();
    for route in routes {
        let method = route.method.as_str().to_lowercase();
        paths.entry(route.path).or_default().insert(method, operation(route, is_joined, &mut inputs, &mut outputs));
    }

    json!({
        "openapi": "3.1.0",
        "info": { "title": "Ogive", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT },
        "security": [{}, { "user": [] }],
        "paths": paths,
        "components": {
            "schemas": outputs.definitions(),
            "securitySchemes": { "user": { "type": "http", "scheme": "basic" } },
        },
    })
}

fn operation(
    route: &Route,
    is_joined: bool,
    inputs: &mut SchemaGenerator,
    outputs: &mut SchemaGenerator,
) -> Map<String, Value> {
    let content = |schema: Value| json!({ "application/json": { "schema": schema } });
    let failure = json!({
        "type": "object",
        "required": ["error", "message"],
        "properties": { "error": { "type": "string" }, "message": { "type": "string" } },
    });
    let mut parameters = parameters(route, inputs);
    let mut output = (route.output_schema)(outputs).to_value();
    if is_joined && route.spread.reaches_shards() {
        let schema = json!({ "type": "string" });
        let description = "Only the shard of this name.";
        parameters.push(
            json!({ "name": BROKER, "in": "query", "required": false, "description": description, "schema": schema }),
        );
        let properties = json!({ "coverage": outputs.subschema_for::<Coverage>() });
        output = json!({ "allOf": [output, { "type": "object", "required": ["coverage"], "properties": properties }] });
    }
    let responses = json!({
        "200": { "description": "Carried out.", "content": content(output) },
        "default": { "description": "Refused, and why.", "content": content(failure) },
    });

    let mut operation = Map::new();
    operation.insert("operationId".into(), route.name.into());
    operation.insert("summary".into(), route.summary.into());
    operation.insert("description".into(), description(route).into());
    operation.insert("parameters".into(), parameters.into());
    operation.insert("responses".into(), responses);
    if route.body == BodyKind::Message {
        operation.insert("requestBody".into(), json!({ "content": { "application/octet-stream": {} } }));
    }
    operation
}

fn description(route: &Route) -> String {
    let needs: Vec<_> = route.needs.iter().map(ToString::to_string).collect();
    let access = format!("Access control asks for {}.", needs.join(" and "));
    match route.prefix {
        Some(prefix) => format!("`{}.NAME=VALUE` {}. {access}", prefix.name, prefix.meaning),
        None => access,
    }
}

fn parameters(route: &Route, inputs: &mut SchemaGenerator) -> Vec<Value> {
    let input = (route.input_schema)(inputs);
    let Some(Value::Object(properties)) = input.get("properties") else { return Vec::new() };
    let required = input.get("required").and_then(Value::as_array);

    let mut parameters = Vec::new();
    for (name, schema) in properties {
        parameters.push(json!({
            "name": name,
            "in": if route.path.contains(&format!("{{{name}}}")) { "path" } else { "query" },
            "required": required.is_some_and(|required| required.contains(&json!(name))),
            "description": schema.get("description").and_then(Value::as_str).unwrap_or(""),
            "schema": schema,
        }));
    }
    parameters
}
