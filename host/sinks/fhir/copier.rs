//! Decides what one entry means for a record, and does it.

use anyhow::{Result, anyhow, bail, ensure};
use tokio::sync::Mutex;

use super::record::Record;
use super::resource::Resource;
use super::server::{RecordStore, Refused, Written};
use super::state::{State, hash_of};
use super::{Fhir, OnConflict};
use crate::journal::Journal;
use crate::model::{Entry, Monitor, PassedOver, hash};
use crate::sinks::connector::{Blame, Receipt};

/// After these actions, a server may go on serving the record.
const WITHDRAWALS: [&str; 2] = ["VOIDED", "RETIRED"];
const RESTORATIONS: [&str; 2] = ["UNVOIDED", "UNRETIRED"];
/// The copier gives up after this many rounds on a record that changes between each read and its write.
const MOST_ROUNDS: usize = 3;

/// The sinks of both directions take turns on a record. A record's hash picks its lock.
static LOCKS: [Mutex<()>; 251] = [const { Mutex::const_new(()) }; 251];

pub(super) enum Outcome {
    Written,
    Unchanged,
    /// The entry names no record.
    Skipped,
    /// The source does not have the record, and the entry is no deletion.
    Missing,
    Refused(String),
}

impl Outcome {
    /// Makes the receipt, and counts a write for `status`.
    pub fn receipt(self, monitor: &Monitor) -> Receipt {
        match self {
            Self::Written => {
                monitor.add(|activity| &mut activity.copied, 1);
                Receipt::Delivered
            }
            Self::Unchanged => Receipt::Unneeded(None),
            Self::Skipped => Receipt::Unneeded(Some(PassedOver::NoRecord)),
            Self::Missing => Receipt::Unneeded(Some(PassedOver::Missing)),
            Self::Refused(why) => Blame::Item.receipt(anyhow!(why)),
        }
    }
}

pub(super) struct Copier<'a, S> {
    fhir: &'a Fhir,
    journal: &'a Journal,
    pair: String,
    from: S,
    to: S,
}

impl<'a, S: RecordStore> Copier<'a, S> {
    pub fn new(fhir: &'a Fhir, journal: &'a Journal, from: S, to: S) -> Self {
        Self { fhir, journal, pair: fhir.pair(), from, to }
    }

    pub async fn copy(&mut self, entry: &Entry, record: &Record) -> Result<Outcome> {
        let name = record.to_string();
        let _turn = LOCKS[hash(&[&self.pair, &name]).unsigned_abs() as usize % LOCKS.len()].lock().await;
        let saved = self.journal.fhir_state(&self.pair, &name).await?;
        let mut state: State = saved.map(|json| serde_json::from_str(&json)).transpose()?.unwrap_or_default();
        // These actions count by themselves, whatever the record is now. So a late one must not undo a newer.
        let ([from, _], action) = (self.fhir.sides(), entry.body.action.as_str());
        if WITHDRAWALS.contains(&action) || RESTORATIONS.contains(&action) {
            if entry.event < state.flagged_by[from] {
                return Ok(Outcome::Unchanged);
            }
            state.flagged_by[from] = entry.event;
            self.save(entry, record, &state).await?;
        }
        for _ in 0..MOST_ROUNDS {
            if let Some(outcome) = self.round(entry, record, &mut state).await? {
                return Ok(outcome);
            }
        }
        bail!(Refused {
            why: format!("{record} keeps changing at `to`"),
            blame: Blame::Item,
            is_certain: true
        })
    }

