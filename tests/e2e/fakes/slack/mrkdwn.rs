//! Slack's mrkdwn. The real Slack accepts any text, but this fake refuses what would ping someone or display wrongly.

const SOFT_HYPHEN: char = '\u{ad}';

/// The text that a reader would see.
pub fn read(markup: &str) -> Result<String, String> {
    let (mut text, mut rest, mut open) = (String::new(), markup, Vec::new());
    while let Some(c) = rest.chars().next() {
        let (before, after) = (&markup[..markup.len() - rest.len()], &rest[c.len_utf8()..]);
        let is_between = |holds: fn(char) -> bool| before.ends_with(holds) && after.starts_with(holds);
        let is_literal =
            is_between(|c| c == SOFT_HYPHEN) || is_between(|c| c == ' ') || is_between(char::is_alphanumeric);
        let (shown, later) = match c {
            '`' if rest.starts_with("```\n") => rest[4..].split_once("\n```").ok_or("an open code block")?,
            '`' if !is_literal => after.split_once('`').ok_or("open code")?,
            '<' if after.starts_with(['@', '!']) => return Err("a ping".into()),
            '<' => {
                let (link, later) = after.split_once('>').ok_or("a bare <")?;
                link.split_once('|').map_or((link, later), |(address, _)| {
                    open.push('>');
                    ("", &after[address.len() + 1..])
                })
            }
            '>' if before.is_empty() || before.ends_with('\n') => ("", after.strip_prefix(' ').unwrap_or(after)),
            '>' | '*' | '_' | '~' if open.last() == Some(&c) && (c == '>' || !is_literal) => {
                open.pop();
                ("", after)
            }
            '*' | '_' | '~' if !is_literal => {
                open.push(c);
                ("", after)
            }
            _ => (&rest[..c.len_utf8()], after),
        };
        if shown.contains(['<', '>']) || shown.contains("```") || c == '\n' && !open.is_empty() {
            return Err(format!("{shown:?} is not escaped, or {open:?} is still open"));
        }
        text += shown;
        rest = later;
    }
    let text = text.replace([SOFT_HYPHEN, '\u{200b}'], "").replace("&lt;", "<").replace("&gt;", ">");
    if open.is_empty() { Ok(text.replace("&amp;", "&")) } else { Err(format!("{open:?} is still open")) }
}
