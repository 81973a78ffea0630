//! Keeps the journal and the log in the backup's folder in step, in both directions.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::log::{self, Kind, Log};
use super::{Folder, blocking};
use crate::journal::{Action, Decision, Epoch, Fact, Journal, Position};
use crate::model::Disclosure;
use crate::model::limits::BATCH_BYTES;
use crate::sources::tombstones;

/// In a cluster, one node may have written its disclosures while another had earlier ones in memory.
const NODES_LAG_MICROS: i64 = 10_000_000;
/// The audit names this in place of a client.
const RESTORE: &str = "(restore)";

#[derive(Default, serde::Serialize)]
pub(crate) struct CaughtUp {
    /// Each command's decisions were made again this many times.
    pub applied: BTreeMap<String, usize>,
    /// This many records of the log are damaged, and could not be applied.
    pub damaged: usize,
}

/// These decisions are in the log, by their ids.
pub(super) struct Logged {
    pub decisions: BTreeMap<i64, Decision>,
    pub position: Option<Position>,
    damaged: usize,
}

impl Logged {
    /// Keeps only what the journal has never had. The sealed decisions in `more` count as a part of the log.
    pub async fn read(journal: &Journal, folder: &Folder, more: Vec<Vec<u8>>) -> Result<Self> {
        let (own, log) = (journal.clone(), folder.log_of(&journal.key().journal_id()));
        let after =
            Timestamp::from_microsecond(journal.fact(Fact::LoggedThrough).await?.unwrap_or_default())?;
        let mut logged = blocking(move || {
            let mut logged =
                Self { decisions: BTreeMap::new(), position: log::read_position(&log), damaged: 0 };
            let open = |record| own.key().open(record).and_then(|json| serde_json::from_slice(&json).ok());
            logged.decisions.extend(more.into_iter().filter_map(open));
            log::read(&log, Kind::Decisions, after, |record| {
                let decision = open(record);
                logged.damaged += usize::from(decision.is_none());
                logged.decisions.extend::<Option<(i64, Decision)>>(decision);
                Ok(())
            })?;
            Ok(logged)
        })
        .await?;
        journal.retain_unknown(&mut logged.decisions).await?;
        Ok(logged)
    }
}

/// Takes back what the log has and the journal lacks, and begins an epoch if none has begun for that.
///
/// `in_use` says whether a route is running. It is `None` while nothing is published, as at a start. For `more`, see
/// [`Logged::read`].
pub(crate) async fn catch_up(
    journal: &Journal,
    folder: &Folder,
    in_use: Option<&(dyn Fn(&str) -> bool + Sync)>,
    more: Vec<Vec<u8>>,
) -> Result<CaughtUp> {
    let Logged { decisions, position, damaged } = Logged::read(journal, folder, more).await?;
    let now = journal.position().await?;
    let is_in_hand = journal.epochs().await?.iter().any(|epoch| epoch.disclosed_through.is_some());
    let beyond = position.filter(|position| position.is_beyond(&now));
    if beyond.is_some() || !decisions.is_empty() && !is_in_hand {
        let (mut write, reached) = (journal.write().await?, beyond.unwrap_or(now).events);
        write.note_put_back("the backup's folder has seen it further on", reached, in_use.is_none()).await?;
        write.commit().await?;
    }
    let mut caught_up = CaughtUp { damaged, ..CaughtUp::default() };
    let mut decisions = decisions.into_iter().peekable();
    while let Some((id, decision)) = decisions.next() {
        // A retirement begins by revoking the site's tokens.
        let is_part = matches!((&decision, decisions.peek()),
            (Decision::Revoke { client, .. }, Some((_, Decision::Retire { site }))) if client == site);
        let action = apply(journal, id, decision, in_use).await?;
        if !is_part {
            *caught_up.applied.entry(action.action.clone()).or_default() += 1;
            let detail =
                format!("applied again, after a restore; first at {:.0}", Timestamp::from_microsecond(id)?);
            journal.commit(action.by(RESTORE).with(detail)).await?;
        }
    }
    for epoch in journal.epochs().await?.into_iter().filter(|epoch| epoch.disclosed_through.is_some()) {
        caught_up.damaged +=
            take_disclosures(journal, folder.log_of(&journal.key().journal_id()), &epoch).await?;
        if damaged > 0 {
            journal.note_damaged_log().await?;
        }
        journal.settle_epoch(epoch.number, false).await?;
    }
    Ok(caught_up)
}

