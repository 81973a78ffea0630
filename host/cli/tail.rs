use std::io::Write;
use std::path::Path;

use anyhow::Result;

use super::api::Api;
use super::explain::show_step;
use super::print::{self, Format, indented};
use crate::model::State;
use crate::model::text::{first_few, printable};
use crate::routing::TailLine;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Only this route, with counts of what its selectors leave out
    route: Option<String>,
    #[command(flatten)]
    format: Format,
}

/// Runs until the router stops, or until no one reads the output.
pub(super) async fn run(file: &Path, Arguments { route, format }: Arguments) -> Result<()> {
    let query = Vec::from_iter(route.clone().map(|route| ("route", route)));
    loop {
        let (mut reply, mut unread) = (Api::new(file)?.stream("/admin/tail", &query).await?, Vec::new());
        let routes = Api::new(file)?.status().await?.routes.into_iter();
        let asked = routes.filter(|(name, _)| route.as_ref().is_none_or(|only| only == name));
        let paused =
            first_few(asked.filter(|(_, own)| own.activity.state == State::Paused).map(|(name, _)| name), 5);
        if !paused.is_empty() {
            eprintln!("Nothing comes from what is paused: {paused}. `feedweir status` says why.");
        }
        eprintln!("Listening; Ctrl-C stops.");
        while let Ok(Some(chunk)) = reply.chunk().await {
            unread.extend_from_slice(&chunk);
            while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                let json = Vec::from_iter(unread.drain(..=end));
                if end == 0 {
                    continue;
                }
                let line: TailLine = serde_json::from_slice(&json)?;
                let head =
                    if format.json { print::safe_json(&serde_json::to_string(&line)?) } else { head(&line) };
                if writeln!(std::io::stdout(), "{head}").is_err() {
                    return Ok(());
                } else if !format.json {
                    line.steps.iter().for_each(|step| show_step(1, step));
                    line.further_details().iter().for_each(|detail| indented(1, detail));
                }
            }
        }
    }
}

fn head(line: &TailLine) -> String {
    let what = line.id.map_or_else(
        || line.counted(),
        |id| format!("{}: {} (event {id})", line.outcome.replace('_', " "), line.about),
    );
    let route = line.route.as_ref().map(|route| format!("route \"{route}\": ")).unwrap_or_default();
    printable(&format!("{:.19}Z {route}{what}", line.at.as_str()))
}
