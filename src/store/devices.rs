//! Paired devices, which are all the owner's, and the codes that pair one. Only hashes of codes and tokens are kept.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::digest::{SHA256, digest};
use serde::Serialize;

use super::sql::row;
use super::{Signal, Tx, random_code};
use crate::clock::{HOUR, MINUTE, Millis};

pub const INVITATION_LIFETIME: Millis = 10 * MINUTE;
const CODE_CHARS: usize = 8;
/// 120 bits more.
const LINK_CHARS: usize = CODE_CHARS + 24;
const TOKEN_CHARS: usize = 48;

row! {
    #[derive(Clone, Debug, Serialize)]
    pub struct Device {
        pub id: i64,
        pub name: String,
        pub paired_at: Millis,
        /// To within an hour.
        pub seen_at: Millis,
    }
}

/// Two forms of one code. Using either uses up both.
pub struct Invitation {
    pub typed: String,
    pub linked: String,
}

impl Invitation {
    pub fn is_from_link(code: &str) -> bool {
        tidy(code).len() == LINK_CHARS
    }
}

impl Tx<'_> {
    pub fn invite_device(&mut self) -> Result<Invitation> {
        self.execute("DELETE FROM invitations WHERE at <= ?1", &[&(self.now - INVITATION_LIFETIME)])?;
        let linked = random_code(LINK_CHARS)?;
        let typed = linked[..CODE_CHARS].to_owned();
        let invite = "INSERT INTO invitations (linked, typed, at) VALUES (?1, ?2, ?3)";
        self.execute(invite, &[&hash(&linked), &hash(&typed), &{ self.now }])?;
        Ok(Invitation { typed, linked })
    }

    pub fn last_invited(&mut self) -> Result<Option<Millis>> {
        self.one("SELECT MAX(at) FROM invitations", &[])
    }

    /// Uses the code up, and returns the new device with its token. `None` if the code is not open.
    pub fn pair_device(&mut self, code: &str, name: &str) -> Result<Option<(Device, String)>> {
        let redeem = "DELETE FROM invitations WHERE (typed = ?1 OR linked = ?1) AND at > ?2";
        if self.execute(redeem, &[&hash(&tidy(code)), &(self.now - INVITATION_LIFETIME)])? == 0 {
            return Ok(None);
        }
        let token = format!("sc_{}", random_code(TOKEN_CHARS)?);
        let device = self.one(
            "INSERT INTO devices (name, token, paired_at, seen_at) VALUES (?1, ?2, ?3, ?3)
             RETURNING id, name, paired_at, seen_at",
            &[&name, &hash(&token), &{ self.now }],
        )?;
        Ok(Some((device, token)))
    }

    pub fn device_with(&mut self, token: &str) -> Result<Option<Device>> {
        let find = "SELECT id, name, paired_at, seen_at FROM devices WHERE token = ?1";
        self.maybe(find, &[&hash(token)])
    }

    pub fn note_visit(&mut self, device: i64) -> Result<()> {
        self.execute("UPDATE devices SET seen_at = ?2 WHERE id = ?1", &[&device, &{ self.now }]).map(drop)
    }

    pub fn is_paired(&mut self, device: i64) -> Result<bool> {
        self.one("SELECT EXISTS (SELECT 1 FROM devices WHERE id = ?1)", &[&device])
    }

    pub fn devices(&mut self) -> Result<Vec<Device>> {
        self.all("SELECT id, name, paired_at, seen_at FROM devices ORDER BY id", &[])
    }

    pub fn revoke_device(&mut self, id: i64) -> Result<Device> {
        self.signal(Signal::Devices);
        self.withdraw_requests_of(id)?;
        self.maybe("DELETE FROM devices WHERE id = ?1 RETURNING id, name, paired_at, seen_at", &[&id])?
            .with_context(|| format!("there is no device {id}; `steadyclaw devices list` shows them"))
    }
}

impl Device {
    /// Whether [`Tx::note_visit`] is due, which is seldom, so that a request costs no write.
    pub fn was_away(&self, now: Millis) -> bool {
        now - self.seen_at > HOUR
    }
}

/// A code as it was made, however it was typed.
fn tidy(code: &str) -> String {
    code.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_uppercase()).collect()
}

pub(super) fn hash(secret: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, secret.as_bytes()))
}
