//! Keeps this node in its cluster, with its share of the leases.

mod report;
mod share;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(super) use report::{Report, describe_nodes};

use super::Handle;
use crate::journal::{LEASE_DURATION, Lease, Membership, Signal};
use crate::model::text::causes;
use crate::model::{StageId, StageKind};
use crate::root_config::Config;

const HEARTBEAT: Duration = Duration::from_secs(1);

/// A share says what this node is to run.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Share {
    pub leases: BTreeMap<String, Lease>,
    pub paused: BTreeSet<StageId>,
}

/// Each stage has a lease of its own, but for sinks that must stay together on one node.
pub(super) fn lease_name(config: &Config, id: &StageId) -> String {
    let sink = config.sinks.get(&id.name).filter(|_| id.kind == StageKind::Sink);
    sink.and_then(|sink| sink.destination.connector().shared_lease()).unwrap_or_else(|| id.in_full())
}

struct Member {
    handle: Handle,
    membership: Membership,
    name: String,
    share: watch::Sender<Share>,
    /// This is true if the other nodes should look at the cluster's state at once.
    has_news: bool,
}

/// `stop` must be cancelled only after the stages have stopped.
pub(super) async fn run(handle: Handle, name: String, share: watch::Sender<Share>, stop: CancellationToken) {
    let journal = handle.journal.clone();
    let mut member = Member { membership: Membership::new(&journal), handle, name, share, has_news: true };
    tokio::select! {
        () = journal.listen() => {}
        () = member.keep_beating() => {}
        () = stop.cancelled() => {}
    }
    if let Err(error) = member.membership.leave().await {
        tracing::warn!("this node could not say that it leaves: {}", causes(&error));
    }
}

impl Member {
    async fn keep_beating(&mut self) {
        let mut changes = self.handle.journal.watch(Signal::Cluster);
        let mut snapshots = self.handle.snapshot.clone();
        let (mut renewed, mut last_error) = (Instant::now(), None);
        loop {
            changes.mark_unchanged();
            let begun = Instant::now();
            let error = self.beat().await.err().map(|error| causes(&error));
            match &error {
                Some(error) if last_error.as_ref() != Some(error) => {
                    tracing::warn!("this node cannot renew its leases: {error}")
                }
                None if last_error.is_some() => tracing::info!("this node renews its leases again"),
                _ => {}
            }
            last_error = error;
            let pause = if last_error.is_some() {
                HEARTBEAT / 4
            } else {
                renewed = begun;
                if self.has_news { Duration::ZERO } else { HEARTBEAT }
            };
            // Once the leases have run out, the journal refuses writes, but a sink need not go on sending.
            if renewed.elapsed() > LEASE_DURATION {
                self.share.send_if_modified(|share| !std::mem::take(&mut share.leases).is_empty());
            }
            tokio::select! {
                () = tokio::time::sleep(pause) => {}
                _ = changes.changed() => {}
                Ok(()) = snapshots.changed() => self.has_news = true,
            }
        }
    }

    async fn beat(&mut self) -> Result<()> {
        let (snapshot, journal) = (self.handle.snapshot(), &self.handle.journal);
        let report = serde_json::to_string(&Report::of(&snapshot))?;
        let nodes = self.membership.heartbeat(&self.name, &report, self.has_news).await?;
        let this_node = nodes.iter().position(|node| node.instance == journal.instance());
        let mut held = this_node.map(|index| nodes[index].leases.clone()).unwrap_or_default();
        let reports: Vec<Report> = nodes.iter().map(Report::read).collect();
        let wanted = share::assign_leases(&nodes, &reports);
        let belongs_here = |name: &str| this_node.is_some() && wanted.get(name).copied() == this_node;

        let is_free = |name: &&str| nodes.iter().all(|node| !node.leases.contains_key(*name));
        let take = Vec::from_iter(wanted.keys().copied().filter(|name| belongs_here(name)).filter(is_free));
        // A lease goes back only once its stage has stopped, and has saved where it stands.
        let surplus = held.extract_if(.., |name, _| !belongs_here(name)).map(|(_, lease)| lease);
        let give: Vec<Lease> = surplus.filter(|lease| !snapshot.leases.contains(lease)).collect();
        self.has_news = !take.is_empty() || !give.is_empty();
        if self.has_news {
            self.membership.exchange_leases(&take, &give).await?;
        }
        let now = Share { leases: held, paused: self.membership.paused().await? };
        self.share.send_if_modified(|share| std::mem::replace(share, now) != *share);
        Ok(())
    }
}
