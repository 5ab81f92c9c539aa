//! Who has been let in, and the strangers who are asking.

use anyhow::{Context, Result};
use channels::Purpose;
use durable::{Delivery, NO_SCOPE, OWNER, SessionId, Tx, row};
use serde::Serialize;
use tools::Role;

use super::scopes::own_scope;
use super::{admission, owners, scopes};
use crate::clock::{HOUR, Millis};
use crate::codes::random_code;
use crate::tasks;

pub const CODE_LIFETIME: Millis = HOUR;
/// Further strangers get no answer until a code runs out.
const MAX_OPEN_CODES: usize = 1000;

/// Reads `people.role`. A damaged one gives the least rights, so that its person is still answered and can be revoked.
const ROLE: &str = "CASE role WHEN 'owner' THEN 'owner' ELSE 'member' END";

row! {
    #[derive(Debug, Serialize)]
    pub struct Person {
        pub channel: String,
        pub id: String,
        pub name: String,
        pub role: Role,
        pub paired_at: Millis,
    }
}

row! {
    #[derive(Debug, Serialize)]
    pub struct PairingRequest {
        pub channel: String,
        pub id: String,
        pub name: String,
        pub code: String,
        pub expires_at: Millis,
    }
}

pub fn paired_role(tx: &mut Tx, account: &str, id: &str) -> Result<Option<Role>> {
    // The lock makes a revocation wait, so that it finds whatever is accepted on the strength of this.
    let find = format!("SELECT {ROLE} FROM people WHERE account = ?1 AND id = ?2 /* FOR SHARE */");
    tx.maybe(&find, &[&account, &id])
}

/// Whether a stranger is due a code: they have none that is still valid, and not too many others do.
pub fn may_request_pairing(tx: &mut Tx, account: &str, id: &str) -> Result<bool> {
    tx.execute("DELETE FROM pairings WHERE at <= ?1", &[&(tx.now - CODE_LIFETIME)])?;
    tx.one(
        "SELECT NOT EXISTS (SELECT 1 FROM pairings WHERE account = ?1 AND id = ?2)
                AND (SELECT COUNT(*) FROM pairings) < ?3",
        &[&account, &id, &MAX_OPEN_CODES],
    )
}

/// Returns the new code.
pub fn request_pairing(tx: &mut Tx, account: &str, id: &str, name: &str, session: SessionId) -> Result<String> {
    let code = random_code(8)?;
    tx.execute(
        "INSERT INTO pairings (account, id, name, code, session, at) VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
        &[&account, &id, &name, &code, &session, &{ tx.now }],
    )?;
    Ok(code)
}

pub fn pairing_requests(tx: &mut Tx) -> Result<Vec<PairingRequest>> {
    tx.all(
        "SELECT account, id, name, code, at + ?1 FROM pairings WHERE at > ?2 ORDER BY at",
        &[&CODE_LIFETIME, &(tx.now - CODE_LIFETIME)],
    )
}

pub fn list_people(tx: &mut Tx) -> Result<Vec<Person>> {
    tx.all(&format!("SELECT account, id, name, {ROLE}, at FROM people ORDER BY at"), &[])
}

/// Returns a page of people, in the order of their accounts and ids.
pub fn people_after(tx: &mut Tx, account: &str, id: &str, limit: usize) -> Result<Vec<Person>> {
    tx.all(
        &format!(
            "SELECT account, id, name, {ROLE}, at FROM people WHERE (account, id) > (?1, ?2)
             ORDER BY account, id LIMIT ?3"
        ),
        &[&account, &id, &limit],
    )
}

/// Lets in whoever was given `code` as a member, and tells them.
pub fn pair_member(tx: &mut Tx, account: &str, code: &str) -> Result<Person> {
    let (member, session) = redeem_code(tx, account, code, Role::Member)?;
    welcome(tx, session, &own_scope(account, &member.id)).map(|()| member)
}

