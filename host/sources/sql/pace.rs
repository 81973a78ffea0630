//! Decides how long to wait between two polls of a table.

use std::time::{Duration, Instant};

/// At the slow end, polls cost between one and two percent of a core, with the database's share. At the
/// quick end, the timer rounds up to a millisecond.
const QUICKEST_POLL: Duration = Duration::from_micros(1);
const SLOWEST_POLL: Duration = Duration::from_millis(36);

/// Polls come quickly while rows do, and ever more slowly while none comes. A row that comes alone does
/// not quicken them, since those polls would cost more than the row.
pub(crate) struct Pace {
    pub last_row: Instant,
    /// The last rows came this long after the ones before.
    gap: Duration,
}

impl Pace {
    pub fn new() -> Self {
        Self { last_row: Instant::now(), gap: Duration::ZERO }
    }

    pub fn note_rows(&mut self) {
        *self = Self { last_row: Instant::now(), gap: self.last_row.elapsed() };
    }

    pub fn pause(&self) -> tokio::time::Sleep {
        tokio::time::sleep((self.last_row.elapsed().max(self.gap) / 8).clamp(QUICKEST_POLL, SLOWEST_POLL))
    }
}
