//! Brings back the newest good backup, with all that the log has of the time since.
//!
//! The journal is made ready under another name, so a restore that is cut off leaves nothing half done.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use serde::Serialize;

use super::catch_up::{CaughtUp, Logged, catch_up};
use super::folder::{FILES, JOURNAL, MANIFEST, VERSIONS, write_private};
use super::{Folder, Kept, blocking, files, log, markers, owner};
use crate::config::Database;
use crate::journal::{Action, Decision, Journal, NewEpoch, copy_all, unlogged_in};
use crate::model::Seq;
use crate::model::text::causes;
use crate::root_config::{Config, Reading, backup_of, journal_of};
use crate::sources::Source;

/// SQLite and the lock keep these files beside a journal.
const BESIDE: [&str; 4] = ["", "-wal", "-shm", ".lock"];

#[derive(Serialize)]
pub(crate) struct Restored {
    pub backup: PathBuf,
    /// Each of these newer backups is damaged, as its sentence says.
    pub skipped: Vec<String>,
    /// These files were missing, and are back.
    pub files: Vec<PathBuf>,
    /// The journal that was there has this name now.
    pub replaced: Option<PathBuf>,
    pub epoch: Seq,
    /// The events after this time are lost.
    pub lost_from: Timestamp,
    /// The last one is known to have come at this time. With none, no event is known to be lost.
    pub lost_until: Option<Timestamp>,
    /// The log was not there, so erasures, marks and disclosures since the backup are lost too.
    pub lacks_log: bool,
    /// Another feedweir is running with the backup's folder, which this journal therefore may not use.
    pub is_trial: bool,
    #[serde(flatten)]
    pub caught_up: CaughtUp,
    /// Each source has a sentence on what sends its lost events again.
    pub sources: BTreeMap<String, String>,
    pub marker_sql: Vec<String>,
}

/// Finds the newest backup that is whole. `dir` may also be one backup's own folder.
fn choose(dir: &Path) -> Result<(Folder, Kept, Vec<String>)> {
    let dir = dir.canonicalize().with_context(|| format!("cannot open the folder {}", dir.display()))?;
    let is_one = [MANIFEST, JOURNAL, VERSIONS].iter().any(|name| dir.join(name).exists());
    let (folder, backups) = match is_one {
        true => (Folder(dir.with_file_name("")), vec![Kept::at(dir.clone(), 0)]),
        false => (Folder(dir.clone()), Folder(dir.clone()).backups()?),
    };
    let mut skipped = Vec::new();
    for kept in backups {
        match kept.verify() {
            Ok(_) => return Ok((folder, kept, skipped)),
            Err(error) => skipped.push(format!("{}: {}", kept.path.display(), causes(&error))),
        }
    }
    match skipped.is_empty() {
        true => bail!("{} has no backup: give the folder that `dir` in [backup] names", dir.display()),
        false if is_one => bail!(
            "that backup is damaged: {}. Name the folder above it for the newest that is whole",
            skipped.concat()
        ),
        false => bail!("no backup is whole. {}", skipped.join("; ")),
    }
}

fn with_suffix(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The journal is made ready in this file, which goes when this is dropped.
struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        BESIDE.iter().for_each(|suffix| _ = std::fs::remove_file(with_suffix(&self.0, suffix)));
    }
}

impl Scratch {
    fn new(beside: &Path, backup: &Path) -> Result<Self> {
        let path = with_suffix(beside, ".restoring");
        drop(Self(path.clone()));
        let folder = path.with_file_name("");
        std::fs::create_dir_all(&folder)
            .with_context(|| format!("cannot make the folder {}", folder.display()))?;
        write_private(&path, |file| {
            Ok(std::io::copy(&mut File::open(backup.join(JOURNAL))?, file).map(drop)?)
        })?;
        Ok(Self(path))
    }
}

fn keep_router_out(database: &Database) -> Result<Option<File>> {
    let file = database.file().filter(|file| file.with_file_name("").is_dir());
    file.map(|file| Journal::keep_out(file).with_context(|| format!("cannot replace the journal {database}")))
        .transpose()
}

