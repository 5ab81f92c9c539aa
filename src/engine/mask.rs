//! Keeps our own keys and tokens out of a text.

use secrecy::{ExposeSecret, SecretString};

/// A shorter key is a placeholder, such as "ollama", and masking it would spoil ordinary words.
const SHORTEST_SECRET: usize = 8;

pub struct Mask(Vec<SecretString>);

impl Mask {
    pub fn new(secrets: impl IntoIterator<Item = SecretString>) -> Self {
        Self(secrets.into_iter().filter(|secret| secret.expose_secret().len() >= SHORTEST_SECRET).collect())
    }

    pub fn take_over(&mut self, former: &Self) {
        self.0.extend(former.0.iter().cloned());
        // Backwards, so that a key comes before any that is its beginning.
        self.0.sort_by(|a, b| b.expose_secret().cmp(a.expose_secret()));
        self.0.dedup_by(|a, b| a.expose_secret() == b.expose_secret());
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
