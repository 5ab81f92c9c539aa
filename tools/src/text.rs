//! Parses a model's arguments, and shortens text for it.

use serde::de::DeserializeOwned;

/// Reads a call's arguments. Blank ones mean `{}`, which is how some models call a tool that needs none.
pub fn parse_arguments<T: DeserializeOwned>(arguments: &str) -> Result<T, String> {
    let arguments = match arguments.trim() {
        "" => "{}",
        object if object.starts_with('{') => object,
        _ => return Err("The arguments must be one JSON object.".into()),
    };
    serde_json::from_str(arguments).map_err(|error| {
        let fault = if error.is_data() { "do not fit the tool's schema" } else { "are not valid JSON" };
        format!("The arguments {fault}: {error}.")
    })
}

/// Returns the start and the end of `text`, at most `max_bytes` together. If the text fits, the end is empty.
pub fn head_and_tail(text: &str, max_bytes: usize) -> (&str, &str) {
    if text.len() <= max_bytes {
        return (text, "");
    }
    let head = &text[..text.floor_char_boundary(max_bytes / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - (max_bytes - head.len()))..];
    (head, tail)
}

/// Shortens `text` to `max_bytes` by replacing its middle with a line that says how much is left out.
pub(crate) fn clip(text: String, max_bytes: usize) -> String {
    const ROOM_FOR_THE_LINE: usize = 64;
    if text.len() <= max_bytes {
        return text;
    }
    let (head, tail) = head_and_tail(&text, max_bytes.saturating_sub(ROOM_FOR_THE_LINE));
    format!("{head}\n[{} bytes are left out here.]\n{tail}", text.len() - head.len() - tail.len())
}

/// Puts the words of `text` on one line, and cuts it after `max_bytes`.
pub(crate) fn one_line(text: &str, max_bytes: usize) -> String {
    let words = text.split(|it: char| it.is_whitespace() || it.is_control()).filter(|word| !word.is_empty());
    let line = Vec::from_iter(words).join(" ");
    if line.len() <= max_bytes { line } else { format!("{}…", &line[..line.floor_char_boundary(max_bytes)]) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, serde::Deserialize)]
    struct Arguments {
        path: String,
    }

    #[test]
    fn bad_arguments_say_what_was_wrong() {
        assert_eq!(parse_arguments::<Arguments>(r#" {"path": "a"} "#).unwrap().path, "a");
        for (arguments, fault) in [
            (" ", "missing field `path`"),
            (r#"{"path": 1}"#, "expected a string"),
            (r#"{"path": "a"#, "not valid JSON"),
            (r#"["a"]"#, "one JSON object"),
        ] {
            let error = parse_arguments::<Arguments>(arguments).unwrap_err();
            assert!(error.contains(fault), "{arguments}: {error}");
        }
    }

    #[test]
    fn text_is_cut_between_characters_at_every_size() {
        let text = "你的WiFi密码🔑 is here";
        for max_bytes in 0..text.len() {
            let (head, tail) = head_and_tail(text, max_bytes);
            assert!(text.starts_with(head) && text.ends_with(tail));
            assert!((max_bytes.saturating_sub(3)..=max_bytes).contains(&(head.len() + tail.len())));
        }
        assert_eq!(head_and_tail(text, text.len()), (text, ""));
    }
}
