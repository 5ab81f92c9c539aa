//! The rules for incoming messages that several adapters share.

use crate::describe::UNKNOWN_KIND;
use crate::{Attachment, Body, Quote};

/// A thread's first message is quoted with each later one, so it is cut to this length.
const MAX_ROOT_CHARS: usize = 1000;
/// No more kinds of unreadable parts than this are named for one message.
const MAX_UNREADABLE: usize = 8;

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
    pub attachments: Vec<Attachment>,
}

impl Parent {
    pub fn new(mut content: Content, author: &str, is_ours: bool) -> Self {
        for part in std::mem::take(&mut content.unreadable) {
            content.add_line(&format!("[{part}, which cannot be read]"));
        }
        let Content { text, mentions, forwarded, attachments, .. } = content;
        // The sender of a forwarded message did not write it.
        let author = if forwarded { "" } else { author }.to_owned();
        // A voice message counts as the sender's own words only when they have just spoken it.
        let attachments = Vec::from_iter(attachments.into_iter().map(|file| Attachment { is_voice: false, ..file }));
        let text = if text.trim().is_empty() && !attachments.is_empty() { "[a file]" } else { text.trim() }.to_owned();
        Self { text, author, is_ours, mentions_us: mentions.us, attachments }
    }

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
        let is_quoted = !(self.text.is_empty() || in_thread && self.mentions_us);
        let Self { text, is_ours, attachments, .. } = self;
        is_quoted.then_some(Quote { text, foreign, is_ours, attachments, began_thread: in_thread })
    }
}

/// The content of a message, with the bot's mention removed from `text`.
#[derive(Default)]
pub(crate) struct Content {
    pub text: String,
    pub mentions: Mentions,
    pub forwarded: bool,
    pub attachments: Vec<Attachment>,
    /// See [`Body::Text`].
    pub unreadable: Vec<String>,
}

impl Content {
    pub fn is_empty(&self) -> bool {
        self.text.trim().is_empty() && self.attachments.is_empty() && self.unreadable.is_empty()
    }

    pub fn add_line(&mut self, line: &str) {
        if !self.text.is_empty() && !line.is_empty() {
            self.text.push('\n');
        }
        self.text += line;
    }

    /// A message that is only a mention becomes `handle`, because the model needs something to answer.
    pub fn into_body(self, quoted: Option<Quote>, handle: &str) -> Body {
        let Self { text, mentions, forwarded, attachments, mut unreadable } = self;
        let words = text.trim();
        let greeted = [", ", ": ", "，"].iter().find_map(|comma| words.strip_prefix(comma)).filter(|_| mentions.us);
        let mut text = greeted.unwrap_or(words).trim_start().to_owned();
        if text.is_empty() && attachments.is_empty() && unreadable.is_empty() {
            if mentions.us { text += handle } else { unreadable.push(UNKNOWN_KIND.into()) }
        }
        unreadable.sort();
        unreadable.dedup();
        unreadable.truncate(MAX_UNREADABLE);
        Body::Text { text, forwarded, quoted, attachments, unreadable }
    }
}

#[cfg(test)]
impl Content {
    /// Asserts that the content gives something to answer or to decline, and that no file is lost.
    pub fn assert_it_makes_a_body(self) {
        let files = self.attachments.len();
        let Body::Text { text, attachments, unreadable, .. } = self.into_body(None, "@bot") else { panic!("no text") };
        assert!(text == text.trim() && attachments.len() == files);
        assert!(files > 0 || !text.is_empty() || !unreadable.is_empty());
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
        let body = |text: &str, unreadable| {
            Content { text: text.into(), mentions, unreadable, ..Content::default() }.into_body(None, "@bot")
        };
        assert_eq!(body(", hello", vec![]), Body::text("hello"));
        assert_eq!(body(" :wave: hello", vec![]), Body::text(":wave: hello"));
        assert_eq!(body(" ", vec![]), Body::text("@bot"));
        assert_eq!(body(" ", vec!["a story".into(); 2]), Body::unreadable("a story"));
    }

    #[test]
    fn only_known_tokens_are_rewritten() {
        let meaning = |token: &str| (token == "@1").then(|| "@Ann".to_owned());
        assert_eq!(rewrite_tokens("a<b <<@1>> <c> <", meaning), "a<b <@Ann> <c> <");
    }
}
