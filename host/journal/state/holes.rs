//! Stores the ids that were missing from a source's table when later ones were read. A transaction
//! that is still open may yet commit rows there.

use anyhow::Result;
use jiff::Timestamp;

use crate::journal::db::row::values;
use crate::journal::db::sql::insert_all;
use crate::journal::{Journal, JournalContext, Write, sql};

#[derive(Clone, Copy)]
pub(crate) struct Hole {
    pub first: i64,
    pub last: i64,
    pub found_at: Timestamp,
}

impl Journal {
    /// Returns the holes that end before an id, the highest first.
    pub async fn holes(&self, source: &str, before: i64, limit: u32) -> Result<Vec<Hole>> {
        let query = "select first_id, last_id, found_at from holes where source = $1 and last_id < $2 \
            order by last_id desc limit $3";
        let rows =
            sql(query).bind(source).bind(before).bind(limit).fetch_all(self.readers()).await.reading()?;
        let hole = |(first, last, at)| Ok(Hole { first, last, found_at: Timestamp::from_microsecond(at)? });
        rows.into_iter().map(hole).collect()
    }
}

impl Write<'_> {
    pub async fn add_holes(&mut self, source: &str, holes: &[Hole]) -> Result<()> {
        let rows =
            holes.iter().map(|hole| values![source, hole.first, hole.last, hole.found_at.as_microsecond()]);
        let into = "holes (source, first_id, last_id, found_at)";
        insert_all(&mut self.db, into, rows.collect(), " on conflict do nothing").await.writing()
    }

    /// Takes an id out of the hole that it lies in.
    pub async fn fill_hole(&mut self, source: &str, id: i64) -> Result<()> {
        let delete = "delete from holes where source = $1 and first_id <= $2
            and last_id = (select min(last_id) from holes where source = $1 and last_id >= $2)
            returning first_id, last_id, found_at";
        let found = sql(delete).bind(source).bind(id).fetch_optional(&mut self.db).await.writing()?;
        let Some((first, last, at)) = found else { return Ok(()) };
        let found_at = Timestamp::from_microsecond(at)?;
        let remains = [(first, id - 1), (id + 1, last)].into_iter().filter(|(first, last)| first <= last);
        self.add_holes(source, &Vec::from_iter(remains.map(|(first, last)| Hole { first, last, found_at })))
            .await
    }

    /// Forgets the holes that end from one id to another.
    pub async fn forget_holes(&mut self, source: &str, from: i64, to: i64) -> Result<()> {
        let delete = sql("delete from holes where source = $1 and last_id between $2 and $3");
        delete.bind(source).bind(from).bind(to).execute(&mut self.db).await.writing().map(drop)
    }
}
