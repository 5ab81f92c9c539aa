//! What Discord, Slack and Feishu have in common when a message is read.

use crate::{Attachment, Body, Quote};

/// A thread's first message goes with each later one, so only its beginning does.
const MAX_ROOT_CHARS: usize = 1000;

/// Whom a message mentions.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mentions {
    pub us: bool,
    pub others: bool,
}

/// The message that another replies to, or that began its thread. The default is one that cannot be read.
#[derive(Clone, Default)]
pub(crate) struct Parent {
    pub text: String,
    pub author: String,
    pub is_ours: bool,
    pub mentions_us: bool,
}

impl Parent {
    pub fn into_root(self) -> Self {
        Self { text: self.text.chars().take(MAX_ROOT_CHARS).collect(), ..self }
    }

    /// Whether a reply is meant for us. All of a thread that began with us is, but for what turns to someone else.
    pub fn draws_us_in(&self, in_thread: bool, reply: Mentions) -> bool {
        if in_thread { (self.is_ours || self.mentions_us) && !reply.others } else { self.is_ours }
    }

    /// A thread that began by calling us has its first message in the conversation already.
    pub fn quote(self, in_thread: bool, sender: &str) -> Option<Quote> {
        let foreign = !self.is_ours && self.author != sender;
        (!(self.text.is_empty() || in_thread && self.mentions_us)).then_some(Quote { text: self.text, foreign })
    }
}

/// What a message holds. Our mention is gone from `text`.
#[derive(Default)]
pub(crate) struct Content {
    pub text: String,
    pub mentions: Mentions,
    pub forwarded: bool,
    pub attachments: Vec<Attachment>,
    /// What else there was, in the plural.
    pub unread: Option<&'static str>,
}

impl Content {
    /// `handle` stands for a bare mention, which is a call: the model needs something to answer.
    pub fn into_body(self, quoted: Option<Quote>, handle: &str) -> Body {
        let Self { text, mentions, forwarded, attachments, unread } = self;
        let words = text.trim();
        let greeted = [", ", ": ", "，"].iter().find_map(|comma| words.strip_prefix(comma)).filter(|_| mentions.us);
        let text = match (greeted.unwrap_or(words).trim_start(), unread) {
            ("", _) if !attachments.is_empty() => String::new(),
            ("", None) if mentions.us => handle.to_owned(),
            ("", unread) => return Body::Unsupported(unread.unwrap_or("such messages").into()),
            (words, _) => words.to_owned(),
        };
        Body::Text { text, forwarded, quoted, attachments }
    }
}

#[cfg(test)]
impl Content {
    /// Whatever came, there is something to answer or to decline, and no file is lost.
    pub fn assert_it_makes_a_body(self) {
        let files = self.attachments.len();
        match self.into_body(None, "@bot") {
            Body::Text { text, attachments, .. } => {
                assert!(text == text.trim() && attachments.len() == files && (files > 0 || !text.is_empty()));
            }
            body => assert!(files == 0 && matches!(body, Body::Unsupported(_))),
        }
    }
}

/// Replaces each `<token>` for which `meaning` has a text.
pub(crate) fn rewrite_tokens(text: &str, mut meaning: impl FnMut(&str) -> Option<String>) -> String {
    let mut pieces = text.split('<');
    let mut words = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('>').and_then(|(token, rest)| Some((meaning(token)?, rest))) {
            Some((meant, rest)) => words.extend([&*meant, rest]),
            None => words.extend(["<", piece]),
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mention_leaves_no_comma_and_a_bare_one_is_a_call() {
        let mentions = Mentions { us: true, others: false };
        let body = |text: &str, unread| {
            Content { text: text.into(), mentions, unread, ..Content::default() }.into_body(None, "@bot")
        };
        assert_eq!(body(", hello", None), Body::text("hello"));
        assert_eq!(body(" :wave: hello", None), Body::text(":wave: hello"));
        assert_eq!(body(" ", None), Body::text("@bot"));
        assert_eq!(body(" ", Some("stickers")), Body::Unsupported("stickers".into()));
    }

    #[test]
    fn only_known_tokens_are_rewritten() {
        let meaning = |token: &str| (token == "@1").then(|| "@Ann".to_owned());
        assert_eq!(rewrite_tokens("a<b <<@1>> <c> <", meaning), "a<b <@Ann> <c> <");
    }
}
