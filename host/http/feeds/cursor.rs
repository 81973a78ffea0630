//! Implements the cursor feed, which named readers read and acknowledge by FerroEHR's rules.

use std::time::Duration;

use anyhow::Result;
use axum::http::StatusCode;
use tokio::time::{Instant, timeout_at};

use crate::formats::ferroehr::Domain;
use crate::formats::problem::Problem;
use crate::journal::{Cursor, CursorId, Journal, Signal};
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::{IdHash, Recipient, Seq, StageId};
use crate::publishing::{Format, Reader};

/// A feed belongs to one reader in one domain. In format `json` every entry is in the default domain, so a
/// client that reads both domains, as FerroEHR asks, gets each entry once.
pub(crate) struct Feed<'a> {
    pub journal: &'a Journal,
    pub id: &'a StageId,
    pub reader: &'a Reader,
    pub domain: Domain,
}

#[derive(Default)]
pub(crate) struct Reply {
    /// Each event has its `seq`, and is encoded.
    pub events: Vec<(Seq, Vec<u8>)>,
    ids: Vec<(Seq, Vec<IdHash>)>,
    withheld: Vec<Seq>,
}

impl Feed<'_> {
    /// Records a reply that is about to go to this client. What it gets again for want of an acknowledgement counts once.
    pub async fn disclose(&self, client: String, reply: &Reply) -> Result<()> {
        let to = Recipient { client: Some(client), ..Recipient::of_stage(self.id, &self.reader.route) };
        self.journal
            .disclose_reply((&to, self.domain.as_str()), &reply.ids, &reply.withheld, Vec::clone)
            .await
    }

    /// Returns the next events, waiting up to `wait` for there to be any. The cursor does not move.
    pub async fn read(&self, limit: usize, wait: Duration) -> Result<Reply> {
        let deadline = Instant::now() + wait;
        let mut changes = self.journal.watch(Signal::Entries(self.reader.route.clone()));
        loop {
            changes.mark_unchanged();
            let reply = self.read_now(limit).await?;
            if !reply.events.is_empty()
                || !matches!(timeout_at(deadline, changes.changed()).await, Ok(Ok(())))
            {
                return Ok(reply);
            }
        }
    }

    /// `limit` counts what is served, so a short page means that there is no more for now.
    async fn read_now(&self, limit: usize) -> Result<Reply> {
        let mut after = self.journal.cursor(self.cursor_id()).await?.seq;
        let (Reply { mut events, mut ids, mut withheld }, mut bytes) = (Reply::default(), 0);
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
                let mut own = Vec::with_capacity(2);
                item.add_ids(self.journal.ids(), &mut own);
                ids.push((item.seq(), own));
            }
            withheld.extend(slice.hidden);
            (after, stride) = (slice.end, BATCH_ITEMS.min(stride * 2));
        }
        Ok(Reply { events, ids, withheld })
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
        if last > end && last > self.journal.epoch().await? {
            self.journal.note_doubt(&format!(
                "{} acknowledges seq {}, and its feed ends at {}",
                self.id, last.0, end.0
            ));
        }
        conflict.map_or(Ok(()), |detail| Err(Problem::new(StatusCode::CONFLICT, detail)))
    }

    fn has_entries(&self) -> bool {
        self.reader.format == Format::FerroEhr || self.domain == Domain::default()
    }

    fn cursor_id(&self) -> CursorId<'_> {
        CursorId::on_entries(self.id, &self.reader.route).in_partition(self.domain.as_str())
    }
}
