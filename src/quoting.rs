//! Others' text within our own notices, where it must hide nothing and pass for nothing else.

/// Markdown that shows `text` exactly as it is.
pub fn verbatim(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}\n{}\n{fence}", visible(text))
}

/// As [`verbatim`], but of a text that is too long for one message only the start and the end.
pub fn abridged(text: &str) -> String {
    const MAX_BYTES: usize = 3000;
    let text = visible(text);
    match tools::head_and_tail(&text, MAX_BYTES) {
        (whole, "") => verbatim(whole),
        (head, tail) => {
            let left_out = text.len() - head.len() - tail.len();
            format!("{}\n[{left_out} bytes left out]\n{}", verbatim(head), verbatim(tail))
        }
    }
}

/// Of a text that is longer than `limit`, the start and the end.
pub fn shortened(text: &str, limit: usize) -> String {
    match tools::head_and_tail(text, limit) {
        (whole, "") => whole.to_owned(),
        (head, tail) => format!("{head} […] {tail}"),
    }
}

/// The start of a text, as Markdown on one line, by which a person knows it again.
pub fn glimpse(text: &str) -> String {
    const MAX_CHARS: usize = 80;
    let mut letters = text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars())).skip(1);
    let start: String = letters.by_ref().take(MAX_CHARS).collect();
    let more = if start.is_empty() || letters.next().is_some() { "…" } else { "" };
    format!("`{}{more}`", visible(&start).replace('`', "'"))
}

/// `text` with escapes for the characters that would hide, overwrite or reorder a part of it.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\t' => shown.push(character),
            '\0'..='\u{1f}'
            | '\u{7f}'..='\u{9f}'
            | '\u{200b}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}'
            | '\u{feff}'
            | '\u{e0000}'..='\u{e01ef}' => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use pulldown_cmark::{Event, Parser};

    use super::*;

    #[test]
    fn fuzz_a_quotation_is_one_block_that_shows_all_of_its_text() {
        fuzzer::text(&["rm -r *\n```\n# **fine**\n````\u{202e}"], |text| {
            let quoted = verbatim(text);
            let events = Vec::from_iter(Parser::new(&quoted));
            let shown =
                |event: &Event| if let Event::Text(text) = event { text.to_string() } else { panic!("{event:?}") };
            assert_eq!(events[1..events.len() - 1].iter().map(shown).collect::<String>(), visible(text) + "\n");
        });
    }
}
