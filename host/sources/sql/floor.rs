//! Decides where a read of a PostgreSQL outbox may begin. Deleted rows stay in the index until a vacuum,
//! and walking over those of a backlog would take longer than all the rest of a poll.
//!
//! The floor is not an `id > cursor`. It rises to an id only once every transaction has ended that
//! was open when that row was deleted, and a read after that has found nothing below it. A
//! transaction that writes its record before its outbox row is open by the time it draws its id,
//! so no change is overtaken. A row that still lands below the floor, as after a sequence is reset,
//! is found by a look there every few seconds.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::connection::{Connection, Query};

/// Walking over fewer deleted rows than this costs less than asking which transactions are open.
const RAISE_AFTER_ROWS: usize = 4000;
/// Looking below the floor takes a five-hundredth of the time, within these bounds.
const QUICKEST_LOOK: Duration = Duration::from_secs(1);
const SLOWEST_LOOK: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Floor {
    /// Only rows above this id are read.
    at: Option<i64>,
    /// This many rows were deleted since PostgreSQL was last asked which transactions are open.
    deleted: usize,
    last_deleted: i64,
    /// The floor may rise to this id once all transactions before the one given with it have ended.
    candidate: Option<(i64, i64)>,
    /// Below this id, the next read sees every row that there will ever be.
    settled: Option<i64>,
    next_look: Option<Instant>,
}

impl Floor {
    /// Returns the lowest id to read.
    pub async fn before_read(&mut self, db: &mut Connection, table: &str, order: &str) -> Result<i64> {
        if let Some(at) = self.at.filter(|_| self.next_look.is_none_or(|due| due <= Instant::now())) {
            let begun = Instant::now();
            let sql = format!("select 'yes' from {table} where {order} <= {at} order by {order} limit 1");
            if db.text(&sql).await?.is_some() {
                *self = Self::default();
            }
            self.next_look =
                Some(Instant::now() + (begun.elapsed() * 500).clamp(QUICKEST_LOOK, SLOWEST_LOOK));
        }
        if self.deleted >= RAISE_AFTER_ROWS {
            let (mut oldest_open, mut next) = (0, 0);
            let sql =
                "select txid_snapshot_xmin(now), txid_snapshot_xmax(now) from txid_current_snapshot() now";
            db.fetch(Query { repeated: true, ..Query::new(sql) }, |cells| {
                (oldest_open, next) = (cells.integer(0)?, cells.integer(1)?);
                Ok(())
            })
            .await?;
            self.after_snapshot(oldest_open, next);
        }
        Ok(self.lowest())
    }

    fn lowest(&self) -> i64 {
        self.at.map_or(i64::MIN, |at| at.saturating_add(1))
    }

    /// Every transaction before `oldest_open` has ended, and none from `next` on has.
    fn after_snapshot(&mut self, oldest_open: i64, next: i64) {
        let newest = (self.last_deleted, next);
        let has_settled = |(_, next): &(i64, i64)| oldest_open >= *next;
        self.deleted = 0;
        self.settled = Some(newest).into_iter().chain(self.candidate).find(has_settled).map(|(id, _)| id);
        self.candidate = self.candidate.into_iter().chain([newest]).find(|candidate| !has_settled(candidate));
    }

    pub fn after_read(&mut self, first: Option<i64>) {
        if let Some(settled) = self.settled.take() {
            self.at =
                first.map_or(Some(settled), |first| first.checked_sub(1).map(|below| below.min(settled)));
        }
    }

    pub fn after_delete(&mut self, orders: &[i64]) {
        if let Some(last) = orders.last() {
            (self.deleted, self.last_deleted) = (self.deleted + orders.len(), *last);
        }
    }
}

#[cfg(test)]
#[path = "../../../tests/unit/floor.rs"]
mod tests;
