use std::fmt;

use serde::{Deserialize, Serialize};

/// The order is that of the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum StageKind {
    Source,
    Route,
    Sink,
    /// It has a cursor, but its client does the work.
    Reader,
    /// Erases and prunes.
    Upkeep,
}

impl StageKind {
    /// Those that can be paused, and park items.
    pub const ALL: [Self; 3] = [Self::Source, Self::Route, Self::Sink];

    /// In messages, the API and the journal.
    pub fn word(self) -> &'static str {
        self.into()
    }

    pub fn from_word(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.word() == word)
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
    /// Such as `route:main`.
    pub fn in_full(&self) -> String {
        format!("{}:{}", self.kind.word(), self.name)
    }
}

impl fmt::Display for StageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            StageKind::Upkeep => f.write_str("the journal's upkeep"),
            kind => write!(f, "{} \"{}\"", kind.word(), self.name),
        }
    }
}

/// What a plugin is used as.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    clap::ValueEnum,
    utoipa::ToSchema,
    strum::Display,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Role {
    Filter,
    FeedBuilder,
    FeedWriter,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Filter, Self::FeedBuilder, Self::FeedWriter];

    /// Its interface's name in the WIT.
    pub fn word(self) -> &'static str {
        self.into()
    }
}
