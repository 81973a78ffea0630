//! Scrubs what is erased, prunes what is old, and indexes what is new.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::visits::PagesOfSites;
use crate::journal::{CursorId, Journal, JournalConfig, Needed, Pruned, Reach, Signal};
use crate::model::text::count;
use crate::model::{Monitor, Seq, StageId, StageKind, State};
use crate::publishing::Reader;
use crate::root_config::Config;

/// Each pass reads the whole journal, so erasures that come close together share one.
const GATHER_ERASURES: Duration = Duration::from_secs(1);
const LOGGED_ERASURES: usize = 10;
const WAIT_FOR_READERS: Duration = Duration::from_secs(2);
const INDEX_EVERY: Duration = Duration::from_secs(5);
const QUICKEST_ROUND: Duration = Duration::from_millis(250);
const SLOWEST_ROUND: Duration = Duration::from_secs(60);

/// Upkeep knows what is kept, and for whom. A name that the configuration no longer has holds nothing back,
/// unless it is that of a site which was never retired: its file may have gone by mistake.
#[derive(Clone, PartialEq)]
pub(super) struct Upkeep {
    event_retention: Duration,
    entry_retention: Option<Duration>,
    disclosure_retention: Duration,
    /// Each route, and each sync, comes with the names of its sources.
    routes: Vec<(StageId, Vec<String>)>,
    consumers: Vec<(StageId, Reader)>,
    sites: BTreeSet<String>,
}

impl Upkeep {
    pub fn new(config: &Config, journal: &JournalConfig, missing_sites: &[String]) -> Self {
        let routes =
            config.routes.iter().map(|(name, route)| (StageKind::Route.named(name), route.sources.clone()));
        let all_sources = || config.sources.keys().cloned().collect();
        let routes =
            routes.chain(missing_sites.iter().map(|name| (StageKind::Route.named(name), all_sources())));
        let sites = config.synced_sites().into_iter().chain(missing_sites).map(|name| (name, all_sources()));
        let syncs = config.sync.iter().map(|(name, sync)| (name, vec![sync.source.clone()])).chain(sites);
        let routes = routes.chain(syncs.map(|(name, sources)| (StageKind::Sync.named(name), sources)));
        let consumers = config.consumers().map(|(id, reader)| (id, reader.clone()));
        let event_retention = *journal.event_retention;
        let entry_retention = journal.entry_retention.as_deref().copied();
        let sites = config.sites.keys().chain(missing_sites).cloned().collect();
        Self {
            event_retention,
            entry_retention,
            disclosure_retention: *journal.disclosure_retention,
            routes: routes.collect(),
            consumers: consumers.collect(),
            sites,
        }
    }

    /// Each step is a transaction of its own that nothing else depends on, so a stop need not wait.
    pub async fn run(&self, journal: &Journal, monitor: &Monitor, stop: &CancellationToken) -> Result<()> {
        let both =
            async { tokio::try_join!(self.rounds(journal, monitor), keep_indexing(journal)).map(drop) };
        stop.run_until_cancelled(both).await.unwrap_or(Ok(()))
    }

    async fn rounds(&self, journal: &Journal, monitor: &Monitor) -> Result<()> {
        let shortest = self
            .entry_retention
            .unwrap_or(Duration::MAX)
            .min(self.event_retention)
            .min(self.disclosure_retention);
        let mut erasures = journal.watch(Signal::Erasures);
        let mut more = false;
        loop {
            erasures.mark_unchanged();
            if !more {
                journal.settle_disclosures().await?;
            }
            scrub(journal, monitor).await?;
            let (mut events_held_by, mut entries_held_by) = (BTreeSet::new(), BTreeSet::new());
            let accounts_before = ago(self.disclosure_retention).as_microsecond();
            more = self.prune_events(journal, &mut events_held_by).await?
                | self.prune_entries(journal, &mut entries_held_by).await?
                | journal.prune_disclosures(accounts_before).await?;
            monitor.running();
            if more {
                continue;
            }
            journal.prune_passed_over().await?;
            journal.prune_audit(accounts_before).await?;
            journal.prune_erased_answers().await?;
            journal.prune_id_index().await?;
            monitor.update(|activity| {
                activity.events_held_by = Some(events_held_by);
                activity.entries_held_by = Some(entries_held_by);
            });
            let pause = (shortest / 4).clamp(QUICKEST_ROUND, SLOWEST_ROUND);
            if tokio::time::timeout(pause, erasures.changed()).await.is_ok() {
                tokio::time::sleep(GATHER_ERASURES).await;
            }
        }
    }

