use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::Names;
use super::text::brief;

/// Kinds, actions and names are short, and every event has several. Up to 24 bytes, this needs no allocation.
pub(crate) type Word = compact_str::CompactString;

/// A `seq` is a place in the event log, or in one route's entries. The first is 1.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
)]
#[serde(transparent)]
pub(crate) struct Seq(pub i64);

impl Seq {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// A time is written as RFC 3339, in UTC with six decimals. It is kept as text, its only use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub(crate) struct Time(String);

impl Time {
    pub fn now() -> Self {
        Timestamp::now().into()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Leaves out the decimals.
    pub fn to_seconds(&self) -> String {
        format!("{}Z", self.0.split('.').next().unwrap_or_default())
    }
}

impl From<Timestamp> for Time {
    fn from(time: Timestamp) -> Self {
        const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(6));
        Self(PRINTER.timestamp_to_string(&time))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Link {
    pub name: Word,
    pub href: String,
}

/// An event is one change to one resource. Its serialised form is part of the journal's format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Event {
    pub seq: Seq,
    /// If the event's row was parked and then retried, it would otherwise have had this `seq`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub late_from: Option<Seq>,
    pub id: Uuid,
    pub source: Word,
    pub kind: Word,
    pub action: Word,
    pub uuid: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    pub time: Time,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<Link>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    /// This becomes the entry's content as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    /// Only an event that was an entry of another feed has these details.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from_feed: Option<Box<FromFeed>>,
    /// If true, the next event belongs to the same group. A group is recorded, parked and withheld as one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub continued: bool,
    /// Only the first event of a group has the envelope.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub envelope: Option<Envelope>,
    /// At the moment when a tombstone was recorded, it was published on these routes, or found not to be for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub published_on: Vec<String>,
    /// If there is an audience, no other route sees the event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_for: Option<Audience>,
    /// The event is no news to a route whose filters keep one of these, and does not go out there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unless: Vec<Variant>,
    /// The event deletes a resource of an erased subject, which these routes have had. Their filters are not asked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub owed_to: Vec<String>,
}

/// An audience is the names of some routes. The events of a batch share it.
pub(crate) type Audience = Arc<BTreeSet<String>>;

/// An event would have this subject and these attributes before a change, or as another person's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Variant {
    pub subject: Option<String>,
    pub attributes: Vec<(String, String)>,
}

impl From<Event> for Variant {
    fn from(Event { subject, attributes, .. }: Event) -> Self {
        Self { subject, attributes }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FromFeed {
    /// The content is kept only if it cannot be rebuilt from the event's links.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<Original>,
}

/// An entry had this id and page in a feed that feedweir takes over, so its clients' markers hold them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Original {
    pub id: String,
    pub page: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub published: Option<Timestamp>,
}

/// A source was given a group of events in this message, which is kept as it came.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Envelope {
    #[serde(rename = "domain")]
    pub partition: String,
    pub json: String,
}

/// A tombstone has this action.
pub(crate) const ERASED: &str = "ERASED";
pub(super) const DELETED: &str = "DELETED";

pub(crate) fn groups(events: &[Event]) -> impl Iterator<Item = &[Event]> {
    events.split_inclusive(|event| !event.continued)
}

/// Keeps whole groups, or leaves them out whole.
pub(crate) fn retain_groups(events: &mut Vec<Event>, mut keep: impl FnMut(&[Event]) -> bool) {
    let kept: Vec<bool> =
        groups(events).flat_map(|group| std::iter::repeat_n(keep(group), group.len())).collect();
    let mut kept = kept.into_iter();
    events.retain(|_| kept.next().unwrap_or_default());
}

impl Event {
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Returns what `{name}` stands for in a link template.
    pub fn value(&self, name: &str) -> Option<&str> {
        match name {
            "uuid" => Some(&self.uuid),
            "subject" => self.subject.as_deref(),
            _ => self.attribute(name),
        }
    }

    /// Counts the bytes of the event's texts.
    pub fn size(&self) -> usize {
        let required = self.kind.len() + self.action.len() + self.uuid.len();
        let optional: usize =
            self.subject.iter().chain(&self.title).chain(&self.content).map(String::len).sum();
        let attributes = self.attributes.iter().chain(self.unless.iter().flat_map(|other| &other.attributes));
        let attributes: usize = attributes.map(|(name, value)| name.len() + value.len()).sum();
        required + optional + attributes + self.tags.iter().map(String::len).sum::<usize>()
    }

    pub fn is_for(&self, route: &str) -> bool {
        self.only_for.as_ref().is_none_or(|routes| routes.contains(route))
    }

    pub fn is_owed_to(&self, route: &str) -> bool {
        self.owed_to.iter().any(|own| own == route)
    }

    pub fn is_deletion(&self) -> bool {
        self.action == DELETED
    }

    pub fn as_in(&self, variant: &Variant) -> Self {
        let Variant { subject, attributes } = variant.clone();
        Self { subject, attributes, unless: Vec::new(), ..self.clone() }
    }

    /// A tombstone's subject and uuid are both the erased id.
    pub fn is_tombstone(&self) -> bool {
        self.action == ERASED
    }

    pub fn names(&self) -> Names<'_> {
        Names { source: Some(&self.source), subject: self.subject.as_deref(), uuid: &self.uuid }
    }

    /// Gives the id that a tombstone erases, as a resource of its own.
    pub fn erased_names(&self) -> Names<'_> {
        Names { subject: None, ..self.names() }
    }

    /// Returns the number that orders events as their source did, wherever they ended up in the event log.
    pub fn place(&self) -> Seq {
        self.late_from.unwrap_or(self.seq)
    }
}

/// Names the event in a log line or an error.
impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "event {} ({} {} {})", self.id, brief(&self.kind), brief(&self.action), brief(&self.uuid))
    }
}
