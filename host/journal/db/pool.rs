//! Lends connections for reading. sqlx's own pool can lose a slot for good to a connection that goes silent.

use parking_lot::Mutex;
use sqlx::Result;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::connection::{Connection, Options};

/// Each SQLite connection is a thread with its own page cache, and more would only compete for the cores.
const SIZE: usize = 4;

pub(crate) struct Pool {
    options: Options,
    slots: Semaphore,
    idle: Mutex<Vec<Connection>>,
}

pub(crate) struct Borrowed<'a> {
    db: Option<Connection>,
    pub was_idle: bool,
    /// A PostgreSQL connection goes back to the pool only if its last reply was read to the end.
    pub is_clean: bool,
    pool: &'a Pool,
    _slot: SemaphorePermit<'a>,
}

impl Pool {
    pub fn new(options: Options) -> Self {
        Self { options, slots: Semaphore::new(SIZE), idle: Mutex::default() }
    }

    pub async fn borrow(&self) -> Result<Borrowed<'_>> {
        let slot = self.slots.acquire().await.map_err(|_| sqlx::Error::PoolClosed)?;
        let idle = self.idle.lock().pop();
        let (was_idle, db) = match idle {
            Some(db) => (!db.is_sqlite(), db),
            None => (false, self.options.connect().await?),
        };
        Ok(Borrowed { db: Some(db), was_idle, is_clean: false, pool: self, _slot: slot })
    }

    /// Closes the idle connections.
    pub async fn close(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        futures_util::future::join_all(idle.into_iter().map(Connection::close)).await;
    }
}

impl Borrowed<'_> {
    pub fn db(&mut self) -> &mut Connection {
        self.db.as_mut().expect("it is taken only when this is dropped")
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        self.pool.idle.lock().extend(self.db.take().filter(|db| self.is_clean || db.is_sqlite()));
    }
}
