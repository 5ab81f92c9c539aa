//! `store.url`: where the database is, and how the connection to it is protected.

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use durable::PostgresAddress;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use crate::http;

pub fn parse(url: &str) -> Result<PostgresAddress> {
    read(url).map(|(config, tls)| PostgresAddress::new(config, tls, advice))
}

/// TLS is on for any host but this one, unless `sslmode` says otherwise, and the certificate is always checked.
fn read(url: &str) -> Result<(Config, ClientConfig)> {
    const EXAMPLE: &str = "store.url must look like postgres://USER:PASSWORD@HOST/DATABASE";
    let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
    ensure!(base.starts_with("postgres://") || base.starts_with("postgresql://"), EXAMPLE);
    // The library knows neither `sslrootcert` nor the modes that verify.
    let (ours, others): (Vec<_>, Vec<_>) =
        query.split('&').partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
    let setting = |key| ours.iter().find_map(|pair| pair.strip_prefix(key));
    let mut config: Config = format!("{base}?{}", others.join("&")).parse().context(EXAMPLE)?;
    let roots = setting("sslrootcert=").filter(|file| *file != "system");
    let is_encrypted = match setting("sslmode=") {
        Some("disable") => false,
        Some("require" | "verify-ca" | "verify-full") => true,
        None | Some("prefer" | "allow") => roots.is_some() || !is_this_machine(&config),
        Some(_) => bail!("sslmode in store.url must be disable, require or verify-full"),
    };
    config.ssl_mode(if is_encrypted { SslMode::Require } else { SslMode::Disable });
    let tls = roots.map_or_else(|| Ok(http::tls()), trusting)?;
    Ok((config, tls))
}

/// Says where a connection failed, without the password, and what to do.
fn advice(config: &Config, error: &anyhow::Error) -> String {
    let hosts = Vec::from_iter(config.get_hosts().iter().map(|host| match host {
        Host::Tcp(name) => name.clone(),
        Host::Unix(folder) => folder.display().to_string(),
    }));
    let advice = match format!("{error:#}").contains("TLS") {
        true => "add sslrootcert=FILE to store.url for a private authority, or sslmode=disable on a trusted network",
        false => "check that it is running, and store.url",
    };
    let port = config.get_ports().first().unwrap_or(&5432);
    format!("could not connect to PostgreSQL at {}:{port} ({advice})", hosts.join(","))
}

fn is_this_machine(config: &Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback()),
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

fn trusting(file: &str) -> Result<ClientConfig> {
    let file = percent_encoding::percent_decode_str(file).decode_utf8_lossy();
    let read = || {
        let mut roots = RootCertStore::empty();
        CertificateDer::pem_file_iter(&*file)?.try_for_each(|certificate| anyhow::Ok(roots.add(certificate?)?))?;
        ensure!(!roots.is_empty(), "it holds no certificate in PEM form");
        Ok(roots)
    };
    let roots = read().with_context(|| format!("could not read {file}, the sslrootcert of store.url"))?;
    let builder = ClientConfig::builder_with_provider(http::tls().crypto_provider().clone());
    Ok(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_is_reached_in_the_clear_unasked() {
        for (url, mode) in [
            ("postgres://ann@localhost/db", SslMode::Disable),
            (" postgresql://ann@[::1]:5433/db?connect_timeout=3 ", SslMode::Disable),
            ("postgres:///db?host=/run/postgresql", SslMode::Disable),
            ("postgres://ann@127.0.0.1/db?sslmode=verify-full", SslMode::Require),
            ("postgres://ann@localhost/db?hostaddr=192.0.2.1", SslMode::Require),
            ("postgres://ann@db.example/db", SslMode::Require),
            ("postgres://ann@localhost,db.example/db?sslmode=prefer", SslMode::Require),
            ("postgres://ann@db.example/db?sslmode=disable", SslMode::Disable),
        ] {
            assert_eq!(read(url).unwrap().0.get_ssl_mode(), mode, "{url}");
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        for url in
            ["mysql://ann:hunter2@db/x", "postgres://ann:hunter2@db:port/x", "postgres://ann:hunter2@db?sslmode=x"]
        {
            let error = format!("{:#}", read(url).err().unwrap());
            assert!(error.contains("store.url") && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn fuzz_another_machine_is_never_reached_in_the_clear_unasked() {
        let urls = [
            "postgres://ann:p%40ss@localhost:5432,[::1]/db?hostaddr=127.0.0.1",
            "postgresql://db.example?sslmode=prefer",
        ];
        fuzzer::text(&urls, |url| {
            let parsed = read(url).inspect_err(|error| assert!(error.to_string().contains("store.url")));
            let Ok((config, _)) = parsed else { return false };
            assert!(config.get_ssl_mode() == SslMode::Require || is_this_machine(&config));
            true
        });
    }
}
