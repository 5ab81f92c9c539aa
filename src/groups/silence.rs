//! The answer by which the model says nothing in a group.

use channels::Purpose;
use durable::{Delivery, Session, Turn};
use providers::Completion;

const SILENCE: &str = "NO_REPLY";

/// For a group's system prompt.
pub fn instructions(require_mention: bool) -> &'static str {
    match require_mention {
        true => " If a message only talks about you, and not to you, answer NO_REPLY and nothing else.",
        false => {
            " You get every message here, and most are not for you. Unless you are spoken to or have something useful \
             to add, answer NO_REPLY and nothing else, and nothing is posted."
        }
    }
}

/// A model that may stay silent sometimes does so by writing nothing at all. After calls that is a fault, since
/// something may have been done of which nobody has heard.
pub fn read_empty_as_silence(completion: &mut Completion, turn: &Turn) {
    let Completion { reply, cut_off, .. } = completion;
    if turn.may_go_unanswered
        && turn.calls.is_empty()
        && !*cut_off
        && reply.calls.is_empty()
        && reply.text.trim().is_empty()
    {
        reply.text = SILENCE.into();
    }
}

/// The word itself is never posted in a group. Someone who is owed an answer hears that there is none.
pub fn unless_silent(said: Delivery, session: &Session, turn: &Turn) -> Option<Delivery> {
    if !session.in_group || session.is_worker() || !is_silence(&said.text) {
        return Some(said);
    }
    let is_owed = !turn.may_go_unanswered && turn.reply_to.is_some() && said.purpose == Purpose::Answer;
    is_owed.then(|| Delivery { text: "I have nothing to add.".into(), ..said })
}

fn is_silence(answer: &str) -> bool {
    without_marks(answer) == SILENCE
}

/// Whether an answer that begins like this may turn out to be silence.
pub fn may_become_silence(start: &str) -> bool {
    SILENCE.starts_with(without_marks(start))
}

/// Models put the word in bold or in backticks, or end it with a full stop.
fn without_marks(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c.is_ascii_punctuation() || c == '。')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_answer_is_silence_and_each_start_of_it_is_held_back() {
        for answer in ["NO_REPLY", " **NO_REPLY**\n", "`NO_REPLY`.", "NO_REPLY。"] {
            assert!(is_silence(answer));
            assert!(answer.char_indices().all(|(at, _)| may_become_silence(&answer[..at])), "{answer}");
        }
        for answer in ["No.", "NO_REPLY means silence", "ERR_NO_REPLY", "👍"] {
            assert!(!is_silence(answer) && !may_become_silence(answer), "{answer}");
        }
    }
}
