use std::path::Path;

use anyhow::{Context, Result};

use super::print;
use crate::model::text::did_you_mean;
use crate::root_config::Config;
use crate::sources::Source;
use crate::sources::sql::{SqlSource, discover, install};
use crate::sync::{self, syncable};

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
    let (is_synced, may_sync) = (
        config.is_synced(name),
        syncable(&config.sources[name]).is_ok() && !source.capture.references.is_empty(),
    );
    let output = match command {
        Command::Sql { .. } if is_synced => {
            let ledger = sync::create_statements(source.db.url.engine()).join(";\n");
            install::sql(source).await.map(|outbox| format!("{ledger};\n{outbox}"))
        }
        Command::Sql { .. } => install::sql(source).await,
        Command::Discover { .. } => discover(name, source).await,
        Command::Install { .. } if is_synced || may_sync => install_with_ledger(source, is_synced).await,
        Command::Install { .. } => install::install(source).await,
        Command::Remove { .. } if is_synced => {
            let kept = "Kept the tables of sync, which remember what was agreed with each site.";
            install::remove(source).await.map(|report| format!("{report}\n{kept}"))
        }
        Command::Remove { .. } => install::remove(source).await,
    };
    print::line(output.with_context(|| format!("source \"{name}\""))?);
    Ok(())
}

/// A parent has no site yet when it installs, and one that serves only feeds need not allow the tables of sync.
async fn install_with_ledger(source: &SqlSource, is_needed: bool) -> Result<String> {
    let report = install::install(source).await?;
    Ok(match sync::install(source).await {
        Ok(true) => format!("{report}\nCreated the tables of sync."),
        Err(error) if is_needed => return Err(error.context("the outbox is installed, but sync cannot work")),
        Ok(false) | Err(_) => report,
    })
}
