//! Stores the backfills that sources have to do.

use anyhow::Result;
use async_trait::async_trait;

use crate::journal::db::row::{FromRow, Row};
use crate::journal::{Change, Cursor, CursorId, EVENT_LOG, Journal, JournalContext, Signal, Write, sql};
use crate::model::{Backfill, BackfillState, FormerAnswers, Position, Seq, StageId};

const SELECT: &str = "select id, kind, subject, state, at_table, after_key, raised, percent, error, is_resend, route, former from backfills";

impl FromRow for Backfill {
    fn from_row(row: &Row) -> sqlx::Result<Self> {
        let former = row.get::<Option<String>>(11)?.map(|json| serde_json::from_str(&json));
        Ok(Self {
            id: row.get(0)?,
            kind: row.get(1)?,
            subject: row.get(2)?,
            state: row.get::<String>(3)?.parse().unwrap_or(BackfillState::Ended),
            position: Position { table: row.get(4)?, after: row.get(5)? },
            raised: row.get(6)?,
            percent: row.get(7)?,
            error: row.get(8)?,
            is_resend: row.get::<i64>(9)? == 1,
            route: row.get(10)?,
            former: former.transpose().map_err(|error| sqlx::Error::Decode(error.into()))?,
        })
    }
}

impl Journal {
    /// Returns the backfill's id. An equal request that was interrupted goes on, unless `restart` is set.
    pub async fn request_backfill(&self, source: &str, wanted: &Backfill, restart: bool) -> Result<i64> {
        macro_rules! on_same {
            ($start:literal, $end:literal) => {
                sql(concat!(
                    $start,
                    " where source = $1 and coalesce(kind, '') = $2 and coalesce(subject, '') = $3 \
                    and coalesce(route, '') = $4 and is_resend = 0 ",
                    $end,
                    " returning id"
                ))
                .bind(source)
                .bind(wanted.kind.as_deref().unwrap_or_default())
                .bind(wanted.subject.as_deref().unwrap_or_default())
                .bind(wanted.route.as_deref().unwrap_or_default())
            };
        }
        let mut write = self.write().await?;
        let delete = on_same!("delete from backfills", "and ($5 = 1 or state = 'ended')").bind(restart);
        let _: Vec<i64> = delete.fetch_all(&mut write.db).await.writing()?;
        let resume = on_same!("update backfills set state = 'running'", "");
        let id = match resume.fetch_optional(&mut write.db).await.writing()? {
            Some(id) => id,
            None => write.add_backfill(source, wanted).await?,
        };
        write.signals.push(Signal::Backfills);
        write.commit().await.map(|()| id)
    }

    pub async fn pause_backfill(&self, id: i64) -> Result<()> {
        let mut write = self.write().await?;
        let pause = sql("update backfills set state = 'paused' where id = $1 and state = 'running'");
        pause.bind(id).execute(&mut write.db).await.writing()?;
        write.commit().await
    }

    pub async fn backfill(&self, id: i64) -> Result<Option<Backfill>> {
        sql(format!("{SELECT} where id = $1")).bind(id).fetch_optional(self.readers()).await.reading()
    }

    /// Backfills of one subject come first, so that they do not wait for that of a whole database.
    pub async fn next_backfill(&self, source: &str) -> Result<Option<Backfill>> {
        let query =
            format!("{SELECT} where source = $1 and state = 'running' order by subject is null, id limit 1");
        sql(query).bind(source).fetch_optional(self.readers()).await.reading()
    }

    /// Lists the id and the route of each backfill that differs from this route's in no more than those two.
    /// They share one walk through the database, which a thousand new sites could not each take.
    pub async fn backfills_like(&self, source: &str, like: &Backfill) -> Result<Vec<(i64, String)>> {
        let query = "select id, route from backfills where source = $1 and state = 'running' and route is not null \
            and coalesce(kind, '') = $2 and coalesce(subject, '') = $3 and coalesce(at_table, '') = $4 \
            and coalesce(after_key, '') = $5 order by id limit 5000";
        let parts = [&like.kind, &like.subject, &like.position.table, &like.position.after];
        let query = parts
            .into_iter()
            .fold(sql(query).bind(source), |query, part| query.bind(part.as_deref().unwrap_or_default()));
        query.fetch_all(self.readers()).await.reading()
    }

