//! Converts HTML to Markdown in one pass over its tokens. Converters that build a tree, such as htmd, take quadratic
//! time on deep nesting and about 20 times a page's size in memory.
//!
//! A page's menus, banners and footers (its boilerplate) are kept, because opening hours and links to the next page are
//! often there. They are shortened, and come after the main content.

use html5gum::{StartTag, Token, Tokenizer, naive_next_state};
use url::Url;

use crate::text::clip;
use crate::web::MAX_URL_BYTES;

const MAX_BOILERPLATE_BYTES: usize = 4000;
/// As in browsers, deeper elements are treated as siblings.
const MAX_DEPTH: usize = 512;
const MAX_INDENT: usize = 8;

/// The parts of the token stream that we use.
pub(crate) enum Event {
    Open(Tag),
    Close(String),
    Text(String),
}

pub(crate) struct Tag(StartTag<()>);

impl Tag {
    pub fn name(&self) -> &str {
        str::from_utf8(&self.0.name).unwrap_or_default()
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.0.attributes.get(name.as_bytes())?).ok()
    }

    pub fn is_self_closing(&self) -> bool {
        self.0.self_closing
    }

    pub fn has_class(&self, class: &str) -> bool {
        self.attribute("class").is_some_and(|classes| classes.split_ascii_whitespace().any(|it| it == class))
    }
}

pub(crate) fn events(html: &str) -> impl Iterator<Item = Event> {
    let mut tokens = Tokenizer::new(html);
    std::iter::from_fn(move || {
        loop {
            let Ok(token) = tokens.next()?;
            return Some(match token {
                Token::StartTag(tag) => {
                    // We run no scripts, so what <noscript> holds is markup. Some forums keep every post there.
                    let is_markup = tag.self_closing || tag.name.as_slice() == b"noscript";
                    if let Some(state) = naive_next_state(&tag.name).filter(|_| !is_markup) {
                        tokens.set_state(state);
                    }
                    Event::Open(Tag(tag))
                }
                Token::EndTag(tag) => Event::Close(String::from_utf8_lossy(&tag.name).into()),
                Token::String(text) => Event::Text(String::from_utf8_lossy(&text).into()),
                _ => continue,
            });
        }
    })
}

