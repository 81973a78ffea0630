//! Tells OpenMRS of the rows that sync has written, since it caches some of them for good and searches by an index.
//!
//! The rows are listed in the ledger in the transaction that writes them, so none is forgotten while OpenMRS is down.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::exchange::{Peer, Seen, now_millis};
use super::ledger::{DOUBTED, Entry, Role, TO_REFRESH};
use super::rows::{Catalogue, Db, RowKey};
use super::store::Store;
use super::wire::GONE;
use crate::client::session::Session;
use crate::config::Remote;
use crate::model::Monitor;

const POLL: Duration = Duration::from_secs(1);
const ROWS_PER_ROUND: usize = 5000;
/// With more rows of one type than this, the whole type is refreshed with one request.
const MOST_SINGLE_ROWS: usize = 100;
/// Indexing every name of a large database takes minutes.
const TIMEOUT: Duration = Duration::from_mins(15);

impl Peer {
    /// Each row comes with its new hash, and with whether it was there before, and so may be cached.
    pub(super) async fn note_for_refresh(&mut self, rows: Vec<(RowKey, i64, bool)>) -> Result<()> {
        let (catalogue, count) = (self.catalogue(), now_millis());
        let entry = |(row, hash, was_there)| {
            (
                row,
                Entry {
                    hash,
                    count,
                    role: if was_there { Role::Row } else { Role::Uncached },
                    ..Entry::default()
                },
            )
        };
        let entries =
            Vec::from_iter(rows.into_iter().filter(|(row, ..)| catalogue.is_refreshed(row.table)).map(entry));
        self.db.put_entries(TO_REFRESH, &entries).await
    }

    /// Gives the rows that the application has changed before it was told that sync had.
    pub(super) async fn doubted(&mut self, all: &[Seen]) -> Result<HashSet<RowKey>> {
        let catalogue = self.catalogue();
        let is_changed = |seen: &&Seen| {
            catalogue.is_refreshed(seen.row.table) && seen.stored.is_some() && seen.version().changed
        };
        let changed = Vec::from_iter(all.iter().filter(is_changed));
        let rows = Vec::from_iter(changed.iter().map(|seen| &seen.row));
        let (waiting, doubted) =
            (self.db.entries(TO_REFRESH, rows.clone()).await?, self.db.entries(DOUBTED, rows).await?);
        let is_doubted = |seen: &&Seen| {
            let written =
                waiting.get(&seen.row).filter(|entry| entry.role == Role::Row).or(doubted.get(&seen.row));
            written.is_some_and(|entry| entry.hash != seen.hash)
        };
        Ok(changed.into_iter().filter(is_doubted).map(|seen| seen.row.clone()).collect())
    }
}

pub(crate) async fn run(
    remote: &Remote,
    store: &Store,
    monitor: &Monitor,
    stop: &CancellationToken,
) -> Result<()> {
    stop.run_until_cancelled(rounds(remote, store, monitor)).await.unwrap_or(Ok(()))
}

async fn rounds(remote: &Remote, store: &Store, monitor: &Monitor) -> Result<()> {
    let session = Session::new(remote, TIMEOUT)?;
    loop {
        let known = store.known().await?;
        let (mut db, permit) = store.borrow(&known).await?;
        let listed = async {
            let (entries, _) = db.entries_page(TO_REFRESH, "1 = 1", None, ROWS_PER_ROUND).await?;
            Ok((requests(&mut db, &entries).await?, entries))
        };
        let listed = listed.await;
        let (requests, entries) = store.give_back(db, listed).await?;
        drop(permit);
        for (path, body) in requests {
            let url = format!("{}/ws/rest/v1/{path}", remote.url.as_str().trim_end_matches('/'));
            let response = session.send(|client| client.post(&url).json(&body)).await?;
            // A login page answers 200.
            if response.status() != reqwest::StatusCode::NO_CONTENT {
                let status = response.status();
                return Err(anyhow::anyhow!("it answered {status}"))
                    .context(format!("OpenMRS refuses {path}"));
            }
        }
        if !entries.is_empty() {
            let (mut db, _permit) = store.borrow(&known).await?;
            let confirmed = confirm(&mut db, &entries).await;
            store.give_back(db, confirmed).await?;
        }
        monitor.running();
        if entries.len() < ROWS_PER_ROUND {
            tokio::time::sleep(POLL).await;
        }
    }
}

