use std::fmt;

use serde::{Deserialize, Serialize};

use super::limits::KEY_BYTES;
use super::text::{brief, cut};
use super::{Event, Fault, Names, Seq, Trace};

/// These fields are enough to recognise a parked item in a list.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct About {
    pub kind: Option<String>,
    pub action: Option<String>,
    pub uuid: Option<String>,
    pub subject: Option<String>,
}

impl About {
    pub fn new(kind: &str, action: &str, uuid: &str, subject: Option<&str>) -> Self {
        Self::shortened([Some(kind), Some(action), Some(uuid), subject])
    }

    /// Cuts each text to a length that suits a list. An id that can be marked stays whole.
    pub fn shortened([kind, action, uuid, subject]: [Option<&str>; 4]) -> Self {
        let [kind, action] = [kind, action].map(|text| text.map(|text| brief(text).into_owned()));
        let [uuid, subject] = [uuid, subject].map(|id| id.map(|id| cut(id, KEY_BYTES).into_owned()));
        Self { kind, action, uuid, subject }
    }

    pub fn of(event: &Event) -> Self {
        Self::new(&event.kind, &event.action, &event.uuid, event.subject.as_deref())
    }

    /// A row that could not be read may have no uuid.
    pub fn names<'a>(&'a self, source: Option<&'a str>) -> Names<'a> {
        let subject = self.subject.as_deref();
        Names { source, subject, uuid: self.uuid.as_deref().or(subject).unwrap_or_default() }
    }
}

impl fmt::Display for About {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words: Vec<&str> =
            [&self.kind, &self.action, &self.uuid].into_iter().filter_map(Option::as_deref).collect();
        f.write_str(&words.join(" "))?;
        let subject = self.subject.as_ref().filter(|_| self.subject != self.uuid);
        subject.map_or(Ok(()), |subject| write!(f, " of {subject}"))
    }
}

/// Describes an item that is about to be parked.
#[derive(Default)]
pub(crate) struct Parking {
    /// The item stems from the event at this place in the event log.
    pub event: Seq,
    /// The item's event came from this source, if that is known.
    pub source: Option<String>,
    /// A sink's item is the entry of this route that has this `seq`.
    pub entry: Option<(String, Seq)>,
    pub error: String,
    pub trace: Box<Trace>,
    pub about: About,
    /// The stage can try the item again from this JSON, which leaves nothing out.
    pub item: Vec<u8>,
}

impl Parking {
    pub fn group(group: &[Event], fault: Fault) -> serde_json::Result<Self> {
        let (first, error, trace) = (&group[0], fault.sentence, fault.trace);
        let (source, item) = (Some(first.source.to_string()), serde_json::to_vec(group)?);
        Ok(Self { event: first.place(), source, entry: None, error, trace, about: About::of(first), item })
    }

    /// Describes what a source could not read. The intake fills in its place and its source.
    pub fn unreadable(error: String, about: About, item: Vec<u8>) -> Self {
        Self { error, about, item, ..Self::default() }
    }
}
