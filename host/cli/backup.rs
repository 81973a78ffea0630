//! Implements the commands `backup` and `restore`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::api::{Api, NotRunning};
use super::print::{self, Format, indented};
use crate::backup::{self, Folder, Log, Made, Restored};
use crate::http::admin::backup::NO_BACKUP;
use crate::journal::{Action, Journal};
use crate::model::text::{count, first_few, listed};
use crate::root_config::{backup_of, journal_of};

/// More statements than these go into a file.
const MOST_PRINTED: usize = 40;
const MARKERS_FILE: &str = "restored-markers.sql";

#[derive(clap::Args)]
pub(super) struct Restore {
    /// The folder that `dir` in [backup] names, or one backup in it
    dir: PathBuf,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn back_up(file: &Path, format: Format) -> Result<()> {
    let config = backup_of(file)?.context(NO_BACKUP)?;
    let made: Made = match Api::new(file)?.post_and_wait("/admin/backup").await {
        Err(error) if error.is::<NotRunning>() => {
            let of_journal = journal_of(file)?;
            let is_there = of_journal.database.file().is_none_or(|file| file.exists());
            ensure!(is_there, "there is no journal {} yet", of_journal.database);
            let journal = Journal::open(&of_journal.database).await?;
            let made = async {
                backup::open_folder(&journal, &config, true).await?;
                write_log(file, &journal).await?;
                journal.commit(Action::new("backup", "").by(Action::COMMAND_LINE)).await?;
                let made = backup::make(&journal, file, (&config, &of_journal), false).await?;
                backup::release(&journal.key().journal_id(), &Folder(config.dir.to_path_buf())).map(|()| made)
            };
            let made = made.await;
            journal.close().await.and(made)?
        }
        made => made?,
    };
    format.print(&made, |made| {
        indented(
            0,
            &format!(
                "Backed up to {} ({}), and verified.",
                made.path.display(),
                indicatif::HumanBytes(made.bytes)
            ),
        );
    });
    Ok(())
}

/// Does for a command what the router would, while that is stopped: brings the backup's folder up to date.
pub(super) async fn write_log(file: &Path, journal: &Journal) -> Result<()> {
    let Some(config) = backup_of(file)? else { return Ok(()) };
    let (folder, _) = backup::open_folder(journal, &config, false).await?;
    backup::catch_up(journal, &folder, None, Vec::new()).await?;
    let log = Arc::new(Log::of_decisions().into());
    backup::write_decisions(journal, &folder, &log, Some(journal.position().await?)).await?;
    folder.write_files(&journal.key().journal_id(), &backup::Files::of_config(file)?)
}

pub(super) async fn restore(file: &Path, Restore { dir, format }: Restore) -> Result<()> {
    let restored = backup::restore(file, &dir).await?;
    format.print(&restored, |restored| show(file, restored));
    Ok(())
}

fn show(main: &Path, restored: &Restored) {
    let Restored {
        backup,
        skipped,
        files,
        replaced,
        lost_from,
        lost_until,
        caught_up,
        sources,
        marker_sql,
        ..
    } = restored;
    skipped
        .iter()
        .for_each(|why| eprintln!("warning: a newer backup is damaged, and was passed over: {why}"));
    indented(0, &format!("Restored {}, from {lost_from:.0}. A new epoch has begun.", backup.display()));
    if !files.is_empty() {
        let folder = std::path::absolute(main).unwrap_or_default().with_file_name("");
        let names = files.iter().map(|file| file.strip_prefix(&folder).unwrap_or(file).display());
        indented(
            0,
            &format!(
                "Brought back {}: {}.",
                count(files.len(), "missing file", "missing files"),
                first_few(names, 8)
            ),
        );
    }
    if let Some(old) = replaced {
        indented(
            0,
            &format!(
                "The journal that was there is now {}. No erasure reaches it, so delete it soon.",
                old.display()
            ),
        );
    }
    if restored.is_trial {
        eprintln!(
            "warning: another feedweir is running with this backup's folder, so this is a trial. It makes no backups there. Before you start it, change its sources and sinks: it would take the other's events"
        );
    }
    if restored.lacks_log {
        eprintln!(
            "warning: the log beside the backup is missing, so erasures, marks and retirements since are undone: make them again"
        );
    } else if caught_up.applied.is_empty() {
        print::line("Nothing was erased, marked, rotated or retired since.");
    } else {
        print::line(format!(
            "Applied again: {}.",
            listed(caught_up.applied.iter().map(|(what, times)| format!("{times} × {what}")))
        ));
    }
    if caught_up.damaged > 0 {
        let damaged = count(caught_up.damaged, "record of the log is", "records of the log are");
        eprintln!("warning: {damaged} damaged, so an erasure, a mark or some disclosures may be undone");
    }
    print::line(match lost_until {
        Some(until) => format!("\nLost are the events from {lost_from:.0} to {until:.0}, or a second later."),
        None if restored.lacks_log => format!("\nLost are any events after {lost_from:.0}."),
        None => format!(
            "\nNo event after {lost_from:.0} is known, but any in the journal's last second are lost."
        ),
    });
    sources.iter().for_each(|(name, advice)| indented(1, &format!("source \"{name}\": {advice}")));
    print::line(
        "\nfeedweir's children, syncs, readers and sinks go on by themselves. Start the router with `feedweir run`.",
    );
    if marker_sql.is_empty() {
        return;
    }
    let (sql, path) = (marker_sql.join("\n") + "\n", main.with_file_name(MARKERS_FILE));
    print::line(
        "An ICT4H client that has read past the backup is stuck until its marker is moved. Stop it, and run in its database",
    );
    if marker_sql.len() > MOST_PRINTED && std::fs::write(&path, &sql).is_ok() {
        indented(0, &format!("the statements for its route in {}.", path.display()));
    } else {
        print::line(format!("these statements, which move no other marker:\n\n{sql}"));
    }
    print::line("If its feed is not among them, delete its row in `markers`.");
}
