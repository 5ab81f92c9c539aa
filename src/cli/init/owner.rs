//! Pairs the owner's account. A real daemon hands out the code, so whatever else reaches the bot meanwhile is kept.

use std::time::Duration;

use anyhow::Result;
use durable::OWNER;
use tokio_util::sync::CancellationToken;
use tools::Role;

use super::ask::Asker;
use super::bot::Bot;
use crate::cli::output::note;
use crate::config::Config;
use crate::control::Admin;
use crate::daemon::Daemon;
use crate::home::Home;
use crate::nodes::AccountStatus;
use crate::{access, nodes, queue};

/// The bot's word that the owner is paired gets this long to leave. After that it waits for the next start.
const SEND_WITHIN: Duration = Duration::from_secs(3);
const CONNECT_WITHIN: Duration = Duration::from_secs(10);

/// Whether the bot has an owner in the end.
pub async fn pair(home: &Home, config: &Config, bot: &Bot, asker: &mut Asker) -> Result<bool> {
    let admin = Admin::open(home).await?;
    let people = admin.transact(access::list_people).await?;
    let is_paired = people.iter().any(|person| person.channel == bot.account && person.role == Role::Owner);
    let has_owner = is_paired || config.channels.get(&bot.account).is_some_and(|account| !account.owners.is_empty());
    if has_owner || !asker.asks() {
        return Ok(has_owner);
    }
    let Some(lock) = home.try_lock("daemon")? else {
        if is_taken_up(&admin, bot).await? {
            return take_code(&admin, config, bot, asker).await;
        }
        note("steadyclaw is running, but has not connected this bot; `steadyclaw status` says why.");
        return Ok(false);
    };
    let closing = CancellationToken::new();
    let daemon = tokio::spawn(Daemon::start(home, config, lock, false, closing.clone()).await?.run(None));
    let paired = take_code(&admin, config, bot, asker).await;
    closing.cancel();
    daemon.await??;
    paired
}

/// Gives a running daemon the time to read the new config, and to connect.
async fn is_taken_up(admin: &Admin, bot: &Bot) -> Result<bool> {
    let is_ours = |it: &AccountStatus| it.name == bot.account && it.identity.as_ref() == Some(&bot.name);
    let connected = async {
        while !admin.transact(nodes::accounts).await?.iter().any(is_ours) {
            crate::clock::sleep(100).await;
        }
        Ok(true)
    };
    tokio::time::timeout(CONNECT_WITHIN, connected).await.unwrap_or(Ok(false))
}

async fn take_code(admin: &Admin, config: &Config, bot: &Bot, asker: &mut Asker) -> Result<bool> {
    note(format_args!("{} and send any message. The bot answers with a code.", bot.first_chat));
    while let Some(answer) = asker.text("The code, or Enter to pair later").await? {
        // The bot shows a whole command to copy, which ends in the code, and says to add a flag to it.
        let code = answer.split_whitespace().rfind(|word| !word.ends_with("owner")).unwrap_or(&answer);
        let (account, code) = (bot.account.clone(), code.to_owned());
        let access = config.channels.get(&account).cloned().unwrap_or_default();
        // Whoever sets the bot up at this terminal is its first owner, also if another id once was.
        match admin.transact(move |tx| access::pair_owner(tx, &account, &code, &access, Some(OWNER))).await {
            Ok((person, _)) => {
                note(format_args!("{} (id {}) is the owner.\n", person.name, person.id));
                tokio::time::timeout(SEND_WITHIN, all_sent(admin)).await.unwrap_or(Ok(()))?;
                return Ok(true);
            }
            Err(fault) => asker.forgive(fault)?,
        }
    }
    Ok(false)
}

async fn all_sent(admin: &Admin) -> Result<()> {
    while admin.transact(queue::queue_counts).await?.waiting_deliveries > 0 {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}
