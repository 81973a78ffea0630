//! Implements the `config` commands. They work with the router stopped, and with files that it would not start with.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::api::{Api, NotRunning};
use super::check::catalog;
use super::print::{self, Format, indented};
use crate::changes::{self, Difference, Listed, Revert};
use crate::http::admin::accounting::FileCommand;
use crate::journal::Action;
use crate::model::text::printable;
use crate::root_config::{Deed, Edit, FileEdit, History, Reading, changes_between};

/// A list shows this many of each version's changes.
const CHANGES_IN_LIST: usize = 6;
/// An error that the router still has after this long is of the new files.
const USUAL_RELOAD: Duration = Duration::from_secs(2);
const WAIT_FOR_RELOAD: Duration = Duration::from_secs(20);
const ASK_EVERY: Duration = Duration::from_millis(50);

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the versions of the configuration, newest first, with what each changed
    History {
        /// Only this version, with all its changes
        #[arg(value_name = "N", conflicts_with_all = ["before", "limit"])]
        version: Option<u64>,
        /// Only those before this number
        #[arg(long, value_name = "N")]
        before: Option<u64>,
        /// At most this many
        #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
        limit: u16,
        #[command(flatten)]
        format: Format,
    },
    /// Put the files back as they were in a version. That is a new version, and can be undone too
    Revert {
        #[arg(value_name = "N")]
        version: u64,
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        format: Format,
    },
}

pub(super) async fn run(file: &Path, command: Command) -> Result<()> {
    let history = History::of(file)?;
    if history.numbers()?.is_empty() {
        // A wrong path is the likelier cause.
        super::read_file(file)?;
    }
    match command {
        Command::History { version: Some(number), format, .. } => {
            ensure!(
                history.numbers()?.contains(&number),
                "there is no version {number}: see `feedweir config history`"
            );
            let listed = changes::listed_version(history.version(number)?);
            format.print(&json!({"versions": [&listed]}), |_| show_version(&listed, usize::MAX));
            Ok(())
        }
        Command::History { before, limit, format, .. } => list(&history, file, before, limit.into(), format),
        Command::Revert { version, dry_run, format } => {
            revert(&history, file, version, dry_run, format).await
        }
    }
}

fn list(history: &History, file: &Path, before: Option<u64>, limit: usize, format: Format) -> Result<()> {
    let numbers = history.numbers()?;
    let mut older = numbers.range(..before.unwrap_or(u64::MAX)).rev();
    let versions =
        older.by_ref().take(limit).map(|number| history.version(*number).map(changes::listed_version));
    let versions: Vec<Listed> = versions.collect::<Result<_>>()?;
    let next = older.next().and(versions.last()).map(|last| last.version);
    let (latest, mut unseen) = (history.latest().ok(), Vec::new());
    if let Some(latest) = &latest {
        unseen.extend(
            changes_between(&latest.texts, &history.texts_now(latest, &Reading::of(file).files)?).into_keys(),
        );
    }
    format.print(&json!({"versions": versions, "next": next, "changed_since": unseen}), |_| {
        if numbers.is_empty() {
            return print::line("The history has no version yet: it begins when the router first runs.");
        } else if let Some(latest) = latest.filter(|_| !unseen.is_empty()) {
            let (files, number) = (crate::model::text::first_few(&unseen, 5), latest.version);
            indented(0, &format!("Changed on disk since version {number}, and not taken by a router: {files}. `feedweir config revert {number}` undoes that."));
            print::line("");
        }
        versions.iter().for_each(|version| show_version(version, CHANGES_IN_LIST));
        next.iter().for_each(|next| print::line(format!("There are older ones: add --before {next}")));
    });
    Ok(())
}

fn show_version(Listed { version, at, by, action, target, changes }: &Listed, most: usize) {
    indented(0, format!("{version}  {}  {by}  {action} {target}", at.to_seconds()).trim_end());
    show_changes(&changes[..changes.len().min(most)]);
    if changes.len() > most {
        indented(
            1,
            &format!("and {} more: `feedweir config history {version}` shows all", changes.len() - most),
        );
    }
}

