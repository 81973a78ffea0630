use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;
use utoipa::ToSchema;

use super::Names;
use super::ids::is_same;

/// A mark is set on a subject or a resource. Every kind of mark withholds its entries.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum, ToSchema, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mark {
    /// Processing is restricted: entries are withheld, and new events are not recorded
    Restriction,
    /// The subject has objected: the same
    Objection,
    /// Access is restricted: entries are withheld, and new events are still recorded
    Access,
}

impl Mark {
    pub const ALL: [Self; 3] = [Self::Restriction, Self::Objection, Self::Access];

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn stops_recording(self) -> bool {
        self != Self::Access
    }
}

/// A marking is a mark on an id. It covers what has that id as its subject or as its uuid.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Marking {
    pub id: String,
    pub mark: Mark,
    /// If given, only this source's data is covered.
    pub source: Option<String>,
    /// If given, only this subject's data is covered.
    pub subject: Option<String>,
}

impl Marking {
    pub fn covers(&self, names: Names<'_>) -> bool {
        names.has(&self.id)
            && self.covers_source(names.source)
            && self.subject.as_ref().is_none_or(|subject| is_same(subject, names.owner()))
    }

    /// What does not know its source is covered, since withholding can be undone.
    pub fn covers_source(&self, source: Option<&str>) -> bool {
        self.source.as_deref().zip(source).is_none_or(|(own, source)| own == source)
    }

    pub fn is_narrowed(&self) -> bool {
        self.source.is_some() || self.subject.is_some()
    }

    pub fn is_narrowed_like(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|marking| marking.subject.as_deref().unwrap_or_default());
        self.source == other.source && is_same(own, others)
    }

    /// Returns words such as ` in source "emr"` to follow the id, or none if it is not narrowed.
    pub fn narrowing(&self) -> String {
        let subject = self.subject.iter().map(|subject| format!(" of subject {subject}"));
        subject.chain(self.source.iter().map(|source| format!(" in source \"{source}\""))).collect()
    }
}
