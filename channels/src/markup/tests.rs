#[path = "../../../tests/e2e/fakes/telegram/html.rs"]
mod strict;

use fastrand::Rng;

use super::*;
use crate::telegram::html::HTML;

/// Small enough that most random texts are cut.
const TINY: Dialect = Dialect { max_units: 90, max_bytes: 260, max_marks: 6, ..HTML };

fn one(markdown: &str) -> Chunk {
    let [chunk] = render(markdown, &HTML).try_into().unwrap();
    chunk
}

#[track_caller]
fn assert_html(cases: &[(&str, &str)]) {
    for (markdown, html) in cases {
        assert_eq!(one(markdown).markup, *html, "{markdown:?}");
    }
}

fn cut(markdown: &str, max_units: usize) -> Vec<String> {
    render(markdown, &Dialect { max_units, ..HTML }).into_iter().map(|chunk| chunk.markup).collect()
}

#[test]
fn emphasis_and_code() {
    assert_html(&[
        ("**a** *b* ~~c~~ `d<e`", "<b>a</b> <i>b</i> <s>c</s> <code>d&lt;e</code>"),
        ("**a *b* c**", "<b>a <i>b</i> c</b>"),
        ("**a `b` c**", "<b>a </b><code>b</code><b> c</b>"),
        ("# A **b**\ntext", "<b>A b</b>\n\ntext"),
        ("```rust,ignore\nlet a = &b;\n```", "<pre><code class=\"language-rust\">let a = &amp;b;</code></pre>"),
        ("```\"><b>\nx\n```", "<pre>\"&gt;&lt;b&gt;\nx</pre>"),
        ("```ls -la\n```", "<pre>ls -la</pre>"),
        ("```\nnever closed", "<pre>never closed</pre>"),
        ("> a\n>\n> > b\n\nc", "<blockquote>a\n\nb</blockquote>\n\nc"),
    ]);
}

#[test]
fn what_only_looks_like_markup_is_kept() {
    assert_html(&[
        ("**Ann <a@example.com>** & 1<2", "<b>Ann &lt;a@example.com&gt;</b> &amp; 1&lt;2"),
        ("<b>raw</b> Vec<String>", "&lt;b&gt;raw&lt;/b&gt; Vec&lt;String&gt;"),
        ("<div>\n*a*\n</div>", "&lt;div&gt;\n*a*\n&lt;/div&gt;"),
        ("snake_case_name, 2 * 3 * 4", "snake_case_name, 2 * 3 * 4"),
        ("2*3*4, x**2 + y**2, (a+b)*c*d", "2*3*4, x**2 + y**2, (a+b)*c*d"),
        ("src/*/a/*/b, **on**/**off**", "src/*/a/*/b, <b>on</b>/<b>off</b>"),
        ("~5 to ~10 minutes, 3~4 or 5~6 days", "~5 to ~10 minutes, 3~4 or 5~6 days"),
        ("cp ~/a ~/b~", "cp ~/a ~/b~"),
        ("edit pkg/__init__.py", "edit pkg/__init__.py"),
        ("#", "#"),
        ("\u{200b}", "…"),
    ]);
    assert_eq!(render(" \n", &HTML), []);
}

#[test]
fn bold_may_end_in_punctuation_before_more_chinese() {
    assert_html(&[
        ("**注意：**请先备份", "<b>注意：</b>请先备份"),
        ("这是**“重点”**内容", "这是<b>“重点”</b>内容"),
        ("`是**,`", "<code>是**,</code>"),
    ]);
}

#[test]
fn only_safe_addresses_become_links() {
    assert_html(&[
        ("[a](https://a.example/?x=1&y=\"2\")", "<a href=\"https://a.example/?x=1&amp;y=&quot;2&quot;\">a</a>"),
        ("[`a`](HTTP://a.example)", "<a href=\"HTTP://a.example\">a</a>"),
        ("![](https://a.example/i.png)", "<a href=\"https://a.example/i.png\">https://a.example/i.png</a>"),
        ("[ping](tg://user?id=1)", "ping (tg://user?id=1)"),
        ("[notes.md](notes.md)", "notes.md"),
        ("See [1].\n\n[2]: https://b.example", "See [1].\n\n[2]: https://b.example"),
    ]);
    assert_eq!(one("[a](https://a.example) **b**").plain, "a (https://a.example) b");
}

#[test]
fn lists_and_tables() {
    assert_html(&[
        ("3. a\n4. b\n   - c\n\nd", "3. a\n4. b\n    • c\n\nd"),
        ("- [x] a\n- [ ] b", "• ☑ a\n• ☐ b"),
        ("- ```\n  a\n  ```", "• \n<pre>a</pre>"),
        ("名前|n\n-|-\na|10", "<pre>名前 | n\n-----+---\na    | 10</pre>"),
        ("a|b\n-|-\n1|2|3", "<pre>a | b\n--+------\n1 | 2 | 3</pre>"),
        ("a|b\n-|-\n[c](http://c)|d", "<b>a | b</b>\n<a href=\"http://c\">c</a> | d"),
    ]);
}

