//! Detects the end of JSON that arrives in pieces, looking at each byte only once.

#[derive(Default)]
pub(crate) struct Nesting {
    scanned: usize,
    has_begun: bool,
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    /// Whether the JSON is complete. `json` is everything that has arrived so far.
    pub fn is_closed(&mut self, json: &str) -> bool {
        for byte in json.as_bytes().get(self.scanned..).unwrap_or_default() {
            self.has_begun |= !byte.is_ascii_whitespace();
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => self.is_escaped = *byte == b'\\',
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
        self.scanned = json.len();
        self.has_begun && self.depth == 0 && !self.in_string
    }
}

#[test]
fn fuzz_an_object_ends_at_its_last_byte_and_no_sooner() {
    fuzzer::json(&[serde_json::json!({"a": ["}", "\\", {"\"}]": "密{"}], "b": {}})], |value| {
        let (json, mut nesting) = (serde_json::json!({ "value": value }).to_string(), Nesting::default());
        assert!(json.char_indices().all(|(at, _)| !nesting.is_closed(&json[..at])) && nesting.is_closed(&json));
    });
}
