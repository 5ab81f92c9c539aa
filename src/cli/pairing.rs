//! `pairing list|approve|first|revoke`

use anyhow::{Result, bail};
use durable::OWNER;
use serde_json::json;
use toml_edit::Key;
use tools::Role;

use super::output::{Output, listing, span};
use crate::config::Draft;
use crate::control::Admin;
use crate::home::Home;
use crate::{access, clock};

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
        /// With every right. Each owner of an account after the first has a memory of their own
        #[arg(long)]
        owner: bool,
        /// As another account of the owner with this id, with the same memory
        #[arg(long, value_name = "ID")]
        same_as: Option<String>,
    },
    /// Make an owner the first of their account, who shares the terminal's memory, files and notices
    First {
        /// Such as telegram
        channel: String,
        /// As /whoami shows it
        id: String,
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
    let (requests, people) = admin.transact(|tx| Ok((access::pairing_requests(tx)?, access::list_people(tx)?))).await?;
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
        Command::Approve { channel, code, owner: false, same_as: None } => {
            let channel = account(&channel);
            let person = admin.transact(move |tx| access::pair_member(tx, &channel, &code)).await?;
            out.result(&person, format_args!("Paired {} (id {}) as member.", person.name, person.id))
        }
        Command::Approve { channel, code, same_as, .. } => {
            let channel = account(&channel);
            let (access, is_said) = (Draft::open(home)?.access(&channel)?, same_as.is_some());
            let paired = admin.transact(move |tx| {
                access::pair_owner(tx, &channel, &code, &access, same_as.as_deref().map(str::trim))
            });
            let (person, scope) = paired.await?;
            let mut text = format!("Paired {} (id {}) as owner.", person.name, person.id);
            if scope != OWNER && !is_said {
                text += &format!(
                    "\nThey have a memory and files of their own. If this account is yours too, list both of your ids in \
                     channels.{}.same_person.",
                    Key::new(&person.channel)
                );
            }
            out.result(&person, text)
        }
        Command::First { channel, id } => {
            let (channel, id) = (account(&channel), id.trim().to_owned());
            let (access, result) = (Draft::open(home)?.access(&channel)?, json!({ "channel": channel, "first": id }));
            let text = format!("{id} is the first owner on {channel}, with the terminal's memory, files and notices.");
            admin.transact(move |tx| access::make_first_owner(tx, &channel, &id, &access)).await?;
            out.result(&result, text)
        }
        Command::Revoke { channel, id } => {
            let (channel, id) = (account(&channel), id.trim().to_owned());
            let (account, person) = (channel.clone(), id.clone());
            let revoked = admin.transact(move |tx| access::revoke_pairing(tx, &account, &person)).await;
            if let Some(list) = Draft::open(home)?.access(&channel)?.list_admitting(&id) {
                let key = format!("channels.{}.{list}", Key::new(&channel));
                bail!("{id} keeps their rights through {key} in the config; take them out there");
            }
            revoked?;
            let result = json!({ "channel": channel, "id": id, "revoked": true });
            out.result(&result, format_args!("{id} is no longer paired on {channel}."))
        }
    }
}

fn role(role: Role) -> &'static str {
    match role {
        Role::Owner => "owner",
        Role::Member => "member",
    }
}