#[test]
fn windows_line_ends_change_nothing() {
    let markdown = "# a\n\nb\nc\n\n```\nd\ne\n```\n\n<p>\nf\n</p>\n\ng|h\n-|-\ni|j\n";
    assert_eq!(one(&markdown.replace('\n', "\r\n")), one(markdown));
}

#[test]
fn cuts_fall_in_the_best_place() {
    assert_eq!(cut("one two three\n\nfour\nfive six", 22), ["one two three", "four\nfive six"]);
    assert_eq!(cut("One two three. Four five six", 22), ["One two three.", "Four five six"]);
    assert_eq!(cut("一二三四五六。七八九十", 9), ["一二三四五六。", "七八九十"]);
    assert_eq!(cut("**one two three**", 10), ["<b>one two</b>", "<b>three</b>"]);
}

#[test]
fn a_code_block_stays_whole_unless_it_is_too_long() {
    assert_eq!(cut("text\n```\naaa\nbbb\n```", 10), ["text", "<pre>aaa\nbbb</pre>"]);
    let block = |code| format!("<pre><code class=\"language-c\">{code}</code></pre>");
    assert_eq!(cut("```c\naaa\nbbb\n  ccc\n```", 10), [block("aaa\nbbb"), block("  ccc")]);
}

#[test]
fn what_reads_as_one_character_is_never_cut() {
    for character in ["😀", "👍🏽", "👨‍👩‍👧", "🇩🇪", "e\u{301}", "❤️", "1️⃣"] {
        for max_units in 20..30 {
            let chunks = cut(&character.repeat(40), max_units);
            assert_eq!(chunks.concat(), character.repeat(40));
            assert!(chunks.iter().all(|chunk| chunk.replace(character, "").is_empty()), "{chunks:?}");
        }
    }
}

#[test]
fn long_and_dense_texts_fit_telegram() {
    let link = format!("[a](https://a.example/{}) ", "&".repeat(2000));
    let units = ["😀", "<", "**a** ", "> ", "- ", "[", "*a ", "`a` ", "\u{301}a", "|a", "\n"];
    for markdown in units.map(|unit| unit.repeat(20_000) + "end").into_iter().chain([link.repeat(20)]) {
        assert_fit(&render(&markdown, &HTML), &HTML, &markdown[..20]);
    }
}

#[test]
fn random_markdown_fits_and_loses_no_word() {
    for seed in 0..2500 {
        let (markdown, words) = random_markdown(&mut Rng::with_seed(seed));
        let case = format!("seed {seed}: {markdown:?}");
        let (whole, pieces) = (render(&markdown, &HTML), render(&markdown, &TINY));
        let shown = assert_fit(&whole, &HTML, &case);
        let printed = |text: &str| text.chars().filter(|c| !is_blank(&c.to_string())).collect::<String>();
        assert_eq!(printed(&assert_fit(&pieces, &TINY, &case)), printed(&shown), "{case}");
        let html: String = whole.into_iter().map(|chunk| chunk.markup).collect();
        for word in words {
            assert!(html.contains(&word), "{word} is not in {html:?}; {case}");
        }
    }
}

/// Returns what a reader would see.
fn assert_fit(chunks: &[Chunk], dialect: &Dialect, case: &str) -> String {
    assert!(!chunks.is_empty(), "{case}");
    let check = |Chunk { markup, plain }: &Chunk| {
        let shown = strict::read(markup).unwrap_or_else(|why| panic!("{why} in {markup:?}; {case}"));
        assert!(!is_blank(&shown) && shown.len() <= plain.len(), "{markup:?}; {case}");
        assert!(plain.encode_utf16().count() <= dialect.max_units, "{plain:?}; {case}");
        assert!(markup.len() <= dialect.max_bytes, "{markup:?}; {case}");
        shown
    };
    chunks.iter().map(check).collect()
}

/// Syntax in no order, and the words that were strewn in it.
fn random_markdown(rng: &mut Rng) -> (String, Vec<String>) {
    #[rustfmt::skip]
    const SYNTAX: [&str; 44] = [
        " ", " ", " ", "\n", "\n", "\n\n", "\r\n", "\t", "    ", "*", "**", "_", "__", "~", "~~", "`", "\n```\n",
        "\n```c\n", "\n> ", "\n- ", "\n1. ", "\n# ", "[", "]", "![", "](https://a.example/?a&b)", "](x)", "[x] ", "|",
        "\n|a|b|\n|-|-|\n", "\n---\n", "<", ">", "<b>", "&", "&amp;", "\\", "\"", "😀", "你的WiFi密码", "。", "\u{200d}",
        "\0", "\n\n[r]: http://r\n\n",
    ];
    let (mut markdown, mut words) = ("w0w ".to_owned(), vec!["w0w".to_owned()]);
    for number in 1..rng.usize(2..120) {
        if rng.u8(..4) == 0 {
            words.push(format!("w{number}w"));
            markdown += &words[words.len() - 1];
        } else {
            markdown += SYNTAX[rng.usize(..SYNTAX.len())];
        }
    }
    (markdown, words)
}
