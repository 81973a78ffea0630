//! Where events come from. A source journals what it reads, and only then acknowledges it.

pub(crate) mod sql;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use crate::config::Source;
use crate::journal::Journal;
use crate::model::Monitor;

/// Runs until it is stopped or something fails. It can always be run again.
pub(crate) async fn run(
    source: &Source,
    journal: &Journal,
    monitor: &Monitor,
    stop: &CancellationToken,
) -> Result<()> {
    match source {
        Source::Sql(source) => sql::drain(source, journal, monitor, stop).await,
    }
}
