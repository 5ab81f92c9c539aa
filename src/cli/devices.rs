//! `devices pair|list|revoke`

use std::io::IsTerminal;

use anyhow::{Result, bail};
use qrcode::render::unicode::Dense1x2;
use qrcode::{EcLevel, QrCode};
use serde_json::json;

use super::output::{Output, listing, note, print, span};
use crate::api::DeviceId;
use crate::config::Config;
use crate::control::Admin;
use crate::devices::{Device, INVITATION_LIFETIME};
use crate::home::Home;
use crate::nodes::Listening;
use crate::{clock, devices};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a one-time code, a link and a QR code for a browser or a program
    Pair,
    /// Show the paired devices
    List,
    /// Shut a device out at once
    Revoke {
        /// Its id or name, as `devices list` shows them
        device: String,
    },
}

pub async fn run(command: Command, home: &Home, out: Output) -> Result<()> {
    let admin = if matches!(command, Command::Pair) { Admin::open(home).await? } else { Admin::visit(home).await? };
    let devices = admin.transact(devices::list_devices).await?;
    match command {
        Command::Pair => pair(&admin, home, out).await,
        Command::List => {
            let ago = |at| format!("{} ago", span(clock::now() - at));
            let rows =
                devices.iter().map(|it| [it.id.to_string(), ago(it.paired_at), ago(it.seen_at), it.name.clone()]);
            let text = listing(["ID", "PAIRED", "SEEN", "NAME"], rows);
            out.result(&devices, text.as_deref().unwrap_or("No device is paired. `steadyclaw devices pair` pairs one."))
        }
        Command::Revoke { device } => {
            let id = find(&devices, device.trim())?;
            let device = admin.transact(move |tx| devices::revoke_device(tx, id)).await?;
            out.result(&device, format_args!("Device {id} ({}) is no longer paired.", device.name))
        }
    }
}

async fn pair(admin: &Admin, home: &Home, out: Output) -> Result<()> {
    let config = Config::load_tables(home, |name| name == "gateway")?.gateway;
    let gateway = admin.gateway().await?;
    let invitation = admin.transact(devices::invite_device).await?;
    let base = config.base_url(gateway.as_ref().and_then(Listening::address));
    // After the `#`, a code reaches no proxy's log.
    let (code, url) = (invitation.typed, format!("{base}/#pair={}", invitation.linked));
    if !out.json {
        let picture = QrCode::with_error_correction_level(&url, EcLevel::L)?.render::<Dense1x2>().build();
        // Black on white, whatever the terminal's own colours are.
        let (ink, plain) =
            if std::io::stdout().is_terminal() { ("\x1b[38;5;16;48;5;231m", "\x1b[0m") } else { ("", "") };
        print(&picture.lines().map(|line| format!("{ink}{line}{plain}\n")).collect::<String>())?;
    }
    let text = format!(
        "Scan this, or open  {url}\nOr go to {base} and type  {code}\n\
         It works once, for {}. Whoever uses it can do all that you can.",
        span(INVITATION_LIFETIME)
    );
    out.result(&json!({ "code": code, "url": url }), text)?;
    match gateway {
        None if !admin.is_shared() => note("The daemon is not running; start it with `steadyclaw run`."),
        Some(Listening::Trouble(trouble)) => note(format_args!("The gateway {trouble}.")),
        Some(Listening::Address(address)) if address.ip().is_loopback() && config.url.is_none() && !out.json => {
            note("The link works on this machine only. For a phone, set gateway.url: see docs/gateway.md.");
        }
        _ => {}
    }
    Ok(())
}

fn find(devices: &[Device], typed: &str) -> Result<DeviceId> {
    let by_id = devices.iter().find(|device| device.id.to_string() == typed);
    let by_name: Vec<_> = devices.iter().filter(|device| device.name.to_lowercase() == typed.to_lowercase()).collect();
    match (by_id, &by_name[..]) {
        (Some(device), _) | (None, &[device]) => Ok(device.id),
        (None, []) => bail!("there is no device {typed}; `steadyclaw devices list` shows them"),
        (None, _) => bail!("several devices are named {typed}; give the id that `steadyclaw devices list` shows"),
    }
}
