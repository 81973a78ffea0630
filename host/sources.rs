//! Where events come from. A source journals what it reads, and only then acknowledges it.

pub(crate) mod atom;
mod feed_entry;
mod ferroehr;
mod intake;
pub(crate) mod sql;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

pub(crate) use intake::{Audience, Intake};

use crate::config::Source;

/// Runs until it is stopped or something fails. It can always be run again.
pub(crate) async fn run(source: &Source, intake: &Intake<'_>, stop: &CancellationToken) -> Result<()> {
    match source {
        Source::Sql(source) => sql::drain(source, intake, stop).await,
        Source::EventRecords(source) => sql::follow(source, intake, stop).await,
        Source::Atom(source) => atom::follow(source, intake, stop).await,
        Source::FerroEhr(source) => ferroehr::follow(source, intake, stop).await,
    }
}
