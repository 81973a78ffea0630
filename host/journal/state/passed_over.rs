//! Remembers the items that a cursor has passed although they did not go out, so that `explain` can say so.

use anyhow::Result;

use crate::journal::db::row::values;
use crate::journal::db::sql::insert_all;
use crate::journal::{CursorId, Journal, JournalContext, Write, sql};
use crate::model::{PassedOver, Seq};

impl Write<'_> {
    /// Notes single items. Neighbours that have the same reason share a row.
    pub async fn pass_over(&mut self, cursor: CursorId<'_>, items: &[(Seq, PassedOver)]) -> Result<()> {
        let runs = items.chunk_by(|(seq, reason), next| (seq.next(), *reason) == *next);
        self.note_runs(cursor, runs.map(|run| (run[0].0, run[run.len() - 1].0, run[0].1)).collect()).await
    }

    /// Notes that an admin has moved a cursor. What lies after it is to go out again, whatever was noted.
    pub async fn note_seek(&mut self, cursor: CursorId<'_>, from: Seq, to: Seq) -> Result<()> {
        for start in [
            "delete from passed_over where first_seq > $4",
            "update passed_over set last_seq = $4 where last_seq > $4",
        ] {
            let trim = sql(start).then(" and kind = $1 and name = $2 and log = $3");
            trim.bind(cursor.kind)
                .bind(cursor.name)
                .bind(cursor.log)
                .bind(to.0)
                .execute(&mut self.db)
                .await
                .writing()?;
        }
        self.note_runs(cursor, Vec::from_iter((from < to).then_some((from.next(), to, PassedOver::Skipped))))
            .await
    }

    async fn note_runs(&mut self, cursor: CursorId<'_>, runs: Vec<(Seq, Seq, PassedOver)>) -> Result<()> {
        let (CursorId { kind, name, log, .. }, now) = (cursor, self.now_micros);
        let rows = runs
            .into_iter()
            .map(|(first, last, why)| values![kind, name, log, first.0, last.0, why.as_str(), now]);
        let into = "passed_over (kind, name, log, first_seq, last_seq, reason, passed_at)";
        insert_all(&mut self.db, into, rows.collect(), "").await.writing()
    }
}

impl Journal {
    pub async fn passed_over(&self, cursor: CursorId<'_>, seq: Seq) -> Result<Option<PassedOver>> {
        let query = "select reason from passed_over
            where kind = $1 and name = $2 and log = $3 and last_seq >= $4 and first_seq <= $4 order by last_seq limit 1";
        let query = sql(query).bind(cursor.kind).bind(cursor.name).bind(cursor.log).bind(seq.0);
        let reason: Option<String> = query.fetch_optional(self.readers()).await.reading()?;
        Ok(reason.and_then(|reason| reason.parse().ok()))
    }

    /// Forgets what was passed before the oldest kept event came, and so concerns none that can be explained.
    pub async fn prune_passed_over(&self) -> Result<()> {
        let Some((_, oldest)) = self.next_kept_event(Seq(0)).await? else { return Ok(()) };
        let query = sql("select passed_at from passed_over where passed_at < $1 limit 1")
            .bind(oldest.as_microsecond());
        if query.fetch_optional::<i64>(self.readers()).await.reading()?.is_some() {
            let mut write = self.write().await?;
            let delete = sql("delete from passed_over where passed_at < $1").bind(oldest.as_microsecond());
            delete.execute(&mut write.db).await.writing()?;
            write.commit().await?;
        }
        Ok(())
    }
}
