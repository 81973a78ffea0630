//! Answers a message's offers, and writes those that it takes.

use std::collections::HashSet;

use anyhow::{Result, ensure};

use super::{Look, Peer, Reach, Seen, Side, Why, now_millis};
use crate::sync::agreement::{Verdict, Version, decide, decide_metadata, next_count};
use crate::sync::config::OnErasure;
use crate::sync::ledger::{DELETED_PEOPLE, Entry, Role, STUB_PEOPLE, registered_by};
use crate::sync::rows::{Change, Class, RowKey, Stored};
use crate::sync::wire::{ABSENT, Answer, Body, GONE, Offer, Trouble};

const MOST_OFFERS: usize = 20_000;

/// An offer has this fate, before anything is written.
#[derive(PartialEq)]
pub(super) enum Step {
    Answer(Answer),
    /// Both have the same, and the ledger is to say so.
    Agree,
    Write,
    Remove,
    Retire,
    Erase,
}

pub(super) struct Incoming {
    pub offer: Offer,
    pub seen: Seen,
    pub step: Step,
    /// The offer has this place in its message.
    place: usize,
}

pub(super) fn failed(trouble: Trouble) -> Step {
    Step::Answer(Answer::Failed(trouble))
}

impl Peer {
    pub(super) async fn receive(&mut self, offers: Vec<Offer>) -> Result<Vec<Answer>> {
        ensure!(offers.len() <= MOST_OFFERS, "a message may have {MOST_OFFERS} rows");
        if offers.is_empty() {
            return Ok(Vec::new());
        }
        let unknown =
            Answer::Failed(Trouble::Unfit("it names a table or a column that is not synced".into()));
        let (catalogue, mut answers) = (self.catalogue(), vec![unknown; offers.len()]);
        let (mut rows, mut valid, mut distinct) = (Vec::new(), Vec::new(), HashSet::new());
        for (place, offer) in offers.into_iter().enumerate() {
            let Some(row) = self.row(&offer.table, &offer.key) else { continue };
            let table = &catalogue.tables[row.table];
            let is_known = match &offer.body {
                Body::Row(record) | Body::Stub(record) => table.knows_all_of(record),
                _ => true,
            };
            if is_known && table.is_key(&row.key) && distinct.insert(row.clone()) {
                rows.push(row);
                valid.push((place, offer));
            }
        }
        self.db.give_way(true).await?;
        let (all, mut batch) = (self.see(rows, true).await?, Vec::new());
        let doubted = self.doubted(&all).await?;
        for ((place, offer), seen) in valid.into_iter().zip(all) {
            let step = self.decide(&offer, &seen, doubted.contains(&seen.row));
            batch.push(Incoming { offer, seen, step, place });
        }
        let hidden = self.guard(&mut batch).await?;
        self.write(&mut batch, &hidden).await?;
        self.db.give_way(false).await?;
        self.conclude(&mut batch).await?;
        for incoming in batch {
            if let Step::Answer(answer) = &incoming.step {
                self.follow_up(&incoming, answer);
                answers[incoming.place] = answer.clone();
            }
        }
        self.patients.clear();
        Ok(answers)
    }

