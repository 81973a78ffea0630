//! Parks the rows that cannot travel, in the journal. Only keys and hashes are parked, and one item for each row.

use std::collections::HashMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Look, Peer, Side, Why, now_millis};
use crate::journal::{Cursor, CursorId, ParkedRow};
use crate::model::limits::BATCH_ITEMS;
use crate::model::{About, Parking};
use crate::sync::config::OnConflict;
use crate::sync::rows::{Class, PatientWalk, RowKey};
use crate::sync::wire::{ABSENT, GONE, Trouble};

/// What may pass by itself is tried again after each of these waits in milliseconds, and then parked.
const WAITS: [i64; 4] = [200, 1000, 3000, 6000];
/// When this many rows wait so, more are parked at once.
const MOST_WAITING: usize = 2000;
/// A parked row that is tried again has its answer within so many turns.
const RETRY_TURNS: u8 = 4;

/// The journal has this as a parked item's content.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::sync) struct ParkedItem {
    pub table: String,
    pub key: String,
    /// In a conflict, the parent's row has this hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parents_hash: Option<i64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_erasure: bool,
}

struct Reason {
    item: ParkedItem,
    patient: Option<String>,
    error: String,
    is_timed: bool,
}

/// These changes to the parked items are committed just before the turn.
#[derive(Default)]
pub(super) struct Changes {
    /// A row that has no reason is to be parked no longer.
    rows: HashMap<RowKey, Option<Reason>>,
    unanswered: Vec<i64>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.unanswered.is_empty()
    }

    pub fn unpark(&mut self, row: &RowKey) {
        self.rows.insert(row.clone(), None);
    }
}

impl Peer {
    fn add_reason(
        &mut self,
        table: &str,
        key: &str,
        patient: Option<String>,
        error: String,
    ) -> Option<&mut Reason> {
        let item = ParkedItem { table: table.into(), key: key.into(), parents_hash: None, is_erasure: false };
        let slot = self.parking.rows.entry(self.row(table, key)?).or_default();
        Some(slot.insert(Reason { item, patient, error, is_timed: false }))
    }

    /// The row is tried again at growing intervals.
    pub(super) fn park(&mut self, look: &Look, patient: Option<String>, trouble: &Trouble) {
        let reason = self.add_reason(&look.table, &look.key, patient, trouble.to_string());
        reason.into_iter().for_each(|reason| reason.is_timed = true);
    }

    pub(super) fn park_refusal(&mut self, look: &Look, patient: Option<String>) {
        let why = "the site has changed this row, but the patient is not its own now, or is withheld. The change stays at the site, and comes once that ends";
        self.add_reason(&look.table, &look.key, patient, why.into());
    }

    pub(super) fn park_erasure(&mut self, person: &RowKey) {
        let why = "the parent has erased this patient: `parked resolve ID --keep parent` deletes all their rows here, and `--keep child` keeps them";
        let reason =
            self.add_reason(&self.table_name(person), &person.key, Some(person.folded()), why.into());
        reason.into_iter().for_each(|reason| reason.item.is_erasure = true);
    }

    /// The trouble is at the parent, or else here.
    pub(super) fn retry_or_park(
        &mut self,
        look: Look,
        patient: Option<String>,
        trouble: &Trouble,
        is_at_parent: bool,
    ) {
        let Some(row) = self.row(&look.table, &look.key) else { return };
        // The look that has led to this offer from the parent has counted the attempts.
        let attempts =
            look.attempts.max(self.state.attempts.remove(&attempts_key(&look)).unwrap_or_default());
        let may_pass =
            matches!(trouble, Trouble::Busy | Trouble::Referred(_) | Trouble::Vanished | Trouble::Needs(..));
        match WAITS.get(usize::from(attempts)).filter(|_| may_pass && self.state.later.len() < MOST_WAITING) {
            Some(wait) => {
                let why = if look.why == Why::Complete { Why::Compared } else { look.why.max(Why::Compared) };
                self.state.later.push((now_millis() + wait, Look { why, attempts: attempts + 1, ..look }));
            }
            None => {
                // The parent has referred to a row that the child has deleted, so the admin may choose to have it back.
                let is_choice = is_at_parent && matches!(trouble, Trouble::Referred(_));
                let kind = if is_choice || *trouble == Trouble::Clash { "conflict: " } else { "" };
                let place = if is_at_parent { "at the parent, " } else { "" };
                if let Some(reason) =
                    self.add_reason(&look.table, &row.key, patient, format!("{kind}{place}{trouble}"))
                {
                    (reason.is_timed, reason.item.parents_hash) = (true, is_choice.then_some(ABSENT));
                }
            }
        }
    }

    /// Remembers a look's attempts while the parent's row is on its way.
    pub(super) fn await_row(&mut self, look: &Look) {
        if look.attempts > 0 {
            self.state.attempts.insert(attempts_key(look), look.attempts);
        }
    }

