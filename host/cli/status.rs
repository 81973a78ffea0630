//! Implements the commands `status`, `pause` and `resume`.

use std::path::Path;

use anyhow::{Result, bail};
use reqwest::Method;

use super::api::Api;
use super::print::{self, Format, Row};
use crate::model::status::{Activity, LastError, StageStatus, Status};
use crate::model::text::{did_you_mean, listed};
use crate::model::{StageId, StageKind, State};

#[derive(clap::Args)]
pub(super) struct Named {
    /// A route, sink or source, in that order; or say which, as in source:NAME
    name: String,
}

pub(super) async fn show(file: &Path, format: Format) -> Result<()> {
    let status = Api::new(file)?.status().await?;
    if format.json {
        print::json(&status);
        return Ok(());
    }
    let (config, file) = (&status.config, file.to_string_lossy());
    let details = if config.error.is_some() { "the last good one stays in force" } else { "" };
    let (cells, mut notes) = row("config", &file, config.state, details.into(), &config.error);
    notes.extend(config.warnings.iter().map(|warning| format!("warning: {warning}")));
    let config_row = (!notes.is_empty()).then_some((cells, notes));
    let nodes = status.nodes.iter().flatten();
    let nodes = nodes.map(|(name, node)| row("node", name, node.state, listed(&node.holds), &node.error));
    let plugins = status.plugins.iter().map(|(name, plugin)| {
        let details = listed(plugin.kinds.iter().map(ToString::to_string).chain(plugin.origin.clone()));
        row("plugin", name, plugin.state, details, &plugin.error)
    });
    let rows = config_row.into_iter().chain(nodes).chain(status.all_stages().map(stage_row));
    print::table(["", "NAME", "STATE", ""], rows.chain(plugins).chain([journal_row(&status)]));
    Ok(())
}

fn row(kind: &str, name: &str, state: impl ToString, details: String, error: &Option<String>) -> Row<4> {
    let notes = error.iter().flat_map(|error| error.lines()).map(String::from);
    ([kind.into(), name.into(), state.to_string(), details], notes.collect())
}

fn stage_row((kind, name, stage): (StageKind, &String, &StageStatus)) -> Row<4> {
    let activity = &stage.activity;
    let figure = |(what, count): (&str, Option<u64>)| {
        count.filter(|count| *count > 0).map(|count| format!("{what} {count}"))
    };
    let counts = [
        ("entries", stage.entries),
        ("dropped", activity.dropped),
        ("unrecorded", Some(activity.unrecorded)),
        ("unroutable", Some(activity.unroutable)),
        ("copied", Some(activity.copied)),
        ("skipped", Some(activity.skipped)),
        ("missing", Some(activity.missing)),
        ("backfills", stage.backfills),
    ];
    let lag = stage.lag.map(|lag| format!("lag {lag}"));
    let node = activity.node.as_ref().map(|node| format!("on {node}"));
    let details = counts.map(figure).into_iter().chain([lag, figure(("parked", stage.parked)), node]);
    let (cells, mut notes) =
        row(kind.as_str(), name, activity.state, listed(details.flatten()), &activity.error);
    if let (Some(LastError { at, error }), None) = (&activity.last_error, &activity.error) {
        notes.push(format!("last error, at {}: {error}", at.as_str()));
    }
    notes.extend(activity.warning.iter().flat_map(|warning| warning.lines()).map(String::from));
    let unrouted = activity.unrouted.iter().flatten();
    notes.extend(unrouted.map(|(kind, count)| format!("no enabled feed for {kind}: {count}")));
    (cells, notes)
}

fn journal_row(Status { journal, .. }: &Status) -> Row<4> {
    let Activity { state, error, warning, events_held_by, entries_held_by, .. } = &journal.activity;
    let erasing =
        (journal.pending_erasures > 0).then(|| format!(", erasures to scrub {}", journal.pending_erasures));
    let details = format!("events {}{}", journal.events, erasing.unwrap_or_default());
    let (cells, mut notes) = row("journal", "", state, details, error);
    notes.extend(warning.iter().flat_map(|warning| warning.lines()).map(String::from));
    for (log, holders) in [("events", events_held_by), ("entries", entries_held_by)] {
        let holders = holders.as_ref().filter(|holders| !holders.is_empty()).map(listed);
        notes.extend(holders.map(|holders| format!("old {log} are not pruned yet because of {holders}")));
    }
    (cells, notes)
}

pub(super) async fn set_paused(file: &Path, Named { name }: Named, paused: bool) -> Result<()> {
    let api = Api::new(file)?;
    let kinds = [StageKind::Route, StageKind::Sink, StageKind::Source];
    let status = api.status().await?;
    let stage = find_stage(&status, &name, &kinds, true)?;
    let verb = if paused { "pause" } else { "resume" };
    api.call::<()>(Method::POST, &format!("/admin/{}s/{}/{verb}", stage.kind, stage.name), &[]).await?;
    let now = api.status().await?.stage(stage.kind, &stage.name).cloned().unwrap_or_default().activity;
    if !paused && now.state == State::Paused {
        bail!("{stage} is still paused: {}", now.error.unwrap_or_default());
    }
    print::line(format!("{} {stage}.", if paused { "Paused" } else { "Resumed" }));
    let before = status.stage(stage.kind, &stage.name).map(|stage| &stage.activity);
    if let Some(Activity { state: State::Paused, error: Some(why), .. }) = before.filter(|_| !paused) {
        print::indented(1, &format!("It was paused with this: {why}"));
    }
    Ok(())
}

/// Finds a stage by `NAME` or `KIND:NAME`. A name that several kinds share is an error, unless `first_wins`.
pub(super) fn find_stage(
    status: &Status,
    name: &str,
    kinds: &[StageKind],
    first_wins: bool,
) -> Result<StageId> {
    let of_kind = |&kind: &StageKind| {
        let stages = status.all_stages().filter(move |(other, ..)| *other == kind);
        stages.map(move |(_, name, _)| kind.named(name))
    };
    let stages: Vec<StageId> = kinds.iter().flat_map(of_kind).collect();
    let in_full = StageId::in_full;
    match stages.iter().filter(|stage| stage.name == name || in_full(stage) == name).collect::<Vec<_>>()[..] {
        [first, second, ..] if !first_wins => bail!("say which: {} or {}", in_full(first), in_full(second)),
        [first, ..] => Ok(first.clone()),
        [] => {
            let kinds: Vec<&str> = kinds.iter().map(|kind| kind.as_str()).collect();
            let hint = did_you_mean(name, stages.iter().map(|stage| stage.name.as_str()));
            bail!("there is no {} \"{name}\"{hint}", kinds.join(" or "))
        }
    }
}
