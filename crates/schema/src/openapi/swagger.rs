//! From v3 to v2, which can say less.

use serde_json::{Map, Value, json};

/// Rewrites the operations at one path.
pub(super) fn convert_path(item: &mut Value) {
    for (key, value) in item.as_object_mut().into_iter().flatten() {
        match (key.as_str(), value) {
            ("parameters", Value::Array(parameters)) => parameters.iter_mut().for_each(convert_parameter),
            (_, Value::Object(operation)) => convert_operation(operation),
            _ => {}
        }
    }
}

fn convert_operation(operation: &mut Map<String, Value>) {
    let mut parameters = Vec::new();
    if let Some(Value::Object(mut body)) = operation.remove("requestBody") {
        operation.extend(take_content(&mut body).map(|media_types| ("consumes".into(), media_types)));
        body.extend([("name".into(), "body".into()), ("in".into(), "body".into())]);
        parameters.push(body.into());
    }
    if let Some(Value::Array(mut query)) = operation.remove("parameters") {
        query.iter_mut().for_each(convert_parameter);
        parameters.append(&mut query);
    }
    if !parameters.is_empty() {
        operation.insert("parameters".into(), parameters.into());
    }
    let responses = operation.get_mut("responses").and_then(Value::as_object_mut).into_iter().flatten();
    let produced = Vec::from_iter(responses.filter_map(|(_, response)| take_content(response.as_object_mut()?)));
    operation.extend(produced.into_iter().take(1).map(|media_types| ("produces".into(), media_types)));
    operation.insert("schemes".into(), json!(["https"]));
}

/// Puts the one schema that all media types have in the place of `content`, and gives those types.
fn take_content(holder: &mut Map<String, Value>) -> Option<Value> {
    let Value::Object(content) = holder.remove("content")? else { return None };
    holder.insert("schema".into(), content.values().next()?.get("schema")?.clone());
    Some(content.into_iter().map(|(media_type, _)| media_type).collect())
}

fn convert_parameter(parameter: &mut Value) {
    if let Value::Object(parameter) = parameter
        && let Some(Value::Object(schema)) = parameter.remove("schema")
    {
        parameter.extend(schema);
    }
}

/// Loosens one level of a custom kind's schema, so that a client which validates by v2 refuses nothing that is valid.
pub(super) fn loosen(schema: &mut Map<String, Value>) {
    let is_nullable = |schema: Option<&Value>| schema.is_some_and(|schema| schema["nullable"] == true);
    if let Some(Value::Array(mut required)) = schema.remove("required")
        && !is_nullable(schema.get("additionalProperties"))
    {
        let field = |name: &Value| schema.get("properties")?.get(name.as_str()?);
        required.retain(|name| !is_nullable(field(name)));
        schema.extend((!required.is_empty()).then(|| ("required".into(), required.into())));
    }
    let is_open = ["nullable", "x-kubernetes-preserve-unknown-fields"]
        .iter()
        .any(|key| schema.get(*key).is_some_and(|flag| *flag == true));
    schema.retain(|key, _| match key.as_str() {
        "allOf" | "anyOf" | "oneOf" | "not" | "nullable" | "default" => false,
        "type" | "properties" | "items" => !is_open,
        _ => true,
    });
}