/// Pairs whoever was given `code`. Also returns the chat in which the code was given out.
pub fn redeem_code(tx: &mut Tx, account: &str, code: &str, role: Role) -> Result<(Person, SessionId)> {
    let code = code.trim().to_ascii_uppercase();
    let request = tx.maybe(
        "DELETE FROM pairings WHERE account = ?1 AND code = ?2 AND at > ?3 RETURNING id, name, session",
        &[&account, &code, &(tx.now - CODE_LIFETIME)],
    )?;
    let (id, name, session): (String, String, SessionId) = request.with_context(|| {
        format!("nobody on {account} has the code {code}; a code lasts an hour, and `pairing list` shows the open ones")
    })?;
    tx.execute(
        "INSERT INTO people (account, id, name, role, at) VALUES (?1, ?2, ?3, ?4, ?5)
         ON CONFLICT (account, id) DO UPDATE SET role = ?4",
        &[&account, &id, &name, &role, &{ tx.now }],
    )?;
    Ok((Person { channel: account.into(), id, name, role, paired_at: tx.now }, session))
}

pub fn welcome(tx: &mut Tx, session: SessionId, scope: &str) -> Result<()> {
    scopes::set_scope(tx, session, scope)?;
    tx.deliver(session, &Delivery::new(Purpose::Answer, "You are paired. Send me a message, or /help."))
}

/// Takes a paired person's rights away, and stops what they have started.
pub fn revoke_pairing(tx: &mut Tx, account: &str, id: &str) -> Result<()> {
    let revoke = format!("DELETE FROM people WHERE account = ?1 AND id = ?2 RETURNING {ROLE}");
    let role = tx.maybe(&revoke, &[&account, &id])?;
    let role =
        role.with_context(|| format!("nobody with the id {id} is paired on {account}; `pairing list` shows who is"))?;
    match role {
        Role::Member => withdraw(tx, account, id, &own_scope(account, id)),
        Role::Owner => owners::retire_owner(tx, account, id),
    }
}

/// Ends what someone has under way in the account's groups and in their private chat. Work does not record which of
/// a person's ids asked for it, so it is all of theirs in those groups. Their tasks go on while another id is theirs.
pub fn withdraw(tx: &mut Tx, account: &str, id: &str, person: &str) -> Result<()> {
    if owners::role_of_person(tx, person)? == Role::Member {
        tasks::suspend_tasks_of(tx, person, None)?;
    }
    let groups = "SELECT id FROM sessions s WHERE account = ?1 AND peer IS NULL AND (turn IS NOT NULL
                    OR EXISTS (SELECT 1 FROM inbox WHERE session = s.id AND person = ?2)
                    OR EXISTS (SELECT 1 FROM invocations WHERE session = s.id AND person = ?2)
                    OR EXISTS (SELECT 1 FROM effects WHERE session = s.id AND open = 1 AND person = ?2))";
    for session in tx.all(groups, &[&account, &person])? {
        admission::revoke_in_session(tx, session, person)?;
    }
    let private = tx.all("SELECT id FROM sessions WHERE account = ?1 AND peer = ?2", &[&account, &id])?;
    private.into_iter().try_for_each(|session| scopes::set_scope(tx, session, NO_SCOPE))
}

/// Takes the first owner's scope from the chats of those who are no owners, so that nothing more is sent there.
pub fn withdraw_former_owners(tx: &mut Tx, account: &str, owners: &[String]) -> Result<()> {
    let peers = "SELECT DISTINCT peer FROM sessions WHERE scope = 'owner' AND account = ?1 AND peer IS NOT NULL";
    for peer in tx.all::<String>(peers, &[&account])? {
        if !owners.contains(&peer) {
            withdraw(tx, account, &peer, OWNER)?;
        }
    }
    Ok(())
}

pub fn drop_pairing_codes(tx: &mut Tx) -> Result<()> {
    tx.execute("DELETE FROM pairings", &[]).map(drop)
}

pub fn expire_pairing_codes(tx: &mut Tx) -> Result<()> {
    tx.execute("DELETE FROM pairings WHERE at <= ?1", &[&(tx.now - CODE_LIFETIME)]).map(drop)
}
