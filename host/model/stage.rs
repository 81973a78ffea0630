use std::fmt;

use serde::{Deserialize, Serialize};

/// The kinds are in the order in which data flows through them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum StageKind {
    Source,
    Route,
    Sink,
    /// A child syncs rows with its parent. At the parent, each such site has a cursor, and its child does the work.
    Sync,
    /// A source's application is told of the rows that sync has written.
    Refresh,
    /// A reader has a cursor, but its client does the work.
    Reader,
    /// The upkeep scrubs and prunes the journal.
    Upkeep,
}

impl StageKind {
    /// Stages of these kinds can be paused, and can park items.
    pub const PAUSABLE: [Self; 4] = [Self::Source, Self::Route, Self::Sink, Self::Sync];

    /// Returns the kind's name in messages, the API and the journal.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn parse(word: &str) -> Option<Self> {
        Self::PAUSABLE.into_iter().find(|kind| kind.as_str() == word)
    }

    pub fn named(self, name: &str) -> StageId {
        StageId { kind: self, name: name.to_owned() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StageId {
    pub kind: StageKind,
    pub name: String,
}

impl StageId {
    /// Returns the kind with the name, as in `route:main`.
    pub fn in_full(&self) -> String {
        format!("{}:{}", self.kind.as_str(), self.name)
    }
}

impl fmt::Display for StageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            StageKind::Upkeep => f.write_str("the journal's upkeep"),
            kind => write!(f, "{} \"{}\"", kind.as_str(), self.name),
        }
    }
}

/// A subscriber is a route that takes a source's events, and therefore its tombstones.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Subscriber {
    pub route: String,
    pub page_size: i64,
}

/// A role says what a plugin is used as.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum, utoipa::ToSchema,
)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Role {
    Filter,
    FeedBuilder,
    FeedWriter,
    Processor,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Filter, Self::FeedBuilder, Self::FeedWriter, Self::Processor];

    /// Returns the name of the role's interface in the WIT.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}
