//! The API's description, made from the table of operations and their types, so that the two cannot differ.

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::guard::Need;
use crate::operation::Operation;

const ABOUT: &str = "A parameter goes in the query or, unless the body is a message, in a body that is a form or a JSON \
                     object. Times are milliseconds since 1970.";

pub fn document(operations: &[Operation]) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut inputs = settings.clone().with(|it| it.inline_subschemas = true).into_generator();
    let (mut outputs, mut paths) = (settings.for_serialize().into_generator(), Map::new());
    let content = |schema: Value| json!({ "application/json": { "schema": schema } });
    let failure = json!({
        "type": "object",
        "required": ["error", "message"],
        "properties": { "error": { "type": "string" }, "message": { "type": "string" } },
    });
    for operation in operations {
        let takes = (operation.takes)(&mut inputs);
        let required = takes.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
        let parameters = takes.get("properties").and_then(Value::as_object).into_iter().flatten();
        let parameters = parameters.map(|(name, schema)| {
            let place = if operation.path.contains(&format!("{{{name}}}")) { "path" } else { "query" };
            let about = schema.get("description").cloned().unwrap_or(json!(""));
            let required = required.contains(&json!(name));
            json!({ "name": name, "in": place, "required": required, "description": about, "schema": schema })
        });
        let family = operation.family.map(|(prefix, meaning)| format!("`{prefix}.NAME=VALUE` {meaning}. "));
        let needs: Vec<_> = operation.needs.iter().map(Need::describe).collect();
        let gives = (operation.gives)(&mut outputs).to_value();
        let mut described = json!({
            "operationId": operation.name,
            "summary": operation.summary,
            "description": format!("{}Access control asks for {}.", family.unwrap_or_default(), needs.join(" and ")),
            "parameters": parameters.collect::<Vec<_>>(),
            "responses": {
                "200": { "description": "Carried out.", "content": content(gives) },
                "default": { "description": "Refused, and why.", "content": content(failure.clone()) },
            },
        });
        if let Some(described) = described.as_object_mut().filter(|_| operation.is_raw) {
            described.insert("requestBody".into(), json!({ "content": { "application/octet-stream": {} } }));
        }
        let methods = paths.entry(operation.path).or_insert(json!({})).as_object_mut();
        methods.map(|methods| methods.insert(operation.method.as_str().to_lowercase(), described));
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
