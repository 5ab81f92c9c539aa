//! Who has been let in, and the strangers who are asking.

use anyhow::{Context, Result};
use channels::Purpose;
use serde::{Deserialize, Serialize};
use tools::Role;

use super::sql::{row, words};
use super::{Delivery, Tx};
use crate::clock::{HOUR, Millis};

/// The one person, and the one scope, that the terminal, the devices and each account's first owner are.
pub const OWNER: &str = "owner";
/// The scope of a chat whose other side has no rights.
pub const NO_SCOPE: &str = "";

pub(super) const CODE_LIFETIME: Millis = HOUR;
/// Further strangers get no answer until a code runs out.
const MAX_OPEN_CODES: usize = 1000;
/// No letter or digit that looks like another.
const CODE_ALPHABET: &[u8; 32] = b"ABCDEFGHJKLMNPQRSTUVWXYZ23456789";

words!(Role);

/// Reads `people.role`. A damaged one gives the least rights, so that its person is still answered and can be revoked.
const ROLE: &str = "CASE role WHEN 'owner' THEN 'owner' ELSE 'member' END";

/// Who said something, and with what rights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sender {
    /// [`OWNER`], or anyone else's `account:id`.
    pub person: String,
    pub role: Role,
}

impl Sender {
    pub fn owner() -> Self {
        Self { person: OWNER.into(), role: Role::Owner }
    }

    /// For work whose record of its sender's role is lost.
    pub(super) fn with_least_rights(person: String) -> Self {
        if person == OWNER { Self::owner() } else { Self { person, role: Role::Member } }
    }

    pub fn member(account: &str, id: &str) -> Self {
        Self { person: own_scope(account, id), role: Role::Member }
    }
}

/// The name, and the scope, of a person who is not the first owner.
pub fn own_scope(account: &str, id: &str) -> String {
    format!("{account}:{id}")
}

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

/// Five bits a character, which nobody can foresee.
pub fn random_code(chars: usize) -> Result<String> {
    let mut random = vec![0; chars];
    getrandom::fill(&mut random).context("could not draw a random code")?;
    Ok(random.iter().map(|byte| CODE_ALPHABET[usize::from(byte % 32)] as char).collect())
}

