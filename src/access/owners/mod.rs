//! Which person each id with an owner's rights is.
//!
//! The first such id of an account is [`OWNER`], and each further one is a person of their own. The store remembers who
//! came first, so that no later edit of the config hands one person's memory to another.

mod moving;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use channels::ChannelConfig;
use durable::{OWNER, Sender, SessionKind, Tx, row};
use tools::Role;

use super::people;
use super::people::Person;
use super::scopes::own_scope;
use crate::chat_name::kind_of_account;
use crate::conversations;

row! {
    #[derive(Clone, Debug, Default, PartialEq)]
    struct OwnerId {
        id: String,
        is_first: bool,
        same_as: Option<String>,
        has_written: bool,
        /// `None` while it has no rights, or has yet to be recorded.
        person: Option<String>,
    }
}

/// One account's owners, present and former.
#[derive(Debug, Default)]
pub struct Owners {
    account: String,
    known: Vec<OwnerId>,
    /// The ids that have the rights now.
    present: Vec<String>,
    same_person: Vec<String>,
}

impl Owners {
    /// The owners according to the config alone.
    pub fn configured(account: &str, access: &ChannelConfig) -> Self {
        Self::new(account, access, Vec::new(), Vec::new())
    }

    fn new(account: &str, access: &ChannelConfig, mut known: Vec<OwnerId>, paired: Vec<String>) -> Self {
        let present = [access.owners.clone(), paired].concat();
        for id in &present {
            if known.iter().all(|it| it.id != *id) {
                let is_first = known.iter().all(|it| !it.is_first);
                known.push(OwnerId { id: id.clone(), is_first, ..OwnerId::default() });
            }
        }
        Self { account: account.into(), known, present, same_person: access.same_person.clone() }
    }

    /// Each id that has the rights now, with who it is.
    pub fn people(&self) -> impl Iterator<Item = (String, String)> {
        self.known.iter().filter(|it| self.present.contains(&it.id)).map(|it| (it.id.clone(), self.person_of(it)))
    }

    fn first(&self) -> Option<&String> {
        self.known.iter().find(|it| it.is_first).map(|it| &it.id)
    }

    fn find(&self, id: &str) -> Result<&OwnerId> {
        self.known.iter().find(|it| it.id == id).with_context(|| self.not_an_owner(id))
    }

    fn not_an_owner(&self, id: &str) -> String {
        let ids = Vec::from_iter(self.people().map(|(id, _)| id));
        format!("{id} is no owner on {}; its owners are [{}]", self.account, ids.join(", "))
    }

    fn person_of(&self, owner: &OwnerId) -> String {
        let id = owner.same_as.as_ref().unwrap_or(&owner.id);
        let ids = if self.same_person.contains(id) { &self.same_person[..] } else { std::slice::from_ref(id) };
        let is_first = owner.is_first || self.first().is_some_and(|first| ids.contains(first));
        if is_first { OWNER.into() } else { own_scope(&self.account, &ids[0]) }
    }
}

/// Records that an id with an owner's rights has written, and returns who it is.
pub fn owner_writes(tx: &mut Tx, account: &str, id: &str, access: &ChannelConfig) -> Result<Sender> {
    if matches!(kind_of_account(account), SessionKind::Terminal | SessionKind::Hosted) {
        return Ok(Sender::owner());
    }
    let find = "SELECT person FROM owners WHERE account = ?1 AND id = ?2 AND has_written = 1 AND person IS NOT NULL";
    if let Some(person) = tx.maybe(find, &[&account, &id])? {
        return Ok(Sender { person, role: Role::Owner });
    }
    record_new_owners(tx, account, access)?;
    let note = "UPDATE owners SET has_written = 1 WHERE account = ?1 AND id = ?2 RETURNING person";
    Ok(Sender { person: tx.one(note, &[&account, &id])?, role: Role::Owner })
}

