use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::print::{self, Format};
use crate::config::Database;
use crate::model::text::count;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Copy the journal, as it is at one moment, into a new one. The router may be running
    Copy {
        /// sqlite://FILE or postgres://…; ${NAME} reads the environment
        url: String,
        #[command(flatten)]
        format: Format,
    },
}

pub(super) async fn run(file: &Path, Command::Copy { url, format }: Command) -> Result<()> {
    let from = crate::root_config::journal_of(file)?;
    let to = Database::parse(&url).map_err(|why| anyhow!("the URL {why}"))?;
    ensure!(from != to, "that is the journal itself");
    let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {human_pos} of {human_len} rows")?;
    let bar = ProgressBar::new(0).with_style(style);
    let progress = |done, all| {
        bar.set_length(all);
        bar.set_position(done);
    };
    let rows = crate::journal::copy_all(&from, &to, progress).await;
    bar.finish_and_clear();
    let rows = rows?;
    let summary = format!("Copied {} from {from} to {to}.", count(rows, "row", "rows"));
    format.print(&json!({"rows": rows}), |_| print::line(summary));
    Ok(())
}
