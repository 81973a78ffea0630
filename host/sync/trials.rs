//! Tries for `check --connect` what sync will need. No row is sent or written.

use anyhow::{Context, Result};
use reqwest::Method;

use super::SyncConfig;
use super::child::left_out;
use super::ledger::{PEERS, ROWS};
use super::link::{Link, unexpected};
use super::store::Store;
use super::wire::{Call, Reply};
use crate::client::session::Session;
use crate::config::Engine;
use crate::sources::Tried;

impl Store {
    /// Tries the grants and `refresh`, at a parent or at a child. `has_sites` is true at a parent.
    pub async fn try_writes(&self, has_sites: bool) -> Result<Tried> {
        let known = self.known().await?;
        let (catalogue, (mut db, _permit)) = (&known.catalogue, self.borrow(&known).await?);
        let own = catalogue.tables.iter().flat_map(|table| {
            let parts = table.parts.iter().map(|part| (part.shape.quoted.as_str(), part.link.as_str()));
            parts.chain([(table.shape.quoted.as_str(), table.key.as_str())])
        });
        // MySQL would mind the required columns even with no row.
        let ignore = if db.sql.engine == Engine::MySql { "ignore" } else { "" };
        for (table, column) in own.chain([(ROWS, "peer"), (PEERS, "peer")]) {
            let statements = format!(
                "insert {ignore} into {table} ({column}) select {column} from {table} where 1 = 0;
                 update {table} set {column} = {column} where 1 = 0; delete from {table} where 1 = 0"
            );
            let tried = db.sql.execute(&format!("begin; {statements}; rollback")).await;
            tried.with_context(|| format!("sync must be able to insert, update and delete in {table}"))?;
        }
        let mut warnings = Vec::new();
        if !has_sites
            && db.sql.text(&format!("select 'x' from {PEERS} where peer like 'site:%'")).await?.is_some()
        {
            warnings.push("this database is a parent's, or a copy of one. A child offers all its patients to the parent, which refuses those of other sites: start it from an installation that has none".into());
        }
        let source = catalogue.source();
        match &source.refresh {
            Some(remote) => {
                let url = format!("{}/ws/rest/v1/session", remote.url.as_str().trim_end_matches('/')).parse()?;
                Session::new(remote, *source.db.timeout)?.try_request(Method::GET, &url).await.context("`refresh`")?;
            }
            None if catalogue.tables.iter().any(|table| table.rule.sync.cache.is_some()) => warnings.push(
                "it has no `refresh`, so OpenMRS will not find synced patients, and may write old values back".into(),
            ),
            None => {}
        }
        Ok(Tried { found: "this user may write the rows that are synced".into(), warnings })
    }
}

impl SyncConfig {
    pub async fn try_connection(&self, store: &Store) -> Result<Tried> {
        let ours = store.known().await?;
        let (mut db, _permit) = store.borrow(&ours).await?;
        let counters = db.counters().await?;
        let mut link = Link::open(self, ours).await?;
        let Reply::Counters(mut warnings) = link.call(Call::Counters(counters)).await? else {
            return Err(unexpected());
        };
        warnings.extend(left_out(&link).into_iter().map(|what| format!("not synced: {what}")));
        Ok(Tried { found: "the parent takes this site's token, and has the same time zone".into(), warnings })
    }
}
