//! The command line.

mod api;
mod audit;
mod backfill;
mod backup;
mod check;
mod config;
mod demo;
mod disclosures;
mod erase;
mod explain;
mod init;
mod journal;
mod log;
mod mark;
mod outbox;
mod park;
mod parked;
mod pause;
mod plugin;
mod preview;
mod print;
mod replay;
mod run;
mod seek;
mod service;
mod setting;
mod site;
mod status;
mod sync;
mod tail;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use clap::{CommandFactory, Parser, Subcommand};

use crate::config::{Problems, read_text};
use crate::model::text::{causes, printable};

/// Routes events from a transactional outbox, through WebAssembly plugins, to feeds and sinks.
#[derive(Parser)]
#[command(name = "feedweir", version, after_help = "New here? Try `feedweir demo`.")]
struct Arguments {
    /// The configuration [default: feedweir.toml]
    #[arg(short, long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How the log on standard error is written
    #[arg(long, global = true, value_name = "FORMAT", env = "FEEDWEIR_LOG_FORMAT", default_value = "text")]
    log_format: log::Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a small made-up clinic, routed through real plugins
    Demo(demo::Arguments),
    /// Write a commented configuration with a fresh admin token
    Init(init::Arguments),
    /// Validate the configuration, the plugins and their settings
    Check(check::Arguments),
    /// Print, create or drop a source's outbox table and capture triggers
    #[command(subcommand)]
    Outbox(outbox::Command),
    /// Make, build, test, list and roll back plugins
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Run the router
    Run,
    /// Show how each source, route, plugin, sink and client is doing
    Status(status::Arguments),
    /// Add, list, rotate and retire sites
    #[command(subcommand)]
    Site(site::Command),
    /// Compare a child's rows with its parent's
    #[command(subcommand)]
    Sync(sync::Command),
    /// Show what became of a subject's or a resource's events, and why
    Explain(explain::Arguments),
    /// Follow events live: each verdict, the plugins' log lines, the entries
    Tail(tail::Arguments),
    /// Route one kept event, or one subject's, again
    Replay(replay::Arguments),
    /// Show what a change to a route would do to the kept events, and make it with --apply
    Preview(preview::Arguments),
    /// List the configuration's versions, or go back to one
    #[command(subcommand)]
    Config(config::Command),
    /// Stop a source, route, sink or sync until it is resumed
    Pause(pause::Named),
    /// Start a paused source, route, sink or sync again
    Resume(pause::Named),
    /// Set aside the entry that a sink cannot get past
    Park(park::Arguments),
    /// List, retry, resolve or discard what was set aside
    #[command(subcommand)]
    Parked(parked::Command),
    /// Withhold a subject or a resource, or serve it again
    #[command(subcommand)]
    Mark(mark::Command),
    /// Erase a subject for good, and show who has fetched its tombstone
    Erase(erase::Arguments),
    /// Show who was served or sent a subject's entries, and when
    Disclosures(disclosures::Arguments),
    /// List the admins' actions, the sign-ins, the refusals and the changes of configuration
    Audit(audit::Arguments),
    /// Move a reader or a sink, or have a route publish again
    Seek(seek::Arguments),
    /// Raise CREATED for the records that a source has already
    Backfill(backfill::Arguments),
    /// Make a backup now, in the folder that [backup] names
    Backup(print::Format),
    /// Bring back the newest good backup, with the erasures and marks since
    Restore(backup::Restore),
    /// Verify, copy or salvage the journal
    #[command(subcommand)]
    Journal(journal::Command),
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Man { dir: PathBuf },
    /// Print the JSON Schema of the configuration, for an editor
    Schema,
}

/// A command returns this error when it has already printed what is wrong.
#[derive(Debug, thiserror::Error)]
#[error("failed")]
struct Reported;

pub(crate) fn main() -> ExitCode {
    execute(Arguments::parse()).inspect_err(report).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn report(error: &anyhow::Error) {
    if let Some(problems) = error.downcast_ref::<Problems>() {
        problems.lines().iter().for_each(|line| eprintln!("error: {line}"));
    } else if !error.is::<Reported>() {
        eprintln!("error: {}", printable(&causes(error)));
    }
}

fn execute(Arguments { config, log_format, command }: Arguments) -> Result<()> {
    log::start(log_format)?;
    let config = match &command {
        Command::Init(arguments) => arguments.file(config),
        _ => config.unwrap_or_else(service::default_file),
    };
    let is_about_config = match &command {
        Command::Demo(_) => false,
        Command::Plugin(command) => !command.works_on_a_project(),
        _ => true,
    };
    #[cfg(target_os = "linux")]
    if is_about_config {
        service::act_as_owner(&config)?;
    }
    let _ = crate::client::local::crypto().install_default();
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        match command {
            Command::Demo(arguments) => demo::run(arguments).await,
            Command::Init(arguments) => init::run(arguments, &config),
            Command::Check(arguments) => check::run(&config, arguments).await,
            Command::Backfill(arguments) => backfill::run(&config, arguments).await,
            Command::Outbox(command) => outbox::run(&config, command).await,
            Command::Plugin(command) => plugin::run(&config, command).await,
            Command::Mark(command) => mark::run(&config, command).await,
            Command::Erase(arguments) => erase::run(&config, arguments).await,
            Command::Disclosures(arguments) => disclosures::run(&config, arguments).await,
            Command::Audit(arguments) => audit::run(&config, arguments).await,
            Command::Backup(format) => backup::back_up(&config, format).await,
            Command::Restore(arguments) => backup::restore(&config, arguments).await,
            Command::Seek(arguments) => seek::run(&config, arguments).await,
            Command::Journal(command) => journal::run(&config, command).await,
            Command::Explain(arguments) => explain::run(&config, arguments).await,
            Command::Tail(arguments) => tail::run(&config, arguments).await,
            Command::Replay(arguments) => replay::run(&config, arguments).await,
            Command::Preview(arguments) => preview::run(&config, arguments).await,
            Command::Config(command) => config::run(&config, command).await,
            Command::Completions { shell } => completions(shell),
            Command::Man { dir } => std::fs::create_dir_all(&dir)
                .and_then(|()| clap_mangen::generate_to(Arguments::command(), &dir))
                .with_context(|| format!("cannot write into {}", dir.display())),
            Command::Schema => {
                print::json(&crate::root_config::schema());
                Ok(())
            }
            Command::Run => run::run(&config).await,
            Command::Status(arguments) => status::run(&config, arguments).await,
            Command::Site(command) => site::run(&config, command).await,
            Command::Sync(command) => sync::run(&config, command).await,
            Command::Pause(named) => pause::set_paused(&config, named, true).await,
            Command::Resume(named) => pause::set_paused(&config, named, false).await,
            Command::Park(arguments) => park::run(&config, arguments).await,
            Command::Parked(command) => parked::run(&config, command).await,
        }
    });
    // A write to a disk that no longer answers must not keep the program from ending.
    runtime.shutdown_background();
    if let Err(error) = &result
        && error.is::<Problems>()
        && is_about_config
        && service::may_be_meant(&config)
    {
        report(error);
        eprintln!("For the installed service, begin the command with `{}`.", service::PROGRAM);
        return Err(Reported.into());
    }
    result
}

/// Reads a text file. An error starts with the file's path.
fn read_file(path: &Path) -> Result<String> {
    read_text(path).map_err(|why| anyhow!("{} {why}", path.display()))
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "feedweir", &mut script);
    String::from_utf8(script).map(print::line).map_err(Into::into)
}
