//! Serves a child's admin: it shows and resolves what is parked.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::child::Child;
use super::exchange::{Look, ParkedItem, Peer, Reach, Why};
use super::link::{Link, unexpected};
use super::rows::{Class, Record};
use super::wire::{Call, Reply};
use crate::journal::Selection;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Keep {
    Parent,
    Child,
}

/// A column has these two values now. Where one side has deleted the row, the column is `(row)`.
#[derive(Serialize, ToSchema)]
pub(crate) struct ColumnDifference {
    pub column: String,
    pub parent: Option<String>,
    pub child: Option<String>,
}

impl Peer {
    /// Gives a row that the peer may have. A foreign one is as absent as a missing one.
    pub(super) async fn show(&mut self, table: &str, key: &str) -> Result<Option<Record>> {
        let catalogue = self.catalogue();
        let row = self.row(table, key).filter(|row| catalogue.tables[row.table].is_key(key));
        let all = self.see(Vec::from_iter(row), false).await?;
        let Some(seen) = all.iter().find(|seen| seen.reach == Reach::Open) else { return Ok(None) };
        let table = &catalogue.tables[seen.row.table];
        let is_hidden = table.class == Class::Named || !self.dropped_by_filters(vec![seen]).await?.is_empty();
        let stored = seen.stored.as_ref().filter(|stored| !is_hidden && stored.unread().is_none());
        let Some(record) = stored.map(|stored| table.shared(&stored.record, &self.theirs)) else {
            return Ok(None);
        };
        // A row that refers to a foreign record is not sent either.
        let mut references = table.references(&catalogue, &record);
        references.retain(|row| {
            catalogue.tables[row.table].class == Class::Clinical && row.table != catalogue.people
        });
        let targets = self.see(Vec::from_iter(indexmap::IndexSet::<_>::from_iter(references)), false).await?;
        if !targets.iter().all(|target| target.reach == Reach::Open || target.is_known()) {
            return Ok(None);
        } else if self.is_parent() {
            self.disclose(self.ids_of(key, seen.patient.as_deref())).await?;
        }
        Ok(Some(record))
    }
}

impl Child<'_> {
    /// Reads both sides' values of a parked row, which are stored nowhere.
    pub async fn differences(&self, item: &[u8]) -> Result<Vec<ColumnDifference>> {
        let ParkedItem { table, key, .. } = serde_json::from_slice(item)?;
        let mut link = Link::open(self.config, self.store.known().await?).await?;
        let (mut peer, _permit) = self.peer(&link.ours, &link.theirs).await?;
        let ours = peer.show(&table, &key).await;
        let ours = self.store.give_back(peer.db, ours).await?;
        let Reply::Show(theirs) = link.call(Call::Show { table, key }).await? else {
            return Err(unexpected());
        };
        let presence =
            |record: &Option<Record>| Some(if record.is_some() { "present" } else { "absent" }.to_owned());
        let differences = match (&theirs, &ours) {
            (Some(theirs), Some(ours)) => theirs.differences(ours),
            _ => vec![("(row)".into(), [presence(&theirs), presence(&ours)])],
        };
        Ok(differences
            .into_iter()
            .map(|(column, [parent, child])| ColumnDifference { column, parent, child })
            .collect())
    }

    /// Has the running sync end a conflict or an erasure. The inner error says why this item cannot be resolved so.
    pub async fn resolve(&self, id: i64, item: &[u8], keep: Keep) -> Result<Result<(), &'static str>> {
        let (ParkedItem { table, key, parents_hash, is_erasure }, ours) =
            (serde_json::from_slice(item)?, self.store.known().await?);
        let place = ours
            .catalogue
            .place_of(&table)
            .with_context(|| format!("the table \"{table}\" is not synced now"))?;
        let why = match (keep, parents_hash) {
            (Keep::Child, _) if is_erasure => {
                return self.journal.discard(&Selection::one(id)).await.map(|_| Ok(()));
            }
            (Keep::Parent, _) if is_erasure => Why::Purged,
            (_, None) => {
                return Ok(Err(
                    "it has no two versions to choose from: mend what its error names, and run `feedweir parked retry`",
                ));
            }
            (Keep::Parent, _) => Why::Yielding,
            _ if ours.catalogue.tables[place].class == Class::Metadata => {
                return Ok(Err(
                    "metadata goes only from the parent to the child: make the same change at the parent",
                ));
            }
            (Keep::Child, Some(hash)) => Why::Overriding(hash),
        };
        let (mut peer, _permit) = self.peer(&ours, &Default::default()).await?;
        let added = peer.add_work(vec![Look::new(&table, &key, why)]).await;
        self.store.give_back(peer.db, added).await.map(Ok)
    }
}
