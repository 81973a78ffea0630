use std::path::Path;

use anyhow::Result;
use reqwest::Method;

use super::api::Api;
use super::print::{self, Format};
use crate::inspect::{Explained, Explanation, Fate};
use crate::model::text::printable;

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
    if format.json {
        print::json(&explanation)
    } else {
        show(&explanation)
    }
    Ok(())
}

fn show(Explanation { notes, parked, events, next }: &Explanation) {
    notes.iter().for_each(|note| line(0, note));
    for item in parked {
        line(0, &format!("Parked as item {} by {} \"{}\": {}", item.id, item.stage, item.name, item.error));
    }
    for (index, event) in events.iter().enumerate() {
        if index + notes.len() + parked.len() > 0 {
            print::line("");
        }
        let Explained { seq, about, source, time, .. } = event;
        line(0, &format!("Event {}: {about}, from source \"{source}\" at {}", seq.0, time.as_str()));
        event.attributes.iter().for_each(|(name, value)| line(1, &format!("{name} = {value}")));
        event.routes.iter().for_each(show_fate);
        if event.routes.is_empty() {
            line(1, "No route that was asked about takes this source's events.");
        }
    }
    if let Some(next) = next {
        print::line(format!("\nThere may be older ones: add --before {}", next.0));
    }
}

fn show_fate(fate: &Fate) {
    line(1, &format!("route \"{}\": {}: {}", fate.route, fate.outcome.replace('_', " "), fate.why));
    fate.entries.iter().for_each(|entry| line(2, &entry.sentence()));
    if fate.changed_since {
        line(2, Fate::CHANGED);
    }
    for step in &fate.steps {
        line(2, &format!("{} \"{}\": {}", step.role, step.plugin, step.verdict));
        step.log.iter().for_each(|logged| line(3, logged));
    }
}

fn line(depth: usize, text: &str) {
    print::line(format!("{}{}", "  ".repeat(depth), printable(text)));
}
