//! Markdown as a tree that the page builds elements from. It can name only the tags below, so it is safe whoever wrote
//! it: HTML stays text, a picture becomes a link, and a link leads to the web or to mail.

use pulldown_cmark::{Alignment, Event, HeadingLevel, LinkType, Options, Parser, Tag, TextMergeStream};
use reqwest::Url;
use serde::Serialize;

/// What lies deeper keeps its words and loses its form.
const MAX_DEPTH: usize = 24;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Markup {
    Text(String),
    Element(Box<Element>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Element {
    tag: &'static str,
    /// A link's address, a list's first number, or a cell's alignment.
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<String>,
    children: Vec<Markup>,
}

pub fn parse(markdown: &str) -> Vec<Markup> {
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let (mut current, mut parents, mut too_deep) = (Element::default(), Vec::<Element>::new(), 0_usize);
    let mut columns = Vec::new();
    for event in TextMergeStream::new(Parser::new_ext(markdown, options)) {
        let child = match event {
            Event::Start(_) if parents.len() == MAX_DEPTH => {
                too_deep += 1;
                continue;
            }
            Event::Start(tag) => {
                let opened = open(tag, &current, &mut columns);
                parents.push(std::mem::replace(&mut current, opened));
                continue;
            }
            Event::End(_) if too_deep > 0 => {
                too_deep -= 1;
                continue;
            }
            Event::End(_) => Markup::Element(std::mem::replace(&mut current, parents.pop().unwrap_or_default()).into()),
            Event::Code(code) => element("code", vec![Markup::Text(code.into_string())]),
            Event::SoftBreak | Event::HardBreak => element("br", Vec::new()),
            Event::Rule => element("hr", Vec::new()),
            Event::TaskListMarker(is_done) => Markup::Text(if is_done { "☑ " } else { "☐ " }.into()),
            Event::Text(text)
            | Event::Html(text)
            | Event::InlineHtml(text)
            | Event::InlineMath(text)
            | Event::DisplayMath(text)
            | Event::FootnoteReference(text) => Markup::Text(text.into_string()),
        };
        current.children.push(child);
    }
    current.children
}

fn open(tag: Tag, parent: &Element, columns: &mut Vec<Alignment>) -> Element {
    let (tag, detail) = match tag {
        Tag::Paragraph | Tag::HtmlBlock => ("p", None),
        // The page's own headings rank above a message's.
        Tag::Heading { level: HeadingLevel::H1 | HeadingLevel::H2, .. } => ("h3", None),
        Tag::Heading { .. } => ("h4", None),
        Tag::BlockQuote(_) => ("blockquote", None),
        Tag::CodeBlock(_) => ("pre", None),
        Tag::List(Some(first)) => ("ol", Some(first.to_string())),
        Tag::List(None) => ("ul", None),
        Tag::Item => ("li", None),
        Tag::Table(alignments) => {
            *columns = alignments;
            ("table", None)
        }
        Tag::TableHead => ("thead", None),
        Tag::TableRow => ("tr", None),
        Tag::TableCell => {
            let side = match columns.get(parent.children.len()) {
                Some(Alignment::Right) => Some("right".into()),
                Some(Alignment::Center) => Some("center".into()),
                _ => None,
            };
            (if parent.tag == "thead" { "th" } else { "td" }, side)
        }
        Tag::Emphasis => ("em", None),
        Tag::Strong => ("strong", None),
        Tag::Strikethrough => ("del", None),
        Tag::Link { link_type: LinkType::Email, dest_url, .. } => link(&format!("mailto:{dest_url}")),
        Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => link(&dest_url),
        _ => ("span", None),
    };
    Element { tag, detail, children: Vec::new() }
}

fn link(address: &str) -> (&'static str, Option<String>) {
    match Url::parse(address) {
        Ok(url) if matches!(url.scheme(), "http" | "https" | "mailto") => ("a", Some(url.into())),
        _ => ("span", None),
    }
}

fn element(tag: &'static str, children: Vec<Markup>) -> Markup {
    Markup::Element(Element { tag, detail: None, children }.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outline(nodes: &[Markup]) -> String {
        let one = |node: &Markup| match node {
            Markup::Text(text) => text.clone(),
            Markup::Element(it) => {
                let detail = it.detail.as_ref().map(|detail| format!("={detail}")).unwrap_or_default();
                format!("{}{detail}({})", it.tag, outline(&it.children))
            }
        };
        nodes.iter().map(one).collect()
    }

    #[test]
    fn markdown_keeps_its_form_and_nothing_else_gets_one() {
        for (markdown, tree) in [
            ("# A\n*b* `c`\nd", "h3(A)p(em(b) code(c)br()d)"),
            ("3. a\n4. [x] b", "ol=3(li(a)li(☑ b))"),
            ("|a|b|\n|-|-:|\n|1|2|", "table(thead(th(a)th=right(b))tr(td(1)td=right(2)))"),
            ("a <b onclick=x>c</b>", "p(a <b onclick=x>c</b>)"),
            ("<script>x</script>", "p(<script>x</script>)"),
            ("![a](https://example.com/b.png)", "p(a=https://example.com/b.png(a))"),
            ("<a@example.com>", "p(a=mailto:a@example.com(a@example.com))"),
            (
                "[a](JaVa&#9;Script:x) [b](data:text/html,x) [c](/api) [d](//example.com)",
                "p(span(a) span(b) span(c) span(d))",
            ),
        ] {
            assert_eq!(outline(&parse(markdown)), tree);
        }
    }

    #[test]
    fn endless_nesting_is_flattened() {
        let tree = outline(&parse(&format!("{} deep\n\nafter", ">".repeat(100_000))));
        assert_eq!(tree, format!("{}deep{}p(after)", "blockquote(".repeat(MAX_DEPTH), ")".repeat(MAX_DEPTH)));
    }
}
