//! Keeps each synced source's catalogue and a few connections, which all its peers share.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::ledger::{PEERS, ROWS, is_installed};
use super::rows::{Catalogue, Db};
use super::wire::Greeting;
use crate::sources::sql::connection::{Connection, refusal};
use crate::sources::sql::{Describer, SqlSource};

/// However many sites come at once, the application's database serves only so many of them.
const CONNECTIONS: usize = 4;
/// An upgrade of the application may change its tables, and a server may drop a connection that is idle.
const GOOD_FOR: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(crate) struct Stores(Mutex<HashMap<String, Arc<Store>>>);

pub(crate) struct Store {
    name: String,
    source: SqlSource,
    known: tokio::sync::Mutex<Option<(Instant, Known)>>,
    idle: Mutex<Vec<(Instant, Db)>>,
    permits: Arc<Semaphore>,
}

#[derive(Clone)]
pub(super) struct Known {
    pub catalogue: Arc<Catalogue>,
    pub greeting: Arc<Greeting>,
    pub digest: i64,
}

impl Stores {
    pub fn of(&self, name: &str, source: &SqlSource) -> Arc<Store> {
        let mut all = self.0.lock();
        if all.get(name).is_none_or(|store| store.source != *source) {
            let (known, idle, permits) =
                (Default::default(), Default::default(), Semaphore::new(CONNECTIONS).into());
            all.insert(
                name.into(),
                Store { name: name.into(), source: source.clone(), known, idle, permits }.into(),
            );
        }
        all[name].clone()
    }
}

impl Store {
    /// Fails if the source is not ready to be synced.
    pub async fn check(&self) -> Result<()> {
        self.known().await.map(drop)
    }

    pub(super) async fn known(&self) -> Result<Known> {
        let mut slot = self.known.lock().await;
        if let Some((_, known)) = slot.as_ref().filter(|(at, _)| at.elapsed() < GOOD_FOR) {
            return Ok(known.clone());
        }
        let mut db = Connection::open(&self.source.db).await?;
        let advice = format!("run `feedweir outbox install {}`", self.name);
        ensure!(is_installed(&mut db).await, "this user cannot read the tables {ROWS} and {PEERS}: {advice}");
        let catalogue = Catalogue::load(&mut db, Describer::open(&self.name, &self.source).await?).await?;
        db.close().await;
        let greeting = Greeting::of(&catalogue);
        let known =
            Known { catalogue: catalogue.into(), digest: greeting.digest(), greeting: greeting.into() };
        Ok(slot.insert((Instant::now(), known)).1.clone())
    }

    pub(super) async fn borrow(&self, known: &Known) -> Result<(Db, OwnedSemaphorePermit)> {
        let permit = self.permits.clone().acquire_owned().await?;
        let idle = self.idle.lock().pop().filter(|(since, _)| since.elapsed() < GOOD_FOR);
        let mut db = match idle {
            Some((_, db)) => db,
            None => Db::new(Connection::open(&self.source.db).await?, known.catalogue.clone()).await?,
        };
        db.catalogue = known.catalogue.clone();
        Ok((db, permit))
    }

    /// After an error the connection is dropped, which rolls its transaction back.
    pub(super) async fn give_back<T>(&self, db: Db, result: Result<T>) -> Result<T> {
        match &result {
            Ok(_) => self.idle.lock().push((Instant::now(), db)),
            Err(error) if refusal(error).is_some() => *self.known.lock().await = None,
            // The server may have restarted.
            Err(_) => self.idle.lock().clear(),
        }
        result
    }
}