pub(super) fn to_markdown(html: &str, url: &Url) -> String {
    let mut converter = Converter { base: url.clone(), open: Vec::new(), texts: Default::default() };
    for event in events(html) {
        match event {
            Event::Open(tag) => converter.open(&tag),
            Event::Close(name) => converter.close(&name),
            Event::Text(text) => converter.text(&text),
        }
    }
    converter.close_from(0);
    let [title, content, boilerplate] = converter.texts.map(|text| text.written);
    let boilerplate = match (content.is_empty(), boilerplate.is_empty()) {
        (false, false) => format!("[Menus, headers and footers]\n{}", clip(boilerplate, MAX_BOILERPLATE_BYTES)),
        _ => boilerplate,
    };
    let title = if title.is_empty() { title } else { format!("Title: {title}") };
    Vec::from_iter([title, content, boilerplate].into_iter().filter(|part| !part.is_empty())).join("\n\n")
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Region {
    Title,
    #[default]
    Content,
    Boilerplate,
    Hidden,
}

/// The state that an element passes on to its children.
#[derive(Clone, Copy, Default)]
struct Context {
    region: Region,
    in_article: bool,
    preformatted: bool,
    /// Inside a link, a heading or a table cell, a block must not start a new line.
    one_line: bool,
    lists: usize,
}

struct Element {
    name: String,
    context: Context,
    /// This is written at the element's end, if the element had any text.
    closer: String,
    breaks: usize,
    /// The lengths of the output and of its pending openers when the element started.
    written_before: usize,
    openers_before: usize,
    /// For an ordered list, the number of its next item.
    number: Option<i64>,
}

/// The output so far. Line breaks and opening marks wait for a word, so that an empty element leaves no trace.
#[derive(Default)]
struct Text {
    written: String,
    breaks: usize,
    space: bool,
    openers: String,
}

impl Text {
    fn write(&mut self, word: &str) {
        if !self.written.is_empty() {
            let gap = if self.breaks > 0 { &"\n\n"[..self.breaks] } else { &" "[..self.space.into()] };
            self.written.push_str(gap);
        }
        self.written.extend([self.openers.as_str(), word]);
        self.openers.clear();
        (self.breaks, self.space) = (0, false);
    }

    fn separate(&mut self, breaks: usize, one_line: bool) {
        // After an opening mark the gap would come before the mark, where it has been settled already.
        if self.openers.is_empty() || !one_line {
            self.space |= breaks > 0;
            self.breaks = self.breaks.max(if one_line { 0 } else { breaks });
        }
    }
}

struct Converter {
    base: Url,
    open: Vec<Element>,
    /// There is one output for each visible [`Region`].
    texts: [Text; 3],
}

impl Converter {
    fn context(&self) -> Context {
        self.open.last().map(|element| element.context).unwrap_or_default()
    }

    fn text(&mut self, text: &str) {
        let context = self.context();
        let Some(out) = self.texts.get_mut(context.region as usize) else { return };
        if context.preformatted {
            return out.write(text);
        }
        for (index, word) in text.split(char::is_whitespace).enumerate() {
            out.space |= index > 0;
            if !word.is_empty() {
                out.write(word);
            }
        }
    }

    fn open(&mut self, tag: &Tag) {
        self.close_implied_by(tag.name());
        let outer = self.context();
        let context = context_of(tag, outer);
        let (opener, closer) = if outer.preformatted { Default::default() } else { self.marks(tag, outer) };
        let breaks = breaks_around(tag.name(), outer);
        let (mut written_before, mut openers_before) = (0, 0);
        if let Some(out) = self.texts.get_mut(context.region as usize) {
            out.separate(breaks, outer.one_line);
            (written_before, openers_before) = (out.written.len(), out.openers.len());
            out.openers.push_str(&opener);
        }
        let number = (tag.name() == "ol").then(|| tag.attribute("start").and_then(|it| it.parse().ok()).unwrap_or(1));
        let name = tag.name().to_owned();
        self.open.push(Element { name, context, closer, breaks, written_before, openers_before, number });
        self.apply(tag);
        if tag.0.self_closing || is_void(tag.name()) || self.open.len() > MAX_DEPTH {
            self.close_from(self.open.len() - 1);
        }
    }

    /// Handles the tags whose meaning is in their attributes.
    fn apply(&mut self, tag: &Tag) {
        let is_refresh = || tag.attribute("http-equiv").is_some_and(|it| it.eq_ignore_ascii_case("refresh"));
        match tag.name() {
            "img" => self.text(&format!(" {} ", tag.attribute("alt").unwrap_or_default())),
            "td" | "th" if !self.context().preformatted => self.text(" | "),
            "base" => self.base = self.link(tag.attribute("href")).unwrap_or_else(|| self.base.clone()),
            "meta" if is_refresh() => {
                let target = tag.attribute("content").and_then(|content| content.split_once('='));
                if let Some(url) = self.link(target.map(|(_, url)| url.trim_matches(['\'', '"', ' ']))) {
                    self.text(&format!(" [The page redirects to {url} ] "));
                }
            }
            _ => {}
        }
    }

    /// Returns the Markdown that goes before and after an element's text.
    fn marks(&mut self, tag: &Tag, outer: Context) -> (String, String) {
        let (opener, closer) = match tag.name() {
            "a" => match self.link(tag.attribute("href")) {
                Some(url) => return ("[".into(), format!("]({url})")),
                None => ("", ""),
            },
            "li" if !outer.one_line => {
                let indent = "  ".repeat(outer.lists.saturating_sub(1).min(MAX_INDENT));
                let number = self.open.last_mut().and_then(|list| list.number.as_mut());
                let bullet = number.map(|next| format!("{}.", std::mem::replace(next, next.saturating_add(1))));
                return (format!("{indent}{} ", bullet.as_deref().unwrap_or("-")), String::new());
            }
            name if is_heading(name) && !outer.one_line => (&"###### "[usize::from(b'6' - name.as_bytes()[1])..], ""),
            "pre" => ("```\n", "\n```"),
            "code" => ("`", "`"),
            "blockquote" if !outer.one_line => ("> ", ""),
            // Without these, an old price reads as the price, and 10² as 102.
            "del" | "s" | "strike" => ("~~", "~~"),
            "sup" => ("^", ""),
            _ => ("", ""),
        };
        (opener.into(), closer.into())
    }

    fn link(&self, href: Option<&str>) -> Option<Url> {
        let url = self.base.join(href.filter(|href| !href.is_empty() && !href.starts_with('#'))?).ok()?;
        // A long base would be copied into every link.
        let is_usable =
            matches!(url.scheme(), "http" | "https" | "mailto" | "tel") && url.as_str().len() <= MAX_URL_BYTES;
        is_usable.then_some(url)
    }

    /// Ends the elements whose end tags HTML lets authors leave out.
    fn close_implied_by(&mut self, name: &str) {
        let (ended, within): (&[&str], &[&str]) = match name {
            "li" => (&["li"], &["ul", "ol"]),
            "dt" | "dd" => (&["dt", "dd"], &["dl"]),
            "td" | "th" => (&["td", "th"], &["table"]),
            "tr" => (&["tr"], &["table"]),
            "p" | "a" | "option" => (&[name], &["table"]),
            _ => return,
        };
        let is_in = |names: &[&str], element: &Element| names.contains(&element.name.as_str());
        let nearest = self.open.iter().rposition(|element| is_in(ended, element) || is_in(within, element));
        if let Some(depth) = nearest.filter(|depth| is_in(ended, &self.open[*depth])) {
            self.close_from(depth);
        }
    }

    fn close(&mut self, name: &str) {
        let ends = |element: &Element| element.name == name || is_heading(name) && is_heading(&element.name);
        if let Some(depth) = self.open.iter().rposition(ends) {
            self.close_from(depth);
        }
    }

    fn close_from(&mut self, depth: usize) {
        while let Some(element) = (self.open.len() > depth).then(|| self.open.pop()).flatten() {
            let one_line = self.context().one_line;
            let Some(out) = self.texts.get_mut(element.context.region as usize) else { continue };
            if out.written.len() == element.written_before {
                out.openers.truncate(element.openers_before);
            } else {
                if element.name == "pre" {
                    out.written.truncate(out.written.trim_end().len());
                }
                out.written.push_str(&element.closer);
            }
            out.separate(element.breaks, one_line);
        }
    }
}

fn context_of(tag: &Tag, outer: Context) -> Context {
    let mut context = outer;
    match tag.attribute("role").filter(|role| ["main", "navigation", "banner", "contentinfo"].contains(role)) {
        _ if outer.region == Region::Hidden => return outer,
        Some("main") => (context.region, context.in_article) = (Region::Content, true),
        Some(_) => context.region = Region::Boilerplate,
        None => {}
    }
    match tag.name() {
        "script" | "style" | "template" | "svg" | "iframe" | "annotation" => context.region = Region::Hidden,
        "title" => context.region = Region::Title,
        "main" => (context.region, context.in_article) = (Region::Content, true),
        "article" | "section" => context.in_article = true,
        "nav" => context.region = Region::Boilerplate,
        "header" | "footer" | "aside" if !outer.in_article => context.region = Region::Boilerplate,
        "pre" => context.preformatted = true,
        "ul" | "ol" => context.lists += 1,
        // A table in a cell lays out the page, and its rows are still rows.
        "table" => context.one_line = false,
        name => context.one_line |= matches!(name, "a" | "td" | "th") || is_heading(name),
    }
    context
}

fn breaks_around(name: &str, outer: Context) -> usize {
    match name {
        "ul" | "ol" | "p" if outer.lists > 0 => 1,
        "p" | "ul" | "ol" | "dl" | "pre" | "table" | "blockquote" | "figure" | "hr" | "article" | "section" => 2,
        "div" | "br" | "li" | "tr" | "dt" | "dd" | "main" | "nav" | "header" | "footer" | "aside" | "form" => 1,
        "address" | "caption" | "figcaption" | "details" | "summary" | "fieldset" | "option" | "button" => 1,
        _ if is_heading(name) => 2,
        _ => 0,
    }
}

fn is_heading(name: &str) -> bool {
    matches!(name.as_bytes(), [b'h', b'1'..=b'6'])
}

fn is_void(name: &str) -> bool {
    "area base br col embed hr img input link meta source track wbr".split(' ').any(|void| void == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn markdown(html: &str) -> String {
        to_markdown(html, &"https://example.com/docs/page".parse().unwrap())
    }

    #[test]
    fn structure_survives_and_noise_does_not() {
        for (html, expected) in [
            (
                "<TITLE>A &amp; B</TITLE><h2> Tea\n time </h2><p>Hot<b>ter</b> 茶<p>Next",
                "Title: A & B\n\n## Tea time\n\nHotter 茶\n\nNext",
            ),
            ("<script>if (a<b) '<p>no'</script><style>p{}</style><svg><title>no</title></svg><!-- no -->yes", "yes"),
            ("<noscript><p>A post</p></noscript><svg/>after", "A post\n\nafter"),
            ("see <a href='../a?x=1&amp;y=2'> it </a>.", "see [it](https://example.com/a?x=1&y=2) ."),
            ("<a href=/a><h3>Card</h3><p>Text</p></a>", "[Card Text](https://example.com/a)"),
            ("<a href=#top>Top</a> <a href='javascript:x()'>Go</a><a href=/icon><img src=i></a>", "Top Go"),
            ("<base href=//cdn.example/x/><a href=a><img alt=Logo></a>", "[Logo](https://cdn.example/x/a)"),
            ("<ol start=3><li>a<ul><li><p>b</p><li></ul><li>c</ol>", "3. a\n  - b\n4. c"),
            ("<table><tr><th>A<th>B<tr><td><td><p>1<br>2</table>end", "| A | B\n| | 1 2\n\nend"),
            (
                "<pre><code>if a:\n  <a href=/b>b</a> &lt; 1\n</code></pre>Use <code>b</code>",
                "```\nif a:\n  b < 1\n```\n\nUse `b`",
            ),
            ("<del>$9</del> $5 per m<sup>2</sup>", "~~$9~~ $5 per m^2"),
            ("<meta http-equiv=Refresh content='0; URL=/new'>", "[The page redirects to https://example.com/new ]"),
        ] {
            assert_eq!(markdown(html), expected, "{html}");
        }
    }

    #[test]
    fn boilerplate_follows_the_content() {
        let html = "<header><nav>Home</nav><main><article><header>By Ann</header>Body</main><footer>Open 9 to 5";
        assert_eq!(markdown(html), "By Ann\nBody\n\n[Menus, headers and footers]\nHome\nOpen 9 to 5");
        let long = markdown(&format!("<nav>{}</nav>Body<footer>Open 9 to 5</footer>", "menu ".repeat(9000)));
        assert!(long.len() < 2 * MAX_BOILERPLATE_BYTES && long.ends_with("Open 9 to 5"));
    }

    #[test]
    fn a_base_that_is_too_long_is_not_copied_into_every_link() {
        let html = format!("<base href=/{}/><a href=a>b</a>", "x".repeat(MAX_URL_BYTES));
        assert_eq!(markdown(&html), "[b](https://example.com/docs/a)");
    }

    #[test]
    fn fuzz_a_page_keeps_its_first_words_whatever_follows() {
        let samples = [
            "<title>A &amp; B</title><base href=//c/><h2>茶 <a href='../a'><img alt=é></a></h2><ol start=3><li>a<ul><li><p>b",
            "<table><tr><th>A<td><pre><code> b\n</code> </pre><del>1</del><sup>2</table><nav role=main><svg/><script>a<b</script>",
            "<meta http-equiv=Refresh content='0; URL=/new'><blockquote><noscript><!-- c --><footer>é</footer>",
        ];
        fuzzer::text(&samples, |html| assert!(markdown(&format!("<p>First</p>{html}")).contains("First")));
    }

    #[test]
    fn no_tangle_of_tags_loses_a_word() {
        let names: Vec<_> = "a p li ol ul td tr table pre code h1 h6 nav main br img div sup del".split(' ').collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut html = String::new();
            for word in 0..40 {
                let (slash, name) = (["", "", "/"][random.usize(..3)], names[random.usize(..names.len())]);
                let gap = [format!("é{word}é"), " \n".into(), String::new()];
                html += &format!("<{slash}{name} href=x>{}", gap[random.usize(..3)]);
            }
            assert_eq!(markdown(&html).matches('é').count(), html.matches('é').count(), "{html}");
        }
        assert_eq!(markdown(&format!("{}deep", "<div>".repeat(5000))), "deep");
    }
}
