use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::event::DELETED;
use super::{Event, IdHash, Link, Names, Original, Seq, Time, Word, ids};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tag {
    pub value: String,
    /// This filter gave the tag. Atom names it beside the value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
}

/// A draft is the part of an entry that routing decides.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Draft {
    pub kind: Word,
    pub action: Word,
    pub uuid: String,
    pub title: Word,
    pub category: Word,
    pub links: Vec<Link>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<Tag>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
}

/// Tombstones have this category, and nothing else does.
pub(crate) const ERASURE: &str = "erasure";

impl Draft {
    pub fn tombstone(event: &Event) -> Self {
        let (kind, action, uuid) = (event.kind.clone(), event.action.clone(), event.uuid.clone());
        let content = Some(uuid.clone());
        let (title, category) = ("Erasure".into(), ERASURE.into());
        Self { kind, action, uuid, title, category, content, ..Self::default() }
    }

    /// Describes the links, the tags, the attributes and the content, in one line each.
    pub fn details(&self) -> impl Iterator<Item = String> {
        let links = self.links.iter().map(|link| format!("link {}: {}", link.name, link.href));
        let by = |tag: &Tag| tag.filter.as_ref().map(|filter| format!(" from {filter}")).unwrap_or_default();
        let tags = self.tags.iter().map(move |tag| format!("tag{}: {}", by(tag), tag.value));
        let attributes = self.attributes.iter().map(|(name, value)| format!("attribute {name}: {value}"));
        let content = self.content.iter().map(|content| format!("content: {content}"));
        links.chain(tags).chain(attributes).chain(content)
    }

    /// Counts the bytes of the draft's texts.
    pub fn size(&self) -> usize {
        let named =
            self.kind.len() + self.action.len() + self.uuid.len() + self.title.len() + self.category.len();
        let links: usize = self.links.iter().map(|link| link.name.len() + link.href.len()).sum();
        let attributes: usize = self.attributes.iter().map(|(name, value)| name.len() + value.len()).sum();
        let tags: usize = self.tags.iter().map(|tag| tag.value.len()).sum();
        named + links + attributes + tags + self.content.as_ref().map_or(0, String::len)
    }
}

/// An entry is what a route published for an event. Its serialised form is part of the journal's format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub seq: Seq,
    pub id: Uuid,
    /// The entry was published for the event that has this [`Event::place`].
    pub event: Seq,
    /// The event came from this source. An entry of journal format 1 does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Word>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    pub time: Time,
    pub body: Draft,
    #[serde(rename = "commit", default, skip_serializing_if = "Option::is_none")]
    pub group: Option<InGroup>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<Box<Original>>,
    /// The entry is what an erasure has left of a deletion, and its subject had this hash. Marks go by that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erased_subject: Option<IdHash>,
}

/// Leads from an entry to the group that it is a part of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct InGroup {
    /// The group's last entry has this `seq`.
    pub last: Seq,
    /// The group names ids that this entry does not, so a mark on one of those withholds the entry too.
    pub shared: bool,
}

impl Entry {
    /// The entry has no `seq` until the journal gives it one.
    pub fn new(event: &Event, body: Draft) -> Self {
        let (subject, time) = (event.subject.clone(), event.time.clone());
        let (id, source, event) = (Uuid::now_v7(), Some(event.source.clone()), event.place());
        Self {
            seq: Seq(0),
            id,
            event,
            source,
            subject,
            time,
            body,
            group: None,
            original: None,
            erased_subject: None,
        }
    }

    /// Takes the place that its event had in another feed.
    pub fn take_over(&mut self, original: &Original) {
        self.id = original.id.parse().unwrap_or(self.id);
        self.original = Some(original.clone().into());
    }

    pub fn is_tombstone(&self) -> bool {
        self.body.action == super::ERASED
    }

    pub fn names(&self) -> Names<'_> {
        Names { source: self.source.as_deref(), subject: self.subject.as_deref(), uuid: &self.body.uuid }
    }

    /// Returns what `{name}` stands for in a sink's URL, headers, topic or key. `id` and `seq` are not among them.
    pub fn value(&self, name: &str) -> Option<&str> {
        let Draft { kind, action, uuid, category, attributes, .. } = &self.body;
        match name {
            "uuid" => Some(uuid),
            "subject" => self.subject.as_deref(),
            "kind" => Some(kind),
            "action" => Some(action),
            "category" => Some(category),
            _ => attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str()),
        }
    }

    /// Two sources may each have a resource 7.
    pub fn is_of_same_resource(&self, other: &Self) -> bool {
        let is_same_source =
            self.source.as_ref().zip(other.source.as_ref()).is_none_or(|(own, others)| own == others);
        self.body.kind == other.body.kind
            && ids::is_same(&self.body.uuid, &other.body.uuid)
            && (is_same_source || ids::is_uuid(&self.body.uuid))
    }

    /// Leaves only what Atom needs to keep its place. It never makes the serialised form longer.
    pub fn blank(&mut self) {
        let Draft { kind, action, category, .. } = std::mem::take(&mut self.body);
        (self.subject, self.body) = (None, Draft { kind, action, category, ..Draft::default() });
        self.erased_subject = None;
    }

    pub fn is_deletion(&self) -> bool {
        self.body.action == DELETED
    }

    /// Leaves only what a site needs to delete its copy.
    pub fn reduce(&mut self, subject: IdHash) {
        let (uuid, links) = (std::mem::take(&mut self.body.uuid), std::mem::take(&mut self.body.links));
        let subject = self.erased_subject.unwrap_or(subject);
        self.blank();
        (self.body.uuid, self.body.links, self.body.title) = (uuid, links, self.body.category.clone());
        self.erased_subject = Some(subject);
        self.group.iter_mut().for_each(|group| group.shared = false);
    }

    /// An empty uuid shows that an entry was blanked, since no entry is published with one.
    pub fn is_blank(&self) -> bool {
        self.body.uuid.is_empty()
    }

    pub fn size(&self) -> usize {
        self.body.size() + self.subject.as_ref().map_or(0, String::len)
    }
}
