//! Rewrites as text what anydoc would drop from Word's and PowerPoint's XML, where that changes what a document says.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::reader::html::{Event, events};

/// All that comes between the mark of a superscript and its first digit, and then that digit.
static RAISED: LazyLock<Regex> = LazyLock::new(|| {
    let word = r#"<w:vertAlign w:val=.superscript. ?/>(?:<w[^>]*/>)*</w:rPr><w:t(?: [^>]*)?>"#;
    let slide = r#"<a:rPr[^>]* baseline=.[1-9][^>/]*(?:/>|>(?:<a:[^>]*>|</a:[^r][^>]*>)*</a:rPr>)<a:t>"#;
    Regex::new(&format!("({word}|{slide})([-−0-9])")).expect("the pattern is valid")
});

static SKIPPED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)<w:noBreakHyphen ?/>|<w:sym [^>]*/>|<w:fldChar [^>/]*>[^<]*<w:ffData>.*?</w:ffData>")
        .expect("the pattern is valid")
});

/// Without this, 10⁶ would read as 106, a range of 1‑2 as 12, and a ticked box like an empty one.
pub fn of(xml: &str) -> String {
    let with_words = |found: &Captures<'_>| {
        let words = words_for(&found[0]).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        format!("<w:t>{words}</w:t>{}", &found[0])
    };
    let raised = RAISED.replace_all(xml, "${1}^${2}");
    SKIPPED.replace_all(&raised, with_words).into_owned()
}

fn words_for(element: &str) -> String {
    let tags = events(element).filter_map(|event| if let Event::Open(tag) = event { Some(tag) } else { None });
    let tags = Vec::from_iter(tags);
    // The tokenizer puts names in lower case.
    let find = |name: &str| tags.iter().find(|tag| tag.name() == name);
    if find("w:nobreakhyphen").is_some() {
        "-".into()
    } else if let Some(symbol) = find("w:sym") {
        let [code, font] = ["w:char", "w:font"].map(|name| symbol.attribute(name).unwrap_or_default());
        format!("[Character {code} of the font {font}]")
    } else if find("w:checkbox").is_some() {
        let state = find("w:checked").or(find("w:default"));
        let is_checked = state.is_some_and(|tag| !matches!(tag.attribute("w:val"), Some("0" | "false" | "off")));
        format!("{} ", anydoc::model::checkbox_text(is_checked))
    } else {
        let chosen = find("w:result").or(find("w:default"));
        let index = chosen.and_then(|tag| tag.attribute("w:val")?.parse::<usize>().ok()).unwrap_or(0);
        let entry = tags.iter().filter(|tag| tag.name() == "w:listentry").nth(index);
        entry.and_then(|tag| tag.attribute("w:val")).unwrap_or_default().into()
    }
}
