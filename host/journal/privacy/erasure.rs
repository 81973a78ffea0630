//! Does the immediate part of an erasure: hides the subject, and deletes its parked items.

use std::ops::ControlFlow;

use anyhow::Result;

use super::erased::{ErasedIds, Erasure};
use crate::journal::db::row::values;
use crate::journal::db::sql::insert_all;
use crate::journal::state::parked::StoredItem;
use crate::journal::{JournalContext, Signal, Write, sql};
use crate::model::{Event, ids};

impl Write<'_> {
    pub(in crate::journal) async fn erase(&mut self, tombstones: Vec<&Event>) -> Result<()> {
        if tombstones.is_empty() {
            return Ok(());
        }
        for tombstone in &tombstones {
            let Erasure { before, source } = Erasure::of(tombstone);
            let insert = sql("insert into erasures (id, event, source) values ($1, $2, $3)");
            insert
                .bind(&tombstone.uuid)
                .bind(before.0)
                .bind(&source)
                .execute(&mut self.db)
                .await
                .writing()?;
            self.note_erased(tombstone).await?;
            self.erase_answers(source.as_deref(), &tombstone.uuid).await?;
            for table in ["backfills", "copies"] {
                let forget =
                    sql(format!("delete from {table} where coalesce(source = ?, true) and subject in "));
                forget
                    .bind(&source)
                    .list(ids::spellings(&tombstone.uuid))
                    .execute(&mut self.db)
                    .await
                    .writing()?;
            }
            let forget = sql("delete from lifted_marks where id in ").list(ids::spellings(&tombstone.uuid));
            forget.execute(&mut self.db).await.writing()?;
        }
        let erased = ErasedIds::of(&tombstones);
        let routes = erased.routes().map(|(source, route)| values![source, route]).collect();
        insert_all(&mut self.db, "tombstone_routes", routes, " on conflict do nothing").await.writing()?;

        let mut to_delete = Vec::new();
        let consider = |stored: StoredItem| {
            let is_erased =
                erased.has_parked(stored.names(), stored.event, stored.route.as_deref(), &stored.item);
            to_delete.extend(is_erased.then_some(stored.id));
            ControlFlow::Continue(())
        };
        sql(StoredItem::SELECT).each(&mut self.db, consider).await.reading()?;
        self.announce_suppressions().await?;
        for id in to_delete {
            sql("delete from parked where id = $1").bind(id).execute(&mut self.db).await.writing()?;
        }

        // The subject is hidden before the commit, so that no one can be served the tombstone and then the
        // subject. If the commit fails, the tombstone is only read again.
        self.journal.shared.suppressions.write().erased.extend(erased);
        self.signals.push(Signal::Erasures);
        Ok(())
    }
}
