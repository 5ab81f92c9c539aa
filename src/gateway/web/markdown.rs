//! Markdown as a tree that the page builds elements from. It can name only the tags below, so it is safe whoever wrote
//! it: HTML stays text, a picture becomes a link, and a link leads to the web or to mail.

use pulldown_cmark::{Alignment, Event, HeadingLevel, LinkType, Options, Parser, Tag, TextMergeStream};
use reqwest::Url;
use serde::Serialize;

/// What lies deeper keeps its words and loses its form.
const MAX_DEPTH: usize = 24;
/// With more, it is shown as it was written. A table's rows are filled up, so a short text can have a great many.
const MAX_PARTS: usize = 50_000;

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
    for (part, event) in TextMergeStream::new(Parser::new_ext(&channels::mend_markdown(markdown), options)).enumerate()
    {
        if part == MAX_PARTS {
            return vec![element("pre", vec![Markup::Text(markdown.into())])];
        }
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
            ("|a|\n|-|\n|C:\\b\\.c<br>$x^2$|", "table(thead(th(a))tr(td(C:\\b\\.c\nx²)))"),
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
    fn a_short_text_cannot_make_a_huge_tree() {
        let table = format!("{}\n{}\n{}", "|a".repeat(400), "|-".repeat(400), "|b\n".repeat(400));
        assert!(outline(&parse(&table)) == format!("pre({table})"));
    }

    /// The page makes an element of each tag, and a class of each detail but a link's and a list's.
    fn check(nodes: &[Markup], depth: usize) {
        const PLAIN: &str = "p h3 h4 blockquote pre ul li table thead tr th td em strong del span code br hr";
        for node in nodes {
            let Markup::Element(it) = node else { continue };
            let is_safe = match (it.tag, it.detail.as_deref()) {
                ("a", Some(address)) => ["http://", "https://", "mailto:"].iter().any(|it| address.starts_with(it)),
                ("ol", Some(first)) => first.parse::<u32>().is_ok(),
                ("th" | "td", Some(side)) => matches!(side, "right" | "center"),
                (tag, detail) => detail.is_none() && PLAIN.split(' ').any(|plain| plain == tag),
            };
            assert!(is_safe && depth <= MAX_DEPTH, "{it:?} at depth {depth}");
            check(&it.children, depth + 1);
        }
    }

    #[test]
    fn fuzzed_markdown_makes_only_harmless_elements() {
        let samples = [
            "# A\n\n> *b* **c** ~~d~~ `e`\n> 3. f\n>    - [x] g\n\n---\n```rust\nh\n```",
            "|a|b|c|\n|:-:|-:|-|\n|[d](https://example.com)|<b>e</b>|f\\|g|",
            "[a](javascript:b) ![c](data:text/html,d) <e@example.com> <vbscript:f> [g]\n\n[g]: HTTP://example.com 'h'",
            "<script>a</script>\n\n<img src=x onerror=b> &lt;c&#62; [^d] $e$",
        ];
        fuzzer::text(&samples, |markdown| {
            let tree = parse(markdown);
            check(&tree, 0);
            // The page revises a draft by counting its elements.
            assert!(tree.iter().all(|block| matches!(block, Markup::Element(_))));
        });
    }

    #[test]
    fn endless_nesting_is_flattened() {
        let tree = outline(&parse(&format!("{} deep\n\nafter", ">".repeat(20_000))));
        assert_eq!(tree, format!("{}deep{}p(after)", "blockquote(".repeat(MAX_DEPTH), ")".repeat(MAX_DEPTH)));
    }
}
