//! The file tools. [`scoped_path`] confines them to the caller's scope.

mod change;
mod export;
mod import;
mod read;
mod scoped_path;
mod search;
#[cfg(test)]
mod tests;
pub(crate) mod untrusted;

use std::io;
use std::sync::Arc;

use serde_json::Value;

pub use self::export::Export;
pub use self::import::{Import, MAX_RECEIVED_BYTES};
use crate::{Action, Caller, Intent, Output, Spec, Tool};

/// Larger files cannot be written, edited or searched. A file of any size can be read in pages.
const MAX_FILE_BYTES: usize = 16 << 20;

const BOM: char = '\u{feff}';

/// `read_file`, `write_file`, `edit_file` and `search_files`.
pub fn file_tools() -> Vec<Arc<dyn Tool>> {
    vec![read::tool(), change::write_tool(), change::edit_tool(), search::tool()]
}

type Prepare = fn(&str, &Caller) -> Result<Action, String>;

struct FileTool {
    spec: Spec,
    prepare: Prepare,
}

impl Tool for FileTool {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn prepare(&self, arguments: &str, caller: &Caller) -> Result<Action, String> {
        let mut action = (self.prepare)(arguments, caller)?;
        action.intent.tool.clone_from(&self.spec.name);
        Ok(action)
    }
}

fn file_tool(name: &str, description: &str, parameters: Value, prepare: Prepare) -> Arc<dyn Tool> {
    Arc::new(FileTool { spec: Spec { name: name.into(), description: description.into(), parameters }, prepare })
}

/// Builds an action that runs `work` on a blocking thread. `attempt` completes the error "Could not ...".
fn file_action(intent: Intent, attempt: String, work: impl FnOnce() -> io::Result<Output> + Send + 'static) -> Action {
    let run = async move {
        match blocking(work).await {
            Ok(output) => output,
            Err(error) => Output::failed(format!("Could not {attempt}: {error}.")),
        }
    };
    Action { intent, run: Box::pin(run) }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|panic| Err(panic.into()))
}

fn read_only_intent(summary: String) -> Intent {
    Intent { summary, read_only: true, repeatable: true, ..Intent::default() }
}

fn ensure_text(bytes: &[u8]) -> io::Result<()> {
    if crate::encoding::is_binary(bytes) || bytes.starts_with(b"%PDF-") {
        return Err(io::Error::other("it is a binary file, not text"));
    }
    Ok(())
}

fn too_large() -> io::Error {
    io::Error::other(format!("the limit for a file is {} MiB", MAX_FILE_BYTES >> 20))
}
