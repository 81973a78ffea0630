//! Keeps the agreements in the application's own database, so that they commit and are restored with the rows.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};

use super::rows::{Db, RowKey, cells};
use crate::config::Engine;
use crate::model::text::listed;
use crate::sources::sql::SqlSource;
use crate::sources::sql::connection::Connection;

pub(super) const ROWS: &str = "feedweir_sync_rows";
pub(super) const PEERS: &str = "feedweir_sync_peers";
/// Under these names, which no peer has, the table lists the people who were deleted, those who came as a
/// site's stubs, the rows that the application is yet to be told of, and those of them that it changed before it was.
pub(super) const DELETED_PEOPLE: &str = "#deleted";
pub(super) const STUB_PEOPLE: &str = "#stubs";
pub(super) const TO_REFRESH: &str = "#refresh";
pub(super) const DOUBTED: &str = "#doubted";
const ROWS_PER_STATEMENT: usize = 2000;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Entry {
    /// This side's row had this hash at the agreement.
    pub hash: i64,
    pub count: i64,
    pub role: Role,
    /// The application was seen to delete the row since.
    pub is_deleted: bool,
    /// This is the folded key of the row's patient.
    pub patient: Option<String>,
}

/// The database has each role as its number.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, strum::FromRepr)]
pub(super) enum Role {
    #[default]
    Row = 0,
    /// The peer has a stub of this side's row.
    StubThere = 1,
    /// This side's row is a stub of the peer's.
    StubHere = 2,
    /// The child's row was removed because it moved to a foreign patient.
    Moved = 3,
    Erased = 4,
    /// In the list of rows to refresh: the row is new or gone, so the application cannot write it back.
    Uncached = 5,
}

impl Entry {
    /// Says whether the two have ever agreed on the whole row.
    pub fn was_shared(&self) -> bool {
        self.count != 0 && matches!(self.role, Role::Row | Role::Moved | Role::Erased)
    }

    /// Says whether the peer is believed to have the row, whole or as a stub.
    pub fn is_live(&self) -> bool {
        self.hash != super::wire::GONE && self.count != 0
    }
}

/// The patients whom a site has registered are listed under this name.
pub(super) fn registered_by(peer: &str) -> String {
    format!("#registered:{peer}")
}

pub(crate) fn create_statements(engine: Engine) -> Vec<String> {
    let is_mysql = engine == Engine::MySql;
    let name =
        |bytes: u32| if is_mysql { format!("varbinary({bytes})") } else { "text collate \"C\"".into() };
    let (peer, table, key, text) =
        (name(128), name(64), name(255), if is_mysql { "longblob" } else { "text" });
    let (index, options) =
        if is_mysql { (",\n    key by_patient (peer, patient)", " engine = InnoDB") } else { ("", "") };
    let rows = format!(
        "create table if not exists {ROWS} (
    peer {peer} not null,
    table_name {table} not null,
    row_key {key} not null,
    hash bigint not null,
    agreements bigint not null,
    role smallint not null,
    deleted smallint not null,
    patient {key},
    primary key (peer, table_name, row_key){index}
){options}"
    );
    let peers = format!(
        "create table if not exists {PEERS} (
    peer {peer} not null primary key,
    counters {text},
    state {text} not null
){options}"
    );
    let index = format!("create index if not exists {ROWS}_by_patient on {ROWS} (peer, patient)");
    [rows, peers].into_iter().chain((!is_mysql).then_some(index)).collect()
}

pub(super) async fn is_installed(db: &mut Connection) -> bool {
    db.texts(&format!("select 1 from {ROWS}, {PEERS} where 1 = 0")).await.is_ok()
}

/// Creates the tables, unless they are there. It returns true if it did.
pub(crate) async fn install(source: &SqlSource) -> Result<bool> {
    let mut db = Connection::open(&source.db).await?;
    let is_new = !is_installed(&mut db).await;
    for statement in create_statements(db.engine).iter().filter(|_| is_new) {
        db.execute(statement)
            .await
            .with_context(|| format!("cannot create the tables {ROWS} and {PEERS}"))?;
    }
    db.close().await;
    Ok(is_new)
}

const SELECT: &str =
    "select table_name, row_key, hash, agreements, role, deleted, patient from feedweir_sync_rows";

impl Db {
    fn of_table(&self, peer: &str, table: usize) -> String {
        let table = &self.catalogue.tables[table].shape.name;
        format!("peer = {} and table_name = {}", self.literal(peer), self.literal(table))
    }

    /// The entry of a table that no longer has a rule has no [`RowKey`].
    fn entry(&self, row: Vec<Option<String>>) -> Result<Option<(RowKey, Entry)>> {
        let [table, key, hash, count, role, deleted, patient] = cells(row);
        let role = Role::from_repr(role.parse()?)
            .context("a later version of feedweir has written to its tables")?;
        let patient = Some(patient).filter(|patient| !patient.is_empty());
        let entry =
            Entry { hash: hash.parse()?, count: count.parse()?, role, is_deleted: deleted == "1", patient };
        Ok(self.catalogue.place_of(&table).map(|table| (RowKey { table, key }, entry)))
    }

