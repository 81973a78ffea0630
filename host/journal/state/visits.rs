//! Stores when each client was last seen, and where it is in each Atom feed. Times are microseconds since 1970.

use anyhow::Result;

use crate::journal::db::row::{FromRow, Row, values};
use crate::journal::db::sql::insert_all;
use crate::journal::{Journal, JournalContext, sql};
use crate::model::{FeedPosition, TokenHash};

pub(crate) struct ClientRow {
    pub client: String,
    pub known_since: i64,
    pub last_seen: Option<i64>,
    /// It has been coming since then, with no long gap.
    pub steady_since: Option<i64>,
    /// A site's tokens are saved with it, and not read back.
    pub tokens: Vec<TokenHash>,
    /// The journal sets this, by a clock that all nodes share.
    pub saved_at: i64,
}

pub(crate) struct PositionRow {
    pub client: String,
    pub route: String,
    pub category: String,
    pub position: FeedPosition,
    pub asked_at: i64,
}

impl FromRow for ClientRow {
    fn from_row(row: &Row) -> sqlx::Result<Self> {
        Ok(Self {
            client: row.get(0)?,
            known_since: row.get(1)?,
            last_seen: row.get(2)?,
            saved_at: row.get(3)?,
            steady_since: row.get(4)?,
            tokens: Vec::new(),
        })
    }
}

impl FromRow for PositionRow {
    fn from_row(row: &Row) -> sqlx::Result<Self> {
        let position =
            FeedPosition { page: row.get(3)?, through: row.get(4)?, ahead: row.get(5)?..row.get(6)? };
        Ok(Self {
            client: row.get(0)?,
            route: row.get(1)?,
            category: row.get(2)?,
            position,
            asked_at: row.get(7)?,
        })
    }
}

impl Journal {
    /// Gives what was saved after a time. A position is always saved together with its client.
    pub async fn visits(&self, saved_after: i64) -> Result<(Vec<ClientRow>, Vec<PositionRow>)> {
        let query = sql(
            "select client, known_since, last_seen, saved_at, steady_since from client_visits where saved_at > $1",
        );
        let clients: Vec<ClientRow> = query.bind(saved_after).fetch_all(self.readers()).await.reading()?;
        if clients.is_empty() {
            return Ok((clients, Vec::new()));
        }
        let query = "select client, route, category, page, through, ahead_start, ahead_end, asked_at \
            from feed_positions where saved_at > $1";
        Ok((clients, sql(query).bind(saved_after).fetch_all(self.readers()).await.reading()?))
    }

    /// Costs no sync: if it is lost, the clients only seem further behind. Of two nodes, the later visit wins.
    pub async fn save_visits(&self, clients: &[ClientRow], positions: &[PositionRow]) -> Result<()> {
        let mut write = self.write_unsynced().await?;
        let now = write.now_micros;
        let rows = clients
            .iter()
            .map(|row| values![&row.client, row.known_since, row.last_seen, row.steady_since, now])
            .collect();
        let end = " on conflict (client) do update set saved_at = excluded.saved_at, \
            steady_since = coalesce(excluded.steady_since, client_visits.steady_since), last_seen = case \
            when coalesce(excluded.last_seen, 0) < client_visits.last_seen then client_visits.last_seen \
            else excluded.last_seen end";
        insert_all(&mut write.db, "client_visits", rows, end).await.writing()?;
        let tokens = clients.iter().flat_map(|row| row.tokens.iter().map(|token| (&row.client, token)));
        write.note_tokens(Vec::from_iter(tokens)).await?;
        let rows = positions.iter().map(|PositionRow { client, route, category, position, asked_at }| {
            let FeedPosition { page, through, ahead } = position;
            values![client, route, category, *page, *through, ahead.start, ahead.end, *asked_at, now]
        });
        let end = " on conflict (client, route, category) do update set page = excluded.page, \
            through = excluded.through, ahead_start = excluded.ahead_start, ahead_end = excluded.ahead_end, \
            asked_at = excluded.asked_at, saved_at = excluded.saved_at \
            where excluded.asked_at >= feed_positions.asked_at";
        insert_all(&mut write.db, "feed_positions", rows.collect(), end).await.writing()?;
        write.commit().await
    }
}
