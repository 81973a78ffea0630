//! Counts the rows that wait in each outbox. It does so only when asked, and not for a source that has just
//! found its outbox empty, so a router that keeps up pays nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::Snapshot;
use crate::model::{StageKind, State};
use crate::sources::Source;
use crate::sources::sql::SqlSource;

/// A source that runs polls more often than this.
const EMPTY_FOR: Duration = Duration::from_millis(300);
/// The status waits this long for a database, and then goes on without it.
const PATIENCE: Duration = Duration::from_secs(1);
/// However often the status is asked for, counting takes one part in so many of the time.
const REST_FACTOR: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Depths(Mutex<HashMap<String, Count>>);

struct Count {
    rows: Option<u64>,
    /// The next count may begin at this time. There is none while one is under way.
    due: Option<Instant>,
}

impl Depths {
    pub async fn of_all(self: &Arc<Self>, snapshot: &Snapshot) -> HashMap<String, u64> {
        let counts = snapshot.config.sources.iter().map(async |(name, source)| {
            let Source::Sql(source) = source else { return None };
            let activity = snapshot.monitors.get(&StageKind::Source.named(name))?.activity();
            let is_empty = activity.state == State::Running
                && activity.found_empty_at.is_some_and(|at| at.elapsed() < EMPTY_FOR);
            if is_empty {
                self.0.lock().retain(|own, count| own != name || count.due.is_none());
            }
            Some((name.clone(), if is_empty { 0 } else { self.count(name, source).await? }))
        });
        join_all(counts).await.into_iter().flatten().collect()
    }

    async fn count(self: &Arc<Self>, name: &str, source: &SqlSource) -> Option<u64> {
        let begun = Instant::now();
        {
            let mut all = self.0.lock();
            let count = all.entry(name.to_owned()).or_insert(Count { rows: None, due: Some(begun) });
            let Some(due) = count.due.take_if(|due| *due <= begun) else { return count.rows };
            count.rows = count.rows.filter(|_| due.elapsed() < LONGEST_REST);
        }
        let (depths, own_name, source) = (self.clone(), name.to_owned(), source.clone());
        let counting = tokio::spawn(async move {
            let rows = source.depth(&own_name).await;
            let rows =
                rows.inspect_err(|error| tracing::debug!("cannot count an outbox's rows: {error:#}")).ok();
            let due = Instant::now() + LONGEST_REST.min(begun.elapsed() * REST_FACTOR);
            depths.0.lock().insert(own_name, Count { rows, due: Some(due) });
        });
        let _ = tokio::time::timeout(PATIENCE, counting).await;
        self.0.lock().get(name)?.rows
    }
}
