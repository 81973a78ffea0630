//! Sets, lifts and lists marks.

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::journal::db::sql::Sql;
use crate::journal::{Decision, Journal, JournalContext, Signal, Write, sql};
use crate::model::ids::is_uuid;
use crate::model::{Marking, Time};

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct Marked {
    pub id: String,
    pub mark: String,
    pub set_at: Time,
    /// The mark covers only this source's data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The mark covers only this subject's data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
}

impl Journal {
    /// Sets or lifts a mark. It holds on every way out once this returns.
    pub async fn mark(&self, marking: Marking, is_set: bool) -> Result<()> {
        self.change_mark(marking, is_set, None).await
    }

    /// Makes the decision with this id again. It lifts no mark that was set after it.
    pub async fn mark_again(&self, marking: Marking, is_set: bool, id: i64) -> Result<()> {
        self.change_mark(marking, is_set, Some(id)).await
    }

    async fn change_mark(&self, marking: Marking, mut is_set: bool, replays: Option<i64>) -> Result<()> {
        let journal = self.clone();
        // The change has a task of its own: cancelled during the commit, it would not reach the suppressions.
        let change = tokio::spawn(async move {
            let mut write = journal.write().await?;
            write.replays = replays;
            write.note_decision(&Decision::Mark { marking: marking.clone(), is_set }).await?;
            let mut same = journal.marks_on(&marking.id);
            same.retain(|other| other.mark == marking.mark && other.is_narrowed_like(&marking));
            if let (Some(id), Some(set)) = (replays, same.first()) {
                let query = sql("select count(*) from marks where id = $1 and mark = $2 and set_at > $3");
                let query = query.bind(&set.id).bind(set.mark.as_str()).bind(id);
                is_set |= query.fetch_one::<i64>(&mut write.db).await.reading()? > 0;
            }
            let is_new = is_set && same.is_empty();
            if is_new {
                let insert = "insert into marks (id, mark, source, subject, set_at) \
                    values ($1, $2, coalesce($3, ''), coalesce($4, ''), $5) on conflict do nothing";
                let insert = sql(insert).bind(&marking.id).bind(marking.mark.as_str()).bind(&marking.source);
                insert
                    .bind(&marking.subject)
                    .bind(replays.unwrap_or(write.now_micros))
                    .execute(&mut write.db)
                    .await
                    .writing()?;
            } else if !is_set {
                write.delete_marks(&same).await?;
                if !same.is_empty() {
                    write.note_lifted(&marking.id).await?;
                }
            }
            write.announce_suppressions().await?;
            write.signals.push(Signal::Marks);
            let update_memory = || match &mut journal.shared.suppressions.write().marked {
                marked if is_new => marked.add(marking),
                marked if !is_set => marked.remove(&marking),
                _ => {}
            };
            write.commit_then(update_memory).await
        });
        change.await?
    }

    /// Lists the marks on the next `limit` ids, in the order of the ids.
    pub async fn marks(&self, after: &str, limit: u32) -> Result<Vec<Marked>> {
        let ids = "where id in (select distinct id from marks where id > $1 order by id limit $2)";
        self.list_marks(marks_query(ids).bind(after).bind(limit)).await
    }

    pub async fn list_marks_on(&self, id: &str) -> Result<Vec<Marked>> {
        let ids = if is_uuid(id) { "where lower(id) = lower($1)" } else { "where id = $1" };
        self.list_marks(marks_query(ids).bind(id)).await
    }

    async fn list_marks(&self, query: Sql<'_>) -> Result<Vec<Marked>> {
        let rows = query.fetch_all(self.readers()).await.reading()?;
        let marked = |(id, mark, at, source, subject)| {
            Ok(Marked { id, mark, set_at: Timestamp::from_microsecond(at)?.into(), source, subject })
        };
        rows.into_iter().map(marked).collect()
    }
}

fn marks_query<'a>(condition: &str) -> Sql<'a> {
    let columns = "id, mark, set_at, nullif(source, ''), nullif(subject, '')";
    sql(format!("select {columns} from marks {condition} order by id, mark, source, subject"))
}

impl Write<'_> {
    pub(super) async fn delete_marks(&mut self, markings: &[Marking]) -> Result<()> {
        for Marking { id, mark, source, subject } in markings {
            let delete = "delete from marks \
                where id = $1 and mark = $2 and source = coalesce($3, '') and subject = coalesce($4, '')";
            let delete = sql(delete).bind(id).bind(mark.as_str()).bind(source).bind(subject);
            delete.execute(&mut self.db).await.writing()?;
        }
        Ok(())
    }
}
