//! Decides which addresses a fetch may reach. It is a pure function of the URL, its resolved addresses and the config.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net};
use serde::Deserialize;
use url::{Host, Url};

use crate::Role;

/// A proxy in fake-IP mode (Clash, sing-box, Surge) resolves every name into this range.
const FAKE_IP: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15);

/// No public host name has one of these endings.
const LOCAL_NAMES: [&str; 5] = [".localhost", ".local", ".internal", ".lan", ".home.arpa"];

/// An entry of `web.allow_hosts`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(super) enum AllowedHost {
    Range(IpNet),
    Host { host: Host, port: Option<u16> },
}

impl TryFrom<String> for AllowedHost {
    type Error = String;

    fn try_from(entry: String) -> Result<Self, String> {
        let entry = entry.trim();
        if let Ok(range) = entry.parse().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
            return Ok(Self::Range(range));
        }
        let with_port = entry.rsplit_once(':').and_then(|(host, port)| Some((host, Some(port.parse().ok()?))));
        let (host, port) = with_port.unwrap_or((entry, None));
        match Host::parse(host) {
            Ok(host) if !entry.contains('*') => Ok(Self::Host { host, port }),
            _ => Err(format!(
                "{entry:?} is not a host or range like \"nas.lan\", \"localhost:3000\" or \"192.168.1.0/24\""
            )),
        }
    }
}

impl AllowedHost {
    fn covers(&self, url: &Url, address: Option<IpAddr>) -> bool {
        match self {
            Self::Range(range) => address.is_some_and(|address| range.contains(&address)),
            Self::Host { host, port } => {
                url.host().is_some_and(|asked| asked == *host)
                    && port.is_none_or(|port| url.port_or_known_default() == Some(port))
            }
        }
    }
}

/// `addresses` is empty for a name that did not resolve, which only a proxy can then reach.
pub(super) fn check(url: &Url, addresses: &[IpAddr], allowed: &[AllowedHost], role: Role) -> Result<(), String> {
    let host = url.host_str().unwrap_or_default();
    let is_listed = |address| allowed.iter().any(|entry| entry.covers(url, address));
    let is_local_name = is_local_name(url);
    let is_fake = |address: &IpAddr| {
        url.domain().is_some() && !is_local_name && matches!(address, IpAddr::V4(it) if FAKE_IP.contains(it))
    };
    let refusal = || match role {
        Role::Owner => format!("{host} is not on the public internet. The owner can list it in web.allow_hosts."),
        Role::Member => format!("{host} is not on the public internet, which is all that a member may read."),
    };
    if addresses.is_empty() && is_local_name && !(role == Role::Owner && is_listed(None)) {
        return Err(refusal());
    }
    // One refused address refuses the name, since any of them may be the one that is connected to.
    for address in addresses.iter().map(IpAddr::to_canonical).filter(|address| !is_public(*address)) {
        match (is_fake(&address), is_listed(Some(address))) {
            (true, true) => {}
            (false, true) if role == Role::Owner => {}
            (false, _) => return Err(refusal()),
            (true, false) => {
                return Err(format!(
                    "{host} resolves to {address}, as every name does behind a fake-IP proxy. If this machine uses \
                     one, the owner can add \"{FAKE_IP}\" to web.allow_hosts."
                ));
            }
        }
    }
    Ok(())
}

fn is_local_name(url: &Url) -> bool {
    let name = url.domain().map(|name| name.trim_end_matches('.'));
    name.is_some_and(|name| !name.contains('.') || LOCAL_NAMES.iter().any(|ending| name.ends_with(ending)))
}