    /// A delete of a row that the two never agreed on may not win by itself: the child may have been a copy of the parent.
    pub(super) fn conflict(
        &mut self,
        row: &RowKey,
        patient: Option<String>,
        parents_hash: i64,
        may_win: bool,
    ) {
        let (table, is_metadata) =
            (self.table_name(row), self.db.catalogue.tables[row.table].class == Class::Metadata);
        let why = match self.side {
            Side::Child(OnConflict::Parent, _) => Why::Yielding,
            Side::Child(OnConflict::Child, _) if may_win && !is_metadata => Why::Overriding(parents_hash),
            _ => {
                let why = "conflict: both sides have changed or deleted this row. `parked show ID` has both versions";
                let reason = self.add_reason(&table, &row.key, patient, why.into());
                return reason.into_iter().for_each(|reason| reason.item.parents_hash = Some(parents_hash));
            }
        };
        // One that the other side refuses again must not go back and forth at full speed.
        self.state.later.push((now_millis() + WAITS[0], Look::new(&table, &row.key, why)));
    }

    /// Turns the parked items that are to be tried again into looks, a batch at a time.
    pub(super) async fn take_retries(&mut self) -> Result<()> {
        if !self.state.retrying.is_empty() {
            self.state.retry_turns =
                self.state.retry_turns.saturating_sub(u8::from(self.state.looks.is_empty()));
            if self.state.retry_turns == 0 {
                self.parking.unanswered = std::mem::take(&mut self.state.retrying);
            }
            return Ok(());
        }
        self.journal.request_due_retries(&self.monitor.stage).await?;
        for retry in self.journal.retries(&self.monitor.stage, BATCH_ITEMS).await? {
            let item: ParkedItem = serde_json::from_slice(&retry.item)?;
            let why = if self.is_parent() { Why::Retried } else { Why::Compared };
            let look = Look { attempts: u8::MAX, ..Look::new(&item.table, &item.key, why) };
            self.state.looks.extend((!item.is_erasure).then_some(look));
            self.state.retrying.push(retry.id);
            self.state.retry_turns = RETRY_TURNS;
        }
        Ok(())
    }

    pub(super) async fn save_to_journal(&mut self, cursor: Option<Cursor>) -> Result<()> {
        let (Changes { rows, unanswered }, stage) = (std::mem::take(&mut self.parking), &self.monitor.stage);
        let keys = Vec::from_iter(rows.keys().map(RowKey::folded));
        let found = self.journal.parked_rows(stage, &Vec::from_iter(keys.iter().map(String::as_str))).await?;
        let id_of = |ParkedRow { id, table, key }| Some((self.row(&table, &key)?, id));
        let ids: HashMap<RowKey, i64> = found.into_iter().filter_map(id_of).collect();
        let rows = Vec::from_iter(
            rows.into_iter().filter(|(row, reason)| reason.is_some() || ids.contains_key(row)),
        );
        if rows.is_empty() && unanswered.is_empty() && cursor.is_none() {
            return Ok(());
        }
        let (event, source, mut errors) =
            (self.journal.event_head().await?, &self.db.catalogue.describer.name, Vec::new());
        let mut write = self.journal.write().await?;
        for id in unanswered {
            write.postpone_retry(id).await?;
        }
        for (row, reason) in rows {
            let Some(Reason { item, patient, error, is_timed }) = reason else {
                write.unpark(ids[&row]).await?;
                continue;
            };
            let about = About {
                kind: Some(item.table.clone()),
                action: None,
                uuid: Some(row.folded()),
                subject: patient,
            };
            // The error may name a key, and no erasure reaches the log.
            let line = format!("a row of {}: see `feedweir parked list`", item.table);
            let (source, item) = (Some(source.clone()), serde_json::to_vec(&item)?);
            let parking = Parking { event, source, error, about, item, ..Parking::default() };
            match ids.get(&row) {
                Some(id) => write.park_again(*id, parking, is_timed).await?,
                None => write.park_with_retry(stage, parking, is_timed).await.map(|()| errors.push(line))?,
            }
        }
        if let Some(cursor) = cursor {
            write.save_cursor(CursorId::on_events(stage), &cursor).await?;
        }
        write.commit().await.map(|()| self.monitor.parked(&errors))
    }

    /// Deletes all rows of a patient whom the parent has erased. Their entries have gone, so no delete goes up.
    pub(super) async fn purge(&mut self, person: RowKey) -> Result<()> {
        self.load_patients(vec![person.key.clone()]).await?;
        let (mut walk, mut rows) =
            (PatientWalk::new(Vec::from_iter(self.patient(&person.key).id.clone())), Vec::new());
        while let page = self.db.patients_page(&mut walk, BATCH_ITEMS).await?
            && !page.is_empty()
        {
            rows.extend(page);
        }
        let found = self.db.find(&rows).await?;
        let troubles =
            self.db.remove(found.into_iter().map(|(row, found)| (row, found.id)).collect()).await?;
        let gone = rows.into_iter().filter(|row| !troubles.contains_key(row));
        let gone = Vec::from_iter(gone.map(|row| (row, GONE, false)));
        gone.iter().for_each(|(row, ..)| self.parking.unpark(row));
        self.note_for_refresh(gone).await?;
        match troubles.get(&person) {
            None => self.parking.unpark(&person),
            Some(trouble) => {
                let why = format!(
                    "the parent has erased this patient, but not all their rows could be deleted here: {trouble}"
                );
                let reason =
                    self.add_reason(&self.table_name(&person), &person.key, Some(person.folded()), why);
                reason.into_iter().for_each(|reason| reason.item.is_erasure = true);
            }
        }
        Ok(())
    }
}

fn attempts_key(look: &Look) -> String {
    format!("{} {}", look.table, look.key.to_ascii_lowercase())
}