pub(crate) async fn restore(main: &Path, dir: &Path) -> Result<Restored> {
    let (main, dir) = (std::path::absolute(main)?, dir.to_owned());
    // A router that runs must not be given files either.
    let early_lock = if main.exists() { keep_router_out(&journal_of(&main)?.database)? } else { None };
    let (folder, backup, skipped) = blocking(move || choose(&dir)).await?;
    let manifest = backup.manifest.as_ref().context("the backup has gone")?;
    let archive = [folder.log_of(&manifest.journal).join(FILES), backup.path.join(FILES)]
        .into_iter()
        .find(|file| files::read_index(file).is_ok());
    let archive = archive.context("the backup's files cannot be read")?;
    let mut written = files::unpack(&archive, &main)?;
    let config = journal_of(&main)
        .map_err(|problems| anyhow!("the files are back, but not the journal: {problems}"))?;
    let target = config.database.file().map(|file| file.canonicalize().unwrap_or_else(|_| file.clone()));
    let scratch = Scratch::new(target.as_ref().unwrap_or(&main), &backup.path)?;
    let _lock = if early_lock.is_some() { early_lock } else { keep_router_out(&config.database)? };

    // What is restored from may be a copy of the router's own folder, whose log then goes further.
    let own = backup_of(&main).ok().flatten().map(|own| Folder(own.dir.to_path_buf()));
    let folders = Vec::from_iter([folder.clone()].into_iter().chain(own));
    let position_in = |folder: &Folder| log::read_position(&folder.log_of(&manifest.journal));
    let is_as_far = |own: &&Folder| {
        position_in(own).is_some_and(|at| position_in(&folder).is_none_or(|given| !given.is_beyond(&at)))
    };
    let folder = folders.iter().rfind(is_as_far).unwrap_or(&folder).clone();
    let unlogged = if target.as_ref().is_some_and(|file| file.exists()) {
        unlogged_in(&config.database).await
    } else {
        Vec::new()
    };

    let journal = Journal::open(&Database::Sqlite(scratch.0.clone())).await?;
    let is_trial = owner::succeed(&journal, &folders).await?;
    let (Logged { decisions, position, .. }, had) =
        (Logged::read(&journal, &folder, unlogged.clone()).await?, journal.position().await?);
    let index = files::read_index(&archive)?;
    for (id, decision) in &decisions {
        if let Decision::Retire { site } = decision
            && *id > index.made_at.as_microsecond()
            && let Some(file) =
                index.sites.get(site).map(|name| files::path_of(&index, name, &main)).transpose()?
            && written.contains(&file)
        {
            std::fs::remove_file(&file)?;
            written.retain(|own| *own != file);
        }
    }
    let cause = format!("it was restored from the backup of {:.0}", manifest.made_at);
    let reached = position.as_ref().map_or(Seq(0), |position| position.events);
    let epoch = journal.begin_epoch(NewEpoch { cause: &cause, reached, is_at_once: true }).await?;
    // An admin's shell seldom holds the secrets of the sources, and as much is read as can be.
    let whole = Reading::of(&main).config;
    let has_atom_clients = |route: &str| {
        let syncs = |whole: &Config| whole.synced_sites().iter().any(|site| *site == route);
        whole.as_ref().is_none_or(|whole| whole.routes.contains_key(route) && !syncs(whole))
    };
    let marker_sql = markers::statements(&journal, has_atom_clients).await?;
    let lacks_log = !folder.log_of(&manifest.journal).exists();
    if lacks_log {
        journal.settle_epoch(epoch, true).await?;
    }
    let caught_up = catch_up(&journal, &folder, None, unlogged).await?;
    journal
        .commit(Action::new("restore", backup.path.display().to_string()).by(Action::COMMAND_LINE))
        .await?;
    journal.close().await?;

    let replaced = match &target {
        Some(file) => put_in_place(&scratch, file, &backup.path)?,
        None => copy_all(&Database::Sqlite(scratch.0.clone()), &config.database, &|_, _| {}).await.map(|_| None).context(
            "a restore needs an empty database. If PostgreSQL's own restore has brought the journal back, just start feedweir",
        )?,
    };
    files::unpack(&backup.path.join(VERSIONS), &config.versions_dir().join("any"))?;
    let sources =
        whole.iter().flat_map(|whole| &whole.sources).map(|(name, own)| (name.clone(), advice(name, own)));
    Ok(Restored {
        lost_from: manifest.made_at,
        lost_until: position
            .filter(|position| position.events > had.events)
            .and_then(|own| own.last_event_at),
        sources: sources.collect(),
        backup: backup.path,
        files: written,
        skipped,
        replaced,
        epoch,
        lacks_log,
        is_trial,
        caught_up,
        marker_sql,
    })
}

/// Returns the new name of the journal that was there.
fn put_in_place(scratch: &Scratch, file: &Path, backup: &Path) -> Result<Option<PathBuf>> {
    let aside =
        with_suffix(file, &format!(".replaced-{}", Timestamp::now().strftime("%Y-%m-%dT%H%M%S%.3fZ")));
    let was_there = file.exists();
    // A log that is left behind would be taken for the new journal's.
    for suffix in ["-shm", "-wal", ""].into_iter().filter(|suffix| with_suffix(file, suffix).exists()) {
        std::fs::rename(with_suffix(file, suffix), with_suffix(&aside, suffix))?;
    }
    std::fs::rename(&scratch.0, file)?;
    File::open(file.with_file_name(""))?.sync_all()?;
    // The router has made the backup, and must be able to use the journal if root has restored it.
    let owner = backup.metadata()?;
    for suffix in ["", ".lock"].into_iter().filter(|_| rustix::process::geteuid().is_root()) {
        let _ = chown(with_suffix(file, suffix), Some(owner.uid()), Some(owner.gid()));
    }
    Ok(was_there.then_some(aside))
}

fn advice(name: &str, source: &Source) -> String {
    match source {
        Source::Atom(_) | Source::EventRecords(_) => "it reads them again by itself".into(),
        Source::Sql(_) if source.with_rules().is_some() => {
            format!("`feedweir backfill {name}` sends every record as it is now, but no deletion")
        }
        Source::Sql(_) => "its application must write them to the outbox again".into(),
        Source::Ferroehr(_) => "FerroEHR does not serve again what was acknowledged".into(),
    }
}
