//! Stores the hashes of the sites' tokens, and which no longer work, whatever a configuration file says.

use std::collections::HashSet;

use anyhow::Result;

use crate::journal::db::{row::values, sql::insert_all};
use crate::journal::{Decision, Journal, JournalContext, Signal, Write, sql};
use crate::model::TokenHash;

fn parse(hashes: Vec<String>) -> HashSet<TokenHash> {
    hashes.iter().filter_map(|hash| TokenHash::from_hex(hash)).collect()
}

impl Journal {
    pub async fn revoked_tokens(&self) -> Result<HashSet<TokenHash>> {
        let query = sql("select hash from tokens where revoked_at is not null");
        query.fetch_all(self.readers()).await.reading().map(parse)
    }

    /// Gives the tokens that a site has been seen to have, also in files that have gone since.
    pub async fn tokens_of(&self, site: &str) -> Result<HashSet<TokenHash>> {
        let query = sql("select hash from tokens where client = $1").bind(site);
        query.fetch_all(self.readers()).await.reading().map(parse)
    }

    pub async fn revoke_tokens(&self, client: &str, tokens: &[TokenHash]) -> Result<()> {
        let mut write = self.write().await?;
        write.revoke_tokens(client, tokens.iter().map(|token| token.to_hex()).collect()).await?;
        write.commit().await
    }
}

impl Write<'_> {
    /// Each token is a SHA-256 in hex.
    pub async fn revoke_tokens(&mut self, client: &str, tokens: Vec<String>) -> Result<()> {
        let rows = tokens.iter().map(|token| values![token, client, self.now_micros]).collect();
        let end =
            " on conflict (hash) do update set revoked_at = coalesce(tokens.revoked_at, excluded.revoked_at)";
        insert_all(&mut self.db, "tokens (hash, client, revoked_at)", rows, end).await.writing()?;
        self.signals.push(Signal::Clients);
        self.note_decision(&Decision::Revoke { client: client.into(), tokens }).await
    }

    pub(super) async fn note_tokens(&mut self, all: Vec<(&String, &TokenHash)>) -> Result<()> {
        let rows = Vec::from_iter(all.into_iter().map(|(site, token)| values![token.to_hex(), site]));
        insert_all(&mut self.db, "tokens (hash, client)", rows, " on conflict do nothing").await.writing()
    }
}
