//! Lists the plugin versions whose selector has left out an event that their filter keeps.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::journal::{Journal, JournalContext, Signal, Write, sql};

impl Journal {
    /// Each version is named by the start of its digest.
    pub async fn wrong_selectors(&self) -> Result<BTreeSet<String>> {
        let all = sql("select version from wrong_selectors").fetch_all(self.readers()).await.reading()?;
        Ok(all.into_iter().collect())
    }
}

impl Write<'_> {
    pub async fn note_wrong_selector(&mut self, version: &str) -> Result<()> {
        self.signals.push(Signal::WrongSelectors);
        let insert = sql("insert into wrong_selectors (version) values ($1) on conflict do nothing");
        insert.bind(version).defer(&mut self.db).await.writing()
    }
}
