//! Walks through existing records, either to raise them as events or to fill the lookups' memory.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::moves::as_formerly;
use super::schema::{CapturedTable, CheckedLookup};
use super::walk::{Walk, own_records};
use crate::journal::{Cursor, CursorId};
use crate::model::text::brief;
use crate::model::{Audience, BackfillState, Position, Seq};
use crate::sources::sql::hazards::{self, SecuredTable};
use crate::sources::sql::outbox::Outbox;
use crate::sources::sql::recorder::{Prepared, Recorder};

/// The progress is kept in a cursor, so its serialised form is part of the journal's format.
#[derive(Default, Serialize, Deserialize)]
struct MemoryFill {
    /// When this hash of the lookups that remember changes, the fill starts again.
    lookups: String,
    position: Position,
    is_done: bool,
}

impl Recorder<'_> {
    /// Raises one chunk of the next backfill. Returns false if no backfill is waiting.
    pub async fn backfill(&self, outbox: &mut Outbox) -> Result<bool> {
        let Some(mut backfill) = self.intake.journal.next_backfill(self.name()).await? else {
            return Ok(false);
        };
        let (mut ids, mut audience) = (vec![backfill.id], None);
        if let Some(route) = &backfill.route {
            let mut sharers = self.intake.journal.backfills_like(self.name(), &backfill).await?;
            sharers.push((backfill.id, route.clone()));
            let routes;
            (ids, routes) = sharers.into_iter().unzip();
            audience = Some(Audience::new(routes));
        }
        let is_recheck = backfill.is_resend && backfill.subject.is_none();
        let (db, layout, all) = (&mut outbox.db, &outbox.layout, &self.schema.tables);
        let may_have_kind = |table: &CapturedTable<'_>, kind: &str| {
            let can_change_kind = |checked: &CheckedLookup<'_>| {
                checked.lookup.applies_to(&table.rule.kind)
                    && checked.columns.iter().any(|name| name == "kind")
            };
            table.rule.kind == kind || self.schema.lookups.iter().any(can_change_kind)
        };
        let is_wanted = |table: &&CapturedTable<'_>| {
            let fits_kind = backfill.kind.as_deref().is_none_or(|kind| may_have_kind(table, kind));
            table.rule.uuid.is_some()
                && table.rule.action.is_none()
                && fits_kind
                && (!is_recheck || table.rule.is_of_subjects())
        };
        let mut walk = Walk {
            schema: self.schema,
            tables: all.iter().filter(is_wanted).collect(),
            owner: None,
            with_flagged: false,
        };
        if let Some(subject) = &backfill.subject {
            let records = own_records(db, layout, all, &[subject]).await?;
            walk.owner = records.into_values().next().map(|(owner, _)| owner);
            if walk.owner.is_none() {
                backfill.error =
                    Some(format!("no record of a rule with an `owner` has the uuid \"{}\"", brief(subject)));
                walk.tables.clear();
            }
        }
        let (rows, is_last) = walk.next(db, layout, &mut backfill.position).await?;
        backfill.percent =
            if is_last || backfill.is_resend { 100 } else { walk.percent(db, &backfill.position).await? };
        if is_last {
            backfill.state = BackfillState::Ended;
            let secured = hazards::secured_tables(db, &self.source.table, self.schema).await?;
            let is_walked = |table: &SecuredTable| {
                table.is_captured && all.iter().filter(is_wanted).any(|own| table.is_named(own.name))
            };
            backfill.error =
                secured.into_iter().find(is_walked).map(|table| table.describe()).or(backfill.error);
        }
        let rows: Vec<_> = rows.iter().collect();
        let Prepared { events, changes } = self.prepare(db, layout, &rows).await?;
        let mut read: Vec<_> = rows.into_iter().zip(events).collect();
        read.retain(|(_, event)| {
            !is_recheck
                && event
                    .as_ref()
                    .ok()
                    .zip(backfill.kind.as_ref())
                    .is_none_or(|(event, kind)| event.kind == *kind)
        });
        for event in read.iter_mut().flat_map(|(_, event)| event) {
            let formerly = backfill.former.as_ref().map(|former| as_formerly(event, former));
            event.unless.extend(formerly.map(Into::into));
            event.only_for.clone_from(&audience);
        }
        backfill.raised += i64::try_from(read.len())?;

        let arrivals = Self::arrivals(layout, read)?;
        let mut write = self.intake.journal.write().await?;
        write.save_backfill(&backfill, &ids).await?;
        self.commit(write, arrivals, changes).await.map(|()| true)
    }

    /// Remembers the lookups' answers for one chunk of records. Returns true if there is more to do.
    pub async fn fill_memory(&self, outbox: &mut Outbox) -> Result<bool> {
        let remembering: Vec<_> =
            self.schema.lookups.iter().filter(|checked| checked.lookup.remember).collect();
        let names: String =
            remembering.iter().flat_map(|checked| [checked.name, checked.lookup.key.as_str()]).collect();
        let lookups = hex::encode(Sha256::digest(names));
        let id = CursorId::on_part(&self.intake.monitor.stage, "memory");
        let mut filling: MemoryFill = self.intake.journal.cursor(id).await?.read()?;
        if filling.lookups != lookups {
            filling = MemoryFill { lookups, ..MemoryFill::default() };
        }
        if filling.is_done || remembering.is_empty() {
            return Ok(false);
        }
        // If a lookup's key is a table's own key, that table has every value of it. Walking only that table
        // spares a walk through every observation.
        let is_keyed_by = |table: &CapturedTable<'_>, key: &str| {
            table.rule.uuid.is_some() && table.rule.attributes.get(key) == table.key.as_ref()
        };
        let all = &self.schema.tables;
        let is_needed = |table: &&CapturedTable<'_>| {
            let mut keys = remembering.iter().map(|checked| checked.lookup.key.as_str());
            keys.any(|key| is_keyed_by(table, key) || !all.iter().any(|other| is_keyed_by(other, key)))
        };
        let walk = Walk {
            schema: self.schema,
            tables: all.iter().filter(is_needed).collect(),
            owner: None,
            with_flagged: true,
        };
        let (rows, is_last) = walk.next(&mut outbox.db, &outbox.layout, &mut filling.position).await?;
        filling.is_done = is_last;
        let (_, learned) =
            self.look_up(&mut outbox.db, &outbox.layout, &rows.iter().collect::<Vec<_>>(), true).await?;

        let mut write = self.intake.journal.write().await?;
        write.remember_answers(self.name(), &learned.answers).await?;
        write.save_cursor(id, &Cursor::with(Seq::default(), &filling)?).await?;
        write.commit().await.map(|()| !is_last)
    }
}
