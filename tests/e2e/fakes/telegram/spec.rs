//! Checks requests and answers against the Bot API's specification, if `STEADYCLAW_TEST_DATA` is set.

use std::sync::LazyLock;

use serde_json::Value;

use crate::fakes::service::spec;

static SPEC: LazyLock<Option<Value>> = LazyLock::new(|| spec("telegram-bot-api-spec/api.json"));

/// `file` names the form field that holds an upload.
pub fn check_request(method: &str, params: &Value, file: Option<&str>) -> Result<(), String> {
    let Some(spec) = &*SPEC else { return Ok(()) };
    let mut params = params.clone();
    file.into_iter().for_each(|name| params[name] = "attach://file".into());
    check_fields(spec, spec["methods"].get(method).ok_or("no such method")?, &params)
}

pub fn check_result(method: &str, result: &Value) -> Result<(), String> {
    SPEC.as_ref().map_or(Ok(()), |spec| check_any(spec, &spec["methods"][method]["returns"], result))
}

fn check_fields(spec: &Value, shape: &Value, value: &Value) -> Result<(), String> {
    let given = value.as_object().ok_or_else(|| format!("{value} is not an object"))?;
    let fields = shape["fields"].as_array().map_or(&[][..], Vec::as_slice);
    let is_missing = |field: &&Value| field["required"] == true && !given.contains_key(field["name"].as_str().unwrap());
    if let Some(missing) = fields.iter().find(is_missing) {
        return Err(format!("{} is missing", missing["name"]));
    }
    given.iter().try_for_each(|(name, value)| {
        let field = fields.iter().find(|field| field["name"] == **name).ok_or(format!("{name} is unknown"))?;
        check_any(spec, &field["types"], value).map_err(|why| format!("{name}: {why}"))
    })
}

fn check_any(spec: &Value, types: &Value, value: &Value) -> Result<(), String> {
    let outcomes = types.as_array().unwrap().iter().map(|name| check(spec, name.as_str().unwrap(), value));
    outcomes.reduce(Result::or).unwrap()
}

fn check(spec: &Value, name: &str, value: &Value) -> Result<(), String> {
    match (name, value, spec["types"].get(name)) {
        ("String", Value::String(_), _) | ("Boolean", Value::Bool(_), _) | ("Float", Value::Number(_), _) => Ok(()),
        ("Integer", Value::Number(number), _) if number.is_i64() => Ok(()),
        (_, Value::Array(items), _) if let Some(item) = name.strip_prefix("Array of ") => {
            items.iter().try_for_each(|value| check(spec, item, value))
        }
        (_, _, Some(shape)) if shape["subtypes"].is_array() => check_any(spec, &shape["subtypes"], value),
        (_, _, Some(shape)) => check_fields(spec, shape, value),
        _ => Err(format!("{value} is no {name}")),
    }
}

#[test]
fn the_spec_refuses_what_telegram_would() {
    use serde_json::json;
    assert_eq!(check_request("sendMessage", &json!({"chat_id": 1, "text": "a"}), None), Ok(()));
    let button = json!({"inline_keyboard": [[{"text": "a", "data": "b"}]]});
    for bad in [
        json!({"chat_id": 1}),
        json!({"chat_id": 1, "text": 2}),
        json!({"chat_id": 1, "text": "a", "thread": 2}),
        json!({"chat_id": 1, "text": "a", "reply_markup": button}),
    ] {
        assert_eq!(check_request("sendMessage", &bad, None).is_err(), SPEC.is_some(), "{bad}");
    }
}