fn show_changes(changes: &[Difference]) {
    changes.iter().for_each(|change| indented(1, &format!("{}: {}", change.file, change.sentence())));
}

async fn revert(history: &History, file: &Path, number: u64, is_dry_run: bool, format: Format) -> Result<()> {
    let Revert { edit, before, after, notes } = Revert::to(history, file, number)?;
    let routes = changes::changed_routes(before.as_ref(), &after);
    // Without the router's secrets, a plugin may refuse settings that are right.
    if edit.reading(file).problems.is_empty() {
        changes::try_plugins(&after, &routes, catalog(&after)?).await?;
    }
    let of_file =
        |FileEdit { path, before, after }| changes::differences(history.name_of(&path), before, after);
    let changes = Vec::from_iter(edit.files.iter().cloned().flat_map(of_file));
    let version = match is_dry_run || edit.is_empty() {
        true => None,
        false => apply(file, &edit, FileCommand::ConfigRevert, &number.to_string(), routes).await?,
    };
    format.print(
        &json!({"reverted_to": number, "version": version, "changes": changes, "notes": notes}),
        |_| {
            let new = version.map(|version| format!(" This is version {version}.")).unwrap_or_default();
            print::line(match (edit.is_empty(), is_dry_run) {
                (true, _) => format!("There is nothing to put back to version {number}."),
                (_, true) => format!("Going back to version {number} would change:"),
                _ => format!(
                    "The files are back as in version {number}.{new} What went out meanwhile stays as it is."
                ),
            });
            show_changes(&changes);
            notes.iter().for_each(|note| indented(0, note));
        },
    );
    Ok(())
}

/// Makes an edit that decides what becomes of these routes, and waits until a running router has taken it.
pub(super) async fn apply(
    file: &Path,
    edit: &Edit,
    command: FileCommand,
    target: &str,
    routes: Vec<String>,
) -> Result<Option<u64>> {
    // The edit may change the admin's token, or mend the file that has it.
    let earlier_api = Api::new(file).ok();
    if let Some(api) = &earlier_api
        && api.status().await.is_ok_and(|status| status.nodes.is_some_and(|nodes| nodes.len() > 1))
    {
        eprintln!("warning: this changes the files of one node alone: copy them to the others");
    }
    let version =
        match edit.apply(file, Deed::new(Action::COMMAND_LINE, command.into(), target).deciding(routes))? {
            Ok(version) => version,
            Err(why) => {
                let outcome = "a router takes it for an edit by hand, which may hold a route";
                eprintln!(
                    "warning: the change is made, but the history lacks it, so {outcome}: {}",
                    printable(&why)
                );
                return Ok(None);
            }
        };
    if let Ok(api) = Api::new(file) {
        wait_until_in_force(&api, version).await?;
        api.audit(command, target).await;
    }
    Ok(Some(version))
}

async fn wait_until_in_force(api: &Api, version: u64) -> Result<()> {
    let begun = Instant::now();
    loop {
        let why = match api.status().await.map(|status| status.config) {
            Err(error) if error.is::<NotRunning>() => return Ok(()),
            Ok(config) if config.version >= Some(version) && config.error.is_none() => return Ok(()),
            Ok(config) => config.error,
            Err(error) => Some(error.to_string()),
        };
        match why.filter(|_| begun.elapsed() > USUAL_RELOAD) {
            Some(why) => {
                bail!("the files are written, as version {version}, but the router has not taken them: {why}")
            }
            None if begun.elapsed() > WAIT_FOR_RELOAD => {
                eprintln!("warning: the router has not taken the files yet: see `feedweir status`");
                return Ok(());
            }
            None => tokio::time::sleep(ASK_EVERY).await,
        }
    }
}
