//! MCP servers, and word of the settings that have no counterpart here.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use serde_json::Value;
use toml_edit::Array;

use super::files::{fields, first, is_on, items};
use super::{Import, dotted, plain_name, table};

const NO_COUNTERPART: [(&str, &str); 7] = [
    ("tools", "its tool settings are not carried; docs/tools.md has the policy here, and docs/web.md the search"),
    ("hooks", "hooks are not carried"),
    ("plugins", "OpenClaw's plugins do not run here; an MCP server or a skill may do the same"),
    ("browser", "there is no browser tool; an MCP server can supply one"),
    ("broadcast", "one agent serves a chat"),
    ("tts", "answers are not spoken"),
    ("talk", "answers are not spoken"),
];

impl Import<'_> {
    pub(super) fn carry_servers(&mut self) {
        let (config, mut keys) = (&self.from.config, HashSet::new());
        for (name, server) in fields(&config["mcp"]["servers"]) {
            let key = dotted("mcp", &plain_name(name).replace("__", "_"));
            if !keys.insert(key.clone()) {
                self.report
                    .leave(format!("MCP server {name}"), format!("another is {key}; rename it, and import again"));
            } else if self.set(&key, |import| import.server(server)) && !server["toolFilter"].is_null() {
                self.report.leave(format!("{key}'s toolFilter"), "all its tools are offered; [policy] can forbid some");
            }
        }
        for (key, why) in NO_COUNTERPART.into_iter().filter(|(key, _)| fields(&config[*key]).next().is_some()) {
            self.report.leave(key, why);
        }
    }

    fn server(&self, server: &Value) -> Result<(toml_edit::Value, String)> {
        ensure!(is_on(server), "it is switched off in OpenClaw");
        ensure!(*first([&server["transport"], &server["type"]]) != "sse", "the older HTTP+SSE transport is not spoken");
        ensure!(server["auth"] != "oauth", "its sign-in cannot be carried; add it with a token, as in docs/mcp.md");
        let text = |value: &Value| anyhow::Ok(self.from.secret(value)?.map(toml_edit::Value::from));
        let args = items(&server["args"]).iter().map(|it| Ok(self.from.secret(it)?.unwrap_or_default()));
        let args = args.collect::<Result<Array>>()?;
        let table = table([
            ("command", text(&server["command"])?),
            ("args", (!args.is_empty()).then(|| args.into())),
            ("env", self.secret_table(&server["env"])?),
            ("cwd", text(first([&server["cwd"], &server["workingDirectory"]]))?),
            ("url", text(&server["url"])?),
            ("headers", self.secret_table(&server["headers"])?),
        ]);
        let words = if table.contains_key("url") { "an address" } else { "a program" };
        Ok((table.into(), words.into()))
    }
}
