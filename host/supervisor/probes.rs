//! Asks the sources' databases what the status needs of them. That is done only when the status is asked for,
//! and an outbox is not counted if its source has just found it empty, so a router that keeps up pays nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::Snapshot;
use crate::model::{StageKind, State};
use crate::sources::Source;

/// A source that runs polls more often than this.
const EMPTY_FOR: Duration = Duration::from_millis(300);
/// The status waits this long for a database, and then goes on without it.
const PATIENCE: Duration = Duration::from_secs(1);
/// However often the status is asked for, a probe takes one part in so many of the time.
const REST_FACTOR: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Probes {
    depths: Mutex<HashMap<String, Probe<u64>>>,
    locations: Probe<HashMap<String, Vec<String>>>,
}

#[derive(Clone, Default)]
struct Probe<T>(Arc<Mutex<Answer<T>>>);

#[derive(Default)]
struct Answer<T> {
    value: Option<T>,
    is_being_renewed: bool,
    good_until: Option<Instant>,
}

impl<T: Clone + Send + 'static> Probe<T> {
    /// Gives the last answer if that is recent, and otherwise asks again.
    async fn get(&self, ask: impl Future<Output = Result<T>> + Send + 'static) -> Option<T> {
        let begun = Instant::now();
        {
            let mut answer = self.0.lock();
            if answer.is_being_renewed || answer.good_until > Some(begun) {
                return answer.value.clone();
            }
            let is_outdated = answer.good_until.is_some_and(|until| until.elapsed() > LONGEST_REST);
            answer.value.take_if(|_| is_outdated);
            answer.is_being_renewed = true;
        }
        let answer = self.0.clone();
        let asking = tokio::spawn(async move {
            // The source reports a database that is down.
            let value = ask.await.inspect_err(|error| tracing::debug!("{error:#}")).ok();
            let good_until = Some(Instant::now() + LONGEST_REST.min(begun.elapsed() * REST_FACTOR));
            *answer.lock() = Answer { value, is_being_renewed: false, good_until };
        });
        let _ = tokio::time::timeout(PATIENCE, asking).await;
        self.0.lock().value.clone()
    }
}

impl Snapshot {
    /// Counts the rows that wait in each SQL source's outbox, as far as they can be counted.
    pub(super) async fn depths(&self) -> HashMap<String, u64> {
        let counts = self.config.sources.iter().map(async |(name, source)| {
            let Source::Sql(source) = source else { return None };
            let activity = self.monitors.get(&StageKind::Source.named(name))?.activity();
            if activity.state == State::Running
                && activity.found_empty_at.is_some_and(|at| at.elapsed() < EMPTY_FOR)
            {
                self.probes.depths.lock().remove(name);
                return Some((name.clone(), 0));
            }
            let probe = self.probes.depths.lock().entry(name.clone()).or_default().clone();
            let (own_name, source) = (name.clone(), source.clone());
            Some((name.clone(), probe.get(async move { source.depth(&own_name).await }).await?))
        });
        join_all(counts).await.into_iter().flatten().collect()
    }

    /// Says for each route what is wrong with the locations of its catchment.
    pub(super) async fn location_faults(&self) -> HashMap<String, Vec<String>> {
        let config = self.config.clone();
        if config
            .sources
            .values()
            .filter_map(Source::with_rules)
            .all(|source| source.tree_of("locations").is_none())
        {
            return HashMap::new();
        }
        let by_route = async move {
            let mut faults = HashMap::<_, Vec<_>>::new();
            config
                .location_faults()
                .await?
                .into_iter()
                .for_each(|(route, fault)| faults.entry(route).or_default().push(fault));
            Ok(faults)
        };
        self.probes.locations.get(by_route).await.unwrap_or_default()
    }
}
