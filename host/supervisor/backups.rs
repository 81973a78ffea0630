//! Keeps the backup's folder up to date while the router runs, and says how that is going.
//!
//! Nothing here may hold up a stage or a request for long: the folder's disk may be full, gone or hanging.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{Handle, Snapshot};
use crate::backup::{self, BackupConfig, Files, Folder, Log, Made, blocking};
use crate::journal::{Fact, Journal, JournalConfig, Position, Signal};
use crate::model::status::BackupStatus;
use crate::model::text::{causes, roughly};
use crate::model::{State, Time};

/// The position is written at most this often. With no events, the folder is looked at after the longer time.
const TICK: Duration = Duration::from_secs(1);
const IDLE_TICK: Duration = Duration::from_secs(3);
/// A command waits this long for its decision to be in the log, and a start or a stop for the folder.
const WAIT_FOR_FOLDER: Duration = Duration::from_secs(3);
const HANGS_AFTER: Duration = Duration::from_secs(15);
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// Disclosures that come within this time share a write to the log.
const GATHER: Duration = Duration::from_millis(20);

pub(crate) struct Backups {
    /// The journal's settings are those of the start.
    journal: JournalConfig,
    seen: Mutex<Seen>,
    /// Only one round is under way at a time.
    written: tokio::sync::Mutex<Written>,
    decisions: Arc<Mutex<Log>>,
    disclosures: Arc<Mutex<Log>>,
    /// Some disclosures have not reached the log, so a backup is to be made as soon as one can be.
    has_gap: AtomicBool,
}

#[derive(Clone, Default)]
struct Seen {
    /// This folder was this journal's at the last look, and had so many backups, of which the newest is from this time.
    folder: Option<(Folder, usize, Option<Timestamp>)>,
    round_began: Option<Instant>,
    of_round: Option<String>,
    of_disclosures: Option<String>,
    of_backup: Option<(Instant, String)>,
    is_backing_up: bool,
}

#[derive(Default)]
struct Written {
    /// The journal has all that the log in this folder has.
    compared_with: Option<Folder>,
    in_lock_file: Option<Position>,
    in_log: Option<Position>,
    /// The files were last looked at for this configuration and these plugins.
    audited: Option<Arc<Snapshot>>,
    archived: Option<Arc<Snapshot>>,
}

fn has_same_files(before: Option<&Arc<Snapshot>>, now: &Snapshot) -> bool {
    before.is_some_and(|before| {
        Arc::ptr_eq(&before.config, &now.config) && before.plugin_files == now.plugin_files
    })
}

impl Backups {
    pub(super) fn new(journal: &JournalConfig) -> Self {
        Self {
            journal: journal.clone(),
            seen: Mutex::default(),
            written: Default::default(),
            decisions: Arc::new(Log::of_decisions().into()),
            disclosures: Arc::new(Log::of_disclosures().into()),
            has_gap: false.into(),
        }
    }

    /// Takes back, before anything is served, what a journal that was put back by hand has lost. If the folder does not
    /// answer, that is done once it does.
    pub(super) async fn catch_up_at_start(journal: &Journal, config: Option<&BackupConfig>) {
        let Some(config) = config else { return };
        journal.copy_disclosures(true);
        if let Ok(Ok((folder, _))) =
            timeout(WAIT_FOR_FOLDER, backup::open_folder(journal, config, false)).await
        {
            let _ = backup::catch_up(journal, &folder, None, Vec::new()).await;
        }
    }

    pub fn status(&self, config: &BackupConfig) -> BackupStatus {
        let seen = self.seen.lock().clone();
        let (kept, last) = seen.folder.map_or((0, None), |(_, kept, last)| (kept, last));
        let age = last.map(|last| Timestamp::now().duration_since(last).as_secs_f64().max(0.0));
        let hangs = seen.round_began.filter(|began| began.elapsed() > HANGS_AFTER);
        let hangs = hangs.map(|_| format!("{} does not answer", config.dir.display()));
        let late = age.filter(|age| *age > 2.0 * config.every.as_secs_f64() + RETRY_AFTER.as_secs_f64());
        let late = late.map(|age| format!("the newest backup is {} old", roughly(age)));
        let error = hangs
            .or(seen.of_round)
            .or(seen.of_backup.map(|(_, error)| error))
            .or(seen.of_disclosures)
            .or(late);
        let state = match (&error, last) {
            (Some(_), _) => State::Retrying,
            (None, Some(_)) => State::Running,
            (None, None) => State::Starting,
        };
        let dir = config.dir.display().to_string();
        BackupStatus {
            state,
            error,
            dir,
            last: last.map(Time::from),
            age_seconds: age,
            kept,
            under_way: seen.is_backing_up,
        }
    }
}

