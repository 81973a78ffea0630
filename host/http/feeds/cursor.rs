//! Implements the cursor feed, which named readers read and acknowledge by FerroEHR's rules.

use std::time::Duration;

use anyhow::Result;
use axum::http::StatusCode;
use tokio::time::{Instant, timeout_at};

use crate::formats::ferroehr::Domain;
use crate::formats::problem::Problem;
use crate::journal::{Cursor, CursorId, Journal, Signal};
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::{Seq, StageId};
use crate::publishing::{Format, Reader};

/// A feed belongs to one reader in one domain. In format `json` every entry is in the default domain, so a
/// client that reads both domains, as FerroEHR asks, gets each entry once.
pub(crate) struct Feed<'a> {
    pub journal: &'a Journal,
    pub id: &'a StageId,
    pub reader: &'a Reader,
    pub domain: Domain,
}

impl Feed<'_> {
    /// Returns each event with its `seq`, waiting up to `wait` for there to be any. The cursor does not move.
    pub async fn read(&self, limit: usize, wait: Duration) -> Result<Vec<(Seq, Vec<u8>)>> {
        let deadline = Instant::now() + wait;
        let mut changes = self.journal.watch(Signal::Entries(self.reader.route.clone()));
        loop {
            changes.mark_unchanged();
            let events = self.read_now(limit).await?;
            if !events.is_empty() || !matches!(timeout_at(deadline, changes.changed()).await, Ok(Ok(()))) {
                return Ok(events);
            }
        }
    }

    /// `limit` counts what is served, so a short page means that there is no more for now.
    async fn read_now(&self, limit: usize) -> Result<Vec<(Seq, Vec<u8>)>> {
        let mut after = self.journal.cursor(self.cursor_id()).await?.seq;
        let (mut events, mut bytes) = (Vec::new(), 0);
        let mut stride = limit;
        while self.has_entries() && events.len() < limit && bytes < BATCH_BYTES {
            let slice = self.reader.read(self.journal, Some(self.domain), after, stride).await?;
            if slice.end == after {
                break;
            }
            for item in slice.items.iter().take(limit - events.len()) {
                let json = item.encode(self.reader)?;
                bytes += json.len();
                events.push((item.seq(), json));
            }
            (after, stride) = (slice.end, BATCH_ITEMS.min(stride * 2));
        }
        Ok(events)
    }

    pub async fn acknowledge(&self, last: Seq) -> Result<(), Problem> {
        let Reader { route, format } = self.reader;
        let tail = match format {
            Format::FerroEhr => self.journal.last_group(route, self.domain.as_str()).await?,
            _ if self.has_entries() => self.journal.entry_head(route).await?,
            _ => Seq(0),
        };
        let mut write = self.journal.write().await?;
        let cursor = write.cursor(self.cursor_id()).await?.seq;
        let end = tail.max(cursor);
        let conflict = if last < cursor {
            Some(format!("last_seq {} is behind the cursor, which is at {}", last.0, cursor.0))
        } else {
            (last > end)
                .then(|| format!("last_seq {} is past the end of the feed, which is at {}", last.0, end.0))
        };
        if conflict.is_none() && last > cursor {
            write.save_cursor(self.cursor_id(), &Cursor::at(last)).await?;
        }
        write.commit().await?;
        conflict.map_or(Ok(()), |detail| Err(Problem::new(StatusCode::CONFLICT, detail)))
    }

    fn has_entries(&self) -> bool {
        self.reader.format == Format::FerroEhr || self.domain == Domain::default()
    }

    fn cursor_id(&self) -> CursorId<'_> {
        CursorId::on_entries(self.id, &self.reader.route).in_partition(self.domain.as_str())
    }
}
