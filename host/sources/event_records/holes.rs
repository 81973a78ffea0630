//! Watches the ids that were missing when later ones were read. Where the application writes to the table
//! directly, a transaction can commit after a later one.
//!
//! There may be a hole beside every row, as with `auto_increment_increment = 2`. So each round looks at the
//! newest holes, and at as many of the older ones as its share allows.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::table::{Record, Table};
use crate::journal::Hole;
use crate::sources::Intake;

const ROUND_EVERY: Duration = Duration::from_secs(1);
const HOLES_PER_QUERY: u32 = 200;
const OLDER_QUERIES_PER_ROUND: usize = 4;
/// No transaction stays open for this long.
const WATCHED_FOR: SignedDuration = SignedDuration::from_hours(24);
/// Of the rows that were there at the first start, only the holes among the last so many ids are watched.
const WATCHED_HISTORY: i64 = 100_000;

pub(super) struct HoleWatch<'a> {
    intake: &'a Intake<'a>,
    last_round: Instant,
    /// The walk through the older holes goes on below this id.
    walked_to: i64,
}

pub(super) fn found_now((first, last): (i64, i64)) -> Hole {
    Hole { first, last, found_at: Timestamp::now() }
}

/// Returns the hole between two rows that were read one after the other, if it is to be watched.
pub(super) fn between(before: i64, after: i64, history_ends: i64) -> Option<Hole> {
    (after > before + 1 && after > history_ends.saturating_sub(WATCHED_HISTORY))
        .then(|| found_now((before + 1, after - 1)))
}

impl<'a> HoleWatch<'a> {
    pub fn new(intake: &'a Intake<'a>) -> Self {
        Self { intake, last_round: Instant::now(), walked_to: i64::MAX }
    }

    /// Returns the rows that have turned up in holes, in the order of their ids, if a round is due.
    pub async fn late_rows(&mut self, table: &mut Table<'_>) -> Result<Vec<Record>> {
        if self.last_round.elapsed() < ROUND_EVERY {
            return Ok(Vec::new());
        }
        let (mut late, below_newest) = self.look(table, i64::MAX).await?;
        let mut next = below_newest.map(|below| below.min(self.walked_to));
        for _ in 0..OLDER_QUERIES_PER_ROUND {
            let Some(before) = next else { break };
            let (older, below) = self.look(table, before).await?;
            late.splice(..0, older);
            next = below;
        }
        (self.walked_to, self.last_round) = (next.unwrap_or(i64::MAX), Instant::now());
        Ok(late)
    }

    /// Looks into the next holes below an id. It also returns where to go on, unless these were the last.
    async fn look(&self, table: &mut Table<'_>, before: i64) -> Result<(Vec<Record>, Option<i64>)> {
        let (journal, source) = (self.intake.journal, &self.intake.monitor.stage.name);
        let holes = journal.holes(source, before, HOLES_PER_QUERY).await?;
        let Some(lowest) = holes.last() else { return Ok((Vec::new(), None)) };
        let expired_before = Timestamp::now() - WATCHED_FOR;
        let tests = holes.iter().map(|Hole { first, last, .. }| format!("id between {first} and {last}"));
        let late = table.read(&Vec::from_iter(tests).join(" or "), false).await?;
        // A hole is forgotten only after a last look, however long feedweir was stopped.
        let expired = holes.iter().rev().take_while(|hole| hole.found_at < expired_before).last();
        if let Some(highest) = expired.filter(|_| late.is_empty()) {
            let mut write = journal.write().await?;
            write.forget_holes(source, lowest.last, highest.last).await?;
            write.commit().await?;
        }
        Ok((late, (holes.len() == HOLES_PER_QUERY as usize).then_some(lowest.last)))
    }
}
