//! Picks the rows to offer, and stores what it offered before the message leaves.

use std::time::{Duration, Instant};

use anyhow::Result;
use indexmap::IndexMap;

use super::state::Offered;
use super::{Interest, Look, Peer, Reach, Seen, Why, now_millis};
use crate::journal::Signal;
use crate::model::limits::BATCH_BYTES;
use crate::model::{IdHash, Names, Recipient};
use crate::sync::agreement::{Version, YIELDING};
use crate::sync::ledger::{Entry, Role};
use crate::sync::rows::{Class, RowKey};
use crate::sync::wire::{ABSENT, Body, GONE, Message, Offer, Trouble};

/// A turn stops looking after this long, so that a walk over unchanged rows keeps no one waiting.
const LONGEST_SEARCH: Duration = Duration::from_millis(400);
const LOOKS_PER_STEP: usize = 1000;
const BYTES_PER_ROW: usize = 4096;

/// These are the offers of the message that is being made.
pub(super) type Picked = IndexMap<RowKey, (Offer, Offered)>;

impl Peer {
    /// Makes the message that follows the last one taken, with about as many rows as there is `room` for.
    pub async fn offer(&mut self, room: usize, interest: &mut Interest) -> Result<Message> {
        self.begin().await?;
        let (before, begun, now) = (self.state.clone(), Instant::now(), now_millis());
        let mut suppressions = [Signal::Marks, Signal::Erasures].map(|signal| self.journal.watch(signal));
        suppressions.iter_mut().for_each(|signal| signal.mark_unchanged());
        self.renew(interest).await?;
        self.walk_if_due();
        self.take_retries().await?;
        let due = self.state.later.extract_if(.., |(due, _)| *due <= now).map(|(_, look)| look);
        self.state.looks.extend(due);
        let (mut picked, mut bytes) = (Picked::new(), BATCH_BYTES.min(room * BYTES_PER_ROW));
        let mut is_done = false;
        while picked.len() < room && bytes > 0 && begun.elapsed() < LONGEST_SEARCH && !is_done {
            if self.state.looks.is_empty() {
                is_done = !self.take_lifted_marks().await?
                    && !self.take_events(interest).await?
                    && !self.take_task(LOOKS_PER_STEP.min(room - picked.len())).await?;
            } else {
                self.take_looks(room - picked.len(), &mut bytes, &mut picked).await?;
                self.patients.clear();
            }
        }
        self.add_references(&mut picked).await?;
        let disclosed = Vec::from_iter(
            picked.values().flat_map(|(offer, offered)| self.ids_in(offer, offered.patient.as_deref())),
        );
        let (offers, offered) = picked.into_values().unzip();
        self.state.offered = offered;
        let more = !is_done || self.state.has_work();
        if self.state == before && self.parking.is_empty() {
            self.db.sql.execute("commit").await?;
        } else {
            self.commit(true).await?;
        }
        // A mark that was set meanwhile holds for these rows too. With no answers, they are looked at again.
        if suppressions.iter().any(|signal| signal.has_changed().unwrap_or(true)) {
            return Ok(self.state.message());
        }
        self.disclose(disclosed).await?;
        Ok(Message { offers, more, ..self.state.message() })
    }

    /// Gives the hashes under which an offer is recorded as disclosed. Metadata is no one's, and a hash says nothing.
    fn ids_in(&self, Offer { key, body, .. }: &Offer, patient: Option<&str>) -> Vec<IdHash> {
        match body {
            Body::Row(_) | Body::Stub(_) | Body::Deleted => self.ids_of(key, patient),
            Body::Erased => {
                vec![self.journal.ids().of_id(Some(&self.db.catalogue.describer.name), key).of_tombstone()]
            }
            Body::Hash(_) | Body::Absent | Body::Moved => Vec::new(),
        }
    }

    pub(in crate::sync) fn ids_of(&self, key: &str, patient: Option<&str>) -> Vec<IdHash> {
        let names = Names { source: Some(&self.db.catalogue.describer.name), subject: patient, uuid: key };
        patient.into_iter().flat_map(|_| self.journal.ids().of_names(names)).collect()
    }

    pub(in crate::sync) async fn disclose(&self, ids: Vec<IdHash>) -> Result<()> {
        let stage = &self.monitor.stage;
        let to = Recipient::of_stage(stage, if self.is_parent() { &stage.name } else { "" });
        self.journal.disclose_at_once(&to, ids).await
    }

    /// Takes the first looks, each row's as one.
    fn next_looks(&mut self, picked: &Picked) -> IndexMap<RowKey, Look> {
        let mut looks: IndexMap<RowKey, Look> = IndexMap::new();
        while looks.len() < LOOKS_PER_STEP
            && let Some(look) = self.state.looks.pop_front()
        {
            let Some(row) = self.row(&look.table, &look.key) else { continue };
            if picked.contains_key(&row) {
                // The row may have changed since it was read, and one offer must be settled before the next.
                self.state.later.extend((look.why != Why::Walked).then_some((0, look)));
            } else if let Some(known) = looks.get_mut(&row) {
                (known.why, known.attempts) = (known.why.max(look.why), known.attempts.max(look.attempts));
                known.deleted = look.deleted.or(known.deleted.take());
            } else {
                looks.insert(row, look);
            }
        }
        looks
    }

