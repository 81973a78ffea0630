//! Lets any number of routes move with one row. A route that follows a shared cursor has passed whatever
//! that or its own cursor has passed, so an event that it drops costs it no write.

use anyhow::Result;

use crate::journal::db::{row::values, sql::insert_all};
use crate::journal::{Cursor, CursorId, JournalContext, Write, sql};
use crate::model::{Seq, StageId};

/// Only the one who made a shared cursor ever moves it. If that one is gone, it stays where it was.
#[derive(Clone, Copy)]
pub(crate) struct SharedCursor(i64);

impl SharedCursor {
    pub fn new() -> Self {
        Self(rand::random())
    }
}

impl Write<'_> {
    /// Saves the cursors of routes, each with the shared cursor that it follows from now on, if any.
    pub async fn save_route_cursors(
        &mut self,
        all: Vec<(StageId, Cursor, Option<SharedCursor>)>,
    ) -> Result<()> {
        let rows = all.iter().map(|(route, Cursor { seq, state }, follows)| {
            let CursorId { kind, name, log, partition } = CursorId::on_events(route);
            values![kind, name, log, partition, seq.0, state, follows.map(|shared| shared.0)]
        });
        let end = " on conflict (kind, name, log, domain) \
            do update set seq = excluded.seq, state = excluded.state, follows = excluded.follows";
        let into = "cursors (kind, name, log, domain, seq, state, follows)";
        insert_all(&mut self.db, into, rows.collect(), end).await.writing()
    }

    pub async fn follows_shared_cursor(&mut self, route: &StageId) -> Result<bool> {
        let query = sql("select count(follows) from cursors where kind = $1 and name = $2");
        let count: i64 =
            query.bind(route.kind.as_str()).bind(&route.name).fetch_one(&mut self.db).await.reading()?;
        Ok(count > 0)
    }

    pub async fn move_shared_cursor(&mut self, SharedCursor(id): SharedCursor, to: Seq) -> Result<()> {
        let upsert =
            "insert into shared_cursors (id, seq) values ($1, $2) on conflict (id) do update set seq = $2";
        sql(upsert).bind(id).bind(to.0).defer(&mut self.db).await.writing()
    }

    pub async fn delete_unfollowed_cursors(&mut self) -> Result<()> {
        let delete = "delete from shared_cursors where id not in (select follows from cursors where follows is not null)";
        sql(delete).defer(&mut self.db).await.writing()
    }
}
