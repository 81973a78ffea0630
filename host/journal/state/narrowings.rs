//! Stores what narrowed each route when it last ran. The supervisor gives the JSON its meaning.

use anyhow::Result;

use crate::journal::db::row::values;
use crate::journal::db::sql::insert_all;
use crate::journal::{Journal, JournalContext, Signal, sql};

impl Journal {
    /// Returns each route's name with its JSON, also for routes that the configuration no longer has.
    pub async fn narrowings(&self) -> Result<Vec<(String, String)>> {
        sql("select route, narrowing from narrowings").fetch_all(self.readers()).await.reading()
    }

    pub async fn save_narrowings(&self, changed: &[(String, String)]) -> Result<()> {
        let mut write = self.write().await?;
        let rows = changed.iter().map(|(route, json)| values![route, json]).collect();
        let end = " on conflict (route) do update set narrowing = excluded.narrowing";
        insert_all(&mut write.db, "narrowings (route, narrowing)", rows, end).await.writing()?;
        write.signals.push(Signal::Narrowings);
        write.commit().await
    }
}
