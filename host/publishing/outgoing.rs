//! Encodes the items that readers and sinks take from a route, in their format.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Format, Reader};
use crate::formats::cloudevents::CloudEvent;
use crate::formats::ferroehr;
use crate::formats::json::JsonEntry;
use crate::journal::{Group, IdHasher};
use crate::model::{About, ERASED, Entry, IdHash, Message, Parking, Seq, ids};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outgoing {
    Entry(Entry),
    #[serde(rename = "commit")]
    Group(Group),
    /// The entry was delivered before, and must arrive again. So its message has this id of its own.
    #[serde(skip)]
    Repeat(Entry, Uuid),
    /// This message, which has this id, goes out in the entry's place.
    #[serde(skip)]
    Made(Arc<Entry>, Uuid, Box<Message>),
}

/// A sink parks an item together with its route. The serialised form is part of the journal's format.
#[derive(Serialize, Deserialize)]
pub(crate) struct ParkedOutgoing<T = Outgoing> {
    pub route: String,
    pub item: T,
}

impl Outgoing {
    pub fn repeat(entry: Entry) -> Self {
        Self::Repeat(entry, Uuid::now_v7())
    }

    pub fn entry(&self) -> Option<&Entry> {
        self.entry_or_group().ok()
    }

    fn entry_or_group(&self) -> Result<&Entry, &Group> {
        match self {
            Self::Entry(entry) | Self::Repeat(entry, _) => Ok(entry),
            Self::Made(entry, ..) => Ok(entry),
            Self::Group(group) => Err(group),
        }
    }

    pub fn made(&self) -> Option<&Message> {
        if let Self::Made(.., message) = self { Some(message) } else { None }
    }

    pub fn is_tombstone(&self) -> bool {
        self.value("action") == Some(ERASED)
    }

    /// Gives the subjects and the uuids that it names.
    pub fn ids(&self) -> Vec<&str> {
        self.entry_or_group().map_or_else(
            |group| group.ids.iter().map(String::as_str).collect(),
            |own| own.names().ids().collect(),
        )
    }

    /// Adds the hashes under which its disclosure is recorded.
    pub fn add_ids(&self, hasher: IdHasher, all: &mut Vec<IdHash>) {
        match self.entry_or_group() {
            Ok(entry) => all.extend(hasher.of_entry(entry)),
            // A tombstone's group has no ids, since nothing may hide it.
            Err(group) if self.is_tombstone() => {
                let erased = BTreeSet::from_iter(ids::uuids_in(group.envelope.as_bytes()));
                all.extend(erased.into_iter().map(|id| hasher.of_id(None, id).of_tombstone()));
            }
            Err(group) => {
                all.extend(group.ids.iter().map(|id| hasher.of_id(group.label.source.as_deref(), id)))
            }
        }
    }

    pub fn size(&self) -> usize {
        self.entry_or_group().map_or_else(|group| group.envelope.len(), Entry::size)
    }

    pub fn media_type(&self, reader: &Reader) -> &str {
        self.made().and_then(|message| message.media_type.as_deref()).unwrap_or(reader.format.media_type())
    }

    /// Returns the id by which a destination may drop a message that it has had already.
    pub fn message_id(&self) -> Uuid {
        if let Self::Repeat(_, id) | Self::Made(_, id, _) = self { *id } else { self.id() }
    }

    pub fn seq(&self) -> Seq {
        self.entry_or_group().map_or_else(|group| group.seq, |entry| entry.seq)
    }

    /// Returns the item's id, which is the same on every delivery.
    pub fn id(&self) -> Uuid {
        self.entry_or_group().map_or_else(|group| group.label.id, |entry| entry.id)
    }

    /// Returns what `{name}` stands for in a routing key or a subject.
    pub fn value(&self, name: &str) -> Option<&str> {
        let (kind, action, category, attributes) = match self.entry_or_group() {
            Ok(Entry { body, .. }) => (&body.kind, &body.action, &body.category, &body.attributes[..]),
            Err(Group { label, .. }) => (&label.kind, &label.action, &label.category, &[][..]),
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
            (Self::Entry(entry) | Self::Repeat(entry, _), Format::CloudEvents) => {
                serde_json::to_writer(json, &CloudEvent::new(&reader.route, entry))?
            }
            (Self::Entry(entry) | Self::Repeat(entry, _), _) => {
                serde_json::to_writer(json, &JsonEntry::from(entry))?
            }
            (Self::Made(.., message), _) => json.extend_from_slice(message.bytes()),
            (Self::Group(group), _) => json.extend(ferroehr::with_seq(group.seq, group.envelope.as_bytes())),
        }
        Ok(())
    }

    pub fn refusal(&self, why: &str) -> String {
        format!("entry {} (seq {}) was not delivered: {why}", self.id(), self.seq().0)
    }

    pub fn parking(&self, route: &str, why: &str) -> Result<Parking> {
        let (event, source, uuid, subject) = match self.entry_or_group() {
            Ok(entry) => {
                (entry.event, &entry.source, Some(entry.body.uuid.as_str()), entry.subject.as_deref())
            }
            Err(group) => (group.event, &group.label.source, group.ids.first().map(String::as_str), None),
        };
        let about = About::shortened([self.value("kind"), self.value("action"), uuid, subject]);
        let plain = self.entry().cloned().map(Self::Entry);
        let item = serde_json::to_vec(&ParkedOutgoing {
            route: route.to_owned(),
            item: plain.as_ref().unwrap_or(self),
        })?;
        let (source, entry) = (source.as_deref().map(String::from), Some((route.to_owned(), self.seq())));
        Ok(Parking { event, source, entry, error: self.refusal(why), about, item, ..Parking::default() })
    }
}
