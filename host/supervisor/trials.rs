//! Runs plugins for an admin who asks what they do. Nothing here writes to the journal.

mod explain;
mod inquiry;
mod preview;

use std::sync::Arc;

use anyhow::Context;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use explain::{Explained, Explanation, Fate, Question};
pub(crate) use preview::{Preview, Scope};

use crate::plugins::Runtime;
use crate::wire::problem::Problem;

/// Each has instances of its own, and takes a core from the routes.
const AT_ONCE: usize = 2;

pub(super) struct Trials {
    pub runtime: Arc<Runtime>,
    pub routing: tokio::runtime::Handle,
    turns: Semaphore,
}

impl Trials {
    pub fn new(runtime: Arc<Runtime>, routing: tokio::runtime::Handle) -> Self {
        Self { runtime, routing, turns: Semaphore::new(AT_ONCE) }
    }

    /// On the routes' threads, so that no plugin can keep a request waiting. It ends with the request.
    async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Problem>> + Send + 'static,
    ) -> Result<T, Problem> {
        let _turn = self.turns.acquire().await;
        AbortOnDropHandle::new(self.routing.spawn(work)).await.context("the plugins could not be tried")?
    }
}
