//! `read_more`: pages through a message or an output that was too long for the prompt.

use serde::Deserialize;
use serde_json::json;
use tools::{Caller, Intent, Output, Spec};

use crate::store_tool::{Prepared, StoreTool, Work};

/// Of a page's limit, what is kept for the line that says how to go on.
const FOOTER_BYTES: usize = 100;

pub struct ReadMore(Spec);

#[derive(Deserialize)]
struct Arguments {
    name: String,
    #[serde(default)]
    offset: usize,
}

impl ReadMore {
    pub fn new() -> Self {
        let properties = json!({"name": {"type": "string"}, "offset": {"type": "integer"}});
        Self(Spec {
            name: "read_more".into(),
            description: "Read the part of a long message or output that was left out.".into(),
            parameters: json!({"type": "object", "properties": properties, "required": ["name", "offset"]}),
        })
    }
}

impl StoreTool for ReadMore {
    fn spec(&self) -> &Spec {
        &self.0
    }

    fn prepare(&self, arguments: &str, _: &Caller) -> Result<Prepared, String> {
        let Arguments { name, offset } = tools::parse_arguments(arguments)?;
        let summary = format!("Read {name} from byte {offset}");
        let intent =
            Intent { tool: self.0.name.clone(), summary, read_only: true, repeatable: true, ..Intent::default() };
        let work = Work::InStore(Box::new(move |tx, call| {
            Ok(match tx.blob(&call.session.scope, name.trim())? {
                Some((text, untrusted)) => {
                    Output { untrusted, ..Output::done(page(&text, offset, call.context.output_limit - FOOTER_BYTES)) }
                }
                None => Output::failed("No text has that name. One is kept for 30 days."),
            })
        }));
        Ok(Prepared { intent, work })
    }
}

fn page(text: &str, offset: usize, limit: usize) -> String {
    let start = text.floor_char_boundary(offset);
    let end = text.floor_char_boundary(start + limit);
    match text.len() - end {
        0 => format!("{}\n[The end.]", &text[start..]),
        left => format!("{}\n[{left} bytes more, from offset {end}]", &text[start..end]),
    }
}
