//! Telegram's HTML, read as strictly as its documentation describes it.

const TAGS: [&str; 14] =
    ["a", "b", "blockquote", "code", "del", "em", "i", "ins", "pre", "s", "strike", "strong", "tg-spoiler", "u"];
const ESCAPES: [(&str, char); 4] = [("&lt;", '<'), ("&gt;", '>'), ("&amp;", '&'), ("&quot;", '"')];
const MAX_ENTITIES: usize = 100;

/// The text that a reader would see.
pub fn read(mut html: &str) -> Result<String, String> {
    let (mut text, mut open, mut entities) = (String::new(), Vec::new(), 0);
    while let Some((before, rest)) = html.split_once('<') {
        text += &unescape(before)?;
        let (tag, after) = rest.split_once('>').ok_or("unclosed start tag")?;
        html = after;
        match tag.strip_prefix('/') {
            Some(name) if open.pop() == Some(name) => {}
            Some(name) => return Err(format!("unmatched end tag {name:?}")),
            None => {
                let name = start_tag(tag, &open)?;
                entities += usize::from(open.last() != Some(&"pre"));
                open.push(name);
            }
        }
    }
    match open.last() {
        Some(name) => Err(format!("can't find end tag corresponding to start tag {name:?}")),
        None if entities > MAX_ENTITIES => Err("too many entities".into()),
        None => Ok(text + &unescape(html)?),
    }
}

fn start_tag<'a>(tag: &'a str, open: &[&str]) -> Result<&'a str, String> {
    let (name, attribute) = tag.split_once(' ').unwrap_or((tag, ""));
    let value = |start| attribute.strip_prefix(start)?.strip_suffix('"').filter(|value| !value.contains('"'));
    let in_pre = open.last() == Some(&"pre");
    let is_known = match name {
        "a" => value("href=\"").is_some_and(|address| unescape(address).is_ok()),
        "code" if in_pre && !attribute.is_empty() => value("class=\"language-").is_some(),
        _ => TAGS.contains(&name) && attribute.is_empty(),
    };
    let may_nest = match name {
        "code" if in_pre => true,
        "code" | "pre" => open.iter().all(|outer| *outer == "blockquote"),
        _ => !open.iter().any(|outer| ["code", "pre", name].contains(outer)),
    };
    match (is_known, may_nest) {
        (false, _) => Err(format!("unsupported start tag {tag:?}")),
        (_, false) => Err(format!("{name:?} cannot be inside {open:?}")),
        _ => Ok(name),
    }
}

fn unescape(mut html: &str) -> Result<String, String> {
    let mut text = String::new();
    while let Some(at) = html.find(['<', '>', '&']) {
        let (escape, c) =
            ESCAPES.iter().find(|(escape, _)| html[at..].starts_with(escape)).ok_or("a bare <, > or &")?;
        text.extend(html[..at].chars().chain([*c]));
        html = &html[at + escape.len()..];
    }
    Ok(text + html)
}

#[test]
fn the_fake_reads_good_html_and_refuses_bad() {
    let good = r#"<b><a href="https://a.example/?x&amp;y">1&lt;2</a></b><pre><code class="language-c">;</code></pre>"#;
    assert_eq!(read(good).unwrap(), "1<2;");
    let many = "<b>x</b>".repeat(101);
    for bad in ["1<2", "a & b", "<b>x", "<b><i>x</b></i>", "<p>x</p>", "<a>x</a>", "<b><code>x</code></b>", &many] {
        assert!(read(bad).is_err(), "{bad}");
    }
}
