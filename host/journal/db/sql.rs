//! Builds and runs statements, in SQL that both SQLite and PostgreSQL take.

use std::borrow::Cow;
use std::ops::ControlFlow;

use futures_util::TryStreamExt;
use sqlx::Result;

use super::connection::Connection;
use super::pool::Pool;
use super::row::{FromRow, Row, Value};

/// A statement's parameters are either all numbered, as in `$1`, or all written `?`.
#[derive(Clone)]
pub(crate) struct Sql<'a> {
    pub text: Cow<'static, str>,
    pub values: Vec<Value<'a>>,
}

pub(crate) fn sql<'a>(text: impl Into<Cow<'static, str>>) -> Sql<'a> {
    Sql { text: text.into(), values: Vec::new() }
}

/// A statement runs on any connection of a pool, or on a given one.
pub(crate) enum Executor<'a> {
    Pool(&'a Pool),
    Connection(&'a mut Connection),
}

impl<'a> From<&'a Pool> for Executor<'a> {
    fn from(pool: &'a Pool) -> Self {
        Self::Pool(pool)
    }
}

impl<'a> From<&'a mut Connection> for Executor<'a> {
    fn from(db: &'a mut Connection) -> Self {
        Self::Connection(db)
    }
}

impl<'a> Sql<'a> {
    pub fn bind(mut self, value: impl Into<Value<'a>>) -> Self {
        self.values.push(value.into());
        self
    }

    pub fn then(mut self, text: &str) -> Self {
        self.text.to_mut().push_str(text);
        self
    }

    /// Appends `(?, ?, …)` to the text, and binds the values.
    pub fn list(mut self, values: impl IntoIterator<Item = impl Into<Value<'a>>>) -> Self {
        let before = self.values.len();
        self.values.extend(values.into_iter().map(Into::into));
        let marks = vec!["?"; self.values.len() - before].join(", ");
        self.then(&format!("({})", if marks.is_empty() { "null" } else { &marks }))
    }

    pub fn into_owned(self) -> Sql<'static> {
        Sql { text: self.text, values: self.values.into_iter().map(Value::into_owned).collect() }
    }

    /// Joins two statements for SQLite. The second's parameters are numbered on from the first's,
    /// as `$N`: the holes that `?N` leaves would have sqlx bind too few.
    pub fn followed_by(mut self, next: Self) -> Self {
        let (text, before, mut unnumbered) = (self.text.to_mut(), self.values.len(), 0);
        let mut parts = next.text.split(['?', '$']);
        text.extend([if text.is_empty() { "" } else { "; " }, parts.next().unwrap_or_default()]);
        for part in parts {
            let (digits, rest) = part.split_at(part.bytes().take_while(u8::is_ascii_digit).count());
            unnumbered += 1;
            text.extend(["$", &(before + digits.parse().unwrap_or(unnumbered)).to_string(), rest]);
        }
        self.values.extend(next.values);
        self
    }

    /// Runs a statement of a transaction whose result is not needed. A later call may return its error.
    pub async fn defer(self, db: &mut Connection) -> Result<()> {
        db.defer(self).await
    }

    /// Returns the number of rows that the statement changed.
    pub async fn execute(self, db: &mut Connection) -> Result<u64> {
        db.execute(&self).await
    }

    pub async fn each<T: FromRow>(
        &self,
        executor: impl Into<Executor<'_>>,
        mut visit: impl FnMut(T) -> ControlFlow<()>,
    ) -> Result<()> {
        let pool = match executor.into() {
            Executor::Connection(db) => return self.each_on(db, &mut visit).await.map(drop),
            Executor::Pool(pool) => pool,
        };
        loop {
            let (mut borrowed, mut has_begun) = (pool.borrow().await?, false);
            let visit_row = |row| {
                has_begun = true;
                visit(row)
            };
            match self.each_on(borrowed.db(), visit_row).await {
                // The connection may have been lost while it lay idle, and then so were the others.
                Err(_) if borrowed.was_idle && !has_begun => pool.close().await,
                result => return result.map(|is_clean| borrowed.is_clean = is_clean),
            }
        }
    }

    /// Returns true if every row was read.
    async fn each_on<T: FromRow>(
        &self,
        db: &mut Connection,
        mut visit: impl FnMut(T) -> ControlFlow<()>,
    ) -> Result<bool> {
        let mut rows = db.rows(self);
        while let Some::<Row>(row) = rows.try_next().await? {
            if visit(T::from_row(&row)?).is_break() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub async fn fetch_all<T: FromRow>(self, executor: impl Into<Executor<'_>>) -> Result<Vec<T>> {
        let mut all = Vec::new();
        let keep = |row| {
            all.push(row);
            ControlFlow::Continue(())
        };
        self.each(executor, keep).await.map(|()| all)
    }

    pub async fn fetch_optional<T: FromRow>(self, executor: impl Into<Executor<'_>>) -> Result<Option<T>> {
        Ok(self.fetch_all(executor).await?.pop())
    }

    pub async fn fetch_one<T: FromRow>(self, executor: impl Into<Executor<'_>>) -> Result<T> {
        self.fetch_optional(executor).await?.ok_or(sqlx::Error::RowNotFound)
    }
}

/// Inserts many rows with few statements. `end` follows the values.
pub(crate) async fn insert_all(
    db: &mut Connection,
    into: &str,
    rows: Vec<Vec<Value<'_>>>,
    end: &str,
) -> Result<()> {
    const MOST_ROWS: usize = 256;
    let mut rows = rows.into_iter();
    while let Some(first) = rows.next() {
        let start = sql(format!("insert into {into} values ")).list(first);
        let insert = rows.by_ref().take(MOST_ROWS - 1).fold(start, |insert, row| insert.then(", ").list(row));
        insert.then(end).defer(db).await?;
    }
    Ok(())
}

#[cfg(test)]
#[path = "../../../tests/unit/journal_sql.rs"]
mod tests;
