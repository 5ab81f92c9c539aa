//! Errors as the services word them.

use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;

use crate::fault::Fault;
use crate::fault::Kind::*;

fn fault(status: u16, body: &str) -> Fault {
    Fault::from_response(status, &HeaderMap::new(), body)
}

#[test]
fn each_error_gets_its_kind() {
    let cases = [
        (429, r#"{"error":{"code":"rate_limit_exceeded","message":"Reduce the length of the messages"}}"#, RateLimited),
        (429, r#"{"error":{"code":"insufficient_quota"}}"#, OutOfQuota),
        (429, r#"{"error":{"type":"exceeded_current_quota_error"}}"#, OutOfQuota),
        (429, r#"[{"error":{"details":[{"violations":[{"quotaId":"RequestsPerDayPerProject"}]}]}}]"#, OutOfQuota),
        (429, r#"{"error":{"details":[{"violations":[{"quotaId":"RequestsPerMinute"}]}]}}"#, RateLimited),
        (400, r#"{"error":{"message":"Your credit balance is too low"}}"#, OutOfQuota),
        (400, r#"{"error":{"details":[{"reason":"API_KEY_INVALID"}]}}"#, BadKey),
        (400, r#"{"error":{"code":"tool_use_failed","failed_generation":"prompt is too long"}}"#, BadToolCall),
        (400, r#"{"error":{"message":"Model Not Exist"}}"#, NotFound),
        (422, r#"{"detail":"Extra inputs are not permitted"}"#, Rejected),
        (529, r#"{"type":"error","error":{"type":"overloaded_error"}}"#, Overloaded),
        (429, r#"{"error":"Your team has either used all available credits or reached its limit"}"#, OutOfQuota),
        (403, r#"{"error":"Content violates usage guidelines."}"#, Refused),
        (
            403,
            r#"{"error":{"message":"Your input was flagged","metadata":{"flagged_input":"credit balance"}}}"#,
            Refused,
        ),
        (422, r#"{"detail":[{"msg":"Input should be a valid string","input":["my credit balance"]}]}"#, Rejected),
        (502, "<html>Bad Gateway</html>", Overloaded),
    ];
    for (status, body, kind) in cases {
        assert_eq!(fault(status, body).kind, kind, "{body}");
    }
}

#[test]
fn an_overflow_gives_its_window_and_not_the_prompts_length() {
    let messages = [
        "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens.",
        "prompt is too long: 9000 tokens > 8192 maximum",
        "The input token count (9000) exceeds the maximum number of tokens allowed (8192).",
        "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it",
        "Range of input length should be [1, 8192]",
    ];
    for message in messages {
        let fault = fault(400, &serde_json::json!({ "error": { "message": message } }).to_string());
        assert_eq!((fault.kind, fault.window()), (Overflow, Some(8192)), "{message}");
    }
}

#[test]
fn a_request_over_a_whole_minutes_allowance_is_an_overflow() {
    let body =
        |start| format!(r#"{{"error":{{"message":"{start} m on tokens per min (TPM): Limit 8000, Requested 9000"}}}}"#);
    for status in [429, 413] {
        let fault = fault(status, &body("Request too large for"));
        assert_eq!((fault.kind, fault.window()), (Overflow, Some(8000)));
    }
    assert_eq!(fault(429, &body("Rate limit reached for")).kind, RateLimited);
}

#[test]
fn retry_after_is_read_in_every_form_and_bounded() {
    let wait = |name: &'static str, value: &str| {
        let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
        Fault::from_response(429, &headers, "").retry_after.map(|wait| wait.as_millis())
    };
    assert_eq!([wait("retry-after", "2"), wait("retry-after-ms", "1500")], [Some(2_000), Some(1_500)]);
    assert_eq!([wait("retry-after", "-1"), wait("retry-after", "NaN"), wait("retry-after", "soon")], [None; 3]);
    let next_week = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(7 * 86_400));
    assert_eq!([wait("retry-after", "1e99"), wait("retry-after", &next_week)], [Some(3_600_000); 2]);
    let gemini = fault(429, r#"{"error":{"details":[{"retryDelay":"7s"}]}}"#);
    assert_eq!(gemini.retry_after, Some(Duration::from_secs(7)));
}
