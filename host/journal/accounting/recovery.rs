//! Counts what a process had reserved when it died as disclosed, since no one knows how much of it went out.

use std::time::Duration;

use anyhow::Result;

use super::reservations::{Span, VALID_FOR};
use crate::journal::logs::encoding::decode;
use crate::journal::logs::entries::CHUNK_SPAN;
use crate::journal::{Journal, JournalContext, sql};
use crate::model::{Disclosure, Entry, Recipient, Seq};

const CHUNKS_PER_STEP: i64 = 256;
const ASK_EVERY: Duration = Duration::from_millis(50);
const VALID_MICROS: i64 = VALID_FOR.as_micros() as i64;

impl Journal {
    /// Returns once the journal has all that any process has disclosed before now, or may have. That must come
    /// before entries are scrubbed or deleted, since a reservation names only their numbers.
    pub async fn settle_disclosures(&self) -> Result<()> {
        // While this process lives its own are safe, and a write that fails is for the stages to report.
        let flushed = self.flush_disclosures().await;
        let others = self.reservations_of_others().await?;
        let mut waiting = Vec::from_iter(others.iter().map(|(instance, at, _)| (instance.clone(), *at)));
        while !waiting.is_empty() {
            self.recover_reservations().await?;
            let now = self.reservations_of_others().await?;
            waiting.retain(|(instance, at)| {
                now.iter().any(|(own, renewed, _)| own == instance && renewed == at)
            });
            if !waiting.is_empty() {
                tokio::time::sleep(ASK_EVERY).await;
            }
        }
        flushed
    }

    /// Each comes with the time of its renewal, and with its age by the journal's clock.
    async fn reservations_of_others(&self) -> Result<Vec<(String, i64, i64)>> {
        let age = match self.is_shared() {
            true => "(extract(epoch from clock_timestamp()) * 1000000)::bigint - renewed_at".into(),
            // No other process can be using a SQLite journal.
            false => i64::MAX.to_string(),
        };
        let query = sql(format!("select instance, renewed_at, {age} from reservations where instance <> $1"));
        query.bind(self.instance()).fetch_all(self.readers()).await.reading()
    }

    pub async fn recover_reservations(&self) -> Result<()> {
        let others = self.reservations_of_others().await?;
        for (instance, renewed_at, _) in others.into_iter().filter(|(.., age)| *age > VALID_MICROS) {
            while self.recover_some(&instance, renewed_at).await? {}
        }
        Ok(())
    }

    /// Takes one step, which shortens the reservation. Returns false once that has gone, or was renewed after all.
    async fn recover_some(&self, instance: &str, renewed_at: i64) -> Result<bool> {
        let mut write = self.write().await?;
        let query = sql("select spans from reservations where instance = $1 and renewed_at = $2");
        let stored: Option<String> =
            query.bind(instance).bind(renewed_at).fetch_optional(&mut write.db).await.reading()?;
        let Some(stored) = stored else { return write.commit().await.map(|()| false) };
        let mut spans: Vec<(Recipient, Span)> = serde_json::from_str(&stored).unwrap_or_default();
        let (mut disclosures, mut room) = (Vec::new(), CHUNKS_PER_STEP);
        while room > 0
            && let Some((recipient, Span { first, last })) = spans.pop()
        {
            // The chunks are taken from the end. The span's end bounds where they begin, and no entry within them.
            let query = "select first_seq, entries from entry_chunks where route = $1 and first_seq > $2 \
                and first_seq <= $3 and published_at <= $4 order by first_seq desc limit $5";
            let query = sql(query).bind(&recipient.route).bind(first.0 - CHUNK_SPAN).bind(last.0);
            let chunks: Vec<(i64, Vec<u8>)> =
                query.bind(renewed_at + VALID_MICROS).bind(room).fetch_all(&mut write.db).await.reading()?;
            let entries = chunks.iter().flat_map(|(_, row)| decode::<Entry>(row)).flatten();
            let entries = entries.filter(|entry| entry.seq >= first && !entry.is_blank());
            let ids = Vec::from_iter(entries.flat_map(|entry| self.ids().of_entry(&entry)));
            room -= chunks.len() as i64;
            if let Some((lowest, _)) = chunks.last().filter(|_| room == 0) {
                spans.push((recipient.clone(), Span { first, last: Seq(lowest - 1) }));
            }
            disclosures.extend((!ids.is_empty()).then_some(Disclosure {
                recipient,
                at: renewed_at,
                is_sure: false,
                ids,
            }));
        }
        write.add_disclosures(&disclosures).await?;
        let statement = match spans.is_empty() {
            true => sql("delete from reservations where instance = $1").bind(instance),
            false => sql("update reservations set spans = $2 where instance = $1")
                .bind(instance)
                .bind(serde_json::to_string(&spans)?),
        };
        statement.defer(&mut write.db).await.writing()?;
        write.commit().await.map(|()| !spans.is_empty())
    }
}
