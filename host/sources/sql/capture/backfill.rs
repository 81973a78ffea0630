//! The two walks through existing records: one raises them, the other fills the lookups' memory.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::schema::{CapturedTable, CheckedLookup};
use super::walk::{Walk, own_records};
use crate::journal::{Cursor, CursorId};
use crate::model::text::brief;
use crate::model::{BackfillState, Position, Seq};
use crate::sources::sql::outbox::Outbox;
use crate::sources::sql::recorder::{Prepared, Recorder};

/// Kept in a cursor; part of the journal's format.
#[derive(Default, Serialize, Deserialize)]
struct MemoryFill {
    /// A hash of the lookups that remember. With others, it starts again.
    lookups: String,
    position: Position,
    is_done: bool,
}

impl Recorder<'_> {
    /// One chunk of the next backfill. Gives whether there was any to do.
    pub async fn backfill(&self, outbox: &mut Outbox) -> Result<bool> {
        let Some(mut backfill) = self.intake.journal.next_backfill(self.name()).await? else {
            return Ok(false);
        };
        let (db, layout, all) = (&mut outbox.db, &outbox.layout, &self.schema.tables);
        let is_wanted = |table: &&CapturedTable<'_>| {
            let can_become_another = |one: &CheckedLookup<'_>| {
                one.lookup.applies_to(&table.rule.kind) && one.columns.iter().any(|column| column == "kind")
            };
            let is_of = |kind: &String| {
                table.rule.kind == *kind || self.schema.lookups.iter().any(can_become_another)
            };
            table.rule.uuid.is_some()
                && table.rule.action.is_none()
                && backfill.kind.as_ref().is_none_or(is_of)
        };
        let mut walk =
            Walk { tables: all.iter().filter(is_wanted).collect(), owner: None, with_flagged: false };
        if let Some(subject) = &backfill.subject {
            walk.owner =
                own_records(db, layout, all, &[subject]).await?.into_values().next().map(|(owner, _)| owner);
            if walk.owner.is_none() {
                backfill.error =
                    Some(format!("no record of a rule with an `owner` has the uuid \"{}\"", brief(subject)));
                walk.tables.clear();
            }
        }
        let (rows, is_last) = walk.next(db, layout, &mut backfill.position).await?;
        backfill.percent = if is_last { 100 } else { walk.percent(db, &backfill.position).await? };
        if is_last {
            backfill.state = BackfillState::Ended;
        }
        let rows: Vec<_> = rows.iter().collect();
        let Prepared { events, changes } = self.prepare(outbox, &rows).await?;
        let mut read: Vec<_> = rows.into_iter().zip(events).collect();
        read.retain(|(_, event)| {
            event.as_ref().ok().zip(backfill.kind.as_ref()).is_none_or(|(event, kind)| event.kind == *kind)
        });
        backfill.raised += i64::try_from(read.len())?;

        let arrivals = Self::arrivals(outbox, read)?;
        let mut write = self.intake.journal.write().await?;
        write.save_backfill(&backfill).await?;
        self.commit(write, arrivals, changes).await.map(|()| true)
    }

    /// One chunk. Gives whether there is more to do.
    pub async fn fill_memory(&self, outbox: &mut Outbox) -> Result<bool> {
        let remembering: Vec<_> = self.schema.lookups.iter().filter(|one| one.lookup.remember).collect();
        let named = remembering
            .iter()
            .fold(Sha256::new(), |hash, one| hash.chain_update(one.name).chain_update(&one.lookup.key));
        let (lookups, id) =
            (hex::encode(named.finalize()), CursorId::on_part(&self.intake.monitor.stage, "memory"));
        let mut filling: MemoryFill = self.intake.journal.cursor(id).await?.read()?;
        if filling.lookups != lookups {
            filling = MemoryFill { lookups, ..MemoryFill::default() };
        }
        if filling.is_done || remembering.is_empty() {
            return Ok(false);
        }
        // The table that a key numbers has each one, which spares a walk through every observation.
        let numbers = |table: &CapturedTable<'_>, key: &str| {
            table.rule.uuid.is_some() && table.rule.attributes.get(key) == table.key.as_ref()
        };
        let all = &self.schema.tables;
        let is_needed = |table: &&CapturedTable<'_>| {
            remembering.iter().any(|one| {
                numbers(table, &one.lookup.key) || !all.iter().any(|other| numbers(other, &one.lookup.key))
            })
        };
        let walk = Walk { tables: all.iter().filter(is_needed).collect(), owner: None, with_flagged: true };
        let (rows, is_last) = walk.next(&mut outbox.db, &outbox.layout, &mut filling.position).await?;
        filling.is_done = is_last;
        let (_, learned) = self.look_up(outbox, &rows.iter().collect::<Vec<_>>(), true).await?;

        let mut write = self.intake.journal.write().await?;
        write.remember_answers(self.name(), &learned.answers).await?;
        write.save_cursor(id, &Cursor::with(Seq::default(), &filling)?).await?;
        write.commit().await.map(|()| !is_last)
    }
}
