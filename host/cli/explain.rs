use std::path::Path;

use anyhow::Result;
use reqwest::Method;

use super::api::{Api, given};
use super::print::{self, Format, indented};
use crate::inspect::{Alike, Explained, Explanation, Fate};
use crate::journal::Parked;
use crate::model::text::first_few;
use crate::plugins::Step;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A subject, or a resource's uuid
    id: String,
    /// Only this route
    #[arg(long)]
    route: Option<String>,
    /// Only the events before this one
    #[arg(long, value_name = "SEQ")]
    before: Option<u64>,
    /// Give each route its own lines, even those that did the same
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    format: Format,
}

/// A group of this many routes, or more, is shown by its first alone.
const LEAST_FOLDED: usize = 3;

pub(super) async fn run(file: &Path, Arguments { id, route, before, all, format }: Arguments) -> Result<()> {
    let query = given([("id", Some(id)), ("route", route), ("before", before.map(|seq| seq.to_string()))]);
    let explanation = Api::new(file)?.call(Method::GET, "/admin/explain", &query).await?;
    format.print(&explanation, |explanation| show(explanation, all));
    Ok(())
}

fn show(Explanation { notes, parked, events, entries, next }: &Explanation, all: bool) {
    notes.iter().for_each(|note| indented(0, note));
    for Parked { id, stage, name, error, .. } in parked {
        indented(0, &format!("Parked as item {id} by {stage} \"{name}\": {error}"));
    }
    for (index, event) in events.iter().enumerate() {
        if index + notes.len() + parked.len() > 0 {
            print::line("");
        }
        let Explained { seq, id, about, source, time, .. } = event;
        indented(0, &format!("Event {}: {about}, from source \"{source}\" at {}", seq.0, time.as_str()));
        indented(1, &format!("Its id is {id}."));
        event.attributes.iter().for_each(|(name, value)| indented(1, &format!("{name} = {value}")));
        for alike in event.alike() {
            if all || alike.0.len() < LEAST_FOLDED {
                alike.0.into_iter().for_each(show_fate)
            } else {
                show_alike(&alike)
            }
        }
        if event.routes.is_empty() {
            indented(1, "No route that was asked about takes this source's events.");
        }
    }
    if !entries.is_empty() {
        print::line("\nEntries whose events are pruned, or have other ids, newest first:");
    }
    for other in entries {
        let withheld = if other.withheld { ", withheld by a mark" } else { "" };
        indented(
            1,
            &format!("route \"{}\": {} at {}{withheld}", other.route, other.about, other.time.as_str()),
        );
        indented(2, &other.published.sentence());
    }
    if let Some(next) = next {
        print::line(format!("\nThere may be older ones: add --before {}", next.0));
    }
}

fn show_alike(alike @ Alike(fates): &Alike<'_>) {
    let (first, routes) = (fates[0], first_few(fates.iter().map(|fate| &fate.route), 5));
    let reason = if alike.has_one_reason() {
        first.why.clone()
    } else {
        format!("on \"{}\", {}", first.route, first.why)
    };
    indented(1, &format!("{} routes ({routes}): {}: {reason}", fates.len(), first.outcome.replace('_', " ")));
    first
        .entries
        .iter()
        .for_each(|entry| indented(2, &format!("on \"{}\", {}", first.route, entry.sentence())));
    if first.changed_since {
        indented(2, Fate::CHANGED);
    }
}

fn show_fate(fate: &Fate) {
    indented(1, &format!("route \"{}\": {}: {}", fate.route, fate.outcome.replace('_', " "), fate.why));
    fate.entries.iter().for_each(|entry| indented(2, &entry.sentence()));
    if fate.changed_since {
        indented(2, Fate::CHANGED);
    }
    fate.steps.iter().for_each(|step| show_step(2, step));
}

pub(super) fn show_step(depth: usize, Step { plugin, role, verdict, log, trace }: &Step) {
    let version = trace.version.as_ref().map(|version| format!(" [version {version}]")).unwrap_or_default();
    indented(depth, &format!("{role} \"{plugin}\": {verdict}{version}"));
    trace.lines().chain(log.clone()).for_each(|line| indented(depth + 1, &line));
}
