use serde::de::DeserializeOwned;

use crate::{Result, template};

/// A named way to fetch a record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Link {
    /// Which representation it leads to: `rest`, `fhir`.
    pub name: String,
    /// A URL or a path.
    pub href: String,
}

impl Link {
    /// A link, or a link template.
    pub fn new(name: impl Into<String>, href: impl Into<String>) -> Self {
        Self { name: name.into(), href: href.into() }
    }
}

/// One change to one resource, as a source reported it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Made when the event is journalled; the same on every retry.
    pub id: String,
    /// The source's name in the configuration.
    pub source: String,
    /// What sort of resource changed: `org.openmrs.Obs`, `COMPOSITION`.
    pub kind: String,
    /// CREATED, UPDATED, DELETED, VOIDED, UNVOIDED, RETIRED, UNRETIRED, or the source's own.
    pub action: String,
    /// Of the resource; any text.
    pub uuid: String,
    /// Whose data it is: a patient, an EHR, a party.
    pub subject: Option<String>,
    /// When it happened, in RFC 3339.
    pub time: String,
    /// Further facts by name. A value that was not a string is its JSON text.
    pub attributes: Vec<(String, String)>,
    /// The entry's title, where the source is itself a feed.
    pub title: Option<String>,
    /// The entry's links, where the source is itself a feed.
    pub links: Vec<Link>,
    /// The entry's tags, where the source is itself a feed.
    pub tags: Vec<String>,
}

impl Event {
    /// An event for a test.
    pub fn new(kind: &str, action: &str, uuid: &str) -> Self {
        Self { kind: kind.into(), action: action.into(), uuid: uuid.into(), ..Self::default() }
    }

    /// The same event with one more attribute.
    #[must_use]
    pub fn with_attribute(mut self, name: &str, value: &str) -> Self {
        self.attributes.push((name.into(), value.into()));
        self
    }

    /// The value of an attribute.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// What `{name}` stands for in a link template: the `uuid`, the `subject` or an attribute.
    pub fn value(&self, name: &str) -> Option<&str> {
        match name {
            "uuid" => Some(&self.uuid),
            "subject" => self.subject.as_deref(),
            _ => self.attribute(name),
        }
    }

    /// Fills `{uuid}`, `%s`, `{subject}` and `{ATTRIBUTE}` in a template, each percent-encoded.
    /// A placeholder with no value stays, and feedweir parks an event whose link still has one.
    pub fn fill(&self, template: &str) -> String {
        template::fill(template, |name| self.value(name))
    }
}

/// The item of the feed configuration that the event's kind selected.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Feed {
    /// The title of its entries.
    pub title: String,
    /// The Atom feed that its entries go to.
    pub category: String,
    /// Links with their placeholders still in them, in the order written.
    pub link_templates: Vec<Link>,
    /// The feed's whole JSON object, unknown members included.
    pub config: String,
}

impl Feed {
    /// A feed for a test.
    pub fn new(title: &str, category: &str, link_templates: Vec<Link>) -> Self {
        Self { title: title.into(), category: category.into(), link_templates, config: "{}".into() }
    }

    /// The links that feedweir gives with no builder: the templates filled from the event or, if
    /// there are none, the links that the event came with.
    pub fn links(&self, event: &Event) -> Vec<Link> {
        if self.link_templates.is_empty() {
            return event.links.clone();
        }
        let filled = |template: &Link| Link::new(&template.name, event.fill(&template.href));
        self.link_templates.iter().map(filled).collect()
    }

    /// Reads the feed's JSON object, for members of your own.
    pub fn read_config<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(serde_json::from_str(&self.config)?)
    }
}

/// What a route publishes. Its subject and time are the event's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    /// What sort of resource it names.
    pub kind: String,
    /// What happened to the resource.
    pub action: String,
    /// Of the resource.
    pub uuid: String,
    /// The Atom entry's title.
    pub title: String,
    /// The Atom feed that it goes to.
    pub category: String,
    /// Where to fetch the record. Names must differ, and no placeholder may be left.
    pub links: Vec<Link>,
    /// Further Atom category terms.
    pub tags: Vec<String>,
    /// Facts that go out with it. A draft holds those that the route exposes.
    pub attributes: Vec<(String, String)>,
    /// Replaces the Atom content that the links would give.
    pub content: Option<String>,
}

/// What a filter decided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Let it go on to the next filter, with tags to add to its entry.
    Keep(Vec<String>),
    /// Publish nothing, with a reason for the admin.
    Drop(Option<String>),
}

impl Verdict {
    /// Keeps the event and adds no tag.
    pub fn keep() -> Self {
        Self::Keep(Vec::new())
    }

    /// Drops the event for a reason.
    pub fn drop(reason: impl Into<String>) -> Self {
        Self::Drop(Some(reason.into()))
    }
}
