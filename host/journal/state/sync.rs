//! Keeps what sync needs of the journal beyond its cursors: the rows that it has parked, and the marks that were lifted.

use anyhow::Result;

use crate::journal::logs::checked;
use crate::journal::{Journal, JournalContext, Signal, Write, sql};
use crate::model::limits::BATCH_ITEMS;
use crate::model::{Parking, StageId};

/// No route can have the name of this log, whose head counts the lifted marks.
const LIFTS_LOG: &str = "#lifts";
/// A retired site's cursor has this state until the application's database has forgotten the site too.
pub(crate) const RETIRED_PEER: &[u8] = b"retired";

pub(crate) struct ParkedRow {
    pub id: i64,
    pub table: String,
    pub key: String,
}

impl Journal {
    /// Finds the items that a sync stage has parked for rows with these keys.
    pub async fn parked_rows(&self, stage: &StageId, keys: &[&str]) -> Result<Vec<ParkedRow>> {
        const OF_STAGE: &str =
            "select id, kind, uuid from parked where stage_kind = 'sync' and stage_name = ?";
        let mut found: Vec<(i64, String, String)> = Vec::new();
        if !keys.is_empty() {
            found =
                sql(OF_STAGE).bind(&stage.name).then(" limit 1").fetch_all(self.readers()).await.reading()?;
        }
        if found.pop().is_some() {
            for keys in keys.chunks(BATCH_ITEMS) {
                let query = sql(OF_STAGE).bind(&stage.name).then(" and uuid in ").list(keys.iter().copied());
                found.extend(query.fetch_all(self.readers()).await.reading()?);
            }
        }
        Ok(found.into_iter().map(|(id, table, key)| ParkedRow { id, table, key }).collect())
    }

    pub async fn parked_count(&self, stage: &StageId) -> Result<u64> {
        let query = sql("select count(*) from parked where stage_kind = $1 and stage_name = $2");
        let query = query.bind(stage.kind.as_str()).bind(&stage.name);
        query.fetch_one(self.readers()).await.reading().map(i64::unsigned_abs)
    }

    /// Lists the next ids whose marks were lifted after the lift with this number.
    pub async fn lifted_marks(&self, after: i64) -> Result<Vec<(i64, String)>> {
        let query = sql("select number, id from lifted_marks where number > $1 order by number limit 100");
        query.bind(after).fetch_all(self.readers()).await.reading()
    }

    pub async fn last_lift(&self) -> Result<i64> {
        Ok(self.entry_head(LIFTS_LOG).await?.0)
    }

    /// Has every stage, on every node, look for work that an admin has given it.
    pub async fn wake_stages(&self) -> Result<()> {
        let mut write = self.write().await?;
        write.signals.push(Signal::Retries);
        write.commit().await
    }
}

impl Write<'_> {
    /// A sync that starts later looks at every row anyway.
    pub(in crate::journal) async fn note_lifted(&mut self, id: &str) -> Result<()> {
        self.advance(LIFTS_LOG, 1).await?;
        let upsert = "insert into lifted_marks (id, number) select $1, last_seq from heads
            where log = $2 and exists (select 1 from cursors where kind = 'sync')
            on conflict (id) do update set number = excluded.number";
        sql(upsert).bind(id).bind(LIFTS_LOG).execute(&mut self.db).await.writing().map(drop)
    }

    pub(in crate::journal) async fn retire_peer(&mut self, site: &str) -> Result<()> {
        let retire = sql("update cursors set state = $2 where kind = 'sync' and name = $1");
        retire.bind(site).bind(RETIRED_PEER.to_vec()).execute(&mut self.db).await.writing()?;
        let unpark = sql("delete from parked where stage_kind = 'sync' and stage_name = $1");
        unpark.bind(site).execute(&mut self.db).await.writing().map(drop)
    }

    /// Gives a parked row its new reason, and keeps its id.
    pub async fn park_again(&mut self, id: i64, parking: Parking, is_timed: bool) -> Result<()> {
        let update =
            "update parked set retry = 0, retry_at = null, attempts = attempts + 1, error = $2, item = $3, checksum = $4
            where id = $1";
        let checksum = checked::checksum(&parking.item);
        sql(update)
            .bind(id)
            .bind(parking.error)
            .bind(parking.item)
            .bind(checksum)
            .execute(&mut self.db)
            .await
            .writing()?;
        if is_timed { self.retry_later(id).await } else { Ok(()) }
    }

    pub async fn unpark(&mut self, id: i64) -> Result<()> {
        sql("delete from parked where id = $1").bind(id).execute(&mut self.db).await.writing().map(drop)
    }

    /// Ends a retry that has led to no answer. The item stays as it is, and is tried again later.
    pub async fn postpone_retry(&mut self, id: i64) -> Result<()> {
        let update = sql("update parked set retry = 0 where id = $1 and retry = 1").bind(id);
        if update.execute(&mut self.db).await.writing()? > 0 { self.retry_later(id).await } else { Ok(()) }
    }
}