impl Handle {
    /// It never returns.
    pub(super) async fn keep_backing_up(&self) {
        tokio::join!(self.keep_logging(), self.keep_copying_disclosures(), self.keep_making_backups());
    }

    /// Returns once the backup's folder has every decision and file so far, or has had a fair time for that.
    pub async fn wait_for_backup_log(&self) {
        let own = self.clone();
        let _ = timeout(WAIT_FOR_FOLDER, tokio::spawn(async move { own.log_round().await })).await;
    }

    /// Writes what is left when the router stops.
    pub async fn end_backup_log(&self) {
        let _ = timeout(WAIT_FOR_FOLDER, async {
            self.copy_disclosures().await;
            self.log_round().await;
            let (id, folder) = (self.journal.key().journal_id(), self.backups.seen.lock().folder.clone());
            blocking(move || folder.map_or(Ok(()), |(folder, ..)| backup::release(&id, &folder))).await
        })
        .await;
    }

    async fn keep_logging(&self) {
        let [mut decisions, mut events] =
            [Signal::Decisions, Signal::Events].map(|own| self.journal.watch(own));
        let mut snapshots = self.snapshot.clone();
        loop {
            [&mut decisions, &mut events].into_iter().for_each(|signal| signal.mark_unchanged());
            snapshots.mark_unchanged();
            self.log_round().await;
            tokio::select! {
                _ = decisions.changed() => {}
                Ok(()) = snapshots.changed() => sleep(GATHER).await,
                _ = async { sleep(TICK).await; events.changed().await } => {}
                () = sleep(IDLE_TICK) => {}
            }
        }
    }

    async fn log_round(&self) {
        let (mut written, seen) = (self.backups.written.lock().await, &self.backups.seen);
        seen.lock().round_began = Some(Instant::now());
        let snapshot = self.snapshot();
        // The stages report a journal that is down.
        if !has_same_files(written.audited.as_ref(), &snapshot)
            && snapshot.config_error.is_none()
            && self.audit_files(&snapshot.config).await.is_ok()
        {
            written.audited = Some(snapshot.clone());
        }
        let error = self.log_to_folder(&mut written, &snapshot).await.err().map(|error| causes(&error));
        let mut seen = seen.lock();
        if let Some(error) = &error {
            (written.compared_with, written.in_log, written.archived) = (None, None, None);
            if snapshot.config.backup.is_some() && seen.of_round.as_ref() != Some(error) {
                tracing::warn!("the backup's folder cannot be kept up to date: {error}");
            }
        }
        (seen.of_round, seen.round_began) = (error, None);
    }

    async fn log_to_folder(&self, written: &mut Written, snapshot: &Arc<Snapshot>) -> Result<()> {
        let (journal, position) = (&self.journal, self.journal.position().await?);
        if written.in_lock_file.as_ref() != Some(&position) && journal.leave_position(&position).is_ok() {
            written.in_lock_file = Some(position);
        }
        journal.copy_disclosures(snapshot.config.backup.is_some());
        let unsettled =
            Vec::from_iter(journal.epochs().await?.into_iter().filter(|own| own.disclosed_through.is_some()));
        let Some(config) = &snapshot.config.backup else {
            (written.compared_with, self.backups.seen.lock().folder) = (None, None);
            for epoch in unsettled {
                journal.settle_epoch(epoch.number, true).await?;
            }
            return forget_decisions(journal).await;
        };
        let (folder, backups) = backup::open_folder(journal, config, false).await.inspect_err(|_| {
            self.backups.seen.lock().folder.take_if(|(folder, ..)| folder.0 != *config.dir);
        })?;
        let log = folder.log_of(&journal.key().journal_id());
        let found = blocking(move || Ok(backup::read_position(&log))).await?;
        let is_other_disk = !journal.is_shared() && written.in_log.is_some() && found != written.in_log;
        if written.compared_with.as_ref() != Some(&folder) || is_other_disk || !unsettled.is_empty() {
            (written.in_log, written.archived) = (None, None);
            let in_use = |route: &str| snapshot.config.routes.contains_key(route);
            if !backup::catch_up(journal, &folder, Some(&in_use), Vec::new()).await?.applied.is_empty() {
                self.visits.load(journal).await?;
            }
            // The folder may have missed what happened while another disk was there, or the configuration had no [backup].
            let logged = journal.fact(Fact::LoggedThrough).await?.unwrap_or_default();
            let has_missed = is_other_disk || found.is_none_or(|found| !found.has_decision(logged));
            self.backups.has_gap.fetch_or(has_missed && !backups.is_empty(), Ordering::Relaxed);
            written.compared_with = Some(folder.clone());
        }
        let position = Some(journal.position().await?).filter(|now| written.in_log.as_ref() != Some(now));
        backup::write_decisions(journal, &folder, &self.backups.decisions, position.clone()).await?;
        written.in_log = position.or(written.in_log.take());
        if !has_same_files(written.archived.as_ref(), snapshot) {
            let (main, id, folder) = (self.file.clone(), journal.key().journal_id(), folder.clone());
            let archive = move || {
                let files = Files::of_config(&main)?;
                if files.are_valid { folder.write_files(&id, &files).map(|()| true) } else { Ok(false) }
            };
            // Files that are broken get a new snapshot when they are mended, though the configuration may be the same.
            let is_archived = snapshot.config_error.is_none() && blocking(archive).await?;
            written.archived = is_archived.then(|| snapshot.clone());
        }
        let newest = backups.iter().find_map(|kept| Some(kept.manifest.as_ref()?.made_at));
        self.backups.seen.lock().folder = Some((folder, backups.len(), newest));
        Ok(())
    }

