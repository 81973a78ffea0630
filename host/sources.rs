//! Events come from sources. A source journals what it reads, and only then acknowledges it.

mod atom;
mod connector;
mod event_records;
mod feed_entry;
mod ferroehr;
mod intake;
pub(crate) mod sql;
pub(crate) mod tombstones;

pub(crate) use connector::{Tried, run};
pub(crate) use intake::Intake;

use crate::config::connectors;
use connector::SourceType;

connectors! {
    enum Source: SourceType {
        Sql(sql::SqlSource),
        EventRecords(event_records::EventRecords),
        Atom(atom::AtomSource),
        Ferroehr(ferroehr::FerroEhrSource),
    }
}

impl Source {
    /// Gives the source if it has capture rules, and so knows of the records that exist.
    pub fn with_rules(&self) -> Option<&sql::SqlSource> {
        match self {
            Self::Sql(source) if !source.capture.rules.is_empty() => Some(source),
            _ => None,
        }
    }
}
