//! Answers an admin who asks what the plugins did or would do, and who got what. Nothing here changes anything.

mod attention;
mod candidate;
mod disclosures;
mod erasure;
mod explain;
mod preview;
mod real_case;
mod rerun;
mod route_history;
mod sites;
mod trends;

use anyhow::Context;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use attention::{Finding, Limits};
pub(crate) use candidate::Candidate;
pub(crate) use disclosures::{Disclosed, Disclosures, Whose, disclosures};
pub(crate) use erasure::{Erasure, TombstoneRecipient, erasure};
pub(crate) use explain::{Alike, Explained, Explanation, Fate, Published, Question, explain};
pub(crate) use preview::{Preview, PreviewScope, Trial, preview};
pub(crate) use real_case::{RealCase, WantedCase, real_case};
pub(crate) use sites::{SiteSummary, site_summaries};
pub(crate) use trends::{Of, Part, Trend, Trends};

use crate::formats::problem::Problem;
use crate::supervisor::Handle;

/// Only so many questions are answered at once, since each has plugin instances of its own and
/// takes a core from the routes.
static TURNS: Semaphore = Semaphore::const_new(2);

/// Runs plugins on the routes' threads, where none can hold up requests. The work ends with its request.
pub(crate) async fn on_routing_threads<T: Send + 'static>(
    router: &Handle,
    work: impl Future<Output = Result<T, Problem>> + Send + 'static,
) -> Result<T, Problem> {
    let _turn = TURNS.acquire().await;
    AbortOnDropHandle::new(router.routing.spawn(work)).await.context("the plugins could not be tried")?
}
