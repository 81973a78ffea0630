//! Each type of source implements the traits in this file.

use anyhow::Result;
use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::{Intake, Source};
use crate::config::Validation;

/// A source's configuration implements this trait.
#[async_trait]
pub(crate) trait SourceType: Sync {
    /// Reports what is wrong with the configuration beyond the types of its keys, without any I/O.
    fn validate(&self, _validation: &mut Validation<'_>) {}

    /// Returns true if the source's events are a feed's entries, whose kind is their category.
    fn is_feed(&self) -> bool {
        false
    }

    /// Tries the source for `check --connect`, with no journal. It takes no event and changes nothing.
    async fn try_connection(&self, _name: &str) -> Result<Tried> {
        Ok(String::from("it cannot be tried without taking an event").into())
    }

    /// Checks the connection as far as it can without taking an event. Its error shows in `status`.
    async fn connect<'a>(&'a self, intake: &'a Intake<'a>) -> Result<Box<dyn SourceConnection + 'a>>;
}

/// A connection was tried, and works.
pub(crate) struct Tried {
    /// This says what exactly was checked.
    pub found: String,
    pub warnings: Vec<String>,
}

impl From<String> for Tried {
    fn from(found: String) -> Self {
        Self { found, warnings: Vec::new() }
    }
}

#[async_trait]
pub(crate) trait SourceConnection: Send {
    /// Hands events to the intake until it is stopped or something fails.
    async fn run(self: Box<Self>, stop: &CancellationToken) -> Result<()>;
}

/// A source keeps all that it knows in the journal, so it can always be run again.
pub(crate) async fn run(source: &Source, intake: &Intake<'_>, stop: &CancellationToken) -> Result<()> {
    match stop.run_until_cancelled(source.connector().connect(intake)).await {
        Some(connection) => connection?.run(stop).await,
        None => Ok(()),
    }
}
