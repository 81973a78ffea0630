use serde::Serialize;

use super::{Event, Seq, text::brief};

/// Enough to recognise a parked item in a list.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct About {
    pub kind: Option<String>,
    pub action: Option<String>,
    pub uuid: Option<String>,
    pub subject: Option<String>,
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
        let short = |text: &String| brief(text).into_owned();
        let about = About {
            kind: Some(short(&event.kind)),
            action: Some(short(&event.action)),
            uuid: Some(short(&event.uuid)),
            subject: event.subject.as_ref().map(short),
        };
        Ok(Self { event: event.place(), error, about, item: serde_json::to_vec(group)? })
    }
}
