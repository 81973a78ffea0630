use std::io::IsTerminal;

use anyhow::{Context, Result};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;

use crate::model::text::printable;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

/// Logs to standard error. Libraries are left out: their lines could hold a URL with its password.
pub(super) fn start(format: Format) -> Result<()> {
    let level = match std::env::var("FEEDWEIR_LOG") {
        Ok(level) => level.parse().context("FEEDWEIR_LOG")?,
        Err(_) => LevelFilter::INFO,
    };
    // Messages quote events and plugins, and no text of theirs may pass for a line of its own.
    let fields = debug_fn(|line, _, value| line.write_str(&printable(&format!("{value:?}"))));
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(std::io::stderr);
    let lines = match format {
        Format::Text => lines.fmt_fields(fields).with_ansi(std::io::stderr().is_terminal()).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("feedweir", level)).init();
    Ok(())
}
