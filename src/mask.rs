//! Keeps our own keys and tokens out of a text.

use secrecy::{ExposeSecret, SecretString};

/// A shorter key is a placeholder, such as "ollama", and masking it would spoil ordinary words.
pub const SHORTEST_SECRET: usize = 8;

pub struct Mask(Vec<SecretString>);

impl Mask {
    pub fn new(secrets: impl IntoIterator<Item = SecretString>) -> Self {
        let mut secrets = Vec::from_iter(secrets.into_iter().filter(|it| it.expose_secret().len() >= SHORTEST_SECRET));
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
}
