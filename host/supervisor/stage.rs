//! Runs one stage, and starts it again after each failure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::upkeep::Upkeep;
use crate::journal::{Journal, Lease, LeaseLost};
use crate::model::text::causes;
use crate::model::{Monitor, RetryAfter, State, Subscriber};
use crate::plugins::Plugin;
use crate::routing::{self, Dispatcher, Plan};
use crate::sinks::{self, Sink};
use crate::sources::sql::SqlSource;
use crate::sources::{self, Intake, Source};
use crate::sync::{self, Child, Stores, SyncConfig};

/// The jitter can double a delay, so an outage is over within five seconds of its end.
const BACK_OFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_millis(2500))
    .with_jitter()
    .without_max_times();
/// A stage that has run this long before it failed gets a quick retry again.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);

/// A stage's behaviour depends on its work alone. When that changes, the stage is stopped and started
/// again: everything else that it knows is in the journal.
#[derive(Clone, PartialEq)]
pub(super) enum Work {
    Source(Source, Vec<Subscriber>),
    Route(Plan),
    /// A sink comes with its processor, if it has one.
    Sink(Box<Sink>, Option<Plugin>),
    Sync(Box<SyncConfig>, Box<SqlSource>),
    Refresh(Box<SqlSource>),
    Upkeep(Upkeep),
    /// A pause comes with its reason, unless an admin asked for it.
    Paused(Option<String>),
    /// A route must not run yet, for this reason, and will start by itself.
    Waiting(String),
    /// Another node has the stage's lease, or no node has it yet.
    Standby,
}

/// All stages share these, and they outlast each.
#[derive(Clone)]
pub(super) struct Shared {
    /// Processors run on these threads of their own, as do the routes that the dispatcher does not serve.
    pub threads: Handle,
    pub dispatcher: Dispatcher,
    pub stores: Arc<Stores>,
}

pub(super) struct Stage {
    /// A new route has no work while its plugins are being compiled.
    pub work: Option<Work>,
    pub monitor: Monitor,
    journal: Journal,
    shared: Shared,
    stop: CancellationToken,
    task: Option<JoinHandle<()>>,
}

impl Stage {
    pub fn start(work: Option<Work>, monitor: Monitor, journal: &Journal, shared: &Shared) -> Self {
        let stop = CancellationToken::new();
        let mut task = None;
        match &work {
            None => {}
            Some(Work::Paused(why)) => monitor.set(State::Paused, why.clone()),
            Some(Work::Waiting(why)) => monitor.set(State::Starting, Some(why.clone())),
            Some(Work::Standby) => monitor.set(State::Standby, None),
            Some(work) => {
                monitor.restarting();
                let runtime =
                    if matches!(work, Work::Route(_)) { shared.threads.clone() } else { Handle::current() };
                let (journal, monitor) = (journal.clone(), monitor.clone());
                let worker = Worker {
                    work: work.clone(),
                    shared: shared.clone(),
                    journal,
                    monitor,
                    stop: stop.clone(),
                };
                task = Some(runtime.spawn(Arc::new(worker).run_with_retries()));
            }
        }
        Self { work, monitor, journal: journal.clone(), shared: shared.clone(), stop, task }
    }

    pub fn lease(&self) -> Option<Lease> {
        self.journal.lease()
    }

    /// Stops the stage, awaits `meanwhile`, and starts the stage afresh.
    pub async fn restart<T>(&mut self, meanwhile: impl Future<Output = T>) -> T {
        let Some(task) = self.task.take() else { return meanwhile.await };
        self.stop.cancel();
        let _ = task.await;
        let result = meanwhile.await;
        *self = Self::start(self.work.take(), self.monitor.clone(), &self.journal, &self.shared);
        result
    }

    /// Awaits `change` while the stage is stopped, if this node has it at all.
    pub async fn while_stopped<T>(stage: Option<&mut Self>, change: impl Future<Output = T>) -> T {
        match stage {
            Some(stage) => stage.restart(change).await,
            None => change.await,
        }
    }

    pub async fn stop_all(stages: impl Iterator<Item = Self>) {
        let tasks: Vec<_> =
            stages.inspect(|stage| stage.stop.cancel()).filter_map(|stage| stage.task).collect();
        futures_util::future::join_all(tasks).await;
    }
}

struct Worker {
    work: Work,
    shared: Shared,
    journal: Journal,
    monitor: Monitor,
    stop: CancellationToken,
}

impl Worker {
    async fn run_with_retries(self: Arc<Self>) {
        let mut delays = BACK_OFF.build();
        while !self.stop.is_cancelled() {
            let begun = Instant::now();
            // Each run has a task of its own, so that a panic is one more failure and no silent stall.
            let result = tokio::spawn(self.clone().run_once()).await;
            let Err(error) = result.unwrap_or_else(|panic| Err(panic.into())) else { return };
            if error.is::<LeaseLost>() {
                return self.monitor.set(State::Standby, None);
            }
            self.monitor.set(State::Retrying, Some(causes(&error)));
            if begun.elapsed() > HEALTHY_AFTER {
                delays = BACK_OFF.build();
            }
            let asked = error.downcast_ref().map(|RetryAfter(wait)| *wait);
            let delay = delays.next().max(asked).unwrap_or_default();
            self.stop.run_until_cancelled(tokio::time::sleep(delay)).await;
        }
    }

    async fn run_once(self: Arc<Self>) -> Result<()> {
        let Self { work, shared, journal, monitor, stop } = &*self;
        let Some(journal) = stop.run_until_cancelled(journal.for_new_run()).await.transpose()? else {
            return Ok(());
        };
        tokio::select! {
            result = work.run(shared, &journal, monitor, stop) => result,
            changed = journal.server_changed() => Err(changed.into()),
        }
    }
}

impl Work {
    async fn run(
        &self,
        Shared { dispatcher, stores, threads }: &Shared,
        journal: &Journal,
        monitor: &Monitor,
        stop: &CancellationToken,
    ) -> Result<()> {
        match self {
            Work::Source(source, subscribers) => {
                sources::run(source, &Intake { journal, monitor, subscribers }, stop).await
            }
            Work::Upkeep(upkeep) => upkeep.run(journal, monitor, stop).await,
            Work::Route(plan) => routing::run(plan, dispatcher, journal, monitor, stop).await,
            Work::Sink(sink, processor) => {
                sinks::run(sink, processor.as_ref().map(|own| (own, threads)), journal, monitor, stop).await
            }
            Work::Sync(config, source) => {
                Child { config, store: stores.of(&config.source, source), journal, monitor }.run(stop).await
            }
            Work::Refresh(source) => {
                let Some(remote) = &source.refresh else { return Ok(()) };
                sync::refresh(remote, &stores.of(&monitor.stage.name, source), monitor, stop).await
            }
            Work::Paused(_) | Work::Waiting(_) | Work::Standby => Ok(()),
        }
    }
}