    async fn take_looks(&mut self, room: usize, bytes: &mut usize, picked: &mut Picked) -> Result<()> {
        let mut looks = self.next_looks(picked);
        let unknown = looks.iter().filter(|(_, look)| look.why == Why::IfKnown).map(|(row, _)| row);
        let known = self.db.entries(&self.name, Vec::from_iter(unknown)).await?;
        looks.retain(|row, look| look.why != Why::IfKnown || known.contains_key(row));
        for (row, _) in Vec::from_iter(
            looks.extract_if(.., |row, look| row.key.starts_with('#') || look.why == Why::Purged),
        ) {
            if row.key.starts_with('#') { self.report_keyless(row).await? } else { self.purge(row).await? }
        }
        let (mut all, size) = self.see_within(looks.keys().cloned().collect(), false, BATCH_BYTES).await?;
        self.note_in_ledger(&mut all, &looks).await?;
        let doubted = self.doubted(&all).await?;
        let (mut offers, mut taken) = (Vec::new(), 0);
        for (seen, look) in all.iter().zip(looks.values()) {
            if offers.len() >= room || *bytes == 0 {
                break;
            }
            taken += 1;
            match self.body_for(seen, look.why) {
                Ok(Some(body)) => {
                    let is_large = size > 0 && matches!(body, Body::Row(_));
                    *bytes = bytes.saturating_sub(
                        seen.stored.as_ref().filter(|_| is_large).map_or(0, |row| row.record.size()),
                    );
                    offers.push((seen, look, body));
                }
                Ok(None) if look.why >= Why::Retried => self.parking.unpark(&seen.row),
                Ok(None) => {}
                Err(trouble) => self.park(look, seen.patient.clone(), &trouble),
            }
        }
        looks.values().skip(taken).rev().for_each(|look| self.state.looks.push_front(look.clone()));
        let whole = offers.iter().filter(|(.., body)| matches!(body, Body::Row(_) | Body::Hash(_)));
        let dropped = self.dropped_by_filters(whole.map(|(seen, ..)| *seen).collect()).await?;
        for (seen, look, body) in offers.into_iter().filter(|(seen, ..)| !dropped.contains(&seen.row)) {
            let (mut offer, offered) = self.make_offer(seen, look.clone(), body);
            offer.version.doubted = offer.version.changed && doubted.contains(&seen.row);
            picked.insert(seen.row.clone(), (offer, offered));
        }
        Ok(())
    }

    /// Records the deletes that events have told of, and the child's giving way.
    async fn note_in_ledger(&mut self, all: &mut [Seen], looks: &IndexMap<RowKey, Look>) -> Result<()> {
        let subjects = looks.values().filter_map(|look| look.deleted.clone().flatten());
        self.load_patients(subjects.collect()).await?;
        let mut entries = Vec::new();
        for (seen, look) in all.iter_mut().zip(looks.values()) {
            let (before, subject) = (seen.entry.clone(), look.deleted.clone().flatten());
            let is_withheld = subject.as_ref().is_some_and(|subject| self.patient(subject).is_withheld);
            if seen.stored.is_some() {
                seen.entry.iter_mut().for_each(|entry| entry.is_deleted = false);
            } else if look.deleted.is_some() && seen.hash == ABSENT && seen.role() != Some(Role::Moved) {
                // Without an agreement the peer may have the row all the same, if this side was restored.
                let patient = subject.map(|subject| subject.to_ascii_lowercase());
                let is_clinical = self.db.catalogue.tables[seen.row.table].class == Class::Clinical;
                let new = (is_clinical && !is_withheld).then(|| Entry { patient, ..Entry::default() });
                seen.entry = seen.entry.take().or(new).map(|entry| Entry { is_deleted: true, ..entry });
                seen.hash = if seen.entry.is_some() { GONE } else { ABSENT };
            }
            if look.why == Why::Yielding
                && !self.is_parent()
                && seen.stored.as_ref().is_none_or(|row| row.unread().is_none())
            {
                let (hash, patient) =
                    (if seen.stored.is_some() { seen.hash } else { GONE }, seen.patient.clone());
                // Without a row, it must not seem to have a tombstone either.
                let role = if seen.stored.is_some() { Role::Row } else { Role::Moved };
                seen.entry = Some(Entry { hash, count: YIELDING, role, is_deleted: false, patient });
                seen.hash = if seen.stored.is_some() { hash } else { ABSENT };
            }
            if let Some(entry) = seen.entry.clone().filter(|_| seen.entry != before) {
                entries.push((seen.row.clone(), entry));
            }
        }
        self.db.put_entries(&self.name, &entries).await
    }

