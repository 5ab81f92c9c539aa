//! A task's rights, as they are written when it is made.

use std::path::Path;

use tools::Capability;

use crate::chat_name::ChatName;

const MAX_RIGHTS: usize = 32;
const MAX_RIGHT_BYTES: usize = 1024;
const KINDS: &str = "network, host:HOST, read:PATH, write:PATH, secret:NAME, mcp:SERVER, rap:SERVER, chat:CHAT, share:CHAT, persona and unsandboxed";

/// Relative paths start in `folder`.
pub fn parse_rights(words: &[String], folder: &Path) -> Result<Vec<Capability>, String> {
    if words.len() > MAX_RIGHTS || words.iter().any(|word| word.len() > MAX_RIGHT_BYTES) {
        return Err(format!("A task has at most {MAX_RIGHTS} rights, of {MAX_RIGHT_BYTES} bytes each."));
    }
    words.iter().filter(|word| !word.trim().is_empty()).map(|word| parse(word, folder)).collect()
}

fn parse(word: &str, folder: &Path) -> Result<Capability, String> {
    let (kind, value) = word.split_once(':').map_or((word, ""), |(kind, value)| (kind, value.trim()));
    // The shell asks for a path by its real name.
    let path = || {
        let in_home = Path::new(value).strip_prefix("~").ok().zip(std::env::home_dir());
        let path = in_home.map_or_else(|| folder.join(value), |(rest, home)| home.join(rest));
        path.canonicalize().map_err(|error| format!("{value:?} cannot be granted: {error}."))
    };
    let is_bare = value.is_empty();
    Ok(match kind.trim().to_ascii_lowercase().as_str() {
        "network" if is_bare => Capability::Network,
        "persona" if is_bare => Capability::Persona,
        "unsandboxed" if is_bare => Capability::Unsandboxed,
        "host" if !is_bare && !value.contains('/') => Capability::Host(value.to_lowercase()),
        "read" if !is_bare => Capability::Read(path()?),
        "write" if !is_bare => Capability::Write(path()?),
        "secret" if !is_bare => Capability::Secret(value.into()),
        "mcp" if !is_bare => Capability::Server(value.into()),
        "rap" if !is_bare => Capability::RapServer(value.into()),
        "chat" if let Some(chat) = ChatName::parse(value) => Capability::Chat(chat.to_string()),
        "share" if let Some(chat) = ChatName::parse(value) => Capability::Share(chat.to_string()),
        _ => return Err(format!("{word:?} is not a right. They are {KINDS}.")),
    })
}

/// What a call would do. The rights come first, where its text cannot push them out of sight.
pub fn summary(what: &str, rights: &[Capability], text: &str) -> String {
    let rights: Vec<_> = rights.iter().map(Capability::to_string).collect();
    let leave =
        if rights.is_empty() { String::new() } else { format!(", with permission to {}", rights.join(" and ")) };
    format!("{what}{leave}:\n{text}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_each_word_is_one_right_and_a_path_is_a_real_one() {
        let folder = tempfile::tempdir().unwrap();
        fuzzer::text(&["network, Host: A.example,read:.,write:./,secret:KEY,mcp:a,chat:bot:1/2,persona"], |text| {
            let words = Vec::from_iter(text.split(',').map(String::from));
            let Ok(rights) = parse_rights(&words, folder.path()) else { return false };
            assert_eq!(rights.len(), words.iter().filter(|word| !word.trim().is_empty()).count());
            for right in rights {
                match right {
                    Capability::Read(path) | Capability::Write(path) => assert_eq!(path.canonicalize().unwrap(), path),
                    Capability::Chat(name) => assert_eq!(ChatName::parse(&name).unwrap().to_string(), name),
                    _ => {}
                }
            }
            true
        });
    }
}
