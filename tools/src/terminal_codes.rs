//! Takes out of a tool's output what only a terminal can read. It costs a model tokens, and can hide or split words.

use regex::Regex;

/// Colours and cursor moves; titles and links, which end at the latest with their line; any other escape; a character
/// that a backspace strikes over, as in manual pages; and the bell and the shifts.
const CODES: &str = concat!(
    r"(?:\x1b\[|\x{9b})[0-?]*[ -/]*[@-~]",
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)",
    r"|\x1b[ -/]*[0-~]?",
    r"|[^\n\x08]?\x08",
    r"|[\x07\x0e\x0f]",
);
/// Overwritten text beyond this is more than a counter, so the model is told that there was some.
const UNMENTIONED_BYTES: usize = 200;

pub fn without_terminal_codes(text: String) -> String {
    if !text.contains(['\x1b', '\u{9b}', '\x07', '\x08', '\x0e', '\x0f']) {
        return text;
    }
    // Few outputs get this far, so the pattern is not kept in memory.
    Regex::new(CODES).expect("the pattern is valid").replace_all(&text, "").into_owned()
}

/// Keeps the last state of each line that a program has redrawn, such as a progress bar.
pub(crate) fn without_redrawn_lines(text: String) -> String {
    if text.matches('\r').count() == text.matches("\r\n").count() {
        return text;
    }
    let mut kept = String::new();
    for line in text.split_inclusive('\n') {
        let words = line.trim_end_matches(['\r', '\n']);
        kept.push_str(words.rsplit('\r').find(|state| !state.trim().is_empty()).unwrap_or_default());
        kept.extend(line.ends_with('\n').then_some('\n'));
    }
    let left_out = text.len() - kept.len();
    if left_out > UNMENTIONED_BYTES {
        kept = format!("{}\n[{left_out} bytes that carriage returns overwrote are left out.]", kept.trim_end());
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_go_and_words_stay() {
        for (printed, read) in [
            ("\x1b[1;31merror\x1b[0m: \x1b[38;2;1;2;3m密码\x1b(B\x1b[m", "error: 密码"),
            ("\x1b]0;title\x07\x1b]8;;https://a.example\x1b\\link\x1b]8;;\x1b\\", "link"),
            ("\x1b[?25l\x1b[2K\x1b[1Gdone\x07\x1b7", "done"),
            ("N\x08NA\x08A _\x08x", "NA x"),
            ("\x1b]0;never ended\nnext line\x1b", "0;never ended\nnext line"),
            ("a[31m\tb\r\n", "a[31m\tb\r\n"),
        ] {
            assert_eq!(without_terminal_codes(printed.into()), read);
        }
    }

    #[test]
    fn a_redrawn_line_keeps_its_last_state() {
        assert_eq!(without_redrawn_lines("10%\r50%\r100%\r   \r\nsaved\n".into()), "100%\nsaved\n");
        assert_eq!(without_redrawn_lines("a,b\r\nc,d\r\n".into()), "a,b\r\nc,d\r\n");
        assert!(without_redrawn_lines("a row\r".repeat(100)).starts_with("a row\n[595 bytes"));
    }

    #[test]
    fn fuzz_no_escape_is_left() {
        fuzzer::text(&["\x1b[1;31m密\x1b]8;;a\x1b\\b\x08\x07\r\n\x1bP1\x1b\\"], |text| {
            let read = without_terminal_codes(text.into());
            assert!(read.len() <= text.len() && !read.contains(['\x1b', '\x07', '\x08']));
        });
    }
}
