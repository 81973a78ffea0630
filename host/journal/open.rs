//! Opens a journal: the lock, the check of its version, and the migrations.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use sqlx::migrate::Migrator;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection};

use super::veil::Veil;
use super::{Journal, Shared};

static MIGRATOR: Migrator = sqlx::migrate!("host/journal/migrations");

/// Each is a thread with a page cache of its own, and more would only compete for the cores.
const READERS: u32 = 4;

/// A row may hold megabytes, so few are read ahead of the one in use.
const ROWS_AHEAD: usize = 8;

impl Journal {
    pub async fn open(file: &Path) -> Result<Self> {
        open(file).await.with_context(|| format!("cannot open the journal {}", file.display()))
    }
}

async fn open(file: &Path) -> Result<Journal> {
    if let Some(folder) = file.parent() {
        std::fs::create_dir_all(folder)?;
    }
    // It holds patients' ids. SQLite gives its other files the mode of this one.
    drop(private_file(file)?);
    let file = &file.canonicalize()?;
    check_version(file).await?;
    let lock = private_file(&beside(file, ".lock"))?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another feedweir is running on it"),
        other => other?,
    }

    let options = SqliteConnectOptions::new().filename(file).disable_statement_logging();
    let readers = SqlitePoolOptions::new().max_connections(READERS).test_before_acquire(false);
    let readers =
        readers.connect_lazy_with(options.clone().pragma("query_only", "on").row_buffer_size(ROWS_AHEAD));
    let options = options
        .journal_mode(SqliteJournalMode::Wal)
        // In WAL mode, anything less can lose a commit to a power cut after its rows were deleted.
        .synchronous(SqliteSynchronous::Full)
        .pragma("fullfsync", "on")
        // What is deleted must not linger in a free page.
        .pragma("secure_delete", "on")
        .pragma("journal_size_limit", (16 << 20).to_string());
    let mut writer = options.connect().await?;
    MIGRATOR.run_direct(None, &mut writer, false).await?;
    let veil = Veil::load(&mut writer).await?.into();
    let writer = Some(writer).into();
    Ok(Journal(Arc::new(Shared {
        options,
        readers,
        writer,
        signals: Default::default(),
        batches: Default::default(),
        veil,
        _lock: lock,
    })))
}

/// Refuses what this version cannot own, without changing a byte of it.
async fn check_version(file: &Path) -> Result<()> {
    // Even a read-only connection would create the write-ahead log if there were none.
    let at_rest = !beside(file, "-wal").exists();
    let mut db =
        SqliteConnectOptions::new().filename(file).read_only(true).immutable(at_rest).connect().await?;
    let tables: Vec<String> =
        sqlx::query_scalar("select name from sqlite_schema where type = 'table'").fetch_all(&mut db).await?;
    let has = |name: &str| tables.iter().any(|table| table == name);
    if has("_sqlx_migrations") {
        let found: Option<i64> =
            sqlx::query_scalar("select max(version) from _sqlx_migrations").fetch_one(&mut db).await?;
        let known = MIGRATOR.iter().map(|migration| migration.version).max();
        ensure!(
            found <= known,
            "a newer feedweir wrote it (format {}; this one reads up to {}): upgrade feedweir",
            found.unwrap_or_default(),
            known.unwrap_or_default()
        );
    }
    let is_new = tables.iter().all(|table| table == "_sqlx_migrations");
    ensure!(is_new || has("heads"), "it is another program's database: give [journal] a file of its own");
    Ok(db.close().await?)
}

fn private_file(path: &Path) -> std::io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn beside(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
