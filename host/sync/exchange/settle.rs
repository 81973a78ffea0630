//! Takes the answers to the last message's offers.

use anyhow::Result;

use super::state::Offered;
use super::{Look, Peer, Task, Why};
use crate::sync::ledger::{DOUBTED, Entry, Role};
use crate::sync::rows::RowKey;
use crate::sync::wire::{ABSENT, Answer, GONE, Trouble};

impl Peer {
    pub(super) async fn settle(&mut self, answers: Vec<Answer>) -> Result<()> {
        let (mut answers, mut agreed, mut gained, mut sent) =
            (answers.into_iter(), Vec::new(), Vec::new(), 0);
        let mut stubs = Vec::new();
        for Offered { look, hash, role, patient, is_new, has_file, is_question } in
            std::mem::take(&mut self.state.offered)
        {
            let (answer, Some(row)) = (answers.next(), self.row(&look.table, &look.key)) else { continue };
            let again = |why| Look { why, ..look.clone() };
            let entry = |count| Entry { hash, count, role, is_deleted: false, patient: patient.clone() };
            match answer {
                None => self.state.looks.push_back(look),
                Some(Answer::Agreed(count)) if role == Role::StubThere => stubs.push((row, entry(count))),
                Some(Answer::Kept) if role == Role::StubThere => stubs.push((row, entry(1))),
                Some(Answer::Agreed(count)) if hash != ABSENT => {
                    if role == Role::Erased {
                        self.db.forget_patient(&self.name, &row).await?;
                        self.state.registrations += 1;
                    }
                    // A patient who was picked alone, as by an event, has older rows too.
                    let is_gained = is_new && role == Role::Row && row.table == self.db.catalogue.people;
                    gained.extend(
                        (is_gained && !matches!(look.why, Why::Walked | Why::Compared))
                            .then(|| row.key.clone()),
                    );
                    (sent, self.state.files) =
                        (sent + usize::from(!is_question), self.state.files + u64::from(has_file));
                    self.parking.unpark(&row);
                    agreed.push((row, entry(count)));
                }
                Some(Answer::Wanted) if is_question && look.why < Why::Wanted => {
                    self.state.looks.push_back(again(Why::Wanted))
                }
                Some(Answer::Stale) => self.await_row(&look),
                Some(Answer::Failed(Trouble::Needs(..))) if look.why < Why::Complete => {
                    self.state.looks.push_back(again(Why::Complete));
                }
                // Only the child parks what goes wrong between the two, since its admin can see both sides.
                Some(Answer::Conflict(theirs)) if !self.is_parent() => {
                    self.conflict(&row, patient, theirs, hash != GONE || !is_new)
                }
                Some(Answer::Failed(trouble)) if !self.is_parent() => {
                    self.retry_or_park(look, patient, &trouble, true)
                }
                Some(_) => self.parking.unpark(&row),
            }
        }
        // A stub that went along with another row must not replace the agreement on a whole one.
        let known = self.db.entries(&self.name, Vec::from_iter(stubs.iter().map(|(row, _)| row))).await?;
        stubs.retain(|(row, _)| {
            known.get(row).is_none_or(|entry| entry.role == Role::StubThere || !entry.is_live())
        });
        self.clear_doubts(Vec::from_iter(agreed.iter().map(|(row, _)| row))).await?;
        agreed.extend(stubs);
        self.db.put_entries(&self.name, &agreed).await?;
        self.state.tasks.extend((!gained.is_empty()).then_some(Task::Recheck(gained)));
        self.monitor.add(|activity| &mut activity.sent, sent);
        Ok(())
    }

    pub(super) async fn clear_doubts(&mut self, mut rows: Vec<&RowKey>) -> Result<()> {
        let catalogue = self.catalogue();
        rows.retain(|row| catalogue.is_refreshed(row.table));
        self.db.forget_entries(DOUBTED, rows, "").await
    }
}
