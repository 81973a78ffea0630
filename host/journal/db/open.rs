//! Opens a journal: locks it, checks its version, and runs the migrations.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Result, bail, ensure};
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{ConnectOptions, SqlStr};

use super::connection::{Connection, Options};
use super::pool::Pool;
use super::write::WRITE_LOCK;
use crate::config::Database;
use crate::journal::cluster::failover::Terms;
use crate::journal::{Journal, JournalContext, Key, Shared, sql};

/// Each format has a name, and a migration for SQLite and one for PostgreSQL. Its number is its place here.
const FORMATS: [(&str, &str, &str); 2] = [
    (
        "logs",
        include_str!("../migrations/sqlite/0001_logs.sql"),
        include_str!("../migrations/postgres/0001_logs.sql"),
    ),
    (
        "narrowing",
        include_str!("../migrations/sqlite/0002_narrowing.sql"),
        include_str!("../migrations/postgres/0002_narrowing.sql"),
    ),
];

/// A row may hold megabytes, so few are read ahead of the one in use.
const ROWS_AHEAD: usize = 8;
/// A reader's page cache has only 256 KiB, since every commit empties it anyway.
const READERS_CACHE: &str = "-256";
/// Each page of a batch takes four system calls, and each small commit writes several pages whole.
pub(crate) const PAGE_BYTES: u32 = 8192;

impl Journal {
    pub async fn open(database: &Database) -> Result<Self> {
        let opened = async {
            let journal = open(database, None).await?;
            let mut borrowed = journal.readers().borrow().await.reading()?;
            journal.load_suppressions(borrowed.db()).await?;
            drop(borrowed);
            journal.shared.epoch.store(journal.epoch().await?.0, Ordering::Relaxed);
            journal.resume_disclosures().await?;
            journal.compare_with_lock_file().await?;
            if journal.is_shared() {
                journal.shared.terms.doubt_server();
                journal.write().await?.commit().await?;
            }
            anyhow::Ok(journal)
        };
        opened.await.map_err(|error| cannot_open(database, error))
    }

    /// Migrates no further than to this format, so the journal is only good for copying into.
    pub(in crate::journal) async fn open_in_format(database: &Database, format: usize) -> Result<Self> {
        open(database, Some(format)).await.map_err(|error| cannot_open(database, error))
    }

