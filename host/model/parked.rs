use std::fmt;

use serde::{Deserialize, Serialize};

use super::text::brief;
use super::{Event, Seq};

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

    /// Takes the kind, the action, the uuid and the subject, and cuts each to a length that suits a list.
    pub fn shortened(texts: [Option<&str>; 4]) -> Self {
        let [kind, action, uuid, subject] = texts.map(|text| text.map(|text| brief(text).into_owned()));
        Self { kind, action, uuid, subject }
    }

    pub fn of(event: &Event) -> Self {
        Self::new(&event.kind, &event.action, &event.uuid, event.subject.as_deref())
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
pub(crate) struct Parking {
    /// The item stems from the event at this place in the event log.
    pub event: Seq,
    pub error: String,
    pub about: About,
    /// The stage can try the item again from this JSON, which leaves nothing out.
    pub item: Vec<u8>,
}

impl Parking {
    pub fn group(group: &[Event], error: String) -> serde_json::Result<Self> {
        let first = &group[0];
        Ok(Self { event: first.place(), error, about: About::of(first), item: serde_json::to_vec(group)? })
    }
}
