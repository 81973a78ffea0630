//! `status`, `pause` and `resume`.

use std::path::Path;

use anyhow::{Result, bail};
use reqwest::Method;
use serde_json::Value;

use super::api::Api;
use super::print::{self, Format, cell};
use crate::model::status::members;
use crate::model::text::did_you_mean;
use crate::model::{StageId, StageKind};

#[derive(clap::Args)]
pub(super) struct Named {
    /// A route, sink or source, in that order; or say which, as in source:NAME
    name: String,
}

pub(super) async fn show(file: &Path, format: Format) -> Result<()> {
    let status = Api::new(file)?.get("/admin/status").await?;
    if format.json {
        print::json(&status);
        return Ok(());
    }
    let errors = |item: &Value| {
        item["error"].as_str().into_iter().flat_map(str::lines).map(String::from).collect::<Vec<_>>()
    };
    let mut rows = vec![(["", "NAME", "STATE", ""].map(String::from).into(), Vec::new())];
    if !status["config"]["error"].is_null() {
        let cells = ["config", &file.to_string_lossy(), "stale", "the last good one stays in force"];
        rows.push((cells.map(String::from).into(), errors(&status["config"])));
    }
    for kind in ["node", "source", "route", "reader", "sink", "plugin"] {
        for (name, item) in members(&status, &format!("{kind}s")) {
            let figures = [
                "entries",
                "dropped",
                "unrecorded",
                "unroutable",
                "copied",
                "skipped",
                "missing",
                "backfills",
                "lag",
                "parked",
            ]
            .into_iter()
            .filter(|key| item[key].as_i64().is_some_and(|n| n > 0 || *key == "lag"));
            let mut details: Vec<String> = figures.map(|key| format!("{key} {}", item[key])).collect();
            details.extend(
                [
                    cell(&item["kinds"]),
                    cell(&item["origin"]),
                    cell(&item["holds"]),
                    item["node"].as_str().map(|node| format!("on {node}")).unwrap_or_default(),
                ]
                .into_iter()
                .filter(|text| !text.is_empty()),
            );
            let mut notes = errors(item);
            let last = Some(&item["last_error"]).filter(|last| !last.is_null() && item["error"].is_null());
            notes.extend(
                last.map(|last| format!("last error, at {}: {}", cell(&last["at"]), cell(&last["error"]))),
            );
            notes.extend(item["warning"].as_str().into_iter().flat_map(str::lines).map(String::from));
            notes.extend(
                members(item, "unrouted").map(|(kind, count)| format!("no enabled feed for {kind}: {count}")),
            );
            rows.push((vec![kind.into(), name.clone(), cell(&item["state"]), details.join(", ")], notes));
        }
    }
    let journal = &status["journal"];
    let mut notes = errors(journal);
    for log in ["events", "entries"] {
        let holders = cell(&journal[format!("{log}_held_by")]);
        notes.extend(
            (!holders.is_empty()).then(|| format!("old {log} are not pruned yet because of {holders}")),
        );
    }
    let erasing = journal["pending_erasures"]
        .as_i64()
        .filter(|count| *count > 0)
        .map(|count| format!(", erasures to scrub {count}"));
    let details = format!("events {}{}", journal["events"], erasing.unwrap_or_default());
    rows.push((vec!["journal".into(), String::new(), cell(&journal["state"]), details], notes));
    print::table(&rows);
    Ok(())
}

pub(super) async fn set_paused(file: &Path, Named { name }: Named, paused: bool) -> Result<()> {
    let api = Api::new(file)?;
    let stage = find_stage(
        &api.get("/admin/status").await?,
        &name,
        &[StageKind::Route, StageKind::Sink, StageKind::Source],
        true,
    )?;
    let section = format!("{}s", stage.kind.word());
    let verb = if paused { "pause" } else { "resume" };
    api.call(Method::POST, &format!("/admin/{section}/{}/{verb}", stage.name), &[]).await?;
    let now = &api.get("/admin/status").await?[&section][&stage.name];
    if !paused && now["state"] == "paused" {
        bail!("{stage} is still paused: {}", cell(&now["error"]));
    }
    print::line(format!("{} {stage}.", if paused { "Paused" } else { "Resumed" }));
    Ok(())
}

/// With `first_wins`, a name that several of the kinds have means the first.
pub(super) fn find_stage(
    status: &Value,
    name: &str,
    kinds: &[StageKind],
    first_wins: bool,
) -> Result<StageId> {
    let of_kind = |kind: &StageKind| {
        members(status, &format!("{}s", kind.word())).map(|(name, _)| kind.named(name)).collect::<Vec<_>>()
    };
    let stages: Vec<StageId> = kinds.iter().flat_map(of_kind).collect();
    let in_full = StageId::in_full;
    match stages.iter().filter(|stage| stage.name == name || in_full(stage) == name).collect::<Vec<_>>()[..] {
        [first, second, ..] if !first_wins => bail!("say which: {} or {}", in_full(first), in_full(second)),
        [first, ..] => Ok(first.clone()),
        [] => {
            let kinds: Vec<&str> = kinds.iter().map(|kind| kind.word()).collect();
            let hint = did_you_mean(name, stages.iter().map(|stage| stage.name.as_str()));
            bail!("there is no {} \"{name}\"{hint}", kinds.join(" or "))
        }
    }
}