    /// Reads, compares and writes once. It returns `None` if the target changed meanwhile.
    async fn round(&mut self, entry: &Entry, record: &Record, state: &mut State) -> Result<Option<Outcome>> {
        let ([from, to], action) = (self.fhir.sides(), entry.body.action.as_str());
        self.resolve(entry, record, state).await?;
        let source = self.from.read(record).await?;
        let source_hash = hash_of(source.as_ref());
        let is_withdrawal = WITHDRAWALS.contains(&action);
        let new = match &source {
            None if action == "DELETED" || is_withdrawal => None,
            None => {
                tracing::info!("{record} is not at `from`, so entry {} is passed over", entry.id);
                return Ok(Some(Outcome::Missing));
            }
            Some(_) if is_withdrawal && state.deleted_on != Some(from) => None,
            Some(source) => Some(source),
        };
        // A record can be voided, or be brought back, with no change in what is served.
        let is_withdrawn_or_restored = match new {
            None => source.is_some() && !state.is_deleted,
            Some(_) => state.is_deleted && state.deleted_on == Some(to) && RESTORATIONS.contains(&action),
        };
        let is_unchanged =
            !is_withdrawn_or_restored && state.hashes.is_some_and(|hashes| hashes[from] == source_hash);
        if is_unchanged && state.pending.is_none() {
            return Ok(Some(Outcome::Unchanged));
        }

        let old = self.to.read(record).await?;
        let old_hash = hash_of(old.as_ref());
        let pending_write = state.pending.as_ref().filter(|pending| pending.target == to);
        if pending_write.is_some_and(|pending| !pending.is_target_unchanged(old.as_ref())) {
            return Ok(None);
        } else if old_hash == hash_of(new) {
            state.settle(to, source_hash, old_hash, new.is_none());
            return self.save(entry, record, state).await.map(|()| Some(Outcome::Unchanged));
        } else if is_unchanged {
            return Ok(Some(Outcome::Unchanged));
        }
        let conflict = match state.has_changed(to, old.as_ref()) {
            _ if is_withdrawal && entry.event < state.copied_by[from] => {
                Some("was withdrawn, but a later change to it has been copied")
            }
            Some(has_changed) => has_changed.then_some("has changed on both servers"),
            // What the two servers have under one id may be two different people's.
            None => (old.is_some() && old_hash != source_hash)
                .then_some("differs on the two servers, and has never been copied"),
        };
        if let Some(conflict) = conflict.filter(|_| self.fhir.on_conflict == OnConflict::Park) {
            let advice = "neither is touched. Make them the same, or set `on_conflict`, and retry";
            return Ok(Some(Outcome::Refused(format!("conflict: {record} {conflict}; {advice}"))));
        }
        self.write(entry, record, state, source_hash, old.as_ref(), new).await
    }

    async fn write(
        &mut self,
        entry: &Entry,
        record: &Record,
        state: &mut State,
        source: Option<i64>,
        old: Option<&Resource>,
        new: Option<&Resource>,
    ) -> Result<Option<Outcome>> {
        let ([from, to], before) = (self.fhir.sides(), state.clone());
        state.intend(to, source, old, new);
        self.save(entry, record, state).await?;
        match self.to.write(record, old, new).await {
            Ok(Written::Landed(Some(now))) if new.is_some() => {
                state.settle(to, source, Some(now.hash), false)
            }
            Ok(Written::Landed(_)) => {
                self.resolve(entry, record, state).await?;
                // The write did land, whatever the server has made of it. Some go on serving what is deleted.
                if state.hashes == before.hashes || state.pending.is_some() {
                    let now = self.to.read(record).await?;
                    state.settle(to, source, hash_of(now.as_ref()), new.is_none());
                }
            }
            Ok(Written::Stale(why)) => {
                *state = before;
                self.save(entry, record, state).await?;
                // Some servers answer so to a record that fails their validation.
                let now = self.to.read(record).await?;
                let [now, old] = [now.as_ref(), old].map(|read| read.map(|read| (read.hash, &read.version)));
                ensure!(now != old, Refused::unclear(format!("cannot write {record} at `to`: {why}")));
                return Ok(None);
            }
            Err(error) if matches!(error.downcast_ref(), Some(Refused { is_certain: true, .. })) => {
                return self.save(entry, record, &before).await.and(Err(error));
            }
            Err(error) => return Err(error),
        }
        state.copied_by[from] = entry.event.max(state.copied_by[from]);
        self.save(entry, record, state).await.map(|()| Some(Outcome::Written))
    }

    /// Finds out what became of a write, in either direction, whose reply never came.
    async fn resolve(&mut self, entry: &Entry, record: &Record, state: &mut State) -> Result<()> {
        let Some(pending) = &state.pending else { return Ok(()) };
        let server = if pending.target == self.fhir.sides()[1] { &mut self.to } else { &mut self.from };
        let now = server.read(record).await?;
        if !pending.is_target_unchanged(now.as_ref()) {
            state.resolve(now.as_ref(), &server.history(record).await?);
            self.save(entry, record, state).await?;
        }
        Ok(())
    }

    async fn save(&self, entry: &Entry, record: &Record, state: &State) -> Result<()> {
        let json = serde_json::to_string(state)?;
        self.journal.save_fhir_state(&self.pair, &record.to_string(), entry, &json).await
    }
}

#[cfg(test)]
#[path = "../../../tests/unit/fhir_copier.rs"]
mod tests;
