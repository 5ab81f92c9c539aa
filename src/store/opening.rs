//! Opens a home folder's store, on whichever database the config names.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use secrecy::ExposeSecret;
use tokio::sync::{broadcast, mpsc};

use super::progress::{Record, explain_damage};
use super::schema::MIGRATIONS;
use super::sqlite::{self, Sqlite};
use super::{MIGRATION_COPY, SQLITE_FILE, Standbys, Store, Tx, closing, postgres};
use crate::config::StoreConfig;
use crate::home::Home;

/// Beyond this many waiting transactions, callers wait to hand theirs in.
const MAX_WAITING_JOBS: usize = 1024;
/// Whoever falls further behind than this rescans.
const MAX_UNHEARD_SIGNALS: usize = 512;

impl Store {
    /// Opens the store, creating or migrating it as needed.
    pub async fn open(home: &Home, config: &StoreConfig) -> Result<Self> {
        if config.url.is_some() {
            return Self::open_postgres(home, config).await;
        }
        Self::check_file(home)?;
        let store = Self::connect(home, config).map_err(explain_damage)?;
        store.upgrade(home, config, MIGRATIONS).await.map_err(explain_damage).context("could not open the store")?;
        Ok(store)
    }

    async fn open_postgres(home: &Home, config: &StoreConfig) -> Result<Self> {
        let (store, file) = (Self::connect(home, config)?, home.root().join(SQLITE_FILE));
        let record = Record::of_postgres(home);
        if let Some(loss) = store.loss_on_postgres(&record).await.context("could not open the store")? {
            bail!(loss);
        }
        store.upgrade(home, config, MIGRATIONS).await.context("could not open the store")?;
        // Or the assistant would seem to have forgotten everything, and its waiting messages would never be answered.
        if file.exists() && !store.transact(|tx| tx.is_used()).await? {
            let file_name = file.display();
            ensure!(
                !Tx::over(&mut Sqlite::open_to_read(&file)?).is_used()?,
                "store.url names an empty database, and your conversations are in {file_name}; \
                 `steadyclaw store migrate` brings them over, or move that file away to start afresh"
            );
        }
        let record = record.open()?;
        store.record_progress(&record).await?;
        tokio::spawn(store.clone().keep_recording(store.signals(), record));
        Ok(store)
    }

    /// Copies the home folder's SQLite store to the database of `store.url`. Returns the rows in each table.
    pub async fn move_to_postgres(home: &Home, config: &StoreConfig) -> Result<BTreeMap<String, usize>> {
        ensure!(config.url.is_some(), "name the database first: `steadyclaw config set store.url postgres://...`");
        let mut file = home.root().join(SQLITE_FILE);
        ensure!(file.exists(), "there is nothing to migrate: {} does not exist", file.display());
        let _lock = home.try_lock("daemon")?.context("steadyclaw is running on this home folder; stop it first")?;
        Self::check_file(home)?;
        let store = Self::connect(home, config)?;
        store.upgrade(home, config, MIGRATIONS).await.context("could not open the store")?;
        // The source stays as it is, so one that an older version wrote is migrated in a copy.
        let scratch = tempfile::Builder::new().prefix(MIGRATION_COPY).tempdir_in(home.root())?;
        if Tx::over(&mut Sqlite::open_to_read(&file)?).version(MIGRATIONS)? < MIGRATIONS.len() {
            file = scratch.path().join("copy");
            Self::snapshot(home, &StoreConfig::default(), file.clone()).await?;
            Self::amend(&file, |_| Ok(()))?;
        }
        let counts = store.transact(move |tx| tx.copy_from(&file)).await.map_err(explain_damage)?;
        store.record_progress(&Record::of_postgres(home).open()?).await?;
        Ok(counts)
    }

    /// Reads every page of the home folder's SQLite file, and holds up no writer.
    pub async fn verify_file(home: &Home) -> Result<()> {
        let file = home.root().join(SQLITE_FILE);
        let verify = move || Tx::over(&mut Sqlite::open_to_read(&file)?).verify("quick_check");
        tokio::task::spawn_blocking(verify).await?
    }

    /// Neither checks nor migrates it.
    pub(super) fn connect(home: &Home, config: &StoreConfig) -> Result<Self> {
        let (jobs, queue) = mpsc::channel(MAX_WAITING_JOBS);
        home.create()?;
        let url = config.url.as_ref().map(ExposeSecret::expose_secret);
        let postgres = url.map(postgres::Address::parse).transpose()?.map(Arc::new);
        let standbys = Standbys::default();
        match &postgres {
            Some(address) => postgres::start(address, queue)?,
            None => {
                // The record comes first, so that a store which is still being made is not taken for a lost one.
                let record = Record::of_sqlite(home).open()?;
                let thread = sqlite::start(&home.root().join(SQLITE_FILE), record, queue, standbys.clone())?;
                closing::note(&jobs, thread);
            }
        }
        let signals = broadcast::Sender::new(MAX_UNHEARD_SIGNALS);
        Ok(Self { jobs, signals, standbys, postgres, health: Arc::default(), latencies: Arc::default() })
    }
}
