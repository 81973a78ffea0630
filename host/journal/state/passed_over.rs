//! Remembers the items that a cursor has passed although they did not go out, so that `explain` can say so.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;

use crate::journal::db::row::values;
use crate::journal::db::sql::{Sql, insert_all};
use crate::journal::{CursorId, Journal, JournalContext, Write, sql};
use crate::model::{PassedOver, Seq, StageKind};

/// A sink's notes of these two kinds lie ahead of its cursor, and go when that passes them. They are part of the
/// journal's format. The first is for what the sink had passed before it was moved back.
const REWOUND: &str = "rewound";
/// The entry was delivered early, and an older one of its resource may have followed.
const EARLY: &str = "early";
const OF_CURSOR: &str = "kind = $1 and name = $2 and log = $3";

fn on_notes<'a>(query: &str, cursor: CursorId<'a>) -> Sql<'a> {
    sql(query.replace("OF_CURSOR", OF_CURSOR)).bind(cursor.kind).bind(cursor.name).bind(cursor.log)
}

impl Write<'_> {
    /// Notes single items. Neighbours that have the same reason share a row.
    /// They replace what was noted of all that the sink has now `passed`.
    pub async fn pass_over(
        &mut self,
        cursor: CursorId<'_>,
        passed: Range<Seq>,
        items: &[(Seq, PassedOver)],
    ) -> Result<()> {
        self.forget_notes(cursor, passed).await?;
        let runs = items.chunk_by(|(seq, reason), next| (seq.next(), *reason) == *next);
        self.note_runs(cursor, runs.map(|run| (run[0].0, run[run.len() - 1].0, run[0].1.as_str())).collect())
            .await
    }

    pub async fn note_early(&mut self, cursor: CursorId<'_>, seq: Seq) -> Result<()> {
        self.note_runs(cursor, vec![(seq, seq, EARLY)]).await
    }

    /// Notes that an admin has moved a cursor. What lies after it is to go out again.
    pub async fn note_seek(&mut self, cursor: CursorId<'_>, from: Seq, to: Seq) -> Result<()> {
        if to >= from {
            let query = "select coalesce(max(last_seq), 0) from passed_over where OF_CURSOR and last_seq > $4 and reason = $5";
            let query = on_notes(query, cursor).bind(from.0).bind(REWOUND);
            let reached = from.max(Seq(query.fetch_one(&mut self.db).await.reading()?));
            let skipped = (reached < to).then_some((reached.next(), to, PassedOver::Skipped.as_str()));
            return self.note_runs(cursor, Vec::from_iter(skipped)).await;
        } else if cursor.kind != StageKind::Sink.as_str() {
            return self.forget_notes(cursor, to.next()..Seq(i64::MAX)).await;
        }
        // A sink's notes stay until it passes them again, in case it is moved forward first. What it had
        // parked will be offered in its turn, and so is not to be retried as well.
        let parked = "from parked where stage_kind = $1 and stage_name = $2 and route = $3 and entry > $4";
        let query = on_notes(&format!("select entry {parked}"), cursor).bind(to.0);
        let unparked: Vec<i64> = query.fetch_all(&mut self.db).await.reading()?;
        on_notes(&format!("delete {parked}"), cursor).bind(to.0).execute(&mut self.db).await.writing()?;
        let runs = unparked.into_iter().map(|seq| (Seq(seq), Seq(seq), PassedOver::Skipped.as_str()));
        self.note_runs(cursor, runs.chain([(to.next(), from, REWOUND)]).collect()).await
    }

    async fn forget_notes(&mut self, cursor: CursorId<'_>, Range { start, end }: Range<Seq>) -> Result<()> {
        let query =
            on_notes("select last_seq from passed_over where OF_CURSOR and last_seq >= $4 limit 1", cursor);
        if start >= end || query.bind(start.0).fetch_optional::<i64>(&mut self.db).await.reading()?.is_none()
        {
            return Ok(());
        }
        // Of a run that overlaps, only the parts after and before the range stay.
        for statement in [
            "insert into passed_over select kind, name, log, $5, last_seq, reason, passed_at from passed_over
             where OF_CURSOR and last_seq >= $4 and last_seq >= $5 and first_seq < $5",
            "delete from passed_over where OF_CURSOR and last_seq >= $4 and first_seq >= $4 and first_seq < $5",
            "update passed_over set last_seq = $4 - 1 where OF_CURSOR and last_seq >= $4 and first_seq < $5",
        ] {
            on_notes(statement, cursor).bind(start.0).bind(end.0).execute(&mut self.db).await.writing()?;
        }
        Ok(())
    }

    async fn note_runs(&mut self, cursor: CursorId<'_>, runs: Vec<(Seq, Seq, &str)>) -> Result<()> {
        let (CursorId { kind, name, log, .. }, now) = (cursor, self.now_micros);
        let rows =
            runs.into_iter().map(|(first, last, why)| values![kind, name, log, first.0, last.0, why, now]);
        let into = "passed_over (kind, name, log, first_seq, last_seq, reason, passed_at)";
        insert_all(&mut self.db, into, rows.collect(), "").await.writing()
    }
}

