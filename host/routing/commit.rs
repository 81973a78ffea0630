//! Commits the results of any number of routes together with their cursors.

use anyhow::Result;
use async_trait::async_trait;

use super::late;
use super::pending_commit::PendingCommit;
use super::route_run::RouteRun;
use crate::journal::{Change, Cursor, Journal, Lease, NewEntries, SharedCursor, Write};
use crate::model::{Fault, Parking, Seq, StageId};
use crate::publishing::Publication;

#[derive(Default)]
pub(super) struct Commit {
    rows: Rows,
    /// Only a route of which something is written needs its lease.
    leases: Vec<Lease>,
}

#[derive(Default)]
struct Rows {
    entries: Vec<NewEntries>,
    parkings: Vec<(StageId, Parking)>,
    retried: Vec<(i64, Option<Fault>)>,
    wrong_selectors: Vec<String>,
    cursors: Vec<(StageId, Cursor, Option<SharedCursor>)>,
    shared: Option<(SharedCursor, Seq)>,
    is_shared_new: bool,
}

impl Commit {
    /// Takes what the route has pending. The caller must see to it that its cursor moves in this commit, and
    /// call [`RouteRun::report_commit`] once that has landed.
    pub async fn add_results(&mut self, run: &mut RouteRun) -> Result<()> {
        self.leases.extend(run.journal.lease().filter(|_| run.pending.has_results()));
        let PendingCommit { publication, late, parkings, retried, wrong_selectors, mut counts, .. } =
            std::mem::take(&mut run.pending);
        let (stage, Publication { mut entries, groups }) = (&run.monitor.stage, publication);
        if !late.is_empty() {
            entries.extend(late::repeats(&run.journal, &stage.name, &entries, &late).await?);
        }
        counts.published = entries.iter().filter(|entry| !entry.is_tombstone()).count() as u64;
        if !entries.is_empty() {
            let new = NewEntries::new(&stage.name, run.route.page_size(), entries, groups);
            self.rows.entries.push(new.encode_ahead(&run.journal)?);
        }
        run.unreported = Some((counts, parkings.iter().map(|parking| parking.error.clone()).collect()));
        self.rows.parkings.extend(parkings.into_iter().map(|parking| (stage.clone(), parking)));
        self.rows.retried.extend(retried);
        self.rows.wrong_selectors.extend(wrong_selectors);
        Ok(())
    }

    pub fn save_cursor(&mut self, run: &mut RouteRun, follows: Option<SharedCursor>) -> Result<()> {
        self.leases.extend(run.journal.lease());
        self.rows.cursors.push((run.monitor.stage.clone(), run.cursor_to_save()?, follows));
        Ok(())
    }

    pub fn move_shared_cursor(&mut self, cursor: SharedCursor, to: Seq, is_new: bool) {
        (self.rows.shared, self.rows.is_shared_new) = (Some((cursor, to)), is_new);
    }

    /// Hands the commit to the writer at once. It must have no retried items.
    pub fn send(self, journal: &Journal) -> impl Future<Output = Result<()>> + use<> {
        journal.commit_for(self.leases, self.rows)
    }

    pub async fn finish(self, journal: &Journal) -> Result<()> {
        match self.rows.retried.is_empty() {
            true => self.send(journal).await,
            false => journal.commit_alone(self.rows).await,
        }
    }
}

#[async_trait]
impl Change for Rows {
    async fn apply(self: Box<Self>, write: &mut Write<'_>) -> Result<()> {
        write.publish(self.entries).await?;
        for (stage, parking) in self.parkings {
            write.park(&stage, parking).await?;
        }
        for (id, error) in self.retried {
            write.settle_retry(id, error).await?;
        }
        for version in &self.wrong_selectors {
            write.note_wrong_selector(version).await?;
        }
        write.save_route_cursors(self.cursors).await?;
        if self.is_shared_new {
            write.delete_unfollowed_cursors().await?;
        }
        if let Some((cursor, to)) = self.shared {
            write.move_shared_cursor(cursor, to).await?;
        }
        Ok(())
    }
}