impl Tx<'_> {
    pub fn paired_role(&mut self, account: &str, id: &str) -> Result<Option<Role>> {
        // The lock makes a revocation wait, so that it finds whatever is accepted on the strength of this.
        let find = format!("SELECT {ROLE} FROM people WHERE account = ?1 AND id = ?2 /* FOR SHARE */");
        self.maybe(&find, &[&account, &id])
    }

    /// Whether a stranger is due a code: they have none that is still valid, and not too many others do.
    pub fn may_request_pairing(&mut self, account: &str, id: &str) -> Result<bool> {
        self.execute("DELETE FROM pairings WHERE at <= ?1", &[&(self.now - CODE_LIFETIME)])?;
        self.one(
            "SELECT NOT EXISTS (SELECT 1 FROM pairings WHERE account = ?1 AND id = ?2)
                    AND (SELECT COUNT(*) FROM pairings) < ?3",
            &[&account, &id, &MAX_OPEN_CODES],
        )
    }

    /// Returns the new code.
    pub fn request_pairing(&mut self, account: &str, id: &str, name: &str, session: i64) -> Result<String> {
        let code = random_code(8)?;
        self.execute(
            "INSERT INTO pairings (account, id, name, code, session, at) VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
            &[&account, &id, &name, &code, &session, &{ self.now }],
        )?;
        Ok(code)
    }

    pub fn pairing_requests(&mut self) -> Result<Vec<PairingRequest>> {
        self.all(
            "SELECT account, id, name, code, at + ?1 FROM pairings WHERE at > ?2 ORDER BY at",
            &[&CODE_LIFETIME, &(self.now - CODE_LIFETIME)],
        )
    }

    pub fn people(&mut self) -> Result<Vec<Person>> {
        self.all(&format!("SELECT account, id, name, {ROLE}, at FROM people ORDER BY at"), &[])
    }

    /// In the order of their accounts and ids.
    pub fn people_after(&mut self, account: &str, id: &str, limit: usize) -> Result<Vec<Person>> {
        self.all(
            &format!(
                "SELECT account, id, name, {ROLE}, at FROM people WHERE (account, id) > (?1, ?2)
                 ORDER BY account, id LIMIT ?3"
            ),
            &[&account, &id, &limit],
        )
    }

    /// Lets in whoever was given `code` as a member, and tells them.
    pub fn pair_member(&mut self, account: &str, code: &str) -> Result<Person> {
        let (member, session) = self.redeem_code(account, code, Role::Member)?;
        self.welcome(session, &own_scope(account, &member.id)).map(|()| member)
    }

    /// Also returns the chat in which the code was given out.
    pub(super) fn redeem_code(&mut self, account: &str, code: &str, role: Role) -> Result<(Person, i64)> {
        let code = code.trim().to_ascii_uppercase();
        let request = self.maybe(
            "DELETE FROM pairings WHERE account = ?1 AND code = ?2 AND at > ?3 RETURNING id, name, session",
            &[&account, &code, &(self.now - CODE_LIFETIME)],
        )?;
        let (id, name, session): (String, String, i64) = request.with_context(|| {
            format!(
                "nobody on {account} has the code {code}; a code lasts an hour, and `pairing list` shows the open ones"
            )
        })?;
        self.execute(
            "INSERT INTO people (account, id, name, role, at) VALUES (?1, ?2, ?3, ?4, ?5)
             ON CONFLICT (account, id) DO UPDATE SET role = ?4",
            &[&account, &id, &name, &role, &{ self.now }],
        )?;
        Ok((Person { channel: account.into(), id, name, role, paired_at: self.now }, session))
    }

    pub(super) fn welcome(&mut self, session: i64, scope: &str) -> Result<()> {
        self.set_scope(session, scope)?;
        self.deliver(session, &Delivery::new(Purpose::Answer, "You are paired. Send me a message, or /help."))
    }

    /// Takes a paired person's rights away, and stops what they have started.
    pub fn revoke_pairing(&mut self, account: &str, id: &str) -> Result<()> {
        let revoke = format!("DELETE FROM people WHERE account = ?1 AND id = ?2 RETURNING {ROLE}");
        let role = self.maybe(&revoke, &[&account, &id])?;
        let role = role
            .with_context(|| format!("nobody with the id {id} is paired on {account}; `pairing list` shows who is"))?;
        match role {
            Role::Member => self.withdraw(account, id, &own_scope(account, id)),
            Role::Owner => self.retire_owner(account, id),
        }
    }

    /// Ends what someone has under way in the account's groups and in their private chat. Work does not record which of
    /// a person's ids asked for it, so it is all of theirs in those groups. Their tasks go on while another id is theirs.
    pub(super) fn withdraw(&mut self, account: &str, id: &str, person: &str) -> Result<()> {
        if self.role_of_person(person)? == Role::Member {
            self.suspend_tasks_of(person, None)?;
        }
        let groups = "SELECT id FROM sessions s WHERE account = ?1 AND peer IS NULL AND (turn IS NOT NULL
                        OR EXISTS (SELECT 1 FROM inbox WHERE session = s.id AND person = ?2)
                        OR EXISTS (SELECT 1 FROM invocations WHERE session = s.id AND person = ?2)
                        OR EXISTS (SELECT 1 FROM effects WHERE session = s.id AND open = 1 AND person = ?2))";
        for session in self.all(groups, &[&account, &person])? {
            self.shut_out(session, person)?;
        }
        let private = self.all("SELECT id FROM sessions WHERE account = ?1 AND peer = ?2", &[&account, &id])?;
        private.into_iter().try_for_each(|session| self.set_scope(session, NO_SCOPE))
    }

    /// Takes the first owner's scope from the chats of those who are no owners, so that nothing more is sent there.
    pub fn disown_all_but(&mut self, account: &str, owners: &[String]) -> Result<()> {
        let peers = "SELECT DISTINCT peer FROM sessions WHERE scope = 'owner' AND account = ?1 AND peer IS NOT NULL";
        for peer in self.all::<String>(peers, &[&account])? {
            if !owners.contains(&peer) {
                self.withdraw(account, &peer, OWNER)?;
            }
        }
        Ok(())
    }
}
