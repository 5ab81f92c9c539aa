//! Checks our answers against OpenAI's OpenAPI document, if `STEADYCLAW_TEST_DATA` is set.

use std::sync::LazyLock;

use serde_json::Value;

use crate::fakes::service::spec;

static SCHEMAS: LazyLock<Option<Value>> =
    LazyLock::new(|| spec("openai-openapi/openapi.json").map(|mut spec| spec["components"]["schemas"].take()));

pub fn check(name: &str, value: &Value) {
    if let Some(schemas) = &*SCHEMAS {
        assert_eq!(fits(schemas, schemas.get(name).unwrap(), value), Ok(()), "{name}: {value}");
    }
}

/// A field that the spec does not name is a fault too.
fn fits(schemas: &Value, schema: &Value, value: &Value) -> Result<(), String> {
    let list = |key: &str| schema[key].as_array().into_iter().flatten();
    let kind = schema["type"].as_str().unwrap_or("object");
    if value.is_null() && (schema["nullable"] == true || kind == "null") {
        return Ok(());
    } else if let Some((_, name)) = schema["$ref"].as_str().and_then(|path| path.rsplit_once('/')) {
        return fits(schemas, &schemas[name], value);
    } else if let Some(outcome) = list("anyOf").map(|it| fits(schemas, it, value)).reduce(Result::or) {
        return outcome;
    } else if schema["enum"].is_array() && !list("enum").any(|allowed| allowed == value) {
        return Err(format!("{value} is not among {}", schema["enum"]));
    }
    match (kind, value) {
        ("object", Value::Object(fields)) => {
            if let Some(missing) = list("required").find(|name| !fields.contains_key(name.as_str().unwrap())) {
                return Err(format!("{missing} is missing"));
            }
            fields.iter().try_for_each(|(name, field)| {
                let schema = schema["properties"].get(name).ok_or(format!("{name} is unknown"))?;
                fits(schemas, schema, field).map_err(|why| format!("{name}: {why}"))
            })
        }
        ("array", Value::Array(items)) => items.iter().try_for_each(|item| fits(schemas, &schema["items"], item)),
        ("string", Value::String(_)) => Ok(()),
        ("integer", _) if value.is_u64() => Ok(()),
        _ => Err(format!("{value} is no {kind}")),
    }
}
