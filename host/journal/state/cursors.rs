//! Stores where each stage stands, and which stages an admin has paused.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use serde::{Serialize, de::DeserializeOwned};

use crate::journal::db::sql::Executor;
use crate::journal::{EVENT_LOG, Journal, JournalContext, Signal, Write, sql};
use crate::model::{Seq, StageId, StageKind};

/// A cursor is in this partition unless it is given another. The name is part of the journal's format.
const DEFAULT_PARTITION: &str = "clinical";
/// A route is as far as its own cursor or the shared one that it follows, whichever is further.
const CURSOR: &str = "case when shared.seq > own.seq then shared.seq else own.seq end, state, kind, name, log
    from cursors own left join shared_cursors shared on shared.id = follows";

#[derive(Clone, Copy)]
pub(crate) struct CursorId<'a> {
    pub(super) kind: &'static str,
    pub(super) name: &'a str,
    pub(super) log: &'a str,
    pub(super) partition: &'a str,
}

impl<'a> CursorId<'a> {
    /// Names the cursor of a source or a route.
    pub fn on_events(stage: &'a StageId) -> Self {
        Self::on_entries(stage, EVENT_LOG)
    }

    /// Names the cursor of a reader or a sink. Given another route, the same stage has another cursor.
    pub fn on_entries(stage: &'a StageId, route: &'a str) -> Self {
        Self { kind: stage.kind.as_str(), name: &stage.name, log: route, partition: DEFAULT_PARTITION }
    }

    /// Names one of the cursors of a source that keeps its place in more than one thing.
    pub fn on_part(stage: &'a StageId, part: &'a str) -> Self {
        Self::on_entries(stage, part)
    }

    /// A stage that reads by partitions has a cursor in each.
    pub fn in_partition(self, partition: &'a str) -> Self {
        Self { partition, ..self }
    }

    async fn read(self, db: impl Into<Executor<'_>>) -> Result<Cursor> {
        Ok(self.find(db).await?.unwrap_or_default())
    }

    async fn find(self, db: impl Into<Executor<'_>>) -> Result<Option<Cursor>> {
        let query = format!("select {CURSOR} where kind = $1 and name = $2 and log = $3 and domain = $4");
        let query = sql(query).bind(self.kind).bind(self.name).bind(self.log).bind(self.partition);
        let row = query.fetch_optional(db).await.reading()?;
        Ok(row.map(|(seq, state)| Cursor { seq: Seq(seq), state }))
    }
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Cursor {
    /// The stage has dealt with everything up to and including this number.
    pub seq: Seq,
    /// The stage keeps whatever else it has to remember here, in a form of its own.
    pub state: Vec<u8>,
}

impl Cursor {
    pub fn at(seq: Seq) -> Self {
        Self { seq, state: Vec::new() }
    }

    pub fn with(seq: Seq, state: &impl Serialize) -> Result<Self> {
        Ok(Self { seq, state: serde_json::to_vec(state)? })
    }

    /// Returns the state that [`Self::with`] was given, or the default if there is none.
    pub fn read<T: DeserializeOwned + Default>(&self) -> Result<T> {
        if self.state.is_empty() { Ok(T::default()) } else { serde_json::from_slice(&self.state).reading() }
    }
}

/// These are the routes', readers' and sinks' cursors in the default partition, as they were at one moment.
pub(crate) struct Cursors(HashMap<(String, String, String), Cursor>);

impl Cursors {
    pub fn get(&self, CursorId { kind, name, log, .. }: CursorId<'_>) -> Cursor {
        self.0.get(&(kind.into(), name.into(), log.into())).cloned().unwrap_or_default()
    }
}

impl Journal {
    pub async fn cursors(&self) -> Result<Cursors> {
        let query = sql(format!("select {CURSOR} where domain = $1 and kind <> $2"));
        let query = query.bind(DEFAULT_PARTITION).bind(StageKind::Source.as_str());
        let cursor = |(seq, state, kind, name, log)| ((kind, name, log), Cursor { seq: Seq(seq), state });
        Ok(Cursors(query.fetch_all(self.readers()).await.reading()?.into_iter().map(cursor).collect()))
    }

    pub async fn cursor(&self, id: CursorId<'_>) -> Result<Cursor> {
        id.read(self.readers()).await
    }

    /// Puts a sink's cursor behind its route's newest entry, unless it has a place already.
    pub async fn start_at_newest(&self, id: CursorId<'_>) -> Result<()> {
        if id.find(self.readers()).await?.is_some() {
            return Ok(());
        }
        let (head, mut write) = (self.entry_head(id.log).await?, self.write().await?);
        if id.find(&mut write.db).await?.is_none() {
            write.save_cursor(id, &Cursor::at(head)).await?;
            write.note_seek(id, Seq(0), head).await?;
        }
        write.commit().await
    }

    /// Saves a cursor in a transaction of its own.
    pub async fn save_cursor(&self, id: CursorId<'_>, cursor: &Cursor) -> Result<()> {
        let mut write = self.write().await?;
        write.save_cursor(id, cursor).await?;
        write.commit().await
    }

    pub async fn paused(&self) -> Result<BTreeSet<StageId>> {
        paused(self.readers()).await
    }

    pub async fn set_paused(&self, stage: &StageId, paused: bool) -> Result<()> {
        let statement = if paused {
            "insert into paused (kind, name) values ($1, $2) on conflict do nothing"
        } else {
            "delete from paused where kind = $1 and name = $2"
        };
        let mut write = self.write().await?;
        sql(statement).bind(stage.kind.as_str()).bind(&stage.name).execute(&mut write.db).await.writing()?;
        write.signals.push(Signal::Cluster);
        write.commit().await
    }
}

pub(crate) async fn paused(executor: impl Into<Executor<'_>>) -> Result<BTreeSet<StageId>> {
    let rows: Vec<(String, String)> =
        sql("select kind, name from paused").fetch_all(executor).await.reading()?;
    Ok(rows.iter().filter_map(|(kind, name)| Some(StageKind::parse(kind)?.named(name))).collect())
}

impl Write<'_> {
    pub async fn cursor(&mut self, id: CursorId<'_>) -> Result<Cursor> {
        id.read(&mut self.db).await
    }

    pub async fn save_cursor(&mut self, id: CursorId<'_>, cursor: &Cursor) -> Result<()> {
        let upsert =
            "insert into cursors (kind, name, log, seq, state, domain) values ($1, $2, $3, $4, $5, $6)
             on conflict (kind, name, log, domain) do update set seq = $4, state = $5, follows = null";
        let upsert = sql(upsert).bind(id.kind).bind(id.name).bind(id.log);
        upsert.bind(cursor.seq.0).bind(&cursor.state).bind(id.partition).defer(&mut self.db).await.writing()
    }
}