impl Journal {
    pub async fn passed_over(&self, cursor: CursorId<'_>, seq: Seq) -> Result<Option<PassedOver>> {
        let query = "select reason from passed_over
            where OF_CURSOR and last_seq >= $4 and first_seq <= $4 and reason not in ($5, $6) order by last_seq limit 1";
        let query = on_notes(query, cursor).bind(seq.0).bind(REWOUND).bind(EARLY);
        let reason: Option<String> = query.fetch_optional(self.readers()).await.reading()?;
        Ok(reason.and_then(|reason| reason.parse().ok()))
    }

    /// Names the routes that have passed over any kept event.
    pub async fn routes_that_passed_over(&self) -> Result<BTreeSet<String>> {
        let query = sql("select distinct name from passed_over where kind = 'route'");
        Ok(query.fetch_all(self.readers()).await.reading()?.into_iter().collect())
    }

    /// Returns the entries after `after` that a sink must send again, since it has delivered them early.
    pub async fn delivered_early(&self, cursor: CursorId<'_>, after: Seq) -> Result<BTreeSet<Seq>> {
        let query = on_notes(
            "select last_seq from passed_over where OF_CURSOR and last_seq > $4 and reason = $5",
            cursor,
        );
        let found: Vec<i64> = query.bind(after.0).bind(EARLY).fetch_all(self.readers()).await.reading()?;
        Ok(found.into_iter().map(Seq).collect())
    }

    /// Forgets what was passed before the oldest kept event came, and so concerns none that can be explained.
    /// What lies behind a parked entry stays, since a retry must know which later entries went out.
    pub async fn prune_passed_over(&self) -> Result<()> {
        let Some((_, oldest)) = self.next_kept_event(Seq(0)).await? else { return Ok(()) };
        let old = "from passed_over where passed_at < $1
            and last_seq <= coalesce((select max(coalesce(shared.seq, cursors.seq)) from cursors
                left join shared_cursors shared on shared.id = follows where cursors.kind = passed_over.kind
                and cursors.name = passed_over.name and cursors.log = passed_over.log), last_seq)
            and not exists (select 1 from parked where stage_kind = passed_over.kind
                and stage_name = passed_over.name and entry < last_seq)";
        let query = sql(format!("select passed_at {old} limit 1")).bind(oldest.as_microsecond());
        if query.fetch_optional::<i64>(self.readers()).await.reading()?.is_some() {
            let mut write = self.write().await?;
            sql(format!("delete {old}"))
                .bind(oldest.as_microsecond())
                .execute(&mut write.db)
                .await
                .writing()?;
            write.commit().await?;
        }
        Ok(())
    }
}