async fn apply(
    journal: &Journal,
    id: i64,
    decision: Decision,
    in_use: Option<&(dyn Fn(&str) -> bool + Sync)>,
) -> Result<Action> {
    let write = async || journal.write().await.map(|write| write.replaying(id));
    Ok(match decision {
        Decision::Erase { tombstones, routes } => {
            let action = tombstones
                .first()
                .map(|own| Action::new("erase", format!("source:{}", own.source)).about(&own.uuid));
            let mut write = write().await?;
            tombstones::record_again(&mut write, tombstones, routes).await?;
            write.commit().await.map(|()| action.unwrap_or_default())?
        }
        Decision::Mark { marking, is_set } => {
            let action = Action::of_mark(&marking, is_set);
            journal.mark_again(marking, is_set, id).await.map(|()| action)?
        }
        Decision::Revoke { client, tokens } => {
            let mut write = write().await?;
            write.revoke_tokens(&client, tokens).await?;
            write.commit().await.map(|()| Action::new("site rotate", client))?
        }
        // The name has been given to another site since.
        Decision::Retire { site } if in_use.is_some_and(|in_use| in_use(&site)) => {
            let mut write = write().await?;
            write.note_decision(&Decision::Retire { site: site.clone() }).await?;
            write.commit().await.map(|()| Action::new("site retire", site))?
        }
        Decision::Retire { site } => {
            journal.forget_route(&site, Some(id)).await.map(|()| Action::new("site retire", site))?
        }
    })
}

/// Returns the number of records that are damaged.
async fn take_disclosures(journal: &Journal, log: PathBuf, epoch: &Epoch) -> Result<usize> {
    let is_cluster = journal.fact::<bool>(Fact::WasShared).await?.is_some();
    let after = epoch.disclosed_through.unwrap_or_default() - if is_cluster { NODES_LAG_MICROS } else { 0 };
    let (lost, own) = (after + 1..epoch.began_at.as_microsecond(), journal.clone());
    let (send, mut batches) = tokio::sync::mpsc::channel(1);
    let read = blocking(move || {
        let (mut batch, mut bytes, mut damaged) = (Vec::new(), 0, 0);
        log::read(&log, Kind::Disclosures, Timestamp::from_microsecond(lost.start)?, |record| {
            bytes += record.len();
            let all =
                own.key().open(record).and_then(|plain| postcard::from_bytes::<Vec<Disclosure>>(&plain).ok());
            damaged += usize::from(all.is_none());
            batch.extend(all.into_iter().flatten().filter(|disclosure| lost.contains(&disclosure.at)));
            if bytes >= BATCH_BYTES {
                bytes = 0;
                send.blocking_send(std::mem::take(&mut batch))?;
            }
            Ok(())
        })?;
        Ok(send.blocking_send(batch).map(|()| damaged)?)
    });
    let write = async move {
        while let Some(batch) = batches.recv().await {
            let mut write = journal.write().await?;
            write.add_disclosures(&batch).await?;
            write.commit().await?;
        }
        Ok(())
    };
    let (damaged, ()) = tokio::try_join!(read, write)?;
    if damaged > 0 {
        journal.save_fact(Fact::LostDisclosures, Some(&true)).await?;
    }
    Ok(damaged)
}

/// Writes the decisions that the log lacks, and then the journal's position. [`catch_up`] must have come first.
pub(crate) async fn write_decisions(
    journal: &Journal,
    folder: &Folder,
    log: &Arc<Mutex<Log>>,
    position: Option<Position>,
) -> Result<()> {
    let path = folder.log_of(&journal.key().journal_id());
    loop {
        let (ids, sealed): (Vec<i64>, Vec<_>) = journal.unlogged_decisions().await?.into_iter().unzip();
        let (log, path) = (log.clone(), path.clone());
        let Some(last) = ids.last() else { break };
        blocking(move || log.lock().append(&path, &sealed)).await?;
        journal.note_logged(*last).await?;
    }
    match position {
        Some(position) => blocking(move || log::write_position(&path, &position)).await,
        None => Ok(()),
    }
}