    /// Decides what to offer of a row, if anything.
    fn body_for(&self, seen: &Seen, why: Why) -> Result<Option<Body>, Trouble> {
        let (table, version) = (&self.db.catalogue.tables[seen.row.table], seen.version());
        let (is_asked, is_forced) = (why >= Why::Compared, why >= Why::Wanted && why != Why::Yielding);
        let whole = || match &seen.stored {
            Some(stored) => stored.fault.clone().map_or(Ok(Some(&stored.record)), Err),
            None => Ok(None),
        };
        if seen.reach == Reach::Erased {
            return Ok((is_asked || seen.role() != Some(Role::Erased)).then_some(Body::Erased));
        } else if self.is_changed_stub(seen) && !matches!(why, Why::Overriding(_)) {
            // The parent may have made them the site's patient by now, and then this is a conflict.
            return if is_forced {
                Err(Trouble::NotTheSites)
            } else {
                Ok(Some(Body::Hash(self.shared_hash(seen))))
            };
        } else if seen.role() == Some(Role::StubHere) && !self.is_parent() && !self.is_changed_stub(seen) {
            return Ok(None);
        } else if table.class == Class::Named || seen.reach == Reach::Foreign {
            let is_named_for_staff = |patient: &String| {
                let owner = self.patient(patient);
                let has_stub = owner.entry.as_ref().is_some_and(|entry| entry.role == Role::StubThere);
                table.goes_with_staff() && owner.is_staff && has_stub && seen.entry.is_none()
            };
            let is_withheld = |patient: &String| self.patient(patient).is_withheld;
            let has_stub = seen.role() == Some(Role::StubThere) && seen.is_known();
            if !has_stub && !seen.patient.as_ref().is_some_and(is_named_for_staff)
                || seen.patient.as_ref().is_some_and(is_withheld)
            {
                return Ok(None);
            }
            let stub = whole()?.map(|record| table.stub(record));
            let agreed = seen.entry.as_ref().map(|entry| entry.hash);
            return Ok(match stub {
                Some(stub) => (is_forced || agreed != Some(table.hash(&stub)))
                    .then(|| Body::Stub(table.shared(&stub, &self.theirs))),
                None => (seen.hash == GONE && table.class == Class::Named).then_some(Body::Deleted),
            });
        }
        let goes_down_only = table.class == Class::Metadata && !self.is_parent();
        Ok(match seen.reach {
            Reach::Moved => (is_asked || seen.is_known()).then_some(Body::Moved),
            Reach::Open if !goes_down_only || is_asked => match &seen.stored {
                Some(_) if (version.changed || is_forced) && !goes_down_only => {
                    whole()?.map(|record| Body::Row(table.shared(record, &self.theirs)))
                }
                Some(stored) => {
                    stored.unread().map_or(Ok(is_asked.then(|| Body::Hash(self.shared_hash(seen)))), Err)?
                }
                None if seen.hash == GONE && !goes_down_only => {
                    (version.changed && version.count != 0 || is_asked).then_some(Body::Deleted)
                }
                None => (is_asked && !self.is_parent()).then_some(Body::Absent),
            },
            _ => None,
        })
    }

    pub(super) fn make_offer(&self, seen: &Seen, look: Look, body: Body) -> (Offer, Offered) {
        let table = &self.db.catalogue.tables[seen.row.table];
        let (hash, role) = match (&body, &seen.stored) {
            (Body::Stub(_), Some(stored)) => (table.hash(&table.stub(&stored.record)), Role::StubThere),
            (Body::Moved, _) => (GONE, Role::Moved),
            (Body::Erased, _) => (GONE, Role::Erased),
            _ => (seen.hash, Role::Row),
        };
        let file = table.rule.sync.file.as_ref().zip(seen.stored.as_ref());
        let is_new = !seen.is_known() || seen.role() != Some(Role::Row);
        let offer = Offer {
            table: look.table.clone(),
            key: seen.row.key.clone(),
            version: if matches!(body, Body::Stub(_)) { Version::default() } else { seen.version() },
            overrides: if let Why::Overriding(hash) = look.why { Some(hash) } else { None },
            is_complete: look.why == Why::Complete,
            body,
        };
        let offered = Offered {
            look: Look { deleted: None, ..look },
            hash,
            role,
            patient: seen.patient.clone(),
            is_new,
            has_file: is_new
                && file.is_some_and(|(column, row)| row.record.fields.contains_key(column.as_str())),
            is_question: matches!(offer.body, Body::Hash(_) | Body::Absent),
        };
        (offer, offered)
    }

    /// A walk lists a row that has no uuid as `#NUMBER`.
    async fn report_keyless(&mut self, row: RowKey) -> Result<()> {
        let (catalogue, number) = (self.catalogue(), &row.key[1..]);
        let table = &catalogue.tables[row.table];
        let now = self.db.rows_with(row.table, &table.id, &[number], "").await?;
        if now.contains(&row) {
            let trouble = Trouble::Unfit(format!(
                "the row with the number {number} has no uuid, or one that is not plain ASCII: give it one"
            ));
            self.park(&Look::new(&table.shape.name, &row.key, Why::Changed), None, &trouble);
        } else {
            self.parking.unpark(&row);
            self.look_at(now, Why::Changed);
        }
        Ok(())
    }
}
