//! Remembers the console's sessions that were signed out of, so that every node refuses their cookies.

use anyhow::Result;
use jiff::Timestamp;

use crate::journal::{Journal, JournalContext, sql};

impl Journal {
    pub async fn end_session(&self, id: &str, expires_at: Timestamp) -> Result<()> {
        let mut write = self.write().await?;
        let forget =
            sql("delete from ended_sessions where expires_at < $1").bind(Timestamp::now().as_microsecond());
        forget.execute(&mut write.db).await.writing()?;
        let insert =
            sql("insert into ended_sessions (id, expires_at) values ($1, $2) on conflict do nothing");
        insert.bind(id).bind(expires_at.as_microsecond()).execute(&mut write.db).await.writing()?;
        write.commit().await
    }

    pub async fn has_session_ended(&self, id: &str) -> Result<bool> {
        let query = sql("select count(*) from ended_sessions where id = $1").bind(id);
        Ok(query.fetch_one::<i64>(self.readers()).await.reading()? > 0)
    }
}
