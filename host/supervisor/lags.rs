//! Works out how far the stages' cursors are behind their logs.

use std::collections::HashMap;

use anyhow::Result;
use jiff::Timestamp;

use crate::journal::{Epoch, Journal};
use crate::model::Seq;
use crate::model::status::StageStatus;

pub(super) struct Lags<'a> {
    journal: &'a Journal,
    pub epochs: Vec<Epoch>,
    /// Most routes stand at the same event. Each cursor and head comes with its lag in items and in seconds.
    on_events: HashMap<(Seq, Seq), (i64, f64)>,
}

impl<'a> Lags<'a> {
    pub async fn new(journal: &'a Journal) -> Result<Self> {
        Ok(Self { journal, epochs: journal.epochs().await?, on_events: HashMap::new() })
    }

    /// The cursor is on a `route`'s entries, or else on the events.
    pub async fn fill_in(
        &mut self,
        stage: &mut StageStatus,
        route: Option<&str>,
        cursor: Seq,
        head: Seq,
    ) -> Result<()> {
        let (items, seconds) = match self.on_events.get(&(cursor, head)).filter(|_| route.is_none()) {
            Some(known) => *known,
            None => self.measure(route, cursor, head).await?,
        };
        self.on_events.extend(route.is_none().then_some(((cursor, head), (items, seconds))));
        (stage.cursor, stage.lag, stage.lag_seconds) = (Some(cursor), Some(items), Some(seconds));
        Ok(())
    }

    /// What is pruned is no lag.
    async fn measure(&self, route: Option<&str>, cursor: Seq, head: Seq) -> Result<(i64, f64)> {
        let next = match route {
            _ if cursor >= head => None,
            Some(route) => self.journal.next_kept_entry(route, cursor).await?,
            None => self.journal.next_kept_event(cursor).await?,
        };
        // Items that came after the head was read belong to the next status.
        let Some((first, time)) = next.filter(|(first, _)| *first <= head) else { return Ok((0, 0.0)) };
        let items =
            self.journal.count_between(route, cursor.max(Seq(first.0 - 1)), head, &self.epochs).await?;
        Ok((items, Timestamp::now().duration_since(time).as_millis().max(0) as f64 / 1000.0))
    }
}
