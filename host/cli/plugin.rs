//! Implements the commands for the author of a plugin.

mod add_case;
mod build;
mod cases;
mod description;
mod history;
mod list;
mod native;
mod new;
mod processing;
mod progress;
mod starter;
mod test;
mod upgrade;

use std::path::Path;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Make a folder with a small working plugin
    New(new::Arguments),
    /// Build a plugin's folder into NAME.wasm
    Build(build::Arguments),
    /// Run a plugin over its cases, as the router would
    Test(test::Arguments),
    /// Add a parked or a kept event to a plugin's cases
    Case(add_case::Arguments),
    /// Renew the SDK and the WIT in a plugin's folder
    Upgrade(upgrade::Arguments),
    /// List the plugins that a configuration can use, or describe one
    List(list::Arguments),
    /// List the versions of a plugin that have run and are kept
    History(history::History),
    /// Put a kept version of a plugin back into its folder
    Rollback(history::Rollback),
}

impl Command {
    /// These write into an author's folder, and not beside the configuration.
    pub fn works_on_a_project(&self) -> bool {
        !matches!(self, Self::List(_) | Self::History(_) | Self::Rollback(_))
    }
}

pub(super) async fn run(config: &Path, command: Command) -> Result<()> {
    match command {
        Command::New(arguments) => new::run(&arguments),
        Command::Build(arguments) => build::run(&arguments),
        Command::Test(arguments) => test::run(config, arguments).await,
        Command::Case(arguments) => add_case::run(config, arguments).await,
        Command::Upgrade(arguments) => upgrade::run(&arguments),
        Command::History(arguments) => history::list(config, arguments),
        Command::Rollback(arguments) => history::roll_back(config, arguments).await,
        Command::List(arguments) => list::run(config, arguments).await,
    }
}
