//! feedweir is a program: see `feedweir --help`, the manual in `docs/`, and `ARCHITECTURE.md`.

mod admin;
mod cli;
mod config;
mod feeds;
mod journal;
mod model;
mod plugins;
#[cfg(test)]
mod properties;
mod routing;
mod sinks;
mod sources;
mod supervisor;
mod wire;

/// Runs the command line of this process.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
