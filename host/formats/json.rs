//! Writes the format `json`.

use serde::{Serialize, Serializer};
use uuid::Uuid;

use crate::model::{Draft, Entry, Link, Seq, Tag, Time};

/// An entry has these members in the format `json`.
#[derive(Serialize, utoipa::ToSchema)]
#[schema(as = Entry)]
pub(crate) struct JsonEntry<'a> {
    seq: Seq,
    id: Uuid,
    kind: &'a str,
    action: &'a str,
    uuid: &'a str,
    subject: Option<&'a str>,
    time: &'a Time,
    title: &'a str,
    category: &'a str,
    #[schema(value_type = HashMap<String, String>)]
    links: Links<'a>,
    #[serde(serialize_with = "values")]
    #[schema(value_type = Vec<String>)]
    tags: &'a [Tag],
    #[serde(serialize_with = "object", skip_serializing_if = "<[_]>::is_empty")]
    #[schema(value_type = HashMap<String, String>, required = false)]
    attributes: &'a [(String, String)],
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<&'a str>,
}

/// Links are serialised as an object whose members keep their order.
pub(crate) struct Links<'a>(pub &'a [Link]);

impl<'a> From<&'a Entry> for JsonEntry<'a> {
    fn from(entry: &'a Entry) -> Self {
        let Draft { kind, action, uuid, title, category, links, tags, attributes, content } = &entry.body;
        let (seq, id, subject, time) = (entry.seq, entry.id, entry.subject.as_deref(), &entry.time);
        let (links, content) = (Links(links), content.as_deref());
        Self { seq, id, kind, action, uuid, subject, time, title, category, links, tags, attributes, content }
    }
}

impl Serialize for Links<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|link| (&link.name, &link.href)))
    }
}

fn values<S: Serializer>(tags: &[Tag], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(tags.iter().map(|tag| &tag.value))
}

fn object<S: Serializer>(pairs: &[(String, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}
