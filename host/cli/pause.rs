//! Implements the commands `pause` and `resume`.

use std::path::Path;

use anyhow::{Result, bail};
use reqwest::Method;

use super::api::Api;
use super::print;
use crate::model::status::{Activity, Status};
use crate::model::text::did_you_mean;
use crate::model::{StageId, StageKind, State};

#[derive(clap::Args)]
pub(super) struct Named {
    /// A route, sink, source or sync, in that order; or say which, as in source:NAME
    name: String,
}

pub(super) async fn set_paused(file: &Path, Named { name }: Named, paused: bool) -> Result<()> {
    let api = Api::new(file)?;
    let kinds = [StageKind::Route, StageKind::Sink, StageKind::Source, StageKind::Sync];
    let status = api.status().await?;
    let stage = find_stage(&status, &name, &kinds, true)?;
    let verb = if paused { "pause" } else { "resume" };
    let section = if stage.kind == StageKind::Sync { "sync".into() } else { format!("{}s", stage.kind) };
    api.call::<()>(Method::POST, &format!("/admin/{section}/{}/{verb}", stage.name), &[]).await?;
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
