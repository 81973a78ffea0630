//! feedweir is a program: see `feedweir --help` and the manual in `docs/`.
//!
//! Imports point down this list, and the stages on one line are unaware of each other:
//!
//! 1. `cli`, `admin`: people's ways in
//! 2. `supervisor`: starts, reloads, retries and reports on every stage
//! 3. `sources`, `routing`, `feeds`, `sinks`: the stages
//! 4. `journal`, `plugins`, `wire`: storage, wasmtime, formats and the HTTP client
//! 5. `config`, `model`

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
