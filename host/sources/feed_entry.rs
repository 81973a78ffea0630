//! Reads an entry of an ICT4H feed as an event.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::intake::Arrival;
use crate::model::limits::{EVENT_BYTES, MIB};
use crate::model::text::brief;
use crate::model::{About, ERASED, ERASURE, Event, FromFeed, Link, Original, Parking, Time};

pub(super) const ACTIONS: [&str; 7] =
    ["CREATED", "UPDATED", "DELETED", "VOIDED", "UNVOIDED", "RETIRED", "UNRETIRED"];
const UUID_BYTES: usize = 36;

/// An unreadable entry is parked whole, so its serialised form is part of the journal's format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct FeedEntry {
    pub id: String,
    pub category: String,
    pub title: String,
    pub terms: Vec<String>,
    pub content: String,
    pub time: Option<Time>,
    pub subject: Option<String>,
}

impl FeedEntry {
    pub fn arrival(&self, source: &str, original: Option<Original>) -> serde_json::Result<Arrival> {
        Ok(match self.event(source, original) {
            Ok(event) => Arrival::Group(vec![event]),
            Err(error) => {
                let (links, _) = links(self.content.trim());
                let uuid = links.first().and_then(|link| resource(&link.href));
                let about = About::shortened([Some(&self.category), None, uuid, self.subject.as_deref()]);
                let item = serde_json::to_vec(self)?;
                Arrival::Unreadable(Parking::unreadable(error, about, item))
            }
        })
    }

    pub fn read_parked(item: &[u8], source: &str) -> anyhow::Result<Result<Vec<Event>, String>> {
        Ok(serde_json::from_slice::<Self>(item)?.event(source, None).map(|event| vec![event]))
    }

    fn event(&self, source: &str, original: Option<Original>) -> Result<Event, String> {
        let fault = |why: &str| format!("entry \"{}\" cannot be read as an event: {why}", brief(&self.id));
        let is_category = |term: &&String| term.eq_ignore_ascii_case(&self.category);
        let action = self.terms.iter().find(|term| ACTIONS.contains(&term.as_str()));
        let (links, is_exact) = links(self.content.trim());
        let mut event = Event {
            id: Uuid::now_v7(),
            source: source.into(),
            kind: self.terms.iter().find(is_category).unwrap_or(&self.category).into(),
            time: self.time.clone().unwrap_or_else(Time::now),
            ..Event::default()
        };
        if self.category.trim().is_empty() {
            return Err(fault("it has no category"));
        } else if self.category == ERASURE {
            let id = self.subject.as_deref().unwrap_or(self.content.trim());
            if id.is_empty() {
                return Err(fault("it does not say who is erased"));
            }
            return Ok(Event { action: ERASED.into(), uuid: id.into(), subject: Some(id.into()), ..event });
        }
        event.action = action.map_or("UPDATED", String::as_str).into();
        event.uuid = links.first().and_then(|link| resource(&link.href)).unwrap_or(&self.id).to_owned();
        event.subject.clone_from(&self.subject);
        event.title = Some(self.title.clone()).filter(|title| !title.trim().is_empty());
        event.attributes =
            vec![("entry-id".into(), self.id.clone()), ("content".into(), self.content.clone())];
        let is_tag = |term: &&String| !is_category(term) && Some(*term) != action && !term.trim().is_empty();
        event.tags = self.terms.iter().filter(is_tag).cloned().collect();
        event.links = links;
        event.from_feed =
            Some(FromFeed { content: (!is_exact).then(|| self.content.clone()), original }.into());
        if event.size() > EVENT_BYTES {
            return Err(fault(&format!("an event may have {} MiB", EVENT_BYTES / MIB)));
        }
        Ok(event)
    }
}

/// Returns the links in an entry's content, and whether they say all that the content does. Content that
/// only has the shape of links, such as `{"code": "TB"}`, says more, and must be served as it came.
fn links(content: &str) -> (Vec<Link>, bool) {
    if let Ok(members) = serde_json::from_str::<IndexMap<String, String>>(content) {
        let is_link = |(name, href): (&String, &String)| {
            matches!(name.as_str(), "rest" | "fhir") || href.starts_with('/') || href.contains("://")
        };
        let is_exact = !members.is_empty() && members.iter().all(is_link);
        (members.into_iter().map(|(name, href)| Link { name: name.into(), href }).collect(), is_exact)
    } else if content.is_empty() || content.contains(['{', '<', '"', '\n']) {
        (Vec::new(), false)
    } else {
        (
            vec![Link { name: "rest".into(), href: content.into() }],
            content.contains('/') && !content.contains(' '),
        )
    }
}

/// Returns the last UUID in a link or, failing that, its last path segment.
fn resource(href: &str) -> Option<&str> {
    let mut candidates = (0..href.len()).rev().filter_map(|start| href.get(start..start + UUID_BYTES));
    let path = href.split(['?', '#']).next().unwrap_or_default();
    let is_uuid = |text: &&str| text.as_bytes()[8] == b'-' && Uuid::try_parse(text).is_ok();
    candidates.find(is_uuid).or_else(|| path.rsplit('/').find(|segment| !segment.is_empty()))
}
