use std::path::Path;

use anyhow::{Context, Result};

use super::print;
use crate::config::{Config, Source};
use crate::model::text::did_you_mean;
use crate::sources::sql::install;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print the SQL that `install` would run
    Sql { source: String },
    /// Create the outbox table, unless it exists
    Install { source: String },
    /// Drop the outbox table, unless it has rows
    Remove { source: String },
}

pub(super) async fn run(file: &Path, command: Command) -> Result<()> {
    let config = Config::load(file)?;
    let (Command::Sql { source: name }
    | Command::Install { source: name }
    | Command::Remove { source: name }) = &command;
    let source = config.sources.get(name).with_context(|| {
        format!(
            "there is no source \"{name}\"{}",
            did_you_mean(name, config.sources.keys().map(String::as_str))
        )
    })?;
    let Source::Sql(source) = source else {
        anyhow::bail!("source \"{name}\" has no outbox table: it is not of type \"sql\"");
    };
    let said = match command {
        Command::Sql { .. } => Ok(install::sql(source)),
        Command::Install { .. } => install::install(source).await,
        Command::Remove { .. } => install::remove(source).await,
    };
    print::line(said.with_context(|| format!("source \"{name}\""))?);
    Ok(())
}