/// The rights that a person has now, for work that no message of theirs has started.
pub fn role_of_person(tx: &mut Tx, person: &str) -> Result<Role> {
    let find = "SELECT EXISTS (SELECT 1 FROM owners WHERE person = ?1)";
    Ok(if person == OWNER || tx.one(find, &[&person])? { Role::Owner } else { Role::Member })
}

/// Loads the recorded owners, and adds the new ones as they would be recorded. It changes nothing.
pub fn load_owners(tx: &mut Tx, account: &str, access: &ChannelConfig) -> Result<Owners> {
    // A damaged flag follows the scope that the owner has, so that nobody gains or loses one by it.
    let known = "SELECT id, is_first = 1 OR (is_first NOT IN (0, 1) AND COALESCE(person, '') = 'owner'), same_as,
                    has_written <> 0, person FROM owners WHERE account = ?1 ORDER BY id";
    let mut known: Vec<OwnerId> = tx.all(known, &[&account])?;
    let paired = "SELECT id FROM people WHERE account = ?1 AND role = ?2 ORDER BY at, id";
    let paired: Vec<String> = tx.all(paired, &[&account, &Role::Owner])?;
    let mut writers = Vec::new();
    // An earlier version kept no record, so its chats say who came first: of the first listed and the first paired
    // id, the one that wrote first. If no present owner has written, it is whoever did.
    if known.is_empty() {
        let oldest_first = "SELECT peer FROM sessions WHERE scope = 'owner' AND account = ?1 AND peer IS NOT NULL
                            GROUP BY peer ORDER BY MIN(id)";
        writers = tx.all::<String>(oldest_first, &[&account])?;
        let candidates = [access.owners.first(), paired.iter().find(|id| !access.owners.contains(id))];
        let first = match writers.iter().any(|id| access.owners.contains(id) || paired.contains(id)) {
            true => writers.iter().find(|id| candidates.contains(&Some(id))),
            false => writers.first(),
        };
        known.extend(first.map(|id| OwnerId { id: id.clone(), is_first: true, ..OwnerId::default() }));
    }
    let mut owners = Owners::new(account, access, known, paired);
    owners.known.iter_mut().for_each(|it| it.has_written |= writers.contains(&it.id));
    Ok(owners)
}

/// Changes nothing for those who are owners already, so `access` may be a command's partial view of the config.
pub fn record_new_owners(tx: &mut Tx, account: &str, access: &ChannelConfig) -> Result<()> {
    lock_owners(tx, account)?;
    let owners = load_owners(tx, account, access)?;
    store_owners(tx, &owners, |owner| owner.person.is_none())
}

/// Brings the record, and the chats, in line with the config and the pairings.
pub fn review_owners(tx: &mut Tx, account: &str, access: &ChannelConfig) -> Result<()> {
    lock_owners(tx, account)?;
    let Owners { known, present, .. } = load_owners(tx, account, access)?;
    for former in known.iter().filter(|it| !present.contains(&it.id)) {
        retire_owner(tx, account, &former.id)?;
    }
    let owners = load_owners(tx, account, access)?;
    store_owners(tx, &owners, |_| true)?;
    people::withdraw_former_owners(tx, account, &present)
}

/// Takes an id's rights away. One that has never written, such as a mistyped one, leaves its place free.
pub fn retire_owner(tx: &mut Tx, account: &str, id: &str) -> Result<()> {
    tx.execute("DELETE FROM owners WHERE account = ?1 AND id = ?2 AND has_written = 0", &[&account, &id])?;
    let find = "SELECT person FROM owners WHERE account = ?1 AND id = ?2 AND person IS NOT NULL";
    let Some::<String>(person) = tx.maybe(find, &[&account, &id])? else { return Ok(()) };
    tx.execute("UPDATE owners SET person = NULL, same_as = NULL WHERE account = ?1 AND id = ?2", &[&account, &id])?;
    people::withdraw(tx, account, id, &person)
}

