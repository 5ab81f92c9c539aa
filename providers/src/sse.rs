//! Server-sent events, of which the four formats need only the data.

#[derive(Default)]
pub(crate) struct Events {
    /// A line whose end has not come yet.
    partial: Vec<u8>,
    data: Vec<u8>,
    after_cr: bool,
}

impl Events {
    /// Calls `on_data` for each event that `bytes` completes.
    pub fn feed<E>(&mut self, mut bytes: &[u8], mut on_data: impl FnMut(&str) -> Result<(), E>) -> Result<(), E> {
        while let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) {
            let is_rest_of_crlf = self.after_cr && end == 0 && bytes[0] == b'\n';
            self.after_cr = bytes[end] == b'\r';
            self.partial.extend_from_slice(&bytes[..end]);
            bytes = &bytes[end + 1..];
            if let Some(value) = self.partial.strip_prefix(b"data:") {
                self.data.extend_from_slice(value);
                self.data.push(b'\n');
            } else if self.partial.is_empty() && !is_rest_of_crlf {
                let data = self.data.trim_ascii();
                if !data.is_empty() {
                    on_data(&String::from_utf8_lossy(data))?;
                }
                self.data.clear();
            }
            self.partial.clear();
        }
        self.after_cr &= bytes.is_empty();
        self.partial.extend_from_slice(bytes);
        Ok(())
    }

    /// The bytes held for an unfinished event.
    pub fn held(&self) -> usize {
        self.partial.len() + self.data.len()
    }
}
