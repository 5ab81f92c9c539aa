//! What must hold of every dialect, for any Markdown. Each adapter's tests call [`hold_for`] and [`fuzz`].

use std::time::Duration;

use fastrand::Rng;
use rustix::time::{ClockId, clock_gettime};

use super::{Dialect, is_blank, render};
use crate::Chunk;

/// What a reader would see of some markup, or why the platform would refuse it or ping someone.
type Reader = fn(&str) -> Result<String, String>;

/// Each is repeated to make a long text.
#[rustfmt::skip]
const DENSE: [&str; 25] = [
    "😀", "<", "**a** ", "> ", "- ", "[", "*a ", "`a` ", "\u{301}a", "|a", "\n", " ", "`", "@everyone ", "http://a_",
    "[a](http://a) ", "```\na\n", "a|b\n-|-\n\n", "> a\n", "\"\\", "$", "$a^", "\\(", "C:\\a\\.", "\\\\a",
];

/// Each pair is nested to make a deep text.
const NESTED: [(&str, &str); 6] =
    [("__", "__"), ("*a ", " a*"), ("[", "]"), ("![", "](a)"), ("> - ", ""), ("~~a ", " a~~")];

pub(crate) fn hold_for(dialect: &Dialect, read: Reader) {
    random_texts_fit_and_lose_no_word(dialect, read);
    let link = format!("[a](https://a.example/{}) ", "&".repeat(dialect.max_link_bytes - 20));
    assert_fit(&render(&link.repeat(20), dialect), dialect, read, "long links");
    let (random, _) = random_markdown(&mut Rng::with_seed(1));
    for unit in DENSE.into_iter().chain([&*random]) {
        long_texts_fit_in_linear_time((unit, ""), dialect, read);
    }
    for pair in NESTED {
        long_texts_fit_in_linear_time(pair, dialect, read);
    }
}

pub(crate) fn fuzz(dialect: &Dialect, read: Reader) {
    let samples = [
        "# A **b *c***, ~~d~~ `e` __init__ 2*3*4 **注意：**请 <a@b.c> <https://a.example/c_d> https://a.example/(e).",
        "3. [x] a\n   - b\n\n     ```rust,ignore\n     `c` @everyone\n     ```\n> d\n> > ![e](http://f) <at id=all></at> <@1>",
        "名前|n\n-|-\n[a][r]|`b`|c\n\n[r]: http://r 'title'\n[s]: <mailto:s>\n\n---\n<div>\n*a*&amp;\n</div>\n\n    code\\\n",
        "$x_1^{2}$ \\(\\frac{\\sqrt a}{é}\\) $$\\text{a}\\%$$ C:\\a\\.b \\\\c\\d\n\na|b\n-|-\nc<br>d|$5",
    ];
    let tiny = Dialect { max_link_bytes: 30, ..tiny(dialect) };
    fuzzer::text(&samples, |markdown| {
        for dialect in [dialect, &tiny].into_iter().filter(|_| !markdown.trim().is_empty()) {
            assert_fit(&render(markdown, dialect), dialect, read, "");
        }
    });
}

/// Small enough that most random texts are cut.
fn tiny(dialect: &Dialect) -> Dialect {
    Dialect { max_units: 90, max_size: 260, max_marks: 6, ..*dialect }
}

fn random_texts_fit_and_lose_no_word(dialect: &Dialect, read: Reader) {
    let tiny = tiny(dialect);
    let printed = |text: &str| text.chars().filter(|c| !is_blank(&c.to_string())).collect::<String>();
    for seed in 0..1500 {
        let (markdown, words) = random_markdown(&mut Rng::with_seed(seed));
        let case = format!("seed {seed}: {markdown:?}");
        let (whole, pieces) = (render(&markdown, dialect), render(&markdown, &tiny));
        let shown = assert_fit(&whole, dialect, read, &case);
        assert_eq!(printed(&assert_fit(&pieces, &tiny, read, &case)), printed(&shown), "{case}");
        let markup: String = whole.into_iter().map(|chunk| chunk.markup).collect();
        for word in words {
            assert!(markup.contains(&word), "{word} is not in {markup:?}; {case}");
        }
    }
}

/// Sixteen times the text may take four times its share of the processor; quadratic work would take sixteen.
fn long_texts_fit_in_linear_time((unit, closing): (&str, &str), dialect: &Dialect, read: Reader) {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let [(_, short), (chunks, long)] = [4_000, 64_000].map(|bytes| {
        let count = bytes / unit.len();
        let (markdown, start) = (format!("a\n\n{}a{}\n\nend", unit.repeat(count), closing.repeat(count)), now());
        (render(&markdown, dialect), now() - start)
    });
    assert!(long < short * 64, "{unit:?} took {short:?}, and then {long:?}");
    assert!(assert_fit(&chunks, dialect, read, unit).contains("end"), "{unit:?}");
}

/// Returns what a reader would see.
fn assert_fit(chunks: &[Chunk], dialect: &Dialect, read: Reader, case: &str) -> String {
    assert!(!chunks.is_empty(), "{case}");
    let check = |Chunk { markup, plain }: &Chunk| {
        let shown = read(markup).unwrap_or_else(|why| panic!("{why} in {markup:?}; {case}"));
        assert!(!is_blank(&shown), "{markup:?}; {case}");
        assert!(plain.encode_utf16().count() <= dialect.max_units, "{plain:?}; {case}");
        assert!(markup.chars().map(dialect.size).sum::<usize>() <= dialect.max_size, "{markup:?}; {case}");
        shown
    };
    chunks.iter().map(check).collect()
}

/// Syntax in no order, and the words that were strewn in it.
fn random_markdown(rng: &mut Rng) -> (String, Vec<String>) {
    #[rustfmt::skip]
    const SYNTAX: [&str; 48] = [
        " ", " ", " ", "\n", "\n", "\n\n", "\r\n", "\t", "    ", "*", "**", "_", "__", "~", "~~", "`", "\n```\n",
        "\n```c\n", "\n> ", "\n- ", "\n1. ", "\n# ", "[", "]", "![", "](https://a.example/?a&b)", "](x)", "[x] ", "|",
        "\n|a|b|\n|-|-|\n", "\n---\n", "<", ">", "<b>", "&", "&amp;", "\\", "\"", "😀", "你的WiFi密码", "。", "\u{200d}",
        "\0", "@everyone", "<@1>", "<!here>", "<at id=all></at>", "\n\n[r]: http://r\n\n",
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
