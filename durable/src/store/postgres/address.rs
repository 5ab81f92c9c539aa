//! `store.url`: where the database is, and how the connection to it is protected.

use std::net::IpAddr;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::FutureExt;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Connection, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

const CONNECT_WITHIN: Duration = Duration::from_secs(5);

pub struct Address {
    config: Config,
    tls: MakeRustlsConnect,
    /// Tells this process's notifications and receipts from those of others.
    pub origin: u64,
}

type Stream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;

impl Address {
    /// TLS is on for any host but this one, unless `sslmode` says otherwise, and the certificate is always checked.
    pub fn parse(url: &str, default_tls: fn() -> ClientConfig) -> Result<Self> {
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
        config.application_name("steadyclaw").connect_timeout(CONNECT_WITHIN);
        config.keepalives_idle(CONNECT_WITHIN).keepalives_interval(Duration::from_secs(1)).keepalives_retries(5);
        let mut tls = roots.map_or_else(|| Ok(default_tls()), |file| trusting(file, default_tls))?;
        tls.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Self { config, tls: MakeRustlsConnect::new(tls), origin: fastrand::u64(..) })
    }

    pub async fn connect(&self) -> Result<(Client, Connection<Socket, Stream>)> {
        let hosts = self.config.get_hosts().len().max(1) as u32;
        // Looking up a name takes a thread, and tokio panics if the system refuses it one.
        let connect = AssertUnwindSafe(self.config.connect(self.tls.clone())).catch_unwind();
        let connect = connect.map(|outcome| Ok(outcome.ok().context("no thread could be started to look it up")??));
        let connect = tokio::time::timeout(CONNECT_WITHIN * (hosts + 1), connect);
        connect.await.context("it did not answer").flatten().map_err(|error| {
            let advice = match format!("{error:#}").contains("TLS") {
                true => {
                    "add sslrootcert=FILE to store.url for a private authority, or sslmode=disable on a trusted network"
                }
                false => "check that it is running, and store.url",
            };
            error.context(format!("could not connect to PostgreSQL at {} ({advice})", self.place()))
        })
    }

    /// Without the password.
    fn place(&self) -> String {
        let hosts = self.config.get_hosts().iter().map(|host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(folder) => folder.display().to_string(),
        });
        format!("{}:{}", hosts.collect::<Vec<_>>().join(","), self.config.get_ports().first().unwrap_or(&5432))
    }
}

fn is_this_machine(config: &Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback()),
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

fn trusting(file: &str, default_tls: fn() -> ClientConfig) -> Result<ClientConfig> {
    let file = percent_encoding::percent_decode_str(file).decode_utf8_lossy();
    let read = || {
        let mut roots = RootCertStore::empty();
        CertificateDer::pem_file_iter(&*file)?.try_for_each(|certificate| anyhow::Ok(roots.add(certificate?)?))?;
        ensure!(!roots.is_empty(), "it holds no certificate in PEM form");
        Ok(roots)
    };
    let roots = read().with_context(|| format!("could not read {file}, the sslrootcert of store.url"))?;
    let builder = ClientConfig::builder_with_provider(default_tls().crypto_provider().clone());
    Ok(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[allow(deprecated, reason = "the product uses ring too")]
    fn parse(url: &str) -> Result<Address> {
        Address::parse(url, || {
            let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
            builder
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_root_certificates(rustls::RootCertStore::empty())
                .with_no_client_auth()
        })
    }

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
            assert_eq!(parse(url).unwrap().config.get_ssl_mode(), mode, "{url}");
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        for url in
            ["mysql://ann:hunter2@db/x", "postgres://ann:hunter2@db:port/x", "postgres://ann:hunter2@db?sslmode=x"]
        {
            let error = format!("{:#}", parse(url).err().unwrap());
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
            let parsed = parse(url).inspect_err(|error| assert!(error.to_string().contains("store.url")));
            let Ok(Address { config, .. }) = parsed else { return false };
            assert!(config.get_ssl_mode() == SslMode::Require || is_this_machine(&config));
            true
        });
    }
}