/// Follows IANA's registries of special-purpose addresses.
fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    // "This network", carrier-grade NAT (and Tailscale), IETF protocols, multicast and reserved.
    let is_special = matches!(address.octets(), [0, ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [224..=255, ..]);
    let is_local = address.is_private() || address.is_loopback() || address.is_link_local();
    !(is_special || is_local || address.is_documentation() || FAKE_IP.contains(&address))
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    match address.segments() {
        // NAT64 and 6to4 lead to the IPv4 address inside them.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_public_v4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)))
        }
        // IETF protocols such as Teredo, and documentation.
        [0x2001, 0..=0x1ff | 0xdb8, ..] | [0x3fff, 0..=0xfff, ..] => false,
        [first, ..] => (0x2000..=0x3fff).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing is resolved or connected to here: `resolved` stands for the resolver's answer.
    fn verdict(url: &str, resolved: &str, allowed: &str, role: Role) -> Result<(), String> {
        let addresses: Vec<_> = resolved.split_whitespace().map(|address| address.parse().unwrap()).collect();
        let allowed: Vec<_> = allowed.split_whitespace().map(|entry| entry.to_owned().try_into().unwrap()).collect();
        check(&url.parse().unwrap(), &addresses, &allowed, role)
    }

    #[test]
    fn only_public_addresses_pass() {
        let refused = "0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.127.255.255 127.0.0.1 127.255.0.1 169.254.1.1 \
            172.16.0.1 172.31.255.255 192.0.0.1 192.0.2.1 192.168.1.1 198.19.0.1 203.0.113.1 224.0.0.1 240.0.0.1 \
            255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 ::ffff:127.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 \
            2002:c0a8:101::1 2001::1 2001:db8::1 fc00::1 fd12::1 fe80::1 fec0::1 ff02::1";
        for address in refused.split_whitespace() {
            assert!(verdict("https://example.com", address, "", Role::Owner).is_err(), "{address}");
            assert!(verdict("https://example.com", &format!("11.0.0.1 {address}"), "", Role::Owner).is_err());
        }
        let public = "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.0.1 172.32.0.1 192.0.1.1 198.20.0.1 \
            223.255.255.255 ::ffff:11.0.0.1 64:ff9b::b00:1 2001:200::1 2600::1";
        assert_eq!(verdict("https://example.com", public, "", Role::Member), Ok(()));
    }

    #[test]
    fn the_config_opens_a_host_a_port_or_a_range_to_the_owner_alone() {
        for (url, resolved, allowed, passes) in [
            ("http://NAS.lan/a", "192.168.1.5", "nas.LAN", true),
            ("http://nas.lan.example.com", "192.168.1.5", "nas.lan", false),
            ("http://localhost:3000", "127.0.0.1 ::1", "localhost:3000", true),
            ("http://localhost:3001", "127.0.0.1 ::1", "localhost:3000", false),
            ("https://nas.lan", "192.168.1.5", "nas.lan:443", true),
            ("http://[::1]:3000", "::1", "[::1]:3000", true),
            ("http://nas.lan", "192.168.1.5", "192.168.1.0/24", true),
            ("http://nas.lan", "192.168.1.5", "192.168.1.5", true),
            ("http://nas.lan", "192.168.1.5 192.168.2.5", "192.168.1.0/24", false),
            ("http://wiki", "", "wiki", true),
            ("http://app.localhost.", "", "wiki", false),
        ] {
            assert_eq!(verdict(url, resolved, allowed, Role::Owner).is_ok(), passes, "{url} with {allowed}");
            assert!(verdict(url, resolved, allowed, Role::Member).is_err(), "{url}");
        }
        for entry in ["", "*.lan", "http://nas.lan", "nas.lan/wiki", "nas.lan:port", "10.0.0.0/33"] {
            assert!(
                AllowedHost::try_from(entry.to_owned()).unwrap_err().contains("is not a host or range like"),
                "{entry}"
            );
        }
    }

    #[test]
    fn behind_a_fake_ip_proxy_the_error_names_the_setting_that_opens_public_pages() {
        let error = verdict("https://example.com", "198.18.0.7", "", Role::Owner).unwrap_err();
        assert!(error.contains("add \"198.18.0.0/15\" to web.allow_hosts"), "{error}");
        assert_eq!(verdict("https://example.com", "198.18.0.7", "198.18.0.0/15", Role::Member), Ok(()));
        for url in ["http://router.lan", "http://198.18.0.7"] {
            assert!(verdict(url, "198.18.0.7", "198.18.0.0/15", Role::Member).is_err(), "{url}");
        }
    }
}