/// Gives each request's path and body. All caches are cleared before anything is indexed.
async fn requests(
    db: &mut Db,
    entries: &[(RowKey, Entry)],
) -> Result<Vec<(&'static str, serde_json::Value)>> {
    let catalogue: std::sync::Arc<Catalogue> = db.catalogue.clone();
    // The ledger has folded keys, and OpenMRS may mind their case.
    let found = db.find(Vec::from_iter(entries.iter().map(|(row, _)| row))).await?;
    let mut cached: BTreeMap<usize, BTreeSet<Option<String>>> = BTreeMap::new();
    for (row, entry) in entries {
        let has_uuid = entry.hash != GONE && catalogue.tables[row.table].rule.sync.key.is_none();
        let uuid = found.get_key_value(row).filter(|_| has_uuid).map(|(row, _)| row.key.clone());
        cached.entry(row.table).or_default().insert(uuid);
    }
    let mut indexed = cached.clone();
    // A person's index entries, which say whether they are a patient or are voided, hang on their names and identifiers.
    let people = Vec::from_iter(
        found.iter().filter(|(row, _)| row.table == catalogue.people).map(|(_, found)| &*found.id),
    );
    for (place, table) in catalogue.tables.iter().enumerate().filter(|(_, table)| table.rule.sync.index) {
        if let Some(owner) = table.owner_columns().next() {
            let rows = db.rows_with(place, &owner.quoted, &people, "").await?;
            indexed.entry(place).or_default().extend(rows.into_iter().map(|row| Some(row.key)));
        }
    }
    indexed.retain(|table, _| catalogue.tables[*table].rule.sync.index);
    let mut requests = Vec::new();
    for (path, tables) in [("cleardbcache", cached), ("searchindexupdate", indexed)] {
        for (table, uuids) in tables {
            let Some(name) = &catalogue.tables[table].rule.sync.cache else { continue };
            let whole = match name.split_once('/') {
                Some((resource, part)) => json!({"resource": resource, "subResource": part}),
                None => json!({"resource": name}),
            };
            let single = |uuid: Option<String>| {
                let mut body = whole.clone();
                body["uuid"] = uuid.into();
                (path, body)
            };
            if uuids.len() > MOST_SINGLE_ROWS || uuids.contains(&None) {
                requests.push((path, whole));
            } else {
                requests.extend(uuids.into_iter().map(single));
            }
        }
    }
    Ok(requests)
}

/// A row that has changed meanwhile stays in doubt until it is agreed again.
async fn confirm(db: &mut Db, entries: &[(RowKey, Entry)]) -> Result<()> {
    let (catalogue, cached) =
        (db.catalogue.clone(), entries.iter().filter(|(_, entry)| entry.role == Role::Row));
    let cached = Vec::from_iter(cached);
    let found = db.find(Vec::from_iter(cached.iter().map(|(row, _)| row))).await?;
    let stored = db.read(&found, false).await?;
    // One that sync has written again has another entry by now.
    let now = db.entries(TO_REFRESH, Vec::from_iter(cached.iter().map(|(row, _)| row))).await?;
    let is_doubted = |(row, entry): &&(RowKey, Entry)| {
        now.get(row) == Some(entry)
            && stored.get(row).is_some_and(|own| catalogue.tables[row.table].hash(&own.record) != entry.hash)
    };
    db.put_entries(DOUBTED, &Vec::from_iter(cached.into_iter().filter(is_doubted).cloned())).await?;
    for count in BTreeSet::from_iter(entries.iter().map(|(_, entry)| entry.count)) {
        let rows =
            Vec::from_iter(entries.iter().filter(|(_, entry)| entry.count == count).map(|(row, _)| row));
        db.forget_entries(TO_REFRESH, rows, &format!("and agreements = {count}")).await?;
    }
    Ok(())
}
