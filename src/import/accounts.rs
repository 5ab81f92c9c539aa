//! Bots, the people who may speak to them, and whose scope a chat is here.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use channels::ChannelConfig;
use durable::{OWNER, Sender};
use serde_json::Value;
use tools::Role;

use super::access::{Access, EVERYONE, Rules};
use super::files::{fields, is_on, overlay, word};
use super::install::literal;
use super::route::{DEFAULT_ACCOUNT, PLATFORMS, Route};
use super::{Import, database as openclaw, dotted, files, plain_name, table};
use crate::access;
use crate::access::{Owners, Person};
use crate::config::filled_in;

/// Keys of `channels` that are no channel.
const NOT_CHANNELS: [&str; 2] = ["defaults", "modelByChannel"];

/// One of OpenClaw's accounts, on any channel.
pub struct Account {
    pub channel: String,
    pub id: String,
    /// Whether a route that names no account means this one.
    is_usual: bool,
    table: Value,
    pub access: Access,
    /// Its table in config.toml, if it has one.
    pub name: Option<String>,
    /// The first owner's ids: here if it has a table, and else in OpenClaw.
    pub owners: Vec<String>,
    /// The other owners' ids, each with who they are.
    further_owners: BTreeMap<String, String>,
    /// Who may speak here, the paired included.
    lists: ChannelConfig,
}

pub struct Directory {
    pub accounts: Vec<Account>,
    /// Whether nobody but the owner could ever write in private.
    pub is_solitary: bool,
}

impl Directory {
    pub fn account(&self, Route { channel, account, .. }: &Route) -> Option<&Account> {
        let is_meant = |it: &&Account| if account.is_empty() { it.is_usual } else { it.id == *account };
        self.accounts.iter().filter(|it| it.channel == *channel).find(is_meant)
    }

    pub fn advice_on_owners(&self) -> impl Iterator<Item = String> {
        self.accounts.iter().filter(|account| account.lists.owners.is_empty()).filter_map(|account| {
            let name = account.name.as_ref()?;
            let known = Vec::from_iter(account.lists.allow_from.iter().filter(|id| *id != EVERYONE).take(5).cloned());
            let known = if known.is_empty() { String::new() } else { format!(" (is it {}?)", known.join(" or ")) };
            Some(format!(
                "{name} has no owner. Name your id{known} with `steadyclaw config set channels.{name}.owners ID`, and \
                 import again for your conversations and jobs. The bot shows your id on /whoami, or gives you a code \
                 for `steadyclaw pairing approve {name} CODE --owner`."
            ))
        })
    }

    /// OpenClaw's limits on where a person is answered have no counterpart here.
    pub fn advice_on_groups(&self) -> Option<String> {
        let names = Vec::from_iter(self.accounts.iter().filter_map(|account| account.name.as_deref())).join(", ");
        (!names.is_empty()).then(|| {
            format!(
                "On {names}, you and the members are answered in any group that the bot is in, even one that \
                 OpenClaw's rules shut out. Take the bot out of each group in which it should be silent."
            )
        })
    }
}

impl Account {
    /// Who a person is here, whether or not they may speak. On a channel that we lack, only the owner is anyone.
    pub fn sender(&self, id: &str) -> Option<Sender> {
        if self.owners.iter().any(|owner| owner == id) {
            return Some(Sender::owner());
        }
        if let Some(person) = self.further_owners.get(id) {
            return Some(Sender { person: person.clone(), role: Role::Owner });
        }
        self.name.as_ref().map(|name| crate::access::member(name, id))
    }

    /// Whether a later run may bring it, as when its token's variable has been set.
    pub fn is_awaited(&self) -> bool {
        self.name.is_none() && PLATFORMS.contains(&self.channel.as_str()) && is_on(&self.table)
    }

    pub fn admits(&self, id: &str) -> bool {
        self.lists.list_admitting(id).is_some()
    }

    /// `chat` is the group's first id.
    pub fn group_scope(&self, chat: &str) -> Option<String> {
        self.name.as_ref().map(|name| format!("group:{name}:{chat}"))
    }
}

