//! `pairing list|approve|revoke`

use anyhow::{Result, bail};
use serde_json::json;
use toml_edit::Key;
use tools::Role;

use super::output::{Output, listing, span};
use crate::clock;
use crate::config::Draft;
use crate::control::Admin;
use crate::home::Home;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show who is asking to be let in, and who has been
    List,
    /// Let in the person who was given a code
    Approve {
        /// Such as telegram
        channel: String,
        /// As the bot or `pairing list` shows it
        code: String,
        /// With every right: only for your own account
        #[arg(long)]
        owner: bool,
    },
    /// Take a paired person's rights away
    Revoke {
        /// Such as telegram
        channel: String,
        /// As `pairing list` shows it
        id: String,
    },
}

pub async fn run(command: Command, home: &Home, out: Output) -> Result<()> {
    let admin = Admin::visit(home).await?;
    let (requests, people) = admin.transact(|tx| Ok((tx.pairing_requests()?, tx.people()?))).await?;
    let names = requests.iter().map(|request| &request.channel).chain(people.iter().map(|person| &person.channel));
    let names: Vec<&String> = names.collect();
    let account = |typed: &str| {
        let exact = names.iter().find(|name| **name == typed);
        let alike = || names.iter().find(|name| name.eq_ignore_ascii_case(typed.trim()));
        exact.or_else(alike).map_or(typed, |name| name).to_owned()
    };
    match command {
        Command::List => {
            let now = clock::now();
            let asking = requests.iter().map(|asks| {
                [&asks.channel, &asks.code, &asks.id, &span(asks.expires_at - now), &asks.name].map(String::clone)
            });
            let paired = people
                .iter()
                .map(|person| [&person.channel, &person.id, role(person.role), &person.name].map(str::to_owned));
            let asking = listing(["CHANNEL", "CODE", "ID", "EXPIRES IN", "NAME"], asking)
                .map(|rows| format!("{rows}\nTo let someone in: steadyclaw pairing approve CHANNEL CODE"));
            let text = format!(
                "{}\n\n{}",
                asking.as_deref().unwrap_or("Nobody is asking to be let in. A stranger who writes gets a code."),
                listing(["CHANNEL", "ID", "ROLE", "NAME"], paired).as_deref().unwrap_or("Nobody is paired."),
            );
            out.result(&json!({ "requests": requests, "people": people }), text)
        }
        Command::Approve { channel, code, owner } => {
            let (channel, rights) = (account(&channel), if owner { Role::Owner } else { Role::Member });
            let person = admin.transact(move |tx| tx.approve_pairing(&channel, &code, rights)).await?;
            out.result(&person, format_args!("Paired {} (id {}) as {}.", person.name, person.id, role(person.role)))
        }
        Command::Revoke { channel, id } => {
            let (channel, id) = (account(&channel), id.trim().to_owned());
            let (account, person) = (channel.clone(), id.clone());
            let revoked = admin.transact(move |tx| tx.revoke_pairing(&account, &person)).await;
            if let Some(key) = admitting_key(home, &channel, &id)? {
                bail!("{id} keeps their rights through {key} in the config; take them out there");
            }
            revoked?;
            let result = json!({ "channel": channel, "id": id, "revoked": true });
            out.result(&result, format_args!("{id} is no longer paired on {channel}."))
        }
    }
}

/// The list in the config that lets someone in, paired or not.
fn admitting_key(home: &Home, channel: &str, id: &str) -> Result<Option<String>> {
    let draft = Draft::open(home)?;
    let keys = ["owners", "allow_from"].map(|list| format!("channels.{}.{list}", Key::new(channel)));
    Ok(keys.into_iter().find(|key| draft.list(key).iter().any(|listed| listed == id || listed == "*")))
}

fn role(role: Role) -> &'static str {
    match role {
        Role::Owner => "owner",
        Role::Member => "member",
    }
}
