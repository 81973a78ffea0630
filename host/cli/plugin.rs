//! Implements the commands for the author of a plugin.

mod build;
mod cases;
mod list;
mod new;
mod processing;
mod test;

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
    /// List the plugins that a configuration can use
    List(list::Arguments),
}

pub(super) async fn run(config: &Path, command: Command) -> Result<()> {
    match command {
        Command::New(arguments) => new::run(&arguments),
        Command::Build(arguments) => build::run(&arguments),
        Command::Test(arguments) => test::run(config, arguments).await,
        Command::List(arguments) => list::run(config, arguments).await,
    }
}
