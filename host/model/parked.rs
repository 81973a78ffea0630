use std::fmt;

use serde::{Deserialize, Serialize};

use super::text::brief;
use super::{Event, Seq};

/// Enough to recognise a parked item in a list.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct About {
    pub kind: Option<String>,
    pub action: Option<String>,
    pub uuid: Option<String>,
    pub subject: Option<String>,
}

impl About {
    pub fn new(kind: &str, action: &str, uuid: &str, subject: Option<&str>) -> Self {
        let [kind, action, uuid, subject] = [Some(kind), Some(action), Some(uuid), subject]
            .map(|text| text.map(|text| brief(text).into_owned()));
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
        self.subject
            .iter()
            .filter(|_| self.subject != self.uuid)
            .try_for_each(|subject| write!(f, " of {subject}"))
    }
}

/// Something to set aside.
pub(crate) struct Parking {
    /// The place in the event log of what it holds.
    pub event: Seq,
    pub error: String,
    pub about: About,
    /// JSON from which the stage can try it again, with nothing left out.
    pub item: Vec<u8>,
}

impl Parking {
    pub fn group(group: &[Event], error: String) -> serde_json::Result<Self> {
        let event = &group[0];
        let about = About::of(event);
        Ok(Self { event: event.place(), error, about, item: serde_json::to_vec(group)? })
    }
}
