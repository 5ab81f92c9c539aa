//! Keeps our own keys and tokens out of a text.

use secrecy::{ExposeSecret, SecretString};

/// A shorter key is a placeholder, such as "ollama", and masking it would spoil ordinary words.
pub const SHORTEST_SECRET: usize = 8;
/// A line of a private key has 64 characters or more. No ordinary word has this many.
const SHORTEST_PIECE: usize = 40;

pub struct Mask(Vec<SecretString>);

impl Mask {
    pub fn new(secrets: impl IntoIterator<Item = SecretString>) -> Self {
        let mut secrets = Vec::from_iter(secrets.into_iter().filter(|it| it.expose_secret().len() >= SHORTEST_SECRET));
        // A command may print a key of several lines in part, indented, or with its lines joined.
        let pieces = secrets.iter().flat_map(|secret| secret.expose_secret().split_whitespace());
        let pieces = Vec::from_iter(pieces.filter(|piece| piece.len() >= SHORTEST_PIECE).map(SecretString::from));
        secrets.extend(pieces);
        // The longest first, or a key that is a part of another would leave the rest of that one showing.
        secrets.sort_by(|a, b| {
            let (a, b) = (a.expose_secret(), b.expose_secret());
            (b.len(), b).cmp(&(a.len(), a))
        });
        secrets.dedup_by(|a, b| a.expose_secret() == b.expose_secret());
        Self(secrets)
    }

    pub fn take_over(&mut self, former: &Self) {
        *self = Self::new(self.0.iter().chain(&former.0).cloned());
    }

    pub fn apply(&self, mut text: String) -> String {
        for secret in self.0.iter().map(ExposeSecret::expose_secret) {
            if text.contains(secret) {
                text = text.replace(secret, "[secret]");
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_begins_with_another_is_masked_whole() {
        let mask = Mask::new(["sk-12345", "sk-12345-and-more", "ollama"].map(Into::into));
        assert_eq!(mask.apply("sk-12345-and-more for ollama".into()), "[secret] for ollama");
    }

    #[test]
    fn a_key_of_several_lines_is_masked_with_its_lines_joined() {
        let key = format!("BEGIN\n{}\n{}\nEND", "a".repeat(64), "b".repeat(64));
        let mask = Mask::new([SecretString::from(key.as_str())]);
        assert_eq!(mask.apply(key.replace('\n', " ")), "BEGIN [secret] [secret] END");
        assert_eq!(mask.apply(key), "[secret]");
    }
}
