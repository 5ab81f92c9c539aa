#[path = "../../../tests/e2e/fakes/telegram/html.rs"]
mod strict;

use super::*;
use crate::telegram::html::HTML;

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
fn emphasis_and_code_are_rendered() {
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
fn lists_and_tables_are_rendered() {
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
fn a_path_keeps_its_backslashes_and_an_escape_does_not() {
    for path in [
        r"C:\Users\sam\.config",
        r"C:\Users\Sam Lee\_build\*.txt",
        r"in D:\$RECYCLE.BIN and %APPDATA%\.minecraft",
        r"\\nas\share\#old",
        r"app\.env",
        r"\d+\.\d+",
    ] {
        assert_eq!(one(path).plain, path);
    }
    assert_html(&[
        (r"C:\\Users\\sam\\.config", r"C:\Users\sam\.config"),
        (r"1\. a\_b \*c\* \$5 \[1\]", "1. a_b *c* $5 [1]"),
        (r"`C:\a\.b` **C:\a\.b**", r"<code>C:\a\.b</code> <b>C:\a\.b</b>"),
    ]);
}

#[test]
fn a_line_break_in_a_table_is_one() {
    assert_html(&[
        ("a|b\n-|-\none<br>two<BR />six|3", "<pre>a   | b\n----+--\none | 3\ntwo |\nsix |</pre>"),
        ("a|b\n-|-\n`<br>`|3\n\nUse <br>", "<pre>a    | b\n-----+--\n&lt;br&gt; | 3</pre>\n\nUse &lt;br&gt;"),
    ]);
}

#[test]
fn simple_latex_becomes_unicode_and_money_stays() {
    for (markdown, plain) in [
        (r"So $E = mc^2$, and \(a_1 \times \pi \le 10^{-3}\).", "So E = mc², and a₁ × π ≤ 10⁻³."),
        ("\\[\nx = \\frac{-b \\pm \\sqrt{b^2 - 4ac}}{2a}\n\\]", "x = (-b ± √(b² - 4ac))/(2a)"),
        (r"$$20^\circ\text{C} \to 5\%$$", "20°C → 5%"),
        (r"$3\frac{1}{2}$ and $\frac12 x$ of $n$, $e^{y+1}$", "3(1/2) and (1/2) x of n, e^(y+1)"),
        (r"$\frac{4}{3}\pi r^3$ and $\frac{1}{2}\sqrt{3} \le \frac{7}{8} \le 1$", "(4/3)π r³ and (1/2)√3 ≤ 7/8 ≤ 1"),
        (r"面积是$\pi r^2$。", "面积是π r²。"),
    ] {
        assert_eq!(one(markdown).plain, plain);
    }
    for text in [
        "$5 and $10",
        "$5-$10, US$3 or 4$",
        "$HOME/$USER_1",
        "$a_1$b ${a}${b}",
        "$$ or $$$",
        "5$ or 10$",
        "$5/mo ($60/yr)",
    ] {
        assert_eq!(one(text).plain, text);
    }
    assert_html(&[
        (r"$\begin{matrix} a \\ b \end{matrix}$", r"<code>\begin{matrix} a \\ b \end{matrix}</code>"),
        ("`$x^2$`\n```\n$x^2$\n```", "<code>$x^2$</code>\n\n<pre>$x^2$</pre>"),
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
fn any_markdown_fits_telegram() {
    properties::hold_for(&HTML, strict::read);
}

#[test]
fn fuzz_damaged_markdown_fits_telegram() {
    properties::fuzz(&HTML, strict::read);
}

#[test]
fn delimiters_hug_their_words_and_addresses_are_not_escaped() {
    let tags = |mark: &Mark| match mark {
        Mark::Address(_) => ("<".into(), ">".into()),
        Mark::Block(language) => (format!("```{language}\n"), "\n```".into()),
        Mark::Quote => ("> ".into(), String::new()),
        _ => ("**".into(), "**".into()),
    };
    let escape = |context: CharContext| match context.c {
        _ if context.is_code() || context.is_address() => Escape::None,
        '\n' if context.marks.contains(&Mark::Quote) => Escape::Instead("\n> "),
        '#' if context.starts_line() => Escape::Before("\\"),
        '_' => Escape::Before("\\"),
        _ => Escape::None,
    };
    let dialect = Dialect { is_delimited: true, tags, escape, ..HTML };
    for (markdown, markup) in [
        ("**a\nb**", "**a**\n**b**"),
        ("**a `b` c**", "**a** **b** **c**"),
        ("> a\n> b\n> ```\n> c_\n> ```", "> a\n> b\n\n```\nc_\n```"),
        ("a_b https://a.example/c_d.", "a\\_b <https://a.example/c_d>."),
        ("(see https://a.example/@b/Köln_(c),1), ok", "(see <https://a.example/@b/Köln_(c),1>), ok"),
        ("见https://a.example/b这里", "见<https://a.example/b>这里"),
        ("\\# a # b", "\\# a # b"),
    ] {
        assert_eq!(render(markdown, &dialect)[0].markup, markup, "{markdown:?}");
    }
}
