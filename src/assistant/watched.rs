//! The answer to a request to the API, while it is being written. This is only a view: the store has the answer.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use channels::Draft;
use durable::sync::locked;
use tokio::sync::watch;

#[derive(Debug, Default)]
pub struct Writing {
    /// Of the step that writes it.
    pub version: i64,
    pub text: String,
}

/// By request, with how many hold each.
type Entries = HashMap<i64, (usize, watch::Sender<Writing>)>;

/// It has an entry only while a step writes or a client reads.
#[derive(Clone, Default)]
pub struct Watched(Arc<Mutex<Entries>>);

pub struct Watch {
    all: Watched,
    request: i64,
    pub writing: watch::Sender<Writing>,
}

impl Watched {
    pub fn watch(&self, request: i64) -> Watch {
        let mut all = locked(&self.0);
        let (holders, writing) = all.entry(request).or_default();
        *holders += 1;
        Watch { all: self.clone(), request, writing: writing.clone() }
    }
}

impl Watch {
    pub(super) fn write(&self, version: i64, change: Draft) {
        self.writing.send_modify(|writing| {
            if writing.version != version || matches!(change, Draft::Clear) {
                *writing = Writing { version, text: String::new() };
            }
            if let Draft::Append(text) = change {
                writing.text.push_str(text);
            }
        });
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut all = locked(&self.all.0);
        if let Some((holders, _)) = all.get_mut(&self.request) {
            *holders -= 1;
            if *holders == 0 {
                all.remove(&self.request);
            }
        }
    }
}