/// Lets in whoever was given `code` as an owner, and returns their scope too. `same_as` is the id of an owner who is
/// the same person, or [`OWNER`] for whoever is the first.
pub fn pair_owner(
    tx: &mut Tx,
    account: &str,
    code: &str,
    access: &ChannelConfig,
    same_as: Option<&str>,
) -> Result<(Person, String)> {
    record_new_owners(tx, account, access)?;
    let owners = load_owners(tx, account, access)?;
    let same_as = match same_as {
        None => None,
        Some(OWNER) => owners.first(),
        Some(id) => Some(owners.find(id).map(|other| other.same_as.as_ref().unwrap_or(&other.id))?),
    };
    let (paired, session) = people::redeem_code(tx, account, code, Role::Owner)?;
    tx.execute(
        "INSERT INTO owners (account, id, is_first, same_as, has_written) VALUES (?1, ?2, ?3, ?4, 1)
         ON CONFLICT (account, id) DO UPDATE SET same_as = ?4, has_written = 1, person = NULL",
        &[&account, &paired.id, &(owners.first().is_none() && same_as.is_none()), &same_as],
    )?;
    let scope = owner_writes(tx, account, &paired.id, access)?.person;
    people::welcome(tx, session, &scope)?;
    Ok((paired, scope))
}

/// Gives the first owner's memory to another owner of the account. Whoever had it goes on as a person of their own.
pub fn make_first_owner(tx: &mut Tx, account: &str, id: &str, access: &ChannelConfig) -> Result<()> {
    record_new_owners(tx, account, access)?;
    let owners = load_owners(tx, account, access)?;
    owners.find(id).ok().filter(|it| it.person.is_some()).with_context(|| owners.not_an_owner(id))?;
    let change = "UPDATE owners SET is_first = CASE WHEN id = ?2 THEN 1 ELSE 0 END WHERE account = ?1";
    tx.execute(change, &[&account, &id])?;
    let mut owners = load_owners(tx, account, access)?;
    // Only the daemon takes rights away, since a command may not see all of the config.
    owners.present = owners.known.iter().filter(|it| it.person.is_some()).map(|it| it.id.clone()).collect();
    store_owners(tx, &owners, |_| true)
}

/// Stores who each of the `chosen` is. The chats of an id that has become another person go with it.
fn store_owners(tx: &mut Tx, owners: &Owners, chosen: impl Fn(&OwnerId) -> bool) -> Result<()> {
    let (account, mut moves) = (&owners.account, Vec::new());
    for owner in owners.known.iter().filter(|it| chosen(it)) {
        let OwnerId { id, is_first, has_written, person: former, .. } = owner;
        let person = owners.present.contains(id).then(|| owners.person_of(owner));
        tx.execute(
            "INSERT INTO owners (account, id, is_first, has_written, person) VALUES (?1, ?2, ?3, ?4, ?5)
             ON CONFLICT (account, id) DO UPDATE SET person = ?5",
            &[account, id, is_first, has_written, &person],
        )?;
        // In an earlier version, every owner was the first.
        let former = former.as_deref().unwrap_or(OWNER);
        if let Some(person) = person.filter(|person| person != former) {
            moves.extend(moving::move_chats(tx, account, id, former, &person)?);
        }
    }
    let Some(first) = owners.first().filter(|_| !moves.is_empty()) else { return Ok(()) };
    let chat = conversations::private_chat(tx, account, first)?.filter(|chat| chat.scope == OWNER);
    chat.into_iter().try_for_each(|chat| moves.iter().try_for_each(|notice| tx.deliver(chat.id, notice)))
}

/// Two nodes that start together must not both move a chat.
fn lock_owners(tx: &mut Tx, account: &str) -> Result<()> {
    tx.maybe::<String>("SELECT name FROM accounts WHERE name = ?1 /* FOR UPDATE */", &[&account]).map(drop)
}
