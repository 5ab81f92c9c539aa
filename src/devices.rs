//! Paired devices, which are all the owner's, and the codes that pair one. Only hashes of codes and tokens are kept.

use anyhow::{Context, Result};
use durable::{Feature, Signal, Table, Tx, row};
use serde::Serialize;

use crate::api;
use crate::api::DeviceId;
use crate::clock::{HOUR, MINUTE, Millis};
use crate::codes::{hash, random_code};

pub const INVITATION_LIFETIME: Millis = 10 * MINUTE;
const CODE_CHARS: usize = 8;
/// A link's code is 120 bits longer, since nobody has to type it.
const LINK_CHARS: usize = CODE_CHARS + 24;
const TOKEN_CHARS: usize = 48;
pub const DEVICE_REVOKED: Signal = Signal::topic("devices", 0);

row! {
    #[derive(Clone, Debug, Serialize)]
    pub struct Device {
        pub id: DeviceId,
        pub name: String,
        pub paired_at: Millis,
        /// This is exact to within an hour.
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
        normalize(code).len() == LINK_CHARS
    }
}

impl Device {
    /// Whether [`note_visit`] is due, which is seldom, so that a request costs no write.
    pub fn was_away(&self, now: Millis) -> bool {
        now - self.seen_at > HOUR
    }
}

pub struct DevicesFeature;

impl Feature for DevicesFeature {
    fn tables(&self) -> &'static [Table] {
        const { &[Table { stamp: Some("at"), ..Table::named("invitations") }] }
    }
}

pub fn invite_device(tx: &mut Tx) -> Result<Invitation> {
    tx.execute("DELETE FROM invitations WHERE at <= ?1", &[&(tx.now - INVITATION_LIFETIME)])?;
    let linked = random_code(LINK_CHARS)?;
    let typed = linked[..CODE_CHARS].to_owned();
    let invite = "INSERT INTO invitations (linked, typed, at) VALUES (?1, ?2, ?3)";
    tx.execute(invite, &[&hash(&linked), &hash(&typed), &{ tx.now }])?;
    Ok(Invitation { typed, linked })
}

pub fn last_invited(tx: &mut Tx) -> Result<Option<Millis>> {
    tx.one("SELECT MAX(at) FROM invitations", &[])
}

/// Uses the code up, and returns the new device with its token. `None` if the code is not open.
pub fn pair_device(tx: &mut Tx, code: &str, name: &str) -> Result<Option<(Device, String)>> {
    let redeem = "DELETE FROM invitations WHERE (typed = ?1 OR linked = ?1) AND at > ?2";
    if tx.execute(redeem, &[&hash(&normalize(code)), &(tx.now - INVITATION_LIFETIME)])? == 0 {
        return Ok(None);
    }
    let token = format!("sc_{}", random_code(TOKEN_CHARS)?);
    let device = tx.one(
        "INSERT INTO devices (name, token, paired_at, seen_at) VALUES (?1, ?2, ?3, ?3)
         RETURNING id, name, paired_at, seen_at",
        &[&name, &hash(&token), &{ tx.now }],
    )?;
    Ok(Some((device, token)))
}

pub fn device_with(tx: &mut Tx, token: &str) -> Result<Option<Device>> {
    let find = "SELECT id, name, paired_at, seen_at FROM devices WHERE token = ?1";
    tx.maybe(find, &[&hash(token)])
}

pub fn note_visit(tx: &mut Tx, device: DeviceId) -> Result<()> {
    tx.execute("UPDATE devices SET seen_at = ?2 WHERE id = ?1", &[&device, &{ tx.now }]).map(drop)
}

pub fn is_paired(tx: &mut Tx, device: DeviceId) -> Result<bool> {
    tx.one("SELECT EXISTS (SELECT 1 FROM devices WHERE id = ?1)", &[&device])
}

pub fn list_devices(tx: &mut Tx) -> Result<Vec<Device>> {
    tx.all("SELECT id, name, paired_at, seen_at FROM devices ORDER BY id", &[])
}

pub fn revoke_device(tx: &mut Tx, id: DeviceId) -> Result<Device> {
    tx.signal(DEVICE_REVOKED);
    api::withdraw_requests_of(tx, id)?;
    tx.maybe("DELETE FROM devices WHERE id = ?1 RETURNING id, name, paired_at, seen_at", &[&id])?
        .with_context(|| format!("there is no device {id}; `steadyclaw devices list` shows them"))
}

/// A code as it was made, however it was typed.
fn normalize(code: &str) -> String {
    code.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_uppercase()).collect()
}

pub fn drop_invitations(tx: &mut Tx) -> Result<()> {
    tx.execute("DELETE FROM invitations", &[]).map(drop)
}
