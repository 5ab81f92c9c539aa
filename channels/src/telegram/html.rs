//! Telegram's dialect of HTML.

use crate::markup::{CharContext, Dialect, Escape, Mark};

/// Ends a message that an earlier attempt may have delivered. It is the same in HTML and in plain text.
pub(super) const REPEAT_MARK: &str = "\n\n(possible repeat)";

pub(crate) const HTML: Dialect = Dialect {
    max_units: 4096 - REPEAT_MARK.len(),
    max_size: 32768 - REPEAT_MARK.len(),
    size: char::len_utf8,
    max_marks: 100,
    max_link_bytes: 2048,
    is_delimited: false,
    tags,
    escape,
};

fn tags(mark: &Mark) -> (String, String) {
    let (opening, closing) = match mark {
        Mark::Address(_) => (String::new(), ""),
        Mark::Bold => ("<b>".into(), "</b>"),
        Mark::Italic => ("<i>".into(), "</i>"),
        Mark::Strike => ("<s>".into(), "</s>"),
        Mark::Code => ("<code>".into(), "</code>"),
        Mark::Quote => ("<blockquote>".into(), "</blockquote>"),
        Mark::Block(language) if language.is_empty() => ("<pre>".into(), "</pre>"),
        Mark::Block(language) => (format!("<pre><code class=\"language-{language}\">"), "</code></pre>"),
        Mark::Link(address) => {
            let href = address.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
            (format!("<a href=\"{href}\">"), "</a>")
        }
    };
    (opening, closing.into())
}

fn escape(context: CharContext) -> Escape {
    match context.c {
        '<' => Escape::Instead("&lt;"),
        '>' => Escape::Instead("&gt;"),
        '&' => Escape::Instead("&amp;"),
        _ => Escape::None,
    }
}