    /// Lists the routes that wait for a backfill of their own.
    pub async fn routes_in_backfill(&self) -> Result<Vec<String>> {
        let query = sql("select distinct route from backfills where route is not null and state <> 'ended'");
        query.fetch_all(self.readers()).await.reading()
    }

    pub async fn unfinished_backfills(&self, source: &str) -> Result<i64> {
        let query = sql("select count(*) from backfills where source = $1 and state <> 'ended'");
        query.bind(source).fetch_one(self.readers()).await.reading()
    }
}

/// Starts a new route with a backfill of its own from each of these sources.
pub(crate) struct FirstStart {
    pub stage: StageId,
    pub sources: Vec<String>,
    pub skips_kept_events: bool,
    /// The route's cursor gets this state, which shows that it has started.
    pub state: Vec<u8>,
}

#[async_trait]
impl Change for FirstStart {
    async fn apply(self: Box<Self>, write: &mut Write<'_>) -> Result<()> {
        let id = CursorId::on_events(&self.stage);
        if write.cursor(id).await? == Cursor::default() {
            let head = sql("select last_seq from heads where log = $1").bind(EVENT_LOG);
            let head: Option<i64> = head.fetch_optional(&mut write.db).await.reading()?;
            let seq = Seq(head.filter(|_| self.skips_kept_events).unwrap_or_default());
            write.save_cursor(id, &Cursor { seq, state: self.state }).await?;
            let backfill = Backfill { route: Some(self.stage.name.clone()), ..Backfill::default() };
            for source in &self.sources {
                write.add_backfill(source, &backfill).await?;
            }
            write.signal_once(Signal::Backfills);
        }
        Ok(())
    }
}

impl Write<'_> {
    /// Has a subject's records sent again, or with no subject, every subject looked up again.
    ///
    /// A resend to all routes that is under way starts over, since what it has sent went to the old place.
    /// One with `former` answers goes on: it serves other routes than the new one will.
    pub async fn resend(
        &mut self,
        source: &str,
        subject: Option<String>,
        former: Option<FormerAnswers>,
    ) -> Result<()> {
        let delete = match &subject {
            Some(subject) => sql("delete from backfills where subject = ?").bind(subject),
            None => sql("delete from backfills where subject is null"),
        };
        let delete = delete.then(" and source = ? and is_resend = 1 and former is null").bind(source);
        delete.execute(&mut self.db).await.writing()?;
        self.signal_once(Signal::Backfills);
        let backfill = Backfill { subject, former, is_resend: true, ..Backfill::default() };
        self.add_backfill(source, &backfill).await.map(drop)
    }

    fn signal_once(&mut self, signal: Signal) {
        if !self.signals.contains(&signal) {
            self.signals.push(signal);
        }
    }

    async fn add_backfill(&mut self, source: &str, backfill: &Backfill) -> Result<i64> {
        let Backfill { kind, subject, route, is_resend, former, .. } = backfill;
        let insert = "insert into backfills (source, kind, subject, route, is_resend, former) \
            values ($1, $2, $3, $4, $5, $6) returning id";
        let former = former.as_ref().map(serde_json::to_string).transpose()?;
        let insert =
            sql(insert).bind(source).bind(kind).bind(subject).bind(route).bind(*is_resend).bind(former);
        insert.fetch_one(&mut self.db).await.writing()
    }

    /// Saves a backfill's progress under each of the `ids`. One that was paused meanwhile stays paused.
    pub async fn save_backfill(&mut self, backfill: &Backfill, ids: &[i64]) -> Result<()> {
        let Backfill { position, raised, percent, error, .. } = backfill;
        let has_ended = backfill.state == BackfillState::Ended;
        let query = if has_ended && backfill.is_resend {
            sql("delete from backfills")
        } else {
            let update =
                "update backfills set at_table = ?, after_key = ?, raised = ?, percent = ?, error = ?,
                 state = case when ? = 1 then 'ended' else state end";
            let update = sql(update).bind(&position.table).bind(&position.after);
            update.bind(*raised).bind(*percent).bind(error).bind(has_ended)
        };
        query.then(" where id in ").list(ids.iter().copied()).execute(&mut self.db).await.writing().map(drop)
    }
}
