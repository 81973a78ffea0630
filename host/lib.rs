//! feedweir is a program: see `feedweir --help`, the manual in `docs/`, and `ARCHITECTURE.md`.

mod backup;
mod changes;
mod cli;
mod client;
mod config;
mod formats;
mod http;
mod inspect;
mod journal;
mod model;
mod plugins;
mod publishing;
mod root_config;
mod routing;
mod sinks;
mod sites;
mod sources;
mod supervisor;
mod sync;

/// Runs the command line of this process.
pub fn main() -> std::process::ExitCode {
    cli::main()
}

#[cfg(test)]
#[path = "../tests/unit/support.rs"]
mod test_support;
