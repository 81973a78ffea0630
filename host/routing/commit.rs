//! Commits the results of any number of routes together with their cursors.

use anyhow::Result;
use async_trait::async_trait;

use super::late;
use super::route_run::RouteRun;
use crate::journal::{Change, Cursor, Journal, Lease, NewEntries, SharedCursor, Write};
use crate::model::{Parking, Seq, StageId};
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
    retried: Vec<(i64, Option<String>)>,
    wrong_selectors: Vec<String>,
    cursors: Vec<(StageId, Cursor, Option<SharedCursor>)>,
    shared: Option<(SharedCursor, Seq)>,
    is_shared_new: bool,
}

impl Commit {
    /// Takes the route's results. The caller must see to it that its cursor moves in this commit, and call
    /// [`RouteRun::report_commit`] once that has landed.
    pub async fn add_results(&mut self, run: &mut RouteRun) -> Result<()> {
        self.leases.extend(run.journal.lease());
        let (stage, pending) = (&run.monitor.stage, &mut run.pending);
        let Publication { mut entries, groups } = std::mem::take(&mut pending.publication);
        if !pending.late.is_empty() {
            entries.extend(late::repeats(&run.journal, &stage.name, &entries, &pending.late).await?);
        }
        pending.counts.published = entries.iter().filter(|entry| !entry.is_tombstone()).count() as u64;
        if !entries.is_empty() {
            let new = NewEntries::new(&stage.name, run.route.page_size(), entries, groups);
            self.rows.entries.push(new.encode_ahead(&run.journal)?);
        }
        pending.errors = pending.parkings.iter().map(|parking| parking.error.clone()).collect();
        self.rows.parkings.extend(pending.parkings.drain(..).map(|parking| (stage.clone(), parking)));
        self.rows.wrong_selectors.append(&mut pending.wrong_selectors);
        self.rows.retried.append(&mut pending.retried);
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

    pub async fn finish(self, journal: &Journal) -> Result<()> {
        match self.rows.retried.is_empty() {
            true => journal.commit_for(self.leases, self.rows).await,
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
            write.settle_retry(id, error.as_deref()).await?;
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
