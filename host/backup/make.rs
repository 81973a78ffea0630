//! Makes a backup, and then deletes the oldest.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::folder::{
    FILES, JOURNAL, MANIFEST, Manifest, UNFINISHED, VERSIONS, private_folder, sha256, write_private,
};
use super::{BackupConfig, Files, Folder, Kept, blocking, log};
use crate::journal::{Fact, Journal, JournalConfig, write_backup};
use crate::model::Time;
use crate::model::limits::MIB;

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct Made {
    /// The backup is this folder.
    #[schema(value_type = String)]
    pub path: PathBuf,
    /// It has the journal as it was at this time.
    pub at: Time,
    pub bytes: u64,
}

/// Gives the folder with its backups, if it is there and is this journal's.
///
/// It is made only for a journal's first backup. Later, a folder that is missing or empty may be a disk that is not
/// mounted. An empty one is taken if an admin `asks` for a backup.
pub(crate) async fn open_folder(
    journal: &Journal,
    config: &BackupConfig,
    asks: bool,
) -> Result<(Folder, Vec<Kept>)> {
    let (folder, id) = (Folder(config.dir.to_path_buf()), journal.key().journal_id());
    let was_used = journal.fact::<PathBuf>(Fact::BackupFolder).await?.is_some_and(|used| used == folder.0);
    let opened = blocking(move || {
        let shown = folder.0.display();
        if !folder.0.exists() {
            ensure!(
                !was_used,
                "the folder {shown} has gone: mount its disk, or make the folder again and run `feedweir backup`"
            );
            let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder.0);
            made.with_context(|| format!("cannot make the folder {shown}"))?;
        }
        let backups = folder.backups()?;
        if let Some(other) =
            backups.iter().find_map(|kept| kept.manifest.as_ref()).filter(|newest| newest.journal != id)
        {
            bail!(
                "{shown} has the backups of another journal, last from {:.0}. If that one was lost, stop feedweir and run \
                 `feedweir restore {shown}`; if not, give [backup] another folder",
                other.made_at
            );
        }
        ensure!(
            asks || !was_used || !backups.is_empty() || folder.log_of(&id).exists(),
            "the folder {shown} has lost its backups: mount its disk, or begin there afresh with `feedweir backup`"
        );
        Ok((folder, backups))
    });
    let (folder, backups) = opened.await?;
    super::owner::claim(journal, &folder).await.map(|()| (folder, backups))
}

impl Folder {
    /// Replaces the newest archive of the files, which a restore prefers to a backup's own.
    pub fn write_files(&self, journal: &str, files: &Files) -> Result<()> {
        let log = self.log_of(journal);
        private_folder(&log).with_context(|| format!("cannot make the folder {}", log.display()))?;
        files.pack(&log.join(FILES))
    }
}

/// The router goes on meanwhile. The files are taken as they are now, unless `is_router` finds them broken: then the
/// last good ones are.
pub(crate) async fn make(
    journal: &Journal,
    main: &Path,
    (config, of_journal): (&BackupConfig, &JournalConfig),
    is_router: bool,
) -> Result<Made> {
    let ((folder, _), id) = (open_folder(journal, config, false).await?, journal.key().journal_id());
    let (own, needed) = (folder.clone(), journal.size().await?.unsigned_abs());
    let (lock, unfinished) = blocking(move || begin(&own, needed)).await?;
    let made = async {
        journal.flush_disclosures().await?;
        journal.save_fact(Fact::BackupFolder, Some(&folder.0)).await?;
        let made_at = Timestamp::now();
        write_backup(&of_journal.database, &unfinished.join(JOURNAL)).await?;
        let (main, versions, keep) = (main.to_owned(), of_journal.versions_dir(), config.keep.0);
        let (folder, unfinished) = (folder.clone(), unfinished.clone());
        blocking(move || {
            let (files, newest) = (Files::of_config(&main)?, folder.log_of(&id).join(FILES));
            if files.are_valid || !is_router || super::files::read_index(&newest).is_err() {
                folder.write_files(&id, &files)?;
            }
            write_private(&unfinished.join(FILES), |file| {
                Ok(std::io::copy(&mut File::open(newest)?, file).map(drop)?)
            })?;
            Files::within(&versions).pack(&unfinished.join(VERSIONS))?;
            let made = finish(&folder, &unfinished, id.clone(), made_at)?;
            prune(&folder, &id, keep).context("the backup is made, but older ones cannot be deleted")?;
            Ok(made)
        })
        .await
    }
    .await;
    let _ = blocking(move || Ok((std::fs::remove_dir_all(unfinished), drop(lock)))).await;
    made
}

/// Waits for any other backup into the folder, and clears away one that was cut off.
fn begin(folder: &Folder, needed: u64) -> Result<(File, PathBuf)> {
    let (shown, unfinished) = (folder.0.display(), folder.0.join(UNFINISHED));
    let lock = File::open(&folder.0)
        .and_then(|own| own.lock().map(|()| own))
        .with_context(|| format!("cannot lock {shown}"))?;
    let _ = std::fs::remove_dir_all(&unfinished);
    // A backup must not take the last room, which the log needs, and perhaps the journal too.
    let (disk, wanted) = (rustix::fs::statvfs(&folder.0)?, needed + needed / 10);
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    let in_mib = |bytes: u64| bytes.div_ceil(MIB as u64);
    ensure!(
        free > wanted,
        "the disk of {shown} is full: it has {} MiB free, and a backup needs {} MiB. Make room, or lower `keep`",
        free / MIB as u64,
        in_mib(wanted)
    );
    private_folder(&unfinished).with_context(|| format!("cannot write to {shown}"))?;
    Ok((lock, unfinished))
}

fn finish(folder: &Folder, unfinished: &Path, journal: String, made_at: Timestamp) -> Result<Made> {
    let (mut manifest, mut bytes) = (
        Manifest { journal, made_at, version: env!("CARGO_PKG_VERSION").into(), sha256: Default::default() },
        0,
    );
    for name in [JOURNAL, FILES, VERSIONS] {
        let path = unfinished.join(name);
        if name != JOURNAL {
            super::files::read_index(&path).with_context(|| format!("{name} cannot be read back"))?;
        }
        manifest.sha256.insert(name.into(), sha256(&path)?);
        bytes += path.metadata()?.len();
    }
    write_private(&unfinished.join(MANIFEST), |file| {
        Ok(file.write_all(&serde_json::to_vec_pretty(&manifest)?)?)
    })?;
    let number = folder.backups()?.first().map_or(1, |newest| newest.number + 1);
    let path = folder.0.join(Folder::name_for(number, made_at));
    std::fs::rename(unfinished, &path)?;
    File::open(&folder.0)?.sync_all()?;
    Ok(Made { path, at: made_at.into(), bytes })
}

fn prune(folder: &Folder, journal: &str, keep: usize) -> Result<()> {
    let mut backups = folder.backups()?;
    backups.retain(|kept| kept.manifest.as_ref().is_none_or(|manifest| manifest.journal == journal));
    for old in backups.split_off(keep.min(backups.len())) {
        std::fs::remove_dir_all(&old.path).with_context(|| old.path.display().to_string())?;
    }
    let oldest = backups.iter().filter_map(|kept| Some(kept.manifest.as_ref()?.made_at)).min();
    oldest.map_or(Ok(()), |oldest| log::prune(&folder.log_of(journal), oldest))
}
