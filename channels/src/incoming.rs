//! The rules for incoming messages that several adapters share.

use crate::{Attachment, Body, Quote};

/// A thread's first message is quoted with each later one, so it is cut to this length.
const MAX_ROOT_CHARS: usize = 1000;

/// Whom a message mentions.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mentions {
    pub us: bool,
    pub others: bool,
}

/// The message that another replies to, or that began its thread. The default stands for an unreadable one.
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

    /// Whether a reply is meant for the bot. In the bot's thread every reply is, unless it mentions someone else.
    pub fn addresses_bot(&self, in_thread: bool, reply: Mentions) -> bool {
        if in_thread { (self.is_ours || self.mentions_us) && !reply.others } else { self.is_ours }
    }

    /// Quotes the parent, unless it began a thread by mentioning the bot and so is in the conversation already.
    pub fn quote(self, in_thread: bool, sender: &str) -> Option<Quote> {
        let foreign = !self.is_ours && self.author != sender;
        (!(self.text.is_empty() || in_thread && self.mentions_us)).then_some(Quote { text: self.text, foreign })
    }
}

/// The content of a message, with the bot's mention removed from `text`.
#[derive(Default)]
pub(crate) struct Content {
    pub text: String,
    pub mentions: Mentions,
    pub forwarded: bool,
    pub attachments: Vec<Attachment>,
    /// The kind of content that we cannot read, in the plural, such as "stickers".
    pub unsupported: Option<&'static str>,
}

impl Content {
    /// A message that is only a mention becomes `handle`, because the model needs something to answer.
    pub fn into_body(self, quoted: Option<Quote>, handle: &str) -> Body {
        let Self { text, mentions, forwarded, attachments, unsupported } = self;
        let words = text.trim();
        let greeted = [", ", ": ", "，"].iter().find_map(|comma| words.strip_prefix(comma)).filter(|_| mentions.us);
        let text = match (greeted.unwrap_or(words).trim_start(), unsupported) {
            ("", _) if !attachments.is_empty() => String::new(),
            ("", None) if mentions.us => handle.to_owned(),
            ("", unsupported) => return Body::Unsupported(unsupported.unwrap_or("such messages").into()),
            (words, _) => words.to_owned(),
        };
        Body::Text { text, forwarded, quoted, attachments }
    }
}

#[cfg(test)]
impl Content {
    /// Asserts that the content gives something to answer or to decline, and that no file is lost.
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
        let body = |text: &str, unsupported| {
            Content { text: text.into(), mentions, unsupported, ..Content::default() }.into_body(None, "@bot")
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
