//! Remembers slow work by its input, and does it in the background.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

pub(super) struct Jobs<K, V> {
    jobs: HashMap<K, Job<V>>,
    runtime: Handle,
    finished: Arc<Notify>,
}

struct Job<V> {
    result: Arc<OnceLock<(Result<V, String>, Instant)>>,
    /// When a job is begun again, its earlier result stands until there is a new one.
    earlier: Option<Result<V, String>>,
    asked_for: bool,
    task: Option<AbortOnDropHandle<()>>,
}

impl<K: Eq + Hash + Clone, V: Clone + Send + Sync + 'static> Jobs<K, V> {
    pub fn new(runtime: Handle, finished: Arc<Notify>) -> Self {
        Self { jobs: HashMap::new(), runtime, finished }
    }

    /// Returns the result, or `None` while the work goes on. The first call with a key starts it.
    pub fn get<F>(&mut self, key: &K, work: impl FnOnce() -> F) -> Option<Result<V, String>>
    where
        F: Future<Output = Result<V, String>> + Send + 'static,
    {
        let new = || Job { result: Arc::default(), earlier: None, asked_for: true, task: None };
        let job = match self.jobs.get_mut(key) {
            Some(job) => job,
            None => self.jobs.entry(key.clone()).or_insert_with(new),
        };
        job.asked_for = true;
        job.task.get_or_insert_with(|| {
            let (work, result, finished) = (work(), job.result.clone(), self.finished.clone());
            AbortOnDropHandle::new(self.runtime.spawn(async move {
                let _ = result.set((work.await, Instant::now()));
                finished.notify_one();
            }))
        });
        job.result.get().map(|(result, _)| result.clone()).or_else(|| job.earlier.clone())
    }

    /// Forgets what no one has asked for since the last sweep.
    pub fn sweep(&mut self) {
        self.jobs.retain(|_, job| std::mem::take(&mut job.asked_for));
    }

    /// Lets failed work be done again when it is next asked for. It returns true if there was any.
    pub fn forget_failures(&mut self, older_than: Duration) -> bool {
        let mut any = false;
        for job in self.jobs.values_mut() {
            if let Some((failure @ Err(_), at)) = job.result.get()
                && at.elapsed() > older_than
            {
                job.earlier = Some(failure.clone());
                (job.result, job.task) = (Arc::default(), None);
                any = true;
            }
        }
        any
    }
}