    /// Takes one step of pruning for each source, and returns true if there may be more to prune.
    async fn prune_events(&self, journal: &Journal, held_by: &mut BTreeSet<String>) -> Result<bool> {
        let (mut more, all) = (false, journal.cursors().await?);
        for source in journal.sources().await? {
            let routes = self.routes.iter().filter(|(_, sources)| sources.contains(&source));
            let cursors = routes.map(|(route, _)| (route, all.get(CursorId::on_events(route))));
            // A sync that has never run begins with a walk, and needs no event.
            let cursors =
                cursors.filter(|(stage, cursor)| stage.kind != StageKind::Sync || !cursor.state.is_empty());
            let cursors = Vec::from_iter(cursors.map(|(stage, cursor)| (stage, cursor.seq)));
            let pruned = journal.prune_events(&source, ago(self.event_retention), least(&cursors)).await?;
            held_by.extend(holders(pruned, &cursors));
            more |= pruned == Pruned::Partly;
        }
        Ok(more)
    }

    async fn prune_entries(&self, journal: &Journal, held_by: &mut BTreeSet<String>) -> Result<bool> {
        let Some(retention) = self.entry_retention else { return Ok(false) };
        let (mut more, pages) = (false, PagesOfSites::read(journal, &self.sites, retention).await?);
        for (route, category) in journal.paged_feeds().await? {
            let mut cursors = Vec::new();
            for (id, reader) in self.consumers.iter().filter(|(_, reader)| reader.route == route) {
                cursors.push((id, reader.passed(journal, id).await?));
            }
            let needed = Needed { passed: least(&cursors), page: pages.first_needed(&route, &category) };
            let pruned = journal.prune_entries(&route, &category, ago(retention), needed).await?;
            held_by.extend((pruned == Pruned::HeldBySite).then(|| format!("site:{route}")));
            held_by.extend(holders(pruned, &cursors));
            more |= pruned == Pruned::Partly;
        }
        Ok(more)
    }
}

/// It has a pace of its own, since a search reads all that is not indexed yet.
async fn keep_indexing(journal: &Journal) -> Result<()> {
    loop {
        while journal.index_ids().await? {}
        tokio::time::sleep(INDEX_EVERY).await;
    }
}

async fn scrub(journal: &Journal, monitor: &Monitor) -> Result<()> {
    let Some(scrubbed) = journal.scrub().await? else { return Ok(()) };
    // The ids stay out of the log, which no erasure can reach.
    let describe = |(event, reach): &(Seq, Reach)| {
        format!("the erasure at event {} touched {}", event.0, reach.describe())
    };
    scrubbed.reaches.iter().take(LOGGED_ERASURES).for_each(|erasure| tracing::info!("{}", describe(erasure)));
    let warn = |erasure: &(Seq, Reach)| Some(format!("{}: {}", describe(erasure), erasure.1.warning()?));
    let warnings: Vec<String> = scrubbed.reaches.iter().filter_map(warn).collect();
    if !warnings.is_empty() {
        let more = warnings
            .len()
            .checked_sub(LOGGED_ERASURES)
            .filter(|more| *more > 0)
            .map(|more| format!("and {more} more"));
        monitor.warn(&Vec::from_iter(warnings.into_iter().take(LOGGED_ERASURES).chain(more)).join("; "));
    }
    while !journal.finish_scrub(&scrubbed).await? {
        let why = "erased data is still in the journal's write-ahead log, because something is reading it";
        monitor.set(State::Retrying, Some(why.into()));
        tokio::time::sleep(WAIT_FOR_READERS).await;
    }
    tracing::info!("scrubbed {} from the journal", count(scrubbed.reaches.len(), "erased id", "erased ids"));
    Ok(())
}

fn ago(retention: Duration) -> Timestamp {
    Timestamp::now().checked_sub(retention).unwrap_or(Timestamp::MIN)
}

fn least(cursors: &[(&StageId, Seq)]) -> Seq {
    cursors.iter().map(|(_, seq)| *seq).min().unwrap_or(Seq(i64::MAX))
}

/// Names the stages whose cursors keep something old from being pruned.
fn holders(pruned: Pruned, cursors: &[(&StageId, Seq)]) -> Vec<String> {
    let Pruned::HeldAt(needed) = pruned else { return Vec::new() };
    cursors.iter().filter(|(_, seq)| *seq < needed).map(|(id, _)| id.in_full()).collect()
}