    fn decide(&self, offer: &Offer, seen: &Seen, is_doubted: bool) -> Step {
        let (table, is_parent) = (&self.db.catalogue.tables[seen.row.table], self.is_parent());
        let is_question = matches!(offer.body, Body::Hash(_) | Body::Absent);
        let is_filling = seen.role() == Some(Role::StubHere) && matches!(offer.body, Body::Row(_));
        let fault = seen.stored.as_ref().and_then(Stored::unread);
        match (&offer.body, table.class, seen.reach) {
            (Body::Moved | Body::Erased, ..) if is_parent => failed(Trouble::Refused),
            (Body::Erased, ..) if seen.row.table == self.db.catalogue.people => Step::Erase,
            (Body::Row(_) | Body::Stub(_) | Body::Deleted, Class::Metadata, _) if is_parent => {
                failed(Trouble::DownOnly)
            }
            (Body::Stub(_), Class::Metadata, _) | (Body::Row(_), Class::Named, _) | (Body::Erased, ..) => {
                failed(Trouble::Refused)
            }
            (Body::Stub(_), ..) if seen.stored.is_some() && seen.role() != Some(Role::StubHere) => {
                Step::Answer(Answer::Kept)
            }
            (Body::Stub(_), ..) => fault.map_or(Step::Write, failed),
            (Body::Deleted, Class::Named, _)
                if seen.stored.is_some() && seen.role() == Some(Role::StubHere) =>
            {
                Step::Retire
            }
            (_, Class::Named, _) => Step::Answer(Answer::Ignored),
            // A foreign row gets the answer of one that is missing.
            (Body::Hash(_), _, Reach::Foreign) if is_parent => {
                Step::Answer(self.answer_when_missing(table.class))
            }
            (Body::Absent | Body::Deleted, _, Reach::Foreign) if is_parent => Step::Answer(Answer::Ignored),
            (.., Reach::Moved | Reach::Erased) if is_question => Step::Answer(Answer::Stale),
            (Body::Deleted, _, Reach::Moved) => Step::Answer(Answer::Ignored),
            (.., Reach::Closed) if is_question || !is_parent => Step::Answer(Answer::Ignored),
            (.., Reach::Closed | Reach::Moved | Reach::Erased) => failed(Trouble::Refused),
            (.., Reach::Foreign) if is_parent && !is_filling => failed(Trouble::Refused),
            _ => fault.map_or_else(|| self.decide_by_versions(offer, seen, is_doubted), failed),
        }
    }

    fn answer_when_missing(&self, class: Class) -> Answer {
        if class == Class::Metadata && self.is_parent() { Answer::Ignored } else { Answer::Wanted }
    }

    fn decide_by_versions(&self, offer: &Offer, seen: &Seen, is_doubted: bool) -> Step {
        let table = &self.db.catalogue.tables[seen.row.table];
        let (own_hash, ours, theirs) = (self.shared_hash(seen), seen.version(), offer.version);
        let their_hash = self.hash_of(offer, &seen.row);
        let lacks = |hash: i64| hash == GONE || hash == ABSENT;
        let is_same = own_hash == their_hash || lacks(own_hash) && lacks(their_hash);
        let verdict = match (&offer.body, table.class) {
            (Body::Absent, _) if is_same => return Step::Answer(Answer::Ignored),
            (Body::Deleted, _) if is_same && seen.entry.is_none() && self.is_parent() => {
                return Step::Answer(Answer::Ignored);
            }
            _ if is_same => Verdict::Agree,
            (_, Class::Metadata) if self.is_parent() && own_hash == ABSENT => {
                return Step::Answer(Answer::Ignored);
            }
            (_, Class::Metadata) if self.is_parent() => Verdict::KeepOurs,
            (_, Class::Metadata) => decide_metadata(ours, theirs, false),
            (Body::Moved, _) if ours.changed => Verdict::Conflict,
            (Body::Moved, _) => Verdict::TakeTheirs,
            _ if self.is_parent() && offer.overrides == Some(own_hash) => Verdict::TakeTheirs,
            _ => decide(Version { doubted: is_doubted && ours.changed, ..ours }, theirs, false),
        };
        match (verdict, &offer.body) {
            (Verdict::Agree, _) => Step::Agree,
            (Verdict::TakeTheirs, Body::Row(_)) => Step::Write,
            (Verdict::TakeTheirs, Body::Hash(_)) => Step::Answer(Answer::Wanted),
            (Verdict::TakeTheirs, Body::Deleted | Body::Moved) => Step::Remove,
            // Absence never deletes. The child has lost the row, or its event is still on the way.
            (Verdict::TakeTheirs, _) => failed(Trouble::Vanished),
            (Verdict::KeepOurs, _) if table.class == Class::Metadata && !self.is_parent() => {
                Step::Answer(Answer::Ignored)
            }
            (Verdict::KeepOurs, _) if seen.has_vanished() => failed(Trouble::Vanished),
            (Verdict::KeepOurs, _) => Step::Answer(Answer::Stale),
            (Verdict::Conflict, _) => Step::Answer(Answer::Conflict(own_hash)),
        }
    }

