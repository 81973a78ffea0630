//! Holds the decisions that no restore may undo, from their commit until the backup's folder has them too.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::config::Database;
use crate::journal::db::open::for_reading;
use crate::journal::{Fact, Journal, JournalContext, Signal, Write, sql};
use crate::model::{Event, Marking, Subscriber};

/// No route can have the name of this log, whose head is the last decision's id.
pub(in crate::journal) const DECISIONS_LOG: &str = "#decisions";
const AT_ONCE: i64 = 1000;

/// The serialised form lasts as long as a backup does, so it may only gain members and variants.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Decision {
    /// This group of tombstones was published on these routes.
    Erase {
        tombstones: Vec<Event>,
        routes: Vec<Subscriber>,
    },
    Mark {
        marking: Marking,
        is_set: bool,
    },
    /// Each token is a SHA-256 in hex.
    Revoke {
        client: String,
        tokens: Vec<String>,
    },
    Retire {
        site: String,
    },
}

/// A decision's id is its time in microseconds, so that one made after a restore never has a lost one's.
pub(crate) type Sealed = (i64, Vec<u8>);

impl Write<'_> {
    pub(super) async fn next_decision_id(&mut self) -> Result<i64> {
        let upsert = "insert into heads (log, last_seq, written_at) values ($1, $2, $2) on conflict (log) do update \
            set last_seq = case when heads.last_seq < $2 then $2 else heads.last_seq + 1 end returning last_seq";
        sql(upsert).bind(DECISIONS_LOG).bind(self.now_micros).fetch_one(&mut self.db).await.writing()
    }

    /// Has this write make a decision again, which was first made at the time that its id gives.
    pub fn replaying(mut self, id: i64) -> Self {
        self.replays = Some(id);
        self
    }

    /// A decision that is made again keeps its id, by which it is known to be back.
    pub async fn note_decision(&mut self, decision: &Decision) -> Result<()> {
        let id = match self.replays {
            Some(id) => id,
            None => self.next_decision_id().await?,
        };
        let sealed = self.journal.key().seal(serde_json::to_vec(&(id, decision))?)?;
        let insert = sql("insert into decisions (id, sealed) values ($1, $2) on conflict do nothing");
        self.signals.push(Signal::Decisions);
        insert.bind(id).bind(sealed).defer(&mut self.db).await.writing()
    }
}

impl Journal {
    /// Gives the oldest decisions that the backup's folder may lack.
    pub async fn unlogged_decisions(&self) -> Result<Vec<Sealed>> {
        let query = sql("select id, sealed from decisions order by id limit $1").bind(AT_ONCE);
        query.fetch_all(self.readers()).await.reading()
    }

    pub async fn note_logged(&self, through: i64) -> Result<()> {
        let mut write = self.write().await?;
        sql("delete from decisions where id <= $1").bind(through).execute(&mut write.db).await.writing()?;
        let before: i64 = Fact::LoggedThrough.read(&mut write.db).await?.unwrap_or_default();
        write.save_fact(Fact::LoggedThrough, Some(&through.max(before))).await?;
        write.commit().await
    }

    /// Keeps those of the logged decisions that this journal has never had.
    pub async fn retain_unknown<T>(&self, logged: &mut BTreeMap<i64, T>) -> Result<()> {
        // A decision leaves the table in the same commit that raises the fact, so the table is read first.
        for id in sql("select id from decisions").fetch_all::<i64>(self.readers()).await.reading()? {
            logged.remove(&id);
        }
        let through: i64 = self.fact(Fact::LoggedThrough).await?.unwrap_or_default();
        logged.retain(|id, _| *id > through);
        Ok(())
    }
}

/// Gives as many as can be read of the sealed decisions that another journal has not logged, whatever state that is in.
pub(crate) async fn unlogged_in(database: &Database) -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    if let Ok(options) = for_reading(database, "restore", Default::default())
        && let Ok(mut db) = options.connect().await
    {
        let keep = |sealed| {
            all.push(sealed);
            ControlFlow::Continue(())
        };
        let _ = sql("select sealed from decisions").each(&mut db, keep).await;
        let _ = db.close().await;
    }
    all
}