    pub(super) async fn entries<'a>(
        &mut self,
        peer: &str,
        rows: impl IntoIterator<Item = &'a RowKey>,
    ) -> Result<HashMap<RowKey, Entry>> {
        let mut all = HashMap::new();
        for (table, keys) in folded_by_table(rows) {
            let start = format!("{SELECT} where {} and row_key in", self.of_table(peer, table));
            for row in self.select_in(&start, &keys, "").await? {
                all.extend(self.entry(row)?);
            }
        }
        Ok(all)
    }

    /// Gives the peer's next entries that pass an SQL test, and the place to go on from if there may be more.
    pub(super) async fn entries_page(
        &mut self,
        peer: &str,
        test: &str,
        after: Option<&(String, String)>,
        limit: usize,
    ) -> Result<(Vec<(RowKey, Entry)>, Option<(String, String)>)> {
        let mut query = format!("{SELECT} where peer = {} and {test}", self.literal(peer));
        if let Some((table, key)) = after {
            let [table, key] = [table, key].map(|text| self.literal(text));
            query += &format!(" and table_name >= {table} and (table_name > {table} or row_key > {key})");
        }
        let rows = self.sql.texts(&format!("{query} order by table_name, row_key limit {limit}")).await?;
        let next = rows.get(limit - 1).map(|last| cells::<2>(last.clone()).into());
        let entries: Result<Vec<_>> =
            rows.into_iter().filter_map(|row| self.entry(row).transpose()).collect();
        Ok((entries?, next))
    }

    /// No row may be there twice.
    pub(super) async fn put_entries(&mut self, peer: &str, entries: &[(RowKey, Entry)]) -> Result<()> {
        const COLUMNS: [&str; 5] = ["hash", "agreements", "role", "deleted", "patient"];
        let upsert = match self.sql.engine {
            Engine::MySql => {
                format!("on duplicate key update {}", listed(COLUMNS.map(|c| format!("{c} = values({c})"))))
            }
            _ => format!(
                "on conflict (peer, table_name, row_key) do update set {}",
                listed(COLUMNS.map(|c| format!("{c} = excluded.{c}")))
            ),
        };
        for entries in entries.chunks(ROWS_PER_STATEMENT) {
            let values =
                listed(entries.iter().map(|(row, Entry { hash, count, role, is_deleted, patient })| {
                    let names =
                        self.list([peer, &self.catalogue.tables[row.table].shape.name, &row.folded()]);
                    let patient = patient.as_ref().map_or("null".into(), |patient| self.literal(patient));
                    format!(
                        "({names}, {hash}, {count}, {}, {}, {patient})",
                        *role as u8,
                        u8::from(*is_deleted)
                    )
                }));
            let columns = COLUMNS.join(", ");
            self.sql
                .execute(&format!(
                    "insert into {ROWS} (peer, table_name, row_key, {columns}) values {values} {upsert}"
                ))
                .await?;
        }
        Ok(())
    }

    /// `more` goes on from the test for the rows.
    pub(super) async fn forget_entries<'a>(
        &mut self,
        peer: &str,
        rows: impl IntoIterator<Item = &'a RowKey>,
        more: &str,
    ) -> Result<()> {
        for (table, keys) in folded_by_table(rows) {
            self.select_in(
                &format!("delete from {ROWS} where {} and row_key in", self.of_table(peer, table)),
                &keys,
                more,
            )
            .await?;
        }
        Ok(())
    }

    pub(super) async fn forget_patient(&mut self, peer: &str, patient: &RowKey) -> Result<()> {
        let [own, key] = [peer, &patient.folded()].map(|text| self.literal(text));
        self.sql.execute(&format!("delete from {ROWS} where peer = {own} and patient = {key}")).await?;
        self.forget_entries(&registered_by(peer), [patient], "").await
    }

    /// Deletes all that is known of a peer, in steps that hold up no one.
    pub(super) async fn forget_peer(&mut self, peer: &str) -> Result<()> {
        for name in [registered_by(peer), peer.into()] {
            let mut after = None;
            loop {
                let (entries, next) =
                    self.entries_page(&name, "1 = 1", after.as_ref(), ROWS_PER_STATEMENT).await?;
                self.forget_entries(&name, Vec::from_iter(entries.iter().map(|(row, _)| row)), "").await?;
                after = next;
                if after.is_none() {
                    break;
                }
            }
        }
        self.sql.execute(&format!("delete from {PEERS} where peer = {}", self.literal(peer))).await.map(drop)
    }
}

fn folded_by_table<'a>(rows: impl IntoIterator<Item = &'a RowKey>) -> BTreeMap<usize, Vec<String>> {
    let mut all: BTreeMap<usize, Vec<String>> = BTreeMap::new();
    rows.into_iter().for_each(|row| all.entry(row.table).or_default().push(row.folded()));
    for keys in all.values_mut() {
        keys.sort_unstable();
        keys.dedup();
    }
    all
}
