//! Telegram's dialect of HTML.

use crate::markup::{Dialect, Mark};

/// Ends a message that an earlier attempt may have delivered. It is the same in HTML and in plain text.
pub(super) const REPEAT_MARK: &str = "\n\n(possible repeat)";

pub(crate) const HTML: Dialect =
    Dialect { max_units: 4096 - REPEAT_MARK.len(), max_bytes: 32768 - REPEAT_MARK.len(), max_marks: 100, tags, escape };

fn tags(mark: &Mark) -> (String, &'static str) {
    match mark {
        Mark::Bold => ("<b>".into(), "</b>"),
        Mark::Italic => ("<i>".into(), "</i>"),
        Mark::Strike => ("<s>".into(), "</s>"),
        Mark::Code => ("<code>".into(), "</code>"),
        Mark::Quote => ("<blockquote>".into(), "</blockquote>"),
        Mark::Block(language) if language.is_empty() => ("<pre>".into(), "</pre>"),
        Mark::Block(language) => (format!("<pre><code class=\"language-{language}\">"), "</code></pre>"),
        Mark::Link(address) => {
            let mut href = String::new();
            HTML.write(address, &mut href);
            (format!("<a href=\"{}\">", href.replace('"', "&quot;")), "</a>")
        }
    }
}

fn escape(c: char) -> Option<&'static str> {
    match c {
        '<' => Some("&lt;"),
        '>' => Some("&gt;"),
        '&' => Some("&amp;"),
        _ => None,
    }
}