    fn hash_of(&self, offer: &Offer, row: &RowKey) -> i64 {
        match &offer.body {
            Body::Row(record) | Body::Stub(record) => self.db.catalogue.tables[row.table].hash(record),
            Body::Hash(hash) => *hash,
            Body::Absent => ABSENT,
            Body::Deleted | Body::Moved | Body::Erased => GONE,
        }
    }

    /// Carries out the steps, each of which then is `Agree` or an answer.
    async fn write(&mut self, batch: &mut [Incoming], hidden: &HashSet<RowKey>) -> Result<()> {
        let (mut changes, mut writing, mut to_refresh) = (Vec::new(), Vec::new(), Vec::new());
        for incoming in batch.iter_mut().filter(|incoming| incoming.step == Step::Write) {
            let is_stub = matches!(incoming.offer.body, Body::Stub(_));
            let (Body::Row(record) | Body::Stub(record)) = &mut incoming.offer.body else { continue };
            let (row, stored) = (incoming.seen.row.clone(), incoming.seen.stored.clone());
            changes.push(Change { row, record: std::mem::take(record), is_stub, stored });
            writing.push(incoming);
        }
        let catalogue = self.catalogue();
        let results = if changes.is_empty() {
            Vec::new()
        } else {
            self.db.write(changes, &self.theirs, hidden).await?
        };
        for (Incoming { seen, step, .. }, result) in writing.into_iter().zip(results) {
            *step = result.as_ref().map_or_else(|trouble| failed(trouble.clone()), |_| Step::Agree);
            let Ok(stored) = result else { continue };
            let table = &catalogue.tables[seen.row.table];
            let has_file =
                |column: &String| seen.stored.is_none() && stored.record.fields.contains_key(column.as_str());
            self.state.files += u64::from(table.rule.sync.file.as_ref().is_some_and(has_file));
            let is_own = |key: &&String| {
                self.patients.get(&self.person(key)).is_none_or(|own| own.is_own || own.id.is_none())
            };
            let patient = stored.patients.iter().find(is_own).or(stored.patients.first());
            (seen.hash, seen.patient) =
                (table.hash(&stored.record), patient.map(|key| key.to_ascii_lowercase()));
            to_refresh.push((seen.row.clone(), seen.hash, seen.stored.replace(stored).is_some()));
        }
        let id_of = |seen: &Seen| seen.stored.as_ref().map(|stored| stored.id.clone()).unwrap_or_default();
        let removing = batch.iter().filter(|incoming| incoming.step == Step::Remove);
        let removing = Vec::from_iter(removing.map(|Incoming { seen, .. }| (seen.row.clone(), id_of(seen))));
        let mut troubles = self.db.remove(removing).await?;
        for Incoming { seen, step, .. } in
            batch.iter_mut().filter(|own| matches!(own.step, Step::Remove | Step::Retire))
        {
            if *step == Step::Retire {
                let retired = self.db.retire(seen.row.table, &id_of(seen)).await?;
                *step = retired.map_or_else(failed, |()| Step::Answer(Answer::Agreed(now_millis())));
            } else {
                *step = troubles.remove(&seen.row).map_or(Step::Agree, failed);
                (seen.hash, seen.stored) = if *step == Step::Agree { (GONE, None) } else { continue };
            }
            to_refresh.push((seen.row.clone(), GONE, false));
        }
        self.monitor.add(|activity| &mut activity.received, to_refresh.len());
        self.note_for_refresh(to_refresh).await
    }

