//! Turns one turn's drafts and messages into terminal output, in which nothing that was streamed appears twice.

use channels::Purpose;

use super::markdown::Styler;
use super::terminal::Heard;
use crate::cli::output::inert;

const ERASE_LINE: &str = "\r\x1b[K";

#[derive(Default)]
pub struct Screen {
    /// What has been streamed, and no message has confirmed yet.
    draft: String,
    styler: Styler,
    is_mid_line: bool,
    is_waiting: bool,
}

impl Screen {
    /// A sign of life, which the next output replaces.
    pub fn wait(&mut self) -> String {
        self.is_waiting = has_styles();
        if self.is_waiting { styled("...", None) } else { String::new() }
    }

    pub fn show(&mut self, heard: &Heard) -> String {
        let mut output = self.words(heard);
        if !output.is_empty() {
            self.is_mid_line = !output.ends_with('\n');
            output.insert_str(0, if std::mem::take(&mut self.is_waiting) { ERASE_LINE } else { "" });
        }
        let goes_on = matches!(heard, Heard::Message { ends_turn: false, .. } | Heard::Calling(_));
        if goes_on && !self.is_mid_line && !self.is_waiting {
            output += &self.wait();
        }
        output
    }

    fn words(&mut self, heard: &Heard) -> String {
        match heard {
            Heard::Draft(piece) => {
                let piece = if self.draft.is_empty() { piece.trim_start() } else { piece };
                self.draft += piece;
                self.stream(piece)
            }
            Heard::SecretWanted => String::new(),
            Heard::DraftCleared if self.draft.is_empty() => String::new(),
            Heard::DraftCleared => {
                self.draft.clear();
                format!("{}{}\n\n", self.end_line(), styled("(broken off)", None))
            }
            Heard::Calling(action) => format!("{}{}\n", self.end_line(), styled(&format!("→ {action}"), None)),
            Heard::Message { text, purpose, ends_turn } => {
                let (text, is_the_models) = (text.trim(), matches!(purpose, Purpose::Answer | Purpose::Progress));
                let draft = if is_the_models { std::mem::take(&mut self.draft) } else { String::new() };
                match (text.strip_prefix(&draft), draft.strip_prefix(text)) {
                    // The next step had begun to stream before this one's words were delivered.
                    (_, Some(ahead)) if !ahead.trim().is_empty() && !ends_turn => {
                        self.draft = ahead.trim_start().to_owned();
                        String::new()
                    }
                    (_, Some(_)) => self.end_line() + "\n",
                    (Some(rest), _) if !draft.is_empty() => {
                        format!("{}{}\n\n", self.stream(rest), std::mem::take(&mut self.styler).finish())
                    }
                    _ => format!("{}{}\n\n", self.end_line(), styled(text, Some(*purpose))),
                }
            }
        }
    }

    fn stream(&mut self, piece: &str) -> String {
        if has_styles() { self.styler.push(&inert(piece)) } else { inert(piece) }
    }

    /// Brings what has been streamed to the start of a new line.
    fn end_line(&mut self) -> String {
        let held = std::mem::take(&mut self.styler).finish();
        if self.is_mid_line || !held.is_empty() { held + "\n" } else { held }
    }
}

fn has_styles() -> bool {
    let is_dumb = std::env::var_os("TERM").is_none_or(|term| term == "dumb");
    !cfg!(test) && !is_dumb && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// An answer is styled as its Markdown says, and our own words stand apart. `None` is a hint.
pub fn styled(text: &str, purpose: Option<Purpose>) -> String {
    let text = inert(text);
    let code = match purpose {
        _ if !has_styles() => return text,
        Some(Purpose::Failure) => 31,
        Some(Purpose::Question) => 33,
        Some(Purpose::Notice) | None => 2,
        Some(Purpose::Answer | Purpose::Progress) => {
            let mut styler = Styler::default();
            return styler.push(&text) + &styler.finish();
        }
    };
    format!("\x1b[{code}m{text}\x1b[0m")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn screen(heard: &[Heard]) -> String {
        let mut screen = Screen::default();
        heard.iter().map(|heard| screen.show(heard)).collect()
    }

    fn draft(text: &str) -> Heard {
        Heard::Draft(text.into())
    }

    fn message(text: &str, purpose: Purpose) -> Heard {
        Heard::Message { text: text.into(), purpose, ends_turn: purpose == Purpose::Answer }
    }

    #[test]
    fn what_was_streamed_is_not_repeated() {
        let answer = || message("One two\n", Purpose::Answer);
        assert_eq!(screen(&[answer()]), "One two\n\n");
        assert_eq!(screen(&[draft("\nOne"), answer()]), "One two\n\n");
        assert_eq!(screen(&[draft("One"), draft(" two\n"), answer()]), "One two\n\n");
        let late = message("Wait. ", Purpose::Progress);
        assert_eq!(screen(&[draft("Wait. "), draft("One"), late, answer()]), "Wait. One two\n\n");
    }

    #[test]
    fn a_void_or_patchy_draft_is_followed_by_the_whole_answer() {
        let answer = || message("One two\x1b[2J", Purpose::Answer);
        assert_eq!(screen(&[draft("Uno"), Heard::DraftCleared, answer()]), "Uno\n(broken off)\n\nOne two[2J\n\n");
        assert_eq!(screen(&[draft("O two"), answer()]), "O two\nOne two[2J\n\n");
    }
}
