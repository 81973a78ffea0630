use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Method;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::api::Api;
use super::print::{self, Format};
use crate::http::admin::backfills::Wanted;
use crate::model::text::{count, printable};
use crate::model::{Backfill, BackfillState, State};

#[derive(clap::Args)]
pub(super) struct Arguments {
    source: String,
    /// Only this kind, such as Patient
    #[arg(long, value_name = "K")]
    kind: Option<String>,
    /// Only this subject's records
    #[arg(long, value_name = "ID")]
    subject: Option<String>,
    /// Only for this route; no other sees the events
    #[arg(long, value_name = "R")]
    route: Option<String>,
    /// Start from the beginning, even if this backfill was interrupted
    #[arg(long)]
    restart: bool,
    #[command(flatten)]
    format: Format,
}

/// Starts a backfill and shows how far it has come. The router does the work, between its source's batches.
pub(super) async fn run(file: &Path, arguments: Arguments) -> Result<()> {
    let Arguments { source, kind, subject, route, restart, format } = arguments;
    let api = Api::new(file)?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let path = format!("/admin/sources/{}/backfill", crate::model::template::encode(&source));
    let mut backfill: Backfill = api.post(&path, &Wanted { kind, subject, route, restart }).await?;
    let path = format!("/admin/backfills/{}", backfill.id);
    let style = ProgressStyle::with_template("{bar:30} {pos:>3}% {wide_msg}")?;
    let bar = ProgressBar::new(100).with_style(style);
    let mut last_trouble = String::new();
    while backfill.state == BackfillState::Running {
        bar.set_position(backfill.percent.unsigned_abs());
        let table = printable(backfill.position.table.as_deref().unwrap_or_default());
        bar.set_message(format!("{} {table}", count(backfill.raised, "event", "events")));
        let activity = api.status().await?.sources.swap_remove(&source).unwrap_or_default().activity;
        let trouble =
            format!("source \"{source}\" is {}: {}", activity.state, activity.error.unwrap_or_default());
        if matches!(activity.state, State::Paused | State::Retrying) && trouble != last_trouble {
            bar.suspend(|| eprintln!("waiting: {}", printable(trouble.trim_end_matches([':', ' ']))));
            last_trouble = trouble;
        }
        let is_stopped = tokio::select! {
            () = tokio::time::sleep(Duration::from_millis(100)) => false,
            _ = interrupt.recv() => true,
            _ = terminate.recv() => true,
        };
        if is_stopped {
            api.call::<()>(Method::POST, &format!("{path}/pause"), &[]).await?;
        }
        backfill = api.get(&path).await?;
    }
    bar.finish_and_clear();
    let raised = count(backfill.raised, "event", "events");
    if let Some(error) = backfill.error {
        bail!(error);
    }
    let is_paused = backfill.state == BackfillState::Paused;
    ensure!(!is_paused, "interrupted after {raised}: the same command goes on from there");
    format.print(&json!({"raised": backfill.raised}), |_| print::line(format!("Raised {raised}.")));
    Ok(())
}