impl Import<'_> {
    pub(super) async fn carry_accounts(&mut self) -> Result<Directory> {
        let mut accounts = self.read_accounts();
        let is_known = self.from.is_whole && accounts.iter().all(|account| !account.access.has_others);
        self.find_owners(&mut accounts, is_known);
        let paired = self.look_up(access::list_people).await?;
        for account in &mut accounts {
            let what = format!("{} account {}", account.channel, account.id);
            let carried = self.carry_account(account, &paired);
            self.report.attempt(what, carried);
            self.tell_owners_apart(account).await?;
        }
        let has_only_owners = |account: &Account| account.access.people.iter().all(|id| account.owners.contains(id));
        Ok(Directory { is_solitary: is_known && accounts.iter().all(has_only_owners), accounts })
    }

    /// The store knows which owner came first, and must record it before anything is put in their scopes.
    async fn tell_owners_apart(&self, account: &mut Account) -> Result<()> {
        let Some(name) = account.name.clone() else { return Ok(()) };
        let (access, is_writing) = (self.config.access(&name)?, self.writer().is_some());
        let configured = Owners::configured(&name, &access);
        let stored = self.look_up(move |tx| {
            if is_writing {
                access::record_new_owners(tx, &name, &access)?;
            }
            access::load_owners(tx, &name, &access).map(Some)
        });
        let (first, further): (BTreeMap<_, _>, _) =
            stored.await?.unwrap_or(configured).people().partition(|(_, person)| person == OWNER);
        (account.owners, account.further_owners) = (first.into_keys().collect(), further);
        Ok(())
    }

    fn read_accounts(&mut self) -> Vec<Account> {
        let (from, mut accounts) = (self.from, Vec::new());
        let stored = from.list(openclaw::PAIRED, &mut self.report);
        for (channel, root) in fields(&from.config["channels"]).filter(|(it, _)| !NOT_CHANNELS.contains(&it.as_str())) {
            let mut named = Vec::from_iter(fields(&root["accounts"]).map(|(id, own)| (id.to_lowercase(), own)));
            let has_own_bot = credentials(channel).iter().any(|(_, key, _)| !root[*key].is_null());
            if named.is_empty() || (has_own_bot && named.iter().all(|(id, _)| id != DEFAULT_ACCOUNT)) {
                named.insert(0, (DEFAULT_ACCOUNT.into(), root));
            }
            let usual = [word(&root["defaultAccount"]).map(|id| id.to_lowercase()), Some(DEFAULT_ACCOUNT.into())];
            let usual = usual.into_iter().flatten().find(|usual| named.iter().any(|(id, _)| id == usual));
            for (place, (id, own)) in named.into_iter().enumerate() {
                let is_stored = |[key, account, _]: &&[String; 3]| key == channel && *account == id;
                let mut paired = Vec::from_iter(stored.iter().filter(is_stored).map(|[.., entry]| entry.clone()));
                let mut is_damaged = from.is_state_damaged();
                let stems = [Some(format!("{channel}-{id}")), (id == DEFAULT_ACCOUNT).then(|| channel.clone())];
                for stem in stems.into_iter().flatten() {
                    let file = from.root.join(format!("credentials/{stem}-allowFrom.json"));
                    let listed = self.report.attempt(from.shown(&file), files::json(&file));
                    is_damaged |= listed.is_none();
                    paired.extend(from.texts(&listed.unwrap_or_default()["allowFrom"]));
                }
                let mut table = overlay(root, own);
                table["enabled"] = (is_on(root) && is_on(own)).into();
                // The older spelling in an account outranks the newer in its channel.
                for (older, newer) in [("policy", "dmPolicy"), ("allowFrom", "allowFrom")] {
                    table[newer] = files::first([&own[newer], &own["dm"][older], &table[newer]]).clone();
                }
                let mut access = Rules { from, channel, table: &table }.access(&paired);
                access.has_others |= is_damaged;
                let is_usual = usual.as_ref().map_or(place == 0, |usual| *usual == id);
                let (channel, (name, owners, further_owners, lists)) = (channel.clone(), Default::default());
                accounts.push(Account { channel, id, is_usual, table, access, name, owners, further_owners, lists });
            }
        }
        accounts
    }

    /// An owner here has a shell on this machine, so a second id on one channel, which is surely someone else's, is not
    /// made one unasked. Where OpenClaw names none, and only one person could speak to it at all, it is that person's.
    /// `is_known`: whether the accounts list everyone who could.
    fn find_owners(&self, accounts: &mut [Account], is_known: bool) {
        let (from, named) = (self.from, &self.from.config["commands"]["ownerAllowFrom"]);
        let everyone = accounts.iter().flat_map(|it| it.access.people.iter().map(|id| format!("{}:{id}", it.channel)));
        let mut everyone = Vec::from_iter(everyone);
        everyone.dedup();
        let is_implied = is_known && everyone.len() == 1 && from.texts(named).iter().all(|it| it == EVERYONE);
        for Account { channel, table, access, owners, .. } in accounts {
            let rules = Rules { from, channel, table };
            let entries = if is_implied { everyone.clone() } else { rules.entries(named) };
            let mut ids = entries.iter().filter_map(|entry| rules.person(entry));
            let Some(owner) = ids.next() else { continue };
            let others = ids.filter(|id| *id != owner);
            access.lost.extend(others.map(|id| {
                format!("{id} is no owner here; add them to `owners` for every right, with a memory of their own")
            }));
            let could_speak =
                access.people.iter().chain(&access.group_senders).any(|id| *id == owner || id == EVERYONE);
            owners.extend(could_speak.then_some(owner));
        }
    }

    fn carry_account(&mut self, account: &mut Account, paired: &[Person]) -> Result<()> {
        ensure!(PLATFORMS.contains(&account.channel.as_str()), "steadyclaw has no such channel");
        ensure!(is_on(&account.table), "it is switched off in OpenClaw");
        let (mut table, identity) = self.bot(account)?;
        let name = self.name_for(account, &identity)?;
        let key = dotted("channels", &name);
        if table.get("kind").and_then(|kind| kind.as_str()) == Some(&name) {
            table.remove("kind");
        }
        if self.set(&key, |_| Ok((table.into(), format!("a {} bot", account.channel)))) {
            self.note(self.bot_entry(account, &name), 0);
        }
        if !self.config.has(&key) {
            return Ok(());
        }
        let Access { people, open_groups, lost, .. } = &account.access;
        lost.iter().for_each(|why| self.report.leave(&key, why));
        let members = Vec::from_iter(people.iter().filter(|id| !account.owners.contains(id)).cloned());
        for (list, ids) in [("owners", &account.owners), ("allow_from", &members), ("groups", open_groups)] {
            self.extend_list(&format!("{key}.{list}"), ids)?;
        }
        let with_role = |role| {
            paired.iter().filter(|it| it.channel == name).filter(move |it| it.role == role).map(|it| it.id.clone())
        };
        account.lists = self.config.access(&name)?;
        account.lists.owners.extend(with_role(Role::Owner));
        account.lists.allow_from.extend(with_role(Role::Member));
        account.name = Some(name);
        Ok(())
    }

    /// Its table without the lists, and the credential that tells it from other bots.
    fn bot(&mut self, Account { channel, id, table: theirs, access, .. }: &Account) -> Result<(Bot, Identity)> {
        let domain = self.from.text(&theirs["domain"]).unwrap_or_default();
        let kind = if channel == "feishu" && domain.contains("lark") { "lark" } else { channel };
        let mut bot = table([("kind", Some(kind.into()))]);
        let mut identity = None;
        for (ours, key, variable) in credentials(channel) {
            let in_file = self.from.path(&theirs["tokenFile"]).map(|file| files::text(&file)).transpose();
            let in_file = in_file.context("cannot read its tokenFile")?.flatten().map(|token| literal(&token));
            let found = in_file.or(self.secret(&theirs[*key])?);
            let found = found.or_else(|| self.from.variable(variable).filter(|_| id == DEFAULT_ACCOUNT));
            let found = found.with_context(|| format!("it has no {key}; `steadyclaw init {kind}` asks for it"))?;
            identity.get_or_insert((*ours, filled_in(&found).map_err(anyhow::Error::msg)?));
            self.secrets.push(found.clone());
            bot.insert(*ours, found.into());
        }
        let api_url = self.from.secret(&theirs["apiRoot"])?.or(domain.contains("://").then_some(domain.clone()));
        bot.extend(table([
            ("api_url", api_url.map(Into::into)),
            ("proxy", self.from.secret(&theirs["proxy"])?.map(Into::into)),
            ("require_mention", (!access.require_mention).then_some(false.into())),
        ]));
        Ok((bot, identity.unwrap_or_default()))
    }

    /// The table that holds this bot already, or else a free name. Its people must never be let in to another bot.
    fn name_for(&self, account: &Account, (field, identity): &Identity) -> Result<String> {
        let usual = match account.id.as_str() {
            DEFAULT_ACCOUNT => account.channel.clone(),
            id => plain_name(&format!("{}-{id}", account.channel)),
        };
        let names = || (1..100).map(|number| if number == 1 { usual.clone() } else { format!("{usual}-{number}") });
        let held =
            |name: &str| self.config.text(&format!("{}.{field}", dotted("channels", name))).map(|it| filled_in(&it));
        let tables = self.config.names("channels");
        let same = tables.iter().find(|name| held(name).is_some_and(|it| it.as_ref() == Ok(identity))).cloned();
        if let Some(name) = same.or_else(|| names().find(|it| self.ledger.contains_key(&self.bot_entry(account, it)))) {
            return Ok(name);
        }
        if let Some(Err(why)) = held(&usual) {
            anyhow::bail!("[channels.{usual}] may be the same bot, but {why}; set it, and import again");
        }
        let is_free =
            |name: &String| !tables.contains(name) && !self.ledger.contains_key(&format!("config:channels.{name}"));
        names().find(is_free).context("no name is free for it")
    }

    /// Says in the ledger that this account became the table `name`, whose token may have been changed since.
    fn bot_entry(&self, Account { channel, id, .. }: &Account, name: &str) -> String {
        format!("bot:{}:{channel}:{id}:{name}", self.from.root.display())
    }
}

type Bot = toml_edit::InlineTable;
/// A key of a bot's table, and its value.
type Identity = (&'static str, String);

/// Each as our key, OpenClaw's, and the variable that its default account falls back on.
fn credentials(channel: &str) -> &'static [(&'static str, &'static str, &'static str)] {
    match channel {
        "telegram" => &[("token", "botToken", "TELEGRAM_BOT_TOKEN")],
        "discord" => &[("token", "token", "DISCORD_BOT_TOKEN")],
        "slack" => &[("token", "botToken", "SLACK_BOT_TOKEN"), ("app_token", "appToken", "SLACK_APP_TOKEN")],
        "feishu" => &[("app_id", "appId", "FEISHU_APP_ID"), ("app_secret", "appSecret", "FEISHU_APP_SECRET")],
        _ => &[],
    }
}
