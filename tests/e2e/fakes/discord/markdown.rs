//! Discord's Markdown. The real Discord accepts any text, but this fake refuses markup that would display wrongly.

/// The text that a reader would see.
pub fn read(markup: &str) -> Result<String, String> {
    let (mut text, mut rest, mut stars, mut tildes) = (String::new(), markup, 0, 0);
    while let Some(c) = rest.chars().next() {
        let starts_line = rest.len() == markup.len() || markup[..markup.len() - rest.len()].ends_with('\n');
        let after = &rest[c.len_utf8()..];
        let (shown, later) = match c {
            '\\' => after.split_at_checked(1).ok_or("a lone backslash")?,
            '`' if rest.starts_with("```") => {
                let (block, later) = rest[3..].split_once("```").ok_or("an open code block")?;
                (block.split_once('\n').and_then(|it| it.1.strip_suffix('\n')).ok_or("a fence within a line")?, later)
            }
            '`' => after.strip_prefix('`').and_then(|code| code.split_once("``")).ok_or("open code")?,
            '<' if after.starts_with(['@', '#']) => return Err("a mention".into()),
            '<' => after.split_once('>').ok_or("an open address")?,
            ']' => ("", after.strip_prefix("(<").and_then(|it| it.split_once(">)")).ok_or("a broken link")?.1),
            '>' if starts_line => ("", after.strip_prefix(' ').unwrap_or(after)),
            '#' if starts_line => return Err("an unmeant heading".into()),
            '_' | '|' => return Err(format!("a bare {c}")),
            '*' | '~' | '[' => ("", after),
            _ => (&rest[..c.len_utf8()], after),
        };
        (stars, tildes) = (stars + usize::from(c == '*'), tildes + usize::from(c == '~'));
        text += shown;
        rest = later;
    }
    if stars % 2 == 0 && tildes % 4 == 0 { Ok(text.replace('\u{200b}', "")) } else { Err("open emphasis".into()) }
}
