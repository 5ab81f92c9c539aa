//! What the engine needs of the app as a channel: a place for drafts, and the files that were uploaded.
//! Finished messages do not come this way; see `web_chat.rs`.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;

use async_trait::async_trait;
use channels::{Address, Channel, Chunk, Draft, Error, Files, Outgoing, Sink};
use tokio::sync::watch;

use crate::assistant::Node;
use crate::chat_name::BROWSER;
use crate::stored_files::StoredFiles;

/// What is written beyond this shows when the answer is whole.
const MAX_DRAFT_BYTES: usize = 256 << 10;

/// By chat, the answers that are being written on this node.
pub type Drafts = watch::Receiver<HashMap<String, String>>;

struct Browser {
    files: StoredFiles,
    drafts: watch::Sender<HashMap<String, String>>,
}

pub fn attach(node: &Node) -> Drafts {
    let (drafts, watched) = watch::channel(HashMap::new());
    node.engine().attach(BROWSER, Some(Arc::new(Browser { files: StoredFiles(node.store.clone()), drafts })));
    watched
}

#[async_trait]
impl Channel for Browser {
    async fn listen(&self, _cursor: Option<String>, _sink: &dyn Sink) -> Result<Infallible, Error> {
        pending().await
    }

    async fn identify(&self) -> Result<String, Error> {
        Ok(BROWSER.into())
    }

    fn render(&self, _markdown: &str) -> Vec<Chunk> {
        Vec::new()
    }

    async fn send(&self, _message: &Outgoing<'_>) -> Result<Option<String>, Error> {
        Err(Error::Refused("the web app's messages are posted in the store".into()))
    }

    fn draft(&self, to: &Address, change: Draft<'_>) {
        self.drafts.send_modify(|drafts| {
            let draft = drafts.entry(to.chat.clone()).or_default();
            match change {
                Draft::Append(text) if draft.len() < MAX_DRAFT_BYTES => draft.push_str(text),
                Draft::Append(_) => {}
                Draft::Clear => draft.clear(),
            }
        });
    }

    fn end_draft(&self, to: &Address) {
        self.drafts.send_if_modified(|drafts| drafts.remove(&to.chat).is_some());
    }

    fn files(&self) -> Option<&dyn Files> {
        Some(&self.files)
    }
}
