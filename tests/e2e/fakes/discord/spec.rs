//! Checks requests against Discord's OpenAPI description, if `STEADYCLAW_TEST_DATA` is set.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::fakes::service::{items, require, spec, text};

static SPEC: LazyLock<Option<Value>> = LazyLock::new(|| spec("discord-api-spec/openapi.json"));

pub fn check(method: &str, route: &[&str], query: &Value, body: &Value) -> Result<(), String> {
    let Some(spec) = &*SPEC else { return Ok(()) };
    let fits = |(template, _): &(&String, &Value)| {
        let parts: Vec<_> = template.split('/').skip(1).collect();
        parts.len() == route.len() && parts.iter().zip(route).all(|(part, it)| part == it || part.starts_with('{'))
    };
    let paths = spec["paths"].as_object().unwrap().iter().filter(fits);
    let (_, path) = paths.min_by_key(|(template, _)| template.matches('{').count()).ok_or("not a path of the spec")?;
    let operation = path.get(method.to_lowercase()).ok_or("not a method of the spec")?;
    for name in query.as_object().unwrap().keys() {
        require(items(&operation["parameters"]).iter().any(|it| it["name"] == **name), &format!("{name} is unknown"))?;
    }
    validate(spec, &operation["requestBody"]["content"]["application/json"]["schema"], body)
}

/// Implements only the parts of JSON Schema that the description uses. Every `pattern` is taken to be an id's.
fn validate(spec: &Value, schema: &Value, value: &Value) -> Result<(), String> {
    let each = |rule: &Value| items(rule).iter().map(|it| validate(spec, it, value)).collect::<Vec<_>>().into_iter();
    let length = value.as_str().map(|it| it.chars().count()).or(value.as_array().map(Vec::len)).map(|it| it as u64);
    for (keyword, rule) in schema.as_object().into_iter().flatten() {
        let holds = match &**keyword {
            "$ref" => validate(spec, spec.pointer(&text(rule)[1..]).unwrap(), value).map(|()| true)?,
            "allOf" => each(rule).collect::<Result<(), _>>().map(|()| true)?,
            "anyOf" | "oneOf" => each(rule).reduce(Result::or).unwrap().map(|()| true)?,
            "items" => items(value).iter().try_for_each(|item| validate(spec, rule, item)).map(|()| true)?,
            "properties" => {
                let field =
                    |(name, it): (&String, _)| validate(spec, &rule[name], it).map_err(|why| format!("{name}: {why}"));
                value.as_object().into_iter().flatten().try_for_each(field).map(|()| true)?
            }
            "type" => [rule].into_iter().chain(items(rule)).any(|name| is_a(text(name), value)),
            "required" => !value.is_object() || items(rule).iter().all(|name| value.get(text(name)).is_some()),
            "const" => rule == value,
            "enum" => items(rule).contains(value),
            "minLength" | "minItems" => length.is_none() || length >= rule.as_u64(),
            "maxLength" | "maxItems" => length <= rule.as_u64(),
            "minimum" => value.as_f64().is_none_or(|number| Some(number) >= rule.as_f64()),
            "maximum" => value.as_f64() <= rule.as_f64(),
            "format" if rule == "snowflake" => text(value).parse::<u64>().is_ok(),
            _ => true,
        };
        require(holds, &format!("{value} breaks {keyword}: {rule}"))?;
    }
    Ok(())
}

fn is_a(name: &str, value: &Value) -> bool {
    match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => name == "number" || name == "integer" && !number.is_f64(),
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    }
}

#[test]
fn the_spec_refuses_what_discord_would() {
    let check = |body| check("POST", &["channels", "1", "messages"], &json!({}), &body);
    assert_eq!(check(json!({"content": "a"})), Ok(()));
    let row = json!({"type": 1, "components": [{"type": 2, "label": "no style"}]});
    for bad in [json!({"content": 1}), json!({"nonce": "a".repeat(26)}), json!({"components": [row]})] {
        assert_eq!(check(bad.clone()).is_err(), SPEC.is_some(), "{bad}");
    }
}
