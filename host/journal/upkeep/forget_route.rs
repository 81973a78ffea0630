//! Deletes all that the journal has of a route, so that its name starts empty if it is used again.

use std::collections::HashMap;

use anyhow::Result;

use crate::journal::{Decision, Fact, Journal, JournalContext, Signal, sql};

/// Every other writer waits for a step.
const ROWS_PER_STEP: i64 = 2000;

impl Journal {
    /// Says whether a route of this name has ever started, and has not been forgotten since.
    pub async fn knows_route(&self, route: &str) -> Result<bool> {
        let query = "select log from heads where log = $1 union select name from cursors where kind = 'route' and name = $1";
        Ok(sql(query).bind(route).fetch_optional::<String>(self.readers()).await.reading()?.is_some())
    }

    /// The route must not be running. If this is cut off, the route stays [known](Self::knows_route).
    /// With `replays`, that is the decision of this id, made again.
    pub async fn forget_route(&self, route: &str, replays: Option<i64>) -> Result<()> {
        self.settle_disclosures().await?;
        for table in ["entry_chunks", "commits"] {
            let delete = format!(
                "delete from {table} where rowid in (select rowid from {table} where route = $1 limit {ROWS_PER_STEP})"
            );
            loop {
                let mut write = self.write().await?;
                let deleted = sql(delete.clone()).bind(route).execute(&mut write.db).await.writing()?;
                write.unindex_deleted_chunks().await?;
                write.commit().await?;
                if deleted == 0 {
                    break;
                }
            }
        }
        let mut write = self.write().await?;
        for rows in [
            "entry_chunks where route = $1",
            "heads where log = $1",
            "last_pages where route = $1",
            "cursors where kind = 'route' and name = $1 or kind <> 'source' and log = $1",
            "passed_over where kind = 'route' and name = $1 or kind <> 'source' and log = $1",
            "paused where kind = 'route' and name = $1",
            "parked where stage_kind = 'route' and stage_name = $1 or route = $1",
            "backfills where route = $1",
            "narrowings where route = $1",
            "partly_forgotten where route = $1",
            "tombstone_routes where route = $1",
            "client_visits where client = $1",
            "feed_positions where client = $1 or route = $1",
        ] {
            sql(format!("delete from {rows}")).bind(route).execute(&mut write.db).await.writing()?;
        }
        write.unindex_deleted_chunks().await?;
        write.replays = replays;
        let mut retired: HashMap<String, i64> = Fact::Retired.read(&mut write.db).await?.unwrap_or_default();
        retired.insert(route.into(), replays.unwrap_or(write.now_micros) / 1_000_000);
        write.save_fact(Fact::Retired, Some(&retired)).await?;
        write.note_decision(&Decision::Retire { site: route.into() }).await?;
        write.retire_peer(route).await?;
        write.signals.extend([Signal::Clients, Signal::Narrowings, Signal::Cluster]);
        write.commit_then(|| self.forget_cached_entries()).await
    }

    /// The end of a route's log may have gone back, which is otherwise a sign of a failover.
    pub fn forget_cached_entries(&self) {
        self.shared.entry_cache.clear();
        *self.shared.head_cache.lock() = Default::default();
        self.shared.terms.forget_commits();
        self.forget_served_pages();
    }
}
