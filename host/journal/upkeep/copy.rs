//! Copies a journal, as it is at one moment, into an empty one.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use sqlx::ConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};

use super::snapshot::{Destination, Snapshot, Table, Values, Verified};
use crate::config::Database;
use crate::journal::db::open::{PAGE_BYTES, migrate, private_file};
use crate::journal::db::sql::insert_all;
use crate::journal::{Connection, Fact, Journal, Options, sql};

/// These tables never give out an id twice, so the last id that each has given out is copied too.
const NUMBERED: [&str; 2] = ["parked", "backfills"];
/// These statements bring back what a salvage may have lost of where the logs and the feeds end.
const MEND_ENDS: &str = "
    insert into heads (log, last_seq, written_at) select route, max(last_seq), max(published_at) from entry_chunks
        where true group by route on conflict do nothing;
    insert into heads (log, last_seq, written_at) select '', max(last_seq), max(recorded_at) from event_batches
        where true having count(*) > 0 on conflict do nothing;
    insert into last_pages (route, category, page, entries_left, bytes_left, original_page)
        select route, category, max(page), 0, 0, 0 from entry_chunks where true group by route, category on conflict do nothing";

/// It gets the rows that are done so far, and the total if that is known.
type Progress<'a> = &'a (dyn Fn(u64, Option<u64>) + Sync);

/// A copy has these rows, and lacks what is damaged.
pub(crate) type Copied = Verified;

/// Copies all rows or none. It refuses a journal that is damaged.
pub(crate) async fn copy_all(from: &Database, to: &Database, progress: Progress<'_>) -> Result<Copied> {
    into_journal(from, to, false, progress).await
}

/// Copies the rows that are whole.
pub(crate) async fn salvage(from: &Database, to: &Database, progress: Progress<'_>) -> Result<Copied> {
    into_journal(from, to, true, progress).await
}

async fn into_journal(
    from: &Database,
    to: &Database,
    is_salvage: bool,
    progress: Progress<'_>,
) -> Result<Copied> {
    let mut source = Snapshot::take(from).await?;
    let target = Journal::open_in_format(to, source.format).await?;
    let mut write = target.write().await?;
    write.db.allow_long_calls(true);
    if target.is_shared() {
        write.db.script("set local idle_in_transaction_session_timeout = 0").await?;
    }
    let is_empty = count(&mut write.db, &source.tables).await? == 0 && target.nodes().await?.is_empty();
    ensure!(is_empty, "the journal {to} is not empty, or is in use: give a new one");
    let all = count(&mut source.db, &source.tables).await.ok();
    let copied = Target { db: &mut write.db, is_salvage, done: 0, all, progress }.fill(&mut source).await?;
    write.commit().await?;
    source.db.close().await?;
    target.close().await.map(|()| copied)
}

/// Copies the journal into a new file that only its owner can read, and checks the result. The file is of no use
/// if this fails, so it needs no log of its own, which would take as much room again.
pub(crate) async fn write_backup(from: &Database, file: &Path) -> Result<()> {
    let (mut source, created) = (Snapshot::take(from).await?, private_file(file)?);
    let options =
        SqliteConnectOptions::new().filename(file).disable_statement_logging().page_size(PAGE_BYTES);
    let options = options.journal_mode(SqliteJournalMode::Off).synchronous(SqliteSynchronous::Off);
    let mut db = Options::Sqlite(options).connect().await?;
    migrate(&mut db, source.format).await?;
    db.script("begin").await?;
    Target { db: &mut db, is_salvage: false, done: 0, all: None, progress: &|_, _| {} }
        .fill(&mut source)
        .await?;
    source.db.close().await?;
    db.script("commit").await?;
    let found: String = sql("pragma quick_check(1)").fetch_one(&mut db).await?;
    ensure!(found == "ok", "the copy is damaged: {found}");
    db.close().await?;
    Ok(tokio::task::spawn_blocking(move || created.sync_all()).await??)
}

async fn count(db: &mut Connection, tables: &[Table]) -> Result<u64> {
    let counts = Vec::from_iter(tables.iter().map(|table| format!("(select count(*) from {})", table.name)));
    Ok(sql(format!("select {}", counts.join(" + "))).fetch_one::<i64>(db).await?.unsigned_abs())
}

struct Target<'a> {
    db: &'a mut Connection,
    is_salvage: bool,
    done: u64,
    all: Option<u64>,
    progress: Progress<'a>,
}

impl Target<'_> {
    async fn fill(mut self, source: &mut Snapshot) -> Result<Copied> {
        let mut copied = Copied::default();
        for table in source.tables.clone() {
            let (before, name) = (copied.damage.len(), &table.name);
            source
                .read(&table, &mut copied, &mut self)
                .await
                .with_context(|| format!("cannot copy the table {name}"))?;
            match copied.damage.get(before) {
                Some(what) if !self.is_salvage => bail!(
                    "the journal is damaged: {what}. `feedweir journal verify` lists all that is, and \
                     `feedweir journal copy --salvage` keeps the rest"
                ),
                Some(_) if name.starts_with("disclosure") => {
                    let note =
                        sql("insert into facts (name, value) values ($1, 'true') on conflict do nothing");
                    note.bind(Fact::LostDisclosures.to_string()).execute(self.db).await?;
                }
                _ => {}
            }
        }
        if source.tables.iter().any(|table| table.name == "facts") {
            // A journal that has moved on purpose is not one that PostgreSQL has restored.
            sql("delete from facts where name = $1").bind(Fact::Server.to_string()).execute(self.db).await?;
        }
        if !copied.damage.is_empty() {
            self.db.script(MEND_ENDS).await?;
        }
        for table in NUMBERED {
            let read = match source.db.is_sqlite() {
                true => "select coalesce(max(seq), 0) from sqlite_sequence where name = $1",
                false => "select coalesce(pg_sequence_last_value(pg_get_serial_sequence($1, 'id')), 0)",
            };
            let last: i64 = match sql(read).bind(table).fetch_one(&mut source.db).await {
                Err(_) if self.is_salvage => {
                    sql(format!("select coalesce(max(id), 0) from {table}")).fetch_one(&mut *self.db).await?
                }
                last => last?,
            };
            let set = match self.db.is_sqlite() {
                true => format!(
                    "delete from sqlite_sequence where name = '{table}'; \
                    insert into sqlite_sequence values ('{table}', {last})"
                ),
                false => format!("select setval(pg_get_serial_sequence('{table}', 'id'), {last} + 1, false)"),
            };
            self.db.script(&set).await?;
        }
        Ok(copied)
    }
}

#[async_trait::async_trait]
impl Destination for Target<'_> {
    async fn take(&mut self, table: &Table, rows: Vec<Values>) -> Result<()> {
        self.done += rows.len() as u64;
        (self.progress)(self.done, self.all);
        let into = format!("{} ({})", table.name, table.column_list());
        // A salvage may read a row from both sides.
        let end = if self.is_salvage || table.name == "facts" { " on conflict do nothing" } else { "" };
        Ok(insert_all(self.db, &into, rows, end).await?)
    }
}
