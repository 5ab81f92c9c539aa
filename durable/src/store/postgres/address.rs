//! Where the database is, and connecting to it.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use futures_util::FutureExt;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Connection, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

const CONNECT_WITHIN: Duration = Duration::from_secs(5);

pub struct Address {
    config: Config,
    tls: MakeRustlsConnect,
    /// Words a failure to connect.
    explain: fn(&Config, &Error) -> String,
    /// Tells this process's notifications and receipts from those of others.
    pub origin: u64,
}

type Stream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;

impl Address {
    pub fn new(mut config: Config, mut tls: rustls::ClientConfig, explain: fn(&Config, &Error) -> String) -> Self {
        config.application_name("steadyclaw").connect_timeout(CONNECT_WITHIN);
        config.keepalives_idle(CONNECT_WITHIN).keepalives_interval(Duration::from_secs(1)).keepalives_retries(5);
        tls.alpn_protocols = vec![b"postgresql".to_vec()];
        Self { config, tls: MakeRustlsConnect::new(tls), explain, origin: fastrand::u64(..) }
    }

    pub async fn connect(&self) -> Result<(Client, Connection<Socket, Stream>)> {
        let hosts = self.config.get_hosts().len().max(1) as u32;
        // Looking up a name takes a thread, and tokio panics if the system refuses it one.
        let connect = AssertUnwindSafe(self.config.connect(self.tls.clone())).catch_unwind();
        let connect = connect.map(|outcome| Ok(outcome.ok().context("no thread could be started to look it up")??));
        let connect = tokio::time::timeout(CONNECT_WITHIN * (hosts + 1), connect);
        connect.await.context("it did not answer").flatten().map_err(|error| {
            let explanation = (self.explain)(&self.config, &error);
            error.context(explanation)
        })
    }
}
