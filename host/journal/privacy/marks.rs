use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::journal::{Journal, JournalContext, Signal, sql};
use crate::model::{Mark, Time};

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct Marked {
    pub id: String,
    pub mark: String,
    pub set_at: Time,
}

impl Journal {
    /// Sets or lifts a mark. It holds on every way out once this returns.
    pub async fn mark(&self, id: String, mark: Mark, is_set: bool) -> Result<()> {
        let journal = self.clone();
        // The change has a task of its own: cancelled during the commit, it would not reach the suppressions.
        let change = tokio::spawn(async move {
            let mut write = journal.write().await?;
            let query = if is_set {
                let insert =
                    "insert into marks (set_at, id, mark) values ($1, $2, $3) on conflict do nothing";
                sql(insert).bind(write.now_micros)
            } else {
                sql("delete from marks where id = $1 and mark = $2")
            };
            query.bind(&id).bind(mark.as_str()).execute(&mut write.db).await.writing()?;
            write.announce_suppressions().await?;
            write.signals.push(Signal::Marks);
            let update_memory = || {
                let marks = &mut journal.shared.suppressions.write().marks;
                let others = marks.remove(&id).into_iter().flatten().filter(|other| *other != mark);
                let current: Vec<Mark> = others.chain(is_set.then_some(mark)).collect();
                marks.extend((!current.is_empty()).then_some((id, current)));
            };
            write.commit_then(update_memory).await
        });
        change.await?
    }

    /// Lists the marks on the next `limit` ids, in the order of the ids.
    pub async fn marks(&self, after: &str, limit: u32) -> Result<Vec<Marked>> {
        let query = "select id, mark, set_at from marks
             where id in (select distinct id from marks where id > $1 order by id limit $2) \
             order by id, mark";
        let query = sql(query).bind(after).bind(limit);
        let rows: Vec<(String, String, i64)> = query.fetch_all(self.readers()).await.reading()?;
        rows.into_iter()
            .map(|(id, mark, at)| Ok(Marked { id, mark, set_at: Timestamp::from_microsecond(at)?.into() }))
            .collect()
    }
}
