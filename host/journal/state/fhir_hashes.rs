//! Stores what `fhir` sinks know of the records that they have copied.

use anyhow::Result;

use crate::journal::{Journal, JournalContext, sql};
use crate::model::Entry;

impl Journal {
    pub async fn fhir_state(&self, pair: &str, record: &str) -> Result<Option<String>> {
        let query = sql("select state from copies where pair = $1 and record = $2");
        query.bind(pair).bind(record).fetch_optional(self.readers()).await.reading()
    }

    /// `entry` says whose record it is, so that an erasure can find the state.
    pub async fn save_fhir_state(&self, pair: &str, record: &str, entry: &Entry, state: &str) -> Result<()> {
        let mut write = self.write().await?;
        if self.suppressions().erased.reaching(entry.names(), entry.event, None).is_none() {
            // One direction's entries may name no subject.
            let upsert =
                "insert into copies (pair, record, subject, state, source) values ($1, $2, coalesce($3, $4), $5, $6)
                 on conflict (pair, record) do update set subject = coalesce($3, copies.subject), state = $5";
            let upsert = sql(upsert).bind(pair).bind(record).bind(entry.subject.as_deref());
            upsert
                .bind(&entry.body.uuid)
                .bind(state)
                .bind(entry.source.as_deref())
                .execute(&mut write.db)
                .await
                .writing()?;
        }
        write.commit().await
    }
}
