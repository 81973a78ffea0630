use std::path::Path;

use anyhow::{Context, Result};

use super::print;
use crate::model::text::did_you_mean;
use crate::root_config::Config;
use crate::sources::Source;
use crate::sources::sql::{discover, install};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print the SQL that `install` would run
    Sql { source: String },
    /// Create the outbox table, and bring the capture triggers up to date
    Install { source: String },
    /// Drop the triggers, and the outbox table unless it has rows
    Remove { source: String },
    /// Print capture rules for the tables that have a uuid column and no rule
    Discover { source: String },
}

pub(super) async fn run(file: &Path, command: Command) -> Result<()> {
    let config = Config::load(file)?;
    let (Command::Sql { source: name }
    | Command::Install { source: name }
    | Command::Remove { source: name }
    | Command::Discover { source: name }) = &command;
    let hint = || did_you_mean(name, config.sources.keys().map(String::as_str));
    let source =
        config.sources.get(name).with_context(|| format!("there is no source \"{name}\"{}", hint()))?;
    let Source::Sql(source) = source else {
        anyhow::bail!("source \"{name}\" has no outbox table: it is not of type \"sql\"");
    };
    let output = match command {
        Command::Sql { .. } => install::sql(source).await,
        Command::Discover { .. } => discover(name, source).await,
        Command::Install { .. } => install::install(source).await,
        Command::Remove { .. } => install::remove(source).await,
    };
    print::line(output.with_context(|| format!("source \"{name}\""))?);
    Ok(())
}
