//! Keeps our own keys and tokens out of a text.

use secrecy::{ExposeSecret, SecretString};

/// A shorter key is a placeholder, such as "ollama", and masking it would spoil ordinary words.
const SHORTEST_SECRET: usize = 8;

pub struct Mask(Vec<SecretString>);

impl Mask {
    pub fn new(secrets: impl IntoIterator<Item = SecretString>) -> Self {
        Self(secrets.into_iter().filter(|secret| secret.expose_secret().len() >= SHORTEST_SECRET).collect())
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
