//! Stores the backfills that sources have to do.

use anyhow::Result;

use crate::journal::db::row::{FromRow, Row};
use crate::journal::{Journal, JournalContext, Signal, Write, sql};
use crate::model::{Backfill, BackfillState, Position};

const SELECT: &str =
    "select id, kind, subject, state, at_table, after_key, raised, percent, error, is_resend from backfills";

impl FromRow for Backfill {
    fn from_row(row: &Row) -> sqlx::Result<Self> {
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
        })
    }
}

impl Journal {
    /// Returns the backfill's id. An equal request that was interrupted goes on, unless `restart` is set.
    pub async fn request_backfill(
        &self,
        source: &str,
        kind: Option<&str>,
        subject: Option<&str>,
        restart: bool,
    ) -> Result<i64> {
        macro_rules! on_same {
            ($start:literal, $end:literal) => {
                sql(concat!(
                    $start,
                    " where source = $1 and coalesce(kind, '') = $2 and coalesce(subject, '') = $3 \
                    and is_resend = 0 ",
                    $end,
                    " returning id"
                ))
                .bind(source)
                .bind(kind.unwrap_or_default())
                .bind(subject.unwrap_or_default())
            };
        }
        let mut write = self.write().await?;
        let delete = on_same!("delete from backfills", "and ($4 = 1 or state = 'ended')").bind(restart);
        let _: Vec<i64> = delete.fetch_all(&mut write.db).await.writing()?;
        let resume = on_same!("update backfills set state = 'running'", "");
        let id = match resume.fetch_optional(&mut write.db).await.writing()? {
            Some(id) => id,
            None => write.add_backfill(source, kind, subject, false).await?,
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

    pub async fn unfinished_backfills(&self, source: &str) -> Result<i64> {
        let query = sql("select count(*) from backfills where source = $1 and state <> 'ended'");
        query.bind(source).fetch_one(self.readers()).await.reading()
    }
}

impl Write<'_> {
    /// Has a subject's records sent again. A resend that is under way starts over, since what it has sent
    /// went to the old place.
    pub async fn resend(&mut self, source: &str, subject: &str) -> Result<()> {
        let delete = sql("delete from backfills where source = $1 and subject = $2 and is_resend = 1");
        delete.bind(source).bind(subject).execute(&mut self.db).await.writing()?;
        self.signals.push(Signal::Backfills);
        self.add_backfill(source, None, Some(subject), true).await.map(drop)
    }

    async fn add_backfill(
        &mut self,
        source: &str,
        kind: Option<&str>,
        subject: Option<&str>,
        is_resend: bool,
    ) -> Result<i64> {
        let insert =
            "insert into backfills (source, kind, subject, is_resend) values ($1, $2, $3, $4) returning id";
        let insert = sql(insert).bind(source).bind(kind).bind(subject).bind(is_resend);
        insert.fetch_one(&mut self.db).await.writing()
    }

    /// Saves a backfill's progress. If it was paused meanwhile, it stays paused.
    pub async fn save_backfill(&mut self, backfill: &Backfill) -> Result<()> {
        let Backfill { id, position, raised, percent, error, .. } = backfill;
        let has_ended = backfill.state == BackfillState::Ended;
        let query = if has_ended && backfill.is_resend {
            sql("delete from backfills where id = $1").bind(*id)
        } else {
            let update =
                "update backfills set at_table = $2, after_key = $3, raised = $4, percent = $5, error = $6,
                 state = case when $7 = 1 then 'ended' else state end where id = $1";
            let update = sql(update).bind(*id).bind(&position.table).bind(&position.after);
            update.bind(*raised).bind(*percent).bind(error).bind(has_ended)
        };
        query.execute(&mut self.db).await.writing().map(drop)
    }
}