    async fn keep_copying_disclosures(&self) {
        loop {
            self.journal.wait_for_disclosures_to_copy().await;
            if matches!(*self.backups.seen.lock(), Seen { folder: None, of_round: None, .. }) {
                self.log_round().await;
            }
            self.copy_disclosures().await;
            sleep(GATHER).await;
        }
    }

    async fn copy_disclosures(&self) {
        let (all, are_all) = self.journal.disclosures_to_copy();
        let Some(config) = self.snapshot().config.backup.clone().filter(|_| !all.is_empty()) else { return };
        // The folder may be an empty mount point, or another journal's.
        if self.backups.seen.lock().of_round.is_some() {
            return self.backups.has_gap.store(true, Ordering::Relaxed);
        }
        let (journal, log) = (self.journal.clone(), self.backups.disclosures.clone());
        let copied = blocking(move || {
            let record = journal.key().seal(postcard::to_stdvec(&all)?)?;
            log.lock()
                .append(&Folder(config.dir.to_path_buf()).log_of(&journal.key().journal_id()), &[record])
        });
        let error = copied.await.err().map(|error| causes(&error));
        self.backups.has_gap.fetch_or(error.is_some() || !are_all, Ordering::Relaxed);
        self.backups.seen.lock().of_disclosures = error;
    }

    async fn keep_making_backups(&self) {
        loop {
            sleep(TICK / 4).await;
            let (snapshot, seen) = (self.snapshot(), self.backups.seen.lock().clone());
            let (Some(config), Some((folder, _, last)), None) =
                (&snapshot.config.backup, &seen.folder, &seen.of_round)
            else {
                continue;
            };
            let age = last.and_then(|last| Duration::try_from(Timestamp::now().duration_since(last)).ok());
            let is_resting =
                seen.of_backup.is_some_and(|(at, _)| at.elapsed() < RETRY_AFTER.min(*config.every));
            let is_due =
                age.is_none_or(|age| age >= *config.every) || self.backups.has_gap.load(Ordering::Relaxed);
            if is_due && !is_resting && !seen.is_backing_up && folder.0 == *config.dir {
                let _ = self.back_up().await;
            }
        }
    }

    /// Makes a backup now. It is not cut off if the caller goes away.
    pub async fn back_up(&self) -> Result<Made> {
        let own = self.clone();
        let work = async move {
            let Self { backups, journal, file, .. } = &own;
            let config = own.snapshot().config.backup.clone().context("the configuration has no [backup]")?;
            backups.seen.lock().is_backing_up = true;
            let had_gap = backups.has_gap.swap(false, Ordering::Relaxed);
            // An admin may begin in an empty folder. If that fails, so does the backup.
            let _ = backup::open_folder(journal, &config, true).await;
            // The journal must not be backed up before it has taken back what it may have lost.
            own.log_round().await;
            let made = backup::make(journal, file, (&config, &backups.journal), true).await;
            backups.has_gap.fetch_or(had_gap && made.is_err(), Ordering::Relaxed);
            own.log_round().await;
            let mut seen = backups.seen.lock();
            seen.is_backing_up = false;
            seen.of_backup = made
                .as_ref()
                .err()
                .map(|error| (Instant::now(), format!("the last backup failed: {}", causes(error))));
            match (&made, &seen.of_backup) {
                (Ok(made), _) => tracing::info!("backed up to {}", made.path.display()),
                (_, error) => error.iter().for_each(|(_, error)| tracing::warn!("{error}")),
            }
            seen.of_disclosures.take_if(|_| made.is_ok());
            made
        };
        tokio::spawn(work).await?
    }
}

/// With no backup's folder, decisions need not be kept.
async fn forget_decisions(journal: &Journal) -> Result<()> {
    while let Some((last, _)) = journal.unlogged_decisions().await?.pop() {
        journal.note_logged(last).await?;
    }
    Ok(())
}