    /// Records the agreements, after which every step is an answer.
    async fn conclude(&mut self, batch: &mut [Incoming]) -> Result<()> {
        let ([mut entries, mut registered, mut deleted, mut stubs], now) =
            (<[Vec<_>; 4]>::default(), now_millis());
        // A clinic that clears out its copy of a patient whom it has lost must not delete the record when they come back.
        // With a higher count here, that delete is a conflict.
        let is_refused_delete = |Incoming { offer, seen, step, .. }: &&Incoming| {
            matches!(offer.body, Body::Deleted)
                && seen.reach == Reach::Closed
                && *step == failed(Trouble::Refused)
        };
        for Incoming { offer, seen, .. } in batch.iter().filter(is_refused_delete) {
            let count = offer.version.count.saturating_add(1);
            let raised = seen.entry.clone().filter(|entry| entry.is_live() && entry.count < count);
            entries.extend(raised.map(|entry| (seen.row.clone(), Entry { count, ..entry })));
        }
        for Incoming { offer, seen, step, .. } in
            batch.iter_mut().filter(|own| matches!(own.step, Step::Agree | Step::Erase))
        {
            let role = match offer.body {
                Body::Stub(_) => Role::StubHere,
                Body::Moved => Role::Moved,
                Body::Erased => Role::Erased,
                _ => Role::Row,
            };
            let hash = if seen.stored.is_some() && role != Role::Erased { seen.hash } else { GONE };
            let was_erased = seen.role() == Some(Role::Erased);
            let ours =
                Version { changed: seen.version().changed || seen.role() != Some(role), ..seen.version() };
            let count = next_count(ours, offer.version, now);
            let entry = Entry { hash, count, role, is_deleted: false, patient: seen.patient.clone() };
            if *step == Step::Erase && !was_erased {
                self.db.forget_patient(&self.name, &seen.row).await?;
                if matches!(self.side, Side::Child(_, OnErasure::Purge)) {
                    self.look_at([seen.row.clone()], Why::Purged);
                } else if seen.stored.is_some() {
                    self.park_erasure(&seen.row);
                }
            }
            if self.is_parent() && seen.row.table == self.db.catalogue.people && role == Role::Row {
                let is_new = !self.patient(&seen.row.key).is_own && hash != GONE;
                registered.extend(is_new.then(|| (seen.row.clone(), Entry::default())));
                deleted.extend((hash == GONE).then(|| (seen.row.clone(), Entry::default())));
            }
            if self.is_parent() && seen.row.table == self.db.catalogue.people && role == Role::StubHere {
                stubs.push((seen.row.clone(), Entry::default()));
            }
            if role != Role::Erased {
                self.parking.unpark(&seen.row);
            }
            entries.extend((seen.entry.as_ref() != Some(&entry)).then(|| (seen.row.clone(), entry)));
            *step = Step::Answer(Answer::Agreed(count));
        }
        self.state.registrations += registered.len() as i64;
        self.db.put_entries(&registered_by(&self.name), &registered).await?;
        self.db.put_entries(DELETED_PEOPLE, &deleted).await?;
        self.db.put_entries(STUB_PEOPLE, &stubs).await?;
        self.clear_doubts(Vec::from_iter(entries.iter().map(|(row, _)| row))).await?;
        self.db.put_entries(&self.name, &entries).await
    }

    /// Does what an answer promises, and parks what an admin must see.
    fn follow_up(&mut self, Incoming { offer, seen, .. }: &Incoming, answer: &Answer) {
        let look = |why| Look::new(&offer.table, &seen.row.key, why);
        let patient = || {
            let (Body::Row(record) | Body::Stub(record)) = &offer.body else { return seen.patient.clone() };
            let owner = self.db.catalogue.tables[seen.row.table].owner_columns().next();
            seen.patient.clone().or_else(|| Some(record.fields.get(&owner?.name)?.to_ascii_lowercase()))
        };
        let patient = patient();
        match answer {
            Answer::Stale => self.state.looks.push_back(look(Why::Wanted)),
            Answer::Failed(Trouble::Refused) if self.is_parent() => {
                let had_patient = |key: &String| {
                    self.patients.get(&self.person(key)).is_some_and(|own| own.entry.is_some())
                };
                if matches!(seen.reach, Reach::Moved | Reach::Erased) {
                    self.state.looks.push_back(look(Why::Wanted));
                } else if patient.as_ref().is_some_and(had_patient) {
                    self.park_refusal(&look(Why::Changed), patient);
                }
            }
            _ if self.is_parent()
                || matches!(offer.body, Body::Stub(_))
                    && !matches!(answer, Answer::Failed(Trouble::Unfit(_))) => {}
            Answer::Conflict(_) => {
                let may_win = seen.stored.is_some() || seen.version().count != 0;
                self.conflict(&seen.row, patient, self.hash_of(offer, &seen.row), may_win)
            }
            Answer::Failed(Trouble::Needs(..)) if !offer.is_complete => {}
            Answer::Failed(trouble) => self.retry_or_park(look(Why::Compared), patient, trouble, false),
            _ => {}
        }
    }
}
