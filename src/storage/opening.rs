//! Opens a home folder's store, on whichever database the config names.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use durable::sync::locked;
use durable::{Closer, FileKeeper, Sqlite, Store, Tx};
use secrecy::ExposeSecret;

use super::progress::{OpenRecord, Progress, Record, explain_damage};
use super::reserve::Reserve;
use super::schema::MIGRATIONS;
use super::{SQLITE_FILE, migrating, progress, schema, snapshot, sqlite_file, transfer};
use crate::config::StoreConfig;
use crate::features::FEATURES;
use crate::health;
use crate::home::{Home, MIGRATION_COPY};

/// For work on another thread that still holds a store. If that does not let go, the log keeps what the file lacks.
const LET_GO_WITHIN: Duration = Duration::from_secs(1);

static OPEN: Mutex<Vec<Closer>> = Mutex::new(Vec::new());

struct Keeper {
    reserve: Reserve,
    record: OpenRecord,
}

impl FileKeeper for Keeper {
    fn make_room(&self, failure: &anyhow::Error) -> bool {
        self.reserve.make_room(failure)
    }

    fn wipe(&self, db: &Sqlite) {
        sqlite_file::Counter.wipe(db);
    }

    fn commit(&self, db: &mut Sqlite) -> Result<()> {
        let recorded = self.record.write(Progress::of_commits(sqlite_file::commit_and_count(db)?));
        recorded.unwrap_or_else(|error| tracing::warn!("could not record how far the store has got: {error}"));
        Ok(())
    }
}

/// Opens the store, creating or migrating it as needed.
pub async fn open(home: &Home, config: &StoreConfig) -> Result<Store> {
    if config.url.is_some() {
        return open_postgres(home, config).await;
    }
    progress::check_file(home)?;
    let store = connect(home, config).map_err(explain_damage)?;
    schema::upgrade(&store, home, config, MIGRATIONS)
        .await
        .map_err(explain_damage)
        .context("could not open the store")?;
    Ok(store)
}

async fn open_postgres(home: &Home, config: &StoreConfig) -> Result<Store> {
    let (store, file) = (connect(home, config)?, home.root().join(SQLITE_FILE));
    let record = Record::of_postgres(home);
    if let Some(loss) = progress::loss_on_postgres(&store, &record).await.context("could not open the store")? {
        bail!(loss);
    }
    schema::upgrade(&store, home, config, MIGRATIONS).await.context("could not open the store")?;
    // Or the assistant would seem to have forgotten everything, and its waiting messages would never be answered.
    if file.exists() && !store.transact(transfer::is_used).await? {
        let file_name = file.display();
        ensure!(
            !transfer::is_used(&mut Tx::over(&mut sqlite_file::open_to_read(&file)?, FEATURES))?,
            "store.url names an empty database, and your conversations are in {file_name}; \
             `steadyclaw store migrate` brings them over, or move that file away to start afresh"
        );
    }
    let record = record.open()?;
    progress::record_progress(&store, &record).await?;
    tokio::spawn(progress::keep_recording(store.clone(), store.signals(), record));
    Ok(store)
}

/// Copies the home folder's SQLite store to the database of `store.url`. Returns the rows in each table.
pub async fn move_to_postgres(home: &Home, config: &StoreConfig) -> Result<BTreeMap<String, usize>> {
    ensure!(config.url.is_some(), "name the database first: `steadyclaw config set store.url postgres://...`");
    let mut file = home.root().join(SQLITE_FILE);
    ensure!(file.exists(), "there is nothing to migrate: {} does not exist", file.display());
    let _lock = home.try_lock("daemon")?.context("steadyclaw is running on this home folder; stop it first")?;
    progress::check_file(home)?;
    let store = connect(home, config)?;
    schema::upgrade(&store, home, config, MIGRATIONS).await.context("could not open the store")?;
    // The source stays as it is, so one that an older version wrote is migrated in a copy.
    let scratch = tempfile::Builder::new().prefix(MIGRATION_COPY).tempdir_in(home.root())?;
    if migrating::schema_version(&mut Tx::over(&mut sqlite_file::open_to_read(&file)?, FEATURES), MIGRATIONS)?
        < MIGRATIONS.len()
    {
        file = scratch.path().join("copy");
        snapshot::snapshot(home, &StoreConfig::default(), file.clone()).await?;
        snapshot::amend(&file, |_| Ok(()))?;
    }
    let counts = store.transact(move |tx| transfer::copy_from(tx, &file)).await.map_err(explain_damage)?;
    progress::record_progress(&store, &Record::of_postgres(home).open()?).await?;
    Ok(counts)
}

/// Reads every page of the home folder's SQLite file, and holds up no writer.
pub async fn verify_file(home: &Home) -> Result<()> {
    let file = home.root().join(SQLITE_FILE);
    let verify =
        move || snapshot::verify(&mut Tx::over(&mut sqlite_file::open_to_read(&file)?, FEATURES), "quick_check");
    tokio::task::spawn_blocking(verify).await?
}

/// Neither checks nor migrates it.
pub fn connect(home: &Home, config: &StoreConfig) -> Result<Store> {
    home.create()?;
    let mut store = match postgres_address(config)? {
        Some(address) => Store::on_postgres(address, FEATURES)?,
        None => connect_to_sqlite(home)?,
    };
    store.observe = health::count_commit;
    Ok(store)
}

fn connect_to_sqlite(home: &Home) -> Result<Store> {
    // The record comes first, so that a store which is still being made is not taken for a lost one.
    let (record, file) = (Record::of_sqlite(home).open()?, home.root().join(SQLITE_FILE));
    let reserve = Reserve::beside(&file);
    let db = reserve.cover(|| sqlite_file::open(&file));
    let db = db.with_context(|| format!("could not open {}", file.display()))?;
    // This store was copied or restored to here. What its log holds may not be on disk yet, so one commit counts.
    if sqlite_file::commits(&db)? > 0 && !record.has_begun {
        record.write(Progress::of_commits(1))?;
    }
    let (store, closer) = Store::on_sqlite(db, Box::new(Keeper { reserve, record }), FEATURES)?;
    locked(&OPEN).push(closer);
    Ok(store)
}

/// For the end of the process, once the runtime has dropped its tasks.
pub fn close_all() {
    let deadline = Instant::now() + LET_GO_WITHIN;
    for closer in std::mem::take(&mut *locked(&OPEN)) {
        if !closer.close(deadline) {
            tracing::warn!("the store was not closed, so copy its file only together with its log");
        }
    }
}

pub fn postgres_address(config: &StoreConfig) -> Result<Option<durable::PostgresAddress>> {
    config.url.as_ref().map(|url| super::postgres_url::parse(url.expose_secret())).transpose()
}
