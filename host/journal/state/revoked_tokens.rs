//! Stores the tokens that no longer work, whatever a configuration file says.

use std::collections::HashSet;

use anyhow::Result;

use crate::journal::db::{row::values, sql::insert_all};
use crate::journal::{Journal, JournalContext, Signal, sql};
use crate::model::TokenHash;

impl Journal {
    pub async fn revoked_tokens(&self) -> Result<HashSet<TokenHash>> {
        let all: Vec<String> =
            sql("select hash from revoked_tokens").fetch_all(self.readers()).await.reading()?;
        Ok(all.iter().filter_map(|hash| TokenHash::from_hex(hash)).collect())
    }

    pub async fn revoke_tokens(&self, client: &str, tokens: &[TokenHash]) -> Result<()> {
        let mut write = self.write().await?;
        let rows = tokens.iter().map(|token| values![token.to_hex(), client, write.now_micros]).collect();
        insert_all(&mut write.db, "revoked_tokens", rows, " on conflict do nothing").await.writing()?;
        write.signals.push(Signal::Clients);
        write.commit().await
    }
}
