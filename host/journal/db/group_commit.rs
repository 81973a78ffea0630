//! Lets the stages that want to write at the same time share one transaction, and so one sync.

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::journal::cluster::failover::ServerChanged;
use crate::journal::{Journal, JournalContext, Lease, LeaseLost, Write, sql};
use crate::model::text::causes;

/// A change is made by the writer's task, so it is carried out whole even if its stage stops waiting.
#[async_trait]
pub(crate) trait Change: Send + 'static {
    /// An error fails every change of the transaction. See [`Journal::commit_alone`].
    async fn apply(self: Box<Self>, write: &mut Write<'_>) -> Result<()>;
}

/// With no change, a commit only waits for all earlier ones.
#[async_trait]
impl Change for () {
    async fn apply(self: Box<Self>, _: &mut Write<'_>) -> Result<()> {
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Queue(Mutex<Vec<(Proposal, oneshot::Sender<Result<()>>)>>);

struct Proposal {
    change: Box<dyn Change>,
    /// The change is made only in this term of the server, and while all of these leases hold.
    term: Option<u64>,
    leases: Vec<Lease>,
}

impl Journal {
    /// Returns once the change is synced. Changes are made in the order in which they come.
    pub async fn commit(&self, change: impl Change) -> Result<()> {
        self.commit_for(Vec::from_iter(self.lease), change).await
    }

    /// Gives a change a transaction of its own, because it may be refused, as a retry of a discarded item is.
    pub async fn commit_alone(&self, change: impl Change) -> Result<()> {
        let mut write = self.write().await?;
        Box::new(change).apply(&mut write).await?;
        write.commit().await
    }

    /// Commits a change in the name of the stages that have these leases. That begins before it is awaited.
    pub fn commit_for<C: Change>(
        &self,
        leases: Vec<Lease>,
        change: C,
    ) -> impl Future<Output = Result<()>> + use<C> {
        let (done, result) = oneshot::channel();
        let is_first = {
            let mut queue = self.shared.queue.0.lock();
            queue.push((Proposal { change: Box::new(change), term: self.term, leases }, done));
            queue.len() == 1
        };
        if is_first {
            self.shared
                .threads
                .spawn(Self { shared: self.shared.clone(), lease: None, term: None }.write_queue());
        }
        async { result.await.context("cannot write to the journal: its writer has crashed")? }
    }

    /// The queue is taken only once the journal is locked, so that it has grown for as long as it could.
    async fn write_queue(self) {
        let write = self.write().await;
        let (proposals, senders): (Vec<_>, Vec<_>) =
            std::mem::take(&mut *self.shared.queue.0.lock()).into_iter().unzip();
        match async { write?.commit_all(proposals).await }.await {
            Ok(results) => senders.into_iter().zip(results).for_each(|(done, result)| _ = done.send(result)),
            Err(error) => senders.into_iter().for_each(|done| _ = done.send(Err(anyhow!(causes(&error))))),
        }
    }
}

impl Write<'_> {
    /// Says for each proposal whether it was allowed.
    async fn commit_all(mut self, proposals: Vec<Proposal>) -> Result<Vec<Result<()>>> {
        let mut lost: Vec<i64> = Vec::new();
        if self.journal.is_shared() && proposals.iter().any(|proposal| !proposal.leases.is_empty()) {
            let tokens =
                Vec::from_iter(proposals.iter().flat_map(|proposal| &proposal.leases).map(|lease| lease.0));
            let query = "select unnest(string_to_array($1, ',')::bigint[]) except select token from leases";
            let list = Vec::from_iter(tokens.iter().map(i64::to_string)).join(",");
            lost = sql(query).bind(list).fetch_all(&mut self.db).await.reading()?;
        }
        let (term_now, mut results) = (self.journal.entered_term(), Vec::new());
        for Proposal { change, term, leases } in proposals {
            results.push(if leases.iter().any(|lease| lost.contains(&lease.0)) {
                Err(LeaseLost.into())
            } else if term.is_some_and(|term| term != term_now) {
                Err(ServerChanged.into())
            } else {
                Ok(change.apply(&mut self).await?)
            });
        }
        self.commit().await.map(|()| results)
    }
}