    /// Keeps every router off a SQLite journal for as long as the result lasts, whatever state the journal is in.
    pub fn keep_out(file: &Path) -> Result<File> {
        let lock = private_file(&beside(&file.canonicalize().unwrap_or_else(|_| file.into()), ".lock"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another feedweir is running on it"),
            other => Ok(other.map(|()| lock)?),
        }
    }
}

fn cannot_open(database: &Database, error: anyhow::Error) -> anyhow::Error {
    // These are SQLite's codes for a malformed file, and for one that is no database.
    let is_damage = |cause: &sqlx::Error| {
        cause.as_database_error().and_then(|own| own.code()).is_some_and(|code| code == "11" || code == "26")
    };
    let is_damaged = error.chain().filter_map(|cause| cause.downcast_ref()).any(is_damage);
    let advice = " (`feedweir journal copy --salvage` keeps what is whole, and `feedweir restore` brings back a backup)";
    error.context(format!("cannot open the journal {database}{}", if is_damaged { advice } else { "" }))
}

/// With a `format_of_copy`, nothing is written but the tables.
async fn open(database: &Database, format_of_copy: Option<usize>) -> Result<Journal> {
    let instance = uuid::Uuid::new_v4().simple().to_string();
    let terms = Arc::<Terms>::default();
    let for_reading = |terms| for_reading(database, &instance, terms);
    let (options, lock) = match database {
        Database::Sqlite(file) => {
            let lock = lock(file).await?;
            let options = SqliteConnectOptions::new()
                .filename(file)
                .disable_statement_logging()
                .journal_mode(SqliteJournalMode::Wal)
                // In WAL mode, anything less can lose a commit to a power cut after its rows were deleted.
                .synchronous(SqliteSynchronous::Full)
                .page_size(PAGE_BYTES)
                .pragma("fullfsync", "on")
                // What is deleted must not linger in a free page.
                .pragma("secure_delete", "on")
                .pragma("wal_autocheckpoint", ((16 << 20) / PAGE_BYTES).to_string())
                .pragma("journal_size_limit", (24 << 20).to_string());
            (Options::Sqlite(options), Some(lock))
        }
        _ => (for_reading(terms.clone())?, None),
    };
    let mut writer = match &options {
        // The migration may create the schema, which would look like a change of the server.
        Options::Postgres(..) => for_reading(Arc::default())?.connect().await?,
        Options::Sqlite(_) => options.connect().await?,
    };
    migrate(&mut writer, format_of_copy.unwrap_or(FORMATS.len())).await?;
    let key = if format_of_copy.is_some() { Key::default() } else { Key::load(&mut writer).await? };
    let shared = Shared {
        options,
        for_stages: Pool::new(for_reading(terms.clone())?),
        for_requests: Pool::new(for_reading(terms.clone())?),
        instance,
        writer: Some(writer).into(),
        queue: Default::default(),
        threads: tokio::runtime::Handle::current(),
        signals: Default::default(),
        event_cache: Default::default(),
        entry_cache: Default::default(),
        head_cache: Default::default(),
        suppressions: Default::default(),
        terms,
        lock,
        key,
        recorder: Default::default(),
        signs: Default::default(),
        epoch: Default::default(),
    };
    Ok(Journal { shared: Arc::new(shared), lease: None, term: None })
}

/// Returns the options for a reading connection. Other nodes find this node's sessions by `instance`.
pub(crate) fn for_reading(database: &Database, instance: &str, terms: Arc<Terms>) -> Result<Options> {
    Ok(match database {
        Database::Sqlite(file) => {
            let options = SqliteConnectOptions::new().filename(file).disable_statement_logging();
            let options = options.pragma("query_only", "on").pragma("cache_size", READERS_CACHE);
            Options::Sqlite(options.row_buffer_size(ROWS_AHEAD))
        }
        Database::Postgres(url) => {
            let options = url.expose().parse::<PgConnectOptions>()?.disable_statement_logging();
            Options::Postgres(options.application_name(&format!("feedweir {instance}")).into(), terms)
        }
        Database::MySql(_) => bail!("a journal is on SQLite or PostgreSQL"),
    })
}

pub(crate) async fn migrate(db: &mut Connection, format: usize) -> Result<()> {
    if !db.is_sqlite() {
        let encoding: String = sql("select current_setting('server_encoding')").fetch_one(&mut *db).await?;
        ensure!(encoding == "UTF8", "its database has the encoding {encoding}, and needs UTF8");
        // Even `create schema if not exists` needs the privilege.
        let create =
            "if to_regnamespace('feedweir_journal') is null then create schema feedweir_journal; end if";
        db.script(&format!("do $$ begin perform {WRITE_LOCK}; {create}; end $$")).await?;
        check_version(db).await?;
    }
    let migration = |((name, sqlite, postgres), number): ((&'static str, _, _), _)| {
        let text = SqlStr::from_static(if db.is_sqlite() { sqlite } else { postgres });
        Migration::new(number, name.into(), MigrationType::Simple, text, false)
    };
    let mut migrator =
        Migrator::with_migrations(FORMATS.into_iter().zip(1..).take(format).map(migration).collect());
    migrator.set_ignore_missing(true);
    Ok(match db {
        Connection::Sqlite(db, _) => migrator.run_direct(None, db, false).await,
        Connection::Postgres(db, _) => migrator.run_direct(None, db, false).await,
    }?)
}

/// Refuses a newer journal, or another program's database. Returns the format, which is 0 for none.
pub(crate) async fn check_version(db: &mut Connection) -> Result<usize> {
    let list = match db.is_sqlite() {
        true => "select name from sqlite_schema where type = 'table'",
        false => "select tablename::text from pg_tables where schemaname = 'feedweir_journal'",
    };
    let tables: Vec<String> = sql(list).fetch_all(&mut *db).await?;
    let has = |name: &str| tables.iter().any(|table| table == name);
    let (mut found, known) = (0, FORMATS.len() as i64);
    if has("_sqlx_migrations") {
        found = sql("select coalesce(max(version), 0) from _sqlx_migrations").fetch_one(db).await?;
        ensure!(
            found <= known,
            "a newer feedweir wrote it (format {found}; this one reads up to {known}): upgrade feedweir"
        );
    }
    let is_new = tables.iter().all(|table| table == "_sqlx_migrations");
    ensure!(is_new || has("heads"), "it is another program's database: give [journal] one of its own");
    Ok(usize::try_from(found)?)
}

/// Checks and locks a SQLite journal. A file that is refused stays unchanged, byte for byte.
async fn lock(file: &Path) -> Result<File> {
    if let Some(folder) = file.parent() {
        std::fs::create_dir_all(folder)?;
    }
    // The file is private because it holds patients' ids. SQLite gives its other files the same mode.
    drop(private_file(file)?);
    let file = &file.canonicalize()?;
    // Even a read-only connection would create the write-ahead log if there were none.
    let at_rest = !beside(file, "-wal").exists();
    let read_only = SqliteConnectOptions::new().filename(file).read_only(true).immutable(at_rest);
    let mut db = Options::Sqlite(read_only).connect().await?;
    check_version(&mut db).await?;
    db.close().await?;
    Journal::keep_out(file)
}

pub(crate) fn private_file(path: &Path) -> std::io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn beside(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
