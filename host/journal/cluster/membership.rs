//! Tracks the nodes on one PostgreSQL journal, and their leases. All times come from the database's clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;

use crate::journal::db::row::values;
use crate::journal::db::sql::{Executor, insert_all};
use crate::journal::state::cursors;
use crate::journal::{Connection, Journal, JournalContext, Signal, Write, sql};
use crate::model::StageId;

/// A node counts as alive for this long after a heartbeat.
pub(crate) const LEASE_DURATION: Duration = Duration::from_secs(5);
/// The timeout leaves room for a second try, on a new connection, before the lease ends.
const TIMEOUT: Duration = Duration::from_millis(2500);

/// Holds a lease's token. On SQLite, where a file lock keeps other nodes out, it is always the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
pub(crate) struct Lease(pub(in crate::journal) i64);

#[derive(Debug, thiserror::Error)]
#[error("its lease has ended")]
pub(crate) struct LeaseLost;

pub(crate) struct Node {
    pub instance: String,
    pub name: String,
    /// The node describes itself in this JSON.
    pub report: String,
    pub leases: BTreeMap<String, Lease>,
}

/// Keeps this node in the cluster. It has a connection of its own, and waits for no writer.
pub(crate) struct Membership {
    journal: Journal,
    db: Option<Connection>,
}

impl Journal {
    pub fn leased(&self, lease: Lease) -> Self {
        Self { shared: self.shared.clone(), lease: Some(lease), term: None }
    }

    pub fn lease(&self) -> Option<Lease> {
        self.lease
    }

    pub fn instance(&self) -> &str {
        &self.shared.instance
    }

    /// Returns the nodes in the order of their names.
    pub async fn nodes(&self) -> Result<Vec<Node>> {
        if self.is_shared() { nodes(self.readers()).await.reading() } else { Ok(Vec::new()) }
    }
}

async fn nodes(executor: impl Into<Executor<'_>>) -> sqlx::Result<Vec<Node>> {
    let query = "select instance, name, report, \
        (select json_object_agg(name, token) from leases where holder = instance)::text
        from nodes order by name, instance";
    let node = |(instance, name, report, json): (_, _, _, Option<String>)| {
        let leases = json.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
        Node { instance, name, report, leases }
    };
    Ok(sql(query).fetch_all(executor).await?.into_iter().map(node).collect())
}

impl Write<'_> {
    /// Ends a lease. Its holder writes nothing more under it, and whoever takes it next starts afresh.
    pub async fn revoke(&mut self, lease: &str) -> Result<()> {
        if self.journal.is_shared() {
            sql("delete from leases where name = $1").bind(lease).execute(&mut self.db).await.writing()?;
            self.signals.push(Signal::Cluster);
        }
        Ok(())
    }
}

impl Membership {
    pub fn new(journal: &Journal) -> Self {
        Self { journal: journal.clone(), db: None }
    }

    /// Renews this node's leases, and ends those of dead nodes. Returns the nodes that are alive.
    pub async fn heartbeat(&mut self, name: &str, report: &str, is_news: bool) -> Result<Vec<Node>> {
        let mut db = self.connection().await?;
        let renew = "insert into nodes values ($1, $2, pg_backend_pid(), \
            clock_timestamp() + $3 * interval '1 ms', $4)
            on conflict (instance) \
            do update set pid = excluded.pid, expires_at = excluded.expires_at, report = $4";
        let millis = i64::try_from(LEASE_DURATION.as_millis())?;
        let renew = sql(renew).bind(self.journal.instance()).bind(name).bind(millis).bind(report);
        renew.execute(&mut db).await.writing()?;
        // A frozen node's sessions could hold the write lock, or hold back the queue of notices.
        let reap = "with dead as (
                delete from nodes where expires_at < clock_timestamp() \
                or pid not in (select pid from pg_stat_activity)
                returning instance
            )
            select pg_terminate_backend(pid) from dead left join pg_stat_activity
                on application_name = 'feedweir ' || instance and usename = current_user";
        let is_news = sql(reap).execute(&mut db).await.writing()? > 0 || is_news;
        let notice =
            if is_news { self.journal.notice(&Signal::Cluster) } else { self.journal.sign_of_life() };
        db.script(&notice).await.writing()?;
        let nodes = nodes(&mut db).await.reading()?;
        self.db = Some(db);
        Ok(nodes)
    }

    /// Gives back the leases in `give`, and takes those in `take` that are free.
    pub async fn exchange_leases(&mut self, take: &[&str], give: &[Lease]) -> Result<()> {
        let mut db = self.connection().await?;
        let release = sql("delete from leases where token in ").list(give.iter().map(|lease| lease.0));
        release.execute(&mut db).await.writing()?;
        let rows = take.iter().map(|name| values![*name, self.journal.instance()]).collect();
        insert_all(&mut db, "leases (name, holder)", rows, " on conflict do nothing").await.writing()?;
        self.db = Some(db);
        Ok(())
    }

    pub async fn paused(&mut self) -> Result<BTreeSet<StageId>> {
        let mut db = self.connection().await?;
        let paused = cursors::paused(&mut db).await?;
        self.db = Some(db);
        Ok(paused)
    }

    pub async fn leave(mut self) -> Result<()> {
        let mut db = self.connection().await?;
        let delete = sql("delete from nodes where instance = $1").bind(self.journal.instance());
        delete.execute(&mut db).await.writing()?;
        db.script(&self.journal.notice(&Signal::Cluster)).await.writing()?;
        db.close().await.writing()
    }

    async fn connection(&mut self) -> Result<Connection> {
        match self.db.take() {
            Some(db) => Ok(db),
            None => self.journal.shared.options.connect_with(TIMEOUT).await.writing(),
        }
    }
}
