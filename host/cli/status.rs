//! Implements the command `status`.

mod fold;

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::Reported;
use super::api::Api;
use super::print::{self, Format};
use crate::inspect::{Finding, Limits};
use crate::model::StageKind;
use crate::model::status::{Activity, ClientStatus, LastError, StageStatus, Status};
use crate::model::text::{first_few, listed, printable, roughly};
use fold::{Line, Urgency};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Print one line for each thing that is stuck, parked, held, silent or behind, and exit with 1 if there is any
    #[arg(long)]
    check: bool,
    /// Give everything a line of its own, however many there are
    #[arg(long, conflicts_with = "check")]
    all: bool,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(file: &Path, Arguments { check, all, limits, format }: Arguments) -> Result<()> {
    let status = Api::new(file)?.status().await?;
    if !check {
        format.print(&status, |status| fold::show(lines(status, file, limits), all));
        return Ok(());
    }
    let findings = limits.findings(&status);
    format.print(&json!({"ok": findings.is_empty(), "problems": findings}), |_| {
        for Finding { kind, name, problem } in &findings {
            print::line(printable(&format!("{}: {problem}", format!("{kind} {name}").trim_end())));
        }
    });
    if findings.is_empty() { Ok(()) } else { Err(Reported.into()) }
}

fn lines(status: &Status, file: &Path, limits: Limits) -> Vec<Line> {
    let config = &status.config;
    let details = if config.error.is_some() { "the last good one stays in force" } else { "" };
    let mut of_config =
        Line::new("config", &file.to_string_lossy(), config.state, details.into(), &config.error);
    of_config.warn(config.of_missing_sites().into_iter());
    of_config.warn(config.warnings.iter().map(|warning| format!("warning: {warning}")));
    let mut lines = Vec::from_iter((!of_config.notes.is_empty()).then_some(of_config));
    let nodes = status.nodes.iter().flatten();
    lines
        .extend(nodes.map(|(name, node)| {
            Line::new("node", name, node.state, first_few(&node.holds, 10), &node.error)
        }));
    let is_restored = status.journal.epoch.is_some();
    lines.extend(
        status.all_stages().map(|(kind, name, stage)| of_stage(kind, name, stage, limits, is_restored)),
    );
    let readers = status.clients.iter().filter(|(_, client)| client.silent_seconds.is_some());
    lines.extend(readers.map(|(name, client)| of_client(name, client, limits)));
    lines.extend(status.plugins.iter().map(|(name, plugin)| {
        let details = listed(plugin.kinds.iter().map(ToString::to_string).chain(plugin.origin.clone()));
        Line::new("plugin", name, plugin.state, details, &plugin.error)
    }));
    lines.extend(status.backup.iter().map(|backup| {
        let last = backup.age_seconds.map_or("none yet".into(), |age| format!("last {} ago", roughly(age)));
        let mut line = Line::new("backup", "", backup.state, last, &backup.error);
        line.figures.push(("kept", backup.kept as u64));
        line
    }));
    lines.push(of_journal(status));
    lines
}

fn of_stage(kind: StageKind, name: &str, stage: &StageStatus, limits: Limits, is_restored: bool) -> Line {
    let activity = &stage.activity;
    let above_zero = |count: Option<u64>| count.filter(|count| *count > 0);
    let counts = [
        (if is_restored { "last entry" } else { "entries" }, stage.entries),
        ("dropped", activity.dropped),
        ("unrecorded", Some(activity.unrecorded)),
        ("unroutable", Some(activity.unroutable)),
        ("copied", Some(activity.copied)),
        ("skipped", Some(activity.skipped)),
        ("missing", Some(activity.missing)),
        ("sent", Some(activity.sent)),
        ("received", Some(activity.received)),
        ("waiting", stage.waiting),
        ("backfills", stage.backfills),
    ];
    let last = [("lag", stage.lag.map(i64::unsigned_abs)), ("parked", above_zero(stage.parked))];
    let figures = counts.map(|(what, count)| (what, above_zero(count))).into_iter().chain(last);
    let node = activity.node.as_ref().map(|node| format!("on {node}")).unwrap_or_default();
    let node = if activity.in_step == Some(true) && stage.parked == Some(0) && activity.parked_at_peer == 0 {
        format!("in step {node}").trim_end().into()
    } else {
        node
    };
    let mut line = Line::new(kind.as_str(), name, activity.state, node, &activity.error);
    line.figures = figures.filter_map(|(what, count)| Some((what, count?))).collect();
    if let (Some(LastError { at, error }), None) = (&activity.last_error, &activity.error) {
        line.asides.push(format!("last error, at {}: {error}", at.as_str()));
    }
    line.warn(activity.warning.iter().flat_map(|warning| warning.lines()).map(String::from));
    line.unrouted = activity.unrouted.clone().unwrap_or_default();
    if !limits.of_stage(stage).is_empty() {
        line.urgency = Urgency::Fault;
    }
    line
}

fn of_client(name: &str, client: &ClientStatus, limits: Limits) -> Line {
    let details = format!("last visit {}", client.last_visit());
    let mut line = Line::new(client.kind(), name, limits.state_of(client), details, &client.warning);
    line.figures.push(("behind", client.behind));
    line.asides.extend(client.rotating.then(|| "its new token has not been used yet".into()));
    if !limits.of_client(client).is_empty() {
        line.urgency = Urgency::Fault;
    }
    line
}

fn of_journal(status @ Status { journal, .. }: &Status) -> Line {
    let Activity { state, error, warning, events_held_by, entries_held_by, .. } = &journal.activity;
    let mut line = Line::new("journal", "", state, String::new(), error);
    // After a restore, the last event's number is no count.
    line.figures.push((if journal.epoch.is_some() { "last event" } else { "events" }, journal.events));
    line.asides.extend(
        journal
            .epoch
            .iter()
            .map(|epoch| format!("a new epoch began at {}: {}", epoch.began_at.to_seconds(), epoch.cause)),
    );
    line.figures
        .extend((journal.pending_erasures > 0).then_some(("erasures to scrub", journal.pending_erasures)));
    line.warn(warning.iter().flat_map(|warning| warning.lines()).map(String::from));
    line.warn(status.of_orphans().into_iter());
    for (log, holders) in [("events", events_held_by), ("entries", entries_held_by)] {
        let holders = holders.as_ref().filter(|holders| !holders.is_empty()).map(|all| first_few(all, 8));
        line.notes
            .extend(holders.map(|holders| format!("old {log} are not pruned yet because of {holders}")));
    }
    line
}
