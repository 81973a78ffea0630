//! Encodes the items that readers and sinks take from a route, in their format.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Format, Reader};
use crate::formats::cloudevents::CloudEvent;
use crate::formats::ferroehr;
use crate::formats::json::JsonEntry;
use crate::journal::Group;
use crate::model::{About, Entry, Parking, Seq};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outgoing {
    Entry(Entry),
    #[serde(rename = "commit")]
    Group(Group),
}

/// A sink parks an item together with its route. The serialised form is part of the journal's format.
#[derive(Serialize, Deserialize)]
pub(crate) struct ParkedOutgoing<T = Outgoing> {
    pub route: String,
    pub item: T,
}

impl Outgoing {
    pub fn seq(&self) -> Seq {
        match self {
            Self::Entry(entry) => entry.seq,
            Self::Group(group) => group.seq,
        }
    }

    /// Returns the item's id, which is the same on every delivery.
    pub fn id(&self) -> Uuid {
        match self {
            Self::Entry(entry) => entry.id,
            Self::Group(group) => group.label.id,
        }
    }

    /// Returns what `{name}` stands for in a routing key or a subject.
    pub fn value(&self, name: &str) -> Option<&str> {
        let (kind, action, category, attributes) = match self {
            Self::Entry(Entry { body, .. }) => {
                (&body.kind, &body.action, &body.category, &body.attributes[..])
            }
            Self::Group(Group { label, .. }) => (&label.kind, &label.action, &label.category, &[][..]),
        };
        match name {
            "kind" => Some(kind),
            "action" => Some(action),
            "category" => Some(category),
            _ => attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str()),
        }
    }

    pub fn encode(&self, reader: &Reader) -> Result<Vec<u8>> {
        // Most entries fit, so the buffer need not grow.
        let mut json = Vec::with_capacity(640);
        self.encode_into(reader, &mut json).map(|()| json)
    }

    pub fn encode_into(&self, reader: &Reader, json: &mut Vec<u8>) -> Result<()> {
        match (self, reader.format) {
            (Self::Entry(entry), Format::CloudEvents) => {
                serde_json::to_writer(json, &CloudEvent::new(&reader.route, entry))?
            }
            (Self::Entry(entry), _) => serde_json::to_writer(json, &JsonEntry::from(entry))?,
            (Self::Group(group), _) => json.extend(ferroehr::with_seq(group.seq, group.envelope.as_bytes())),
        }
        Ok(())
    }

    pub fn refusal(&self, why: &str) -> String {
        format!("entry {} (seq {}) was not delivered: {why}", self.id(), self.seq().0)
    }

    pub fn parking(&self, route: &str, why: &str) -> Result<Parking> {
        let (event, uuid, subject) = match self {
            Self::Entry(entry) => (entry.event, Some(entry.body.uuid.as_str()), entry.subject.as_deref()),
            Self::Group(group) => (group.event, group.ids.first().map(String::as_str), None),
        };
        let about = About::shortened([self.value("kind"), self.value("action"), uuid, subject]);
        let item = serde_json::to_vec(&ParkedOutgoing { route: route.to_owned(), item: self })?;
        Ok(Parking { event, error: self.refusal(why), about, item })
    }
}
