//! `grants`: what lasting approvals have allowed.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::output::{Output, listing};
use crate::approvals;
use crate::approvals::GrantEntry;
use crate::control::Admin;
use crate::home::Home;
use crate::quoting::visible;

#[derive(Default, Subcommand)]
pub enum Command {
    /// Show every grant
    #[default]
    List,
    /// Take a grant back, so that the next call asks again
    Revoke {
        /// As `grants list` shows it
        id: i64,
    },
}

pub async fn run(command: Command, home: &Home, out: Output) -> Result<()> {
    let admin = Admin::visit(home).await?;
    match command {
        Command::List => {
            let grants = admin.transact(approvals::list_grants).await?;
            let text = listing(["ID", "SCOPE", "HELD BY", "MAY"], grants.iter().map(row));
            out.result(&grants, text.as_deref().unwrap_or("There are no grants."))
        }
        Command::Revoke { id } => {
            admin.transact(move |tx| approvals::revoke_grant(tx, id)).await?;
            out.result(&json!({"revoked": id}), "Revoked.")
        }
    }
}

fn row(GrantEntry { id, scope, chat, skill, person, capability, .. }: &GrantEntry) -> [String; 4] {
    let holder = match (chat, skill) {
        (Some(chat), _) if let Some(task) = chat.task() => format!("task {task}"),
        (Some(chat), _) => format!("the chat {chat}"),
        (_, Some(skill)) => format!("the skill {skill}"),
        _ => "every chat".into(),
    };
    let whose = person.iter().filter(|person| *person != scope).map(|person| format!(", for {person}"));
    let holder = holder + &whose.collect::<String>();
    [id.to_string(), scope.clone(), visible(&holder), visible(&capability.to_string())]
}
