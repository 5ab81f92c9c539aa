//! Discord's dialect of Markdown.

use crate::markup::fenced::{escape_in_code, escape_url};
use crate::markup::{CharContext, Dialect, Escape, Mark};

pub(super) const MARKDOWN: Dialect = Dialect {
    max_units: 2000,
    max_size: 2000,
    size: char::len_utf16,
    max_marks: 150,
    max_link_bytes: 600,
    is_delimited: true,
    tags,
    escape,
};

fn tags(mark: &Mark) -> (String, String) {
    let (opening, closing) = match mark {
        Mark::Bold => ("**", "**"),
        Mark::Italic => ("*", "*"),
        Mark::Strike => ("~~", "~~"),
        Mark::Code => ("``", "``"),
        Mark::Quote => ("> ", ""),
        Mark::Address(_) => ("<", ">"),
        Mark::Block(language) => return (format!("```{language}\n"), "\n```".into()),
        Mark::Link(address) => return ("[".into(), format!("](<{}>)", escape_url(address))),
    };
    (opening.into(), closing.into())
}

fn escape(context: CharContext) -> Escape {
    match context.c {
        _ if context.is_code() => escape_in_code(context),
        _ if context.is_address() => Escape::None,
        '\n' if context.marks.contains(&Mark::Quote) => Escape::Instead("\n> "),
        '\\' | '*' | '_' | '~' | '`' | '|' | '[' | ']' | '<' | '>' => Escape::Before("\\"),
        '#' | '-' if context.starts_line() => Escape::Before("\\"),
        _ => Escape::None,
    }
}

#[cfg(test)]
#[path = "../../../tests/e2e/fakes/discord/markdown.rs"]
mod strict;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::markup::{properties, render};

    #[test]
    fn any_markdown_fits_discord() {
        properties::hold_for(&MARKDOWN, strict::read);
    }

    #[test]
    fn fuzz_damaged_markdown_fits_discord() {
        properties::fuzz(&MARKDOWN, strict::read);
    }

    #[test]
    fn marks_are_kept_and_text_stays_text() {
        for (markdown, markup) in [
            ("# A\n*b* ~~c~~ `d_e`", "**A**\n\n*b* ~~c~~ ``d_e``"),
            (
                "[a](https://a.example/(b)) https://a.example/c_d",
                "[a](<https://a.example/%28b%29>) <https://a.example/c_d>",
            ),
            ("2*3*4 ||a|| <@1>", "2\\*3\\*4 \\|\\|a\\|\\| \\<@1\\>"),
        ] {
            assert_eq!(render(markdown, &MARKDOWN)[0].markup, markup);
        }
    }

    #[test]
    fn a_long_code_block_with_a_long_info_string_keeps_its_fences() {
        let code = "let a = `b` + ```c```; // @everyone\n".repeat(140);
        let chunks = render(&format!("````{}\n{code}````", "x".repeat(3000)), &MARKDOWN);
        assert!(chunks.iter().all(|it| it.markup.chars().count() <= 2000 && it.markup.matches("```").count() == 2));
        let shown: Vec<_> = chunks.iter().map(|chunk| strict::read(&chunk.markup).unwrap()).collect();
        assert!(shown.join("\n").trim().ends_with(code.trim()));
    }
}
