use std::path::Path;

use anyhow::Result;
use reqwest::Method;

use super::api::Api;
use super::print::{self, Format, indented};
use crate::inspect::{Explained, Explanation, Fate};
use crate::journal::Parked;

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
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(file: &Path, Arguments { id, route, before, format }: Arguments) -> Result<()> {
    let query = [("id", Some(id)), ("route", route), ("before", before.map(|seq| seq.to_string()))];
    let query: Vec<_> = query.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
    let explanation = Api::new(file)?.call(Method::GET, "/admin/explain", &query).await?;
    format.print(&explanation, show);
    Ok(())
}

fn show(Explanation { notes, parked, events, next }: &Explanation) {
    notes.iter().for_each(|note| indented(0, note));
    for Parked { id, stage, name, error, .. } in parked {
        indented(0, &format!("Parked as item {id} by {stage} \"{name}\": {error}"));
    }
    for (index, event) in events.iter().enumerate() {
        if index + notes.len() + parked.len() > 0 {
            print::line("");
        }
        let Explained { seq, about, source, time, .. } = event;
        indented(0, &format!("Event {}: {about}, from source \"{source}\" at {}", seq.0, time.as_str()));
        event.attributes.iter().for_each(|(name, value)| indented(1, &format!("{name} = {value}")));
        event.routes.iter().for_each(show_fate);
        if event.routes.is_empty() {
            indented(1, "No route that was asked about takes this source's events.");
        }
    }
    if let Some(next) = next {
        print::line(format!("\nThere may be older ones: add --before {}", next.0));
    }
}

fn show_fate(fate: &Fate) {
    indented(1, &format!("route \"{}\": {}: {}", fate.route, fate.outcome.replace('_', " "), fate.why));
    fate.entries.iter().for_each(|entry| indented(2, &entry.sentence()));
    if fate.changed_since {
        indented(2, Fate::CHANGED);
    }
    for step in &fate.steps {
        indented(2, &format!("{} \"{}\": {}", step.role, step.plugin, step.verdict));
        step.log.iter().for_each(|logged| indented(3, logged));
    }
}
