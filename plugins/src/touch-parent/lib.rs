//! Publishes an entry, and then an UPDATED entry for the record that it belongs to.

use feedweir_plugin::{Entry, Event, Feed, FeedWriter, Link, Result, export_feed_writer};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

/// Publishes an entry, and then an UPDATED entry for the record that it belongs to.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct TouchParent {
    /// This attribute holds the parent's uuid. It may also be `subject`.
    attribute: String,
    /// The parent's entry has this kind.
    kind: String,
    /// The parent's entry has this title.
    title: String,
    /// The parent's entry has this category.
    category: String,
    /// Templates, in which `{uuid}` is the parent's.
    #[schemars(with = "std::collections::BTreeMap<String, String>")]
    links: IndexMap<String, String>,
}

/// The defaults are those of a patient in OpenMRS.
impl Default for TouchParent {
    fn default() -> Self {
        let links = [("rest", "/ws/rest/v1/patient/{uuid}?v=full"), ("fhir", "/ws/fhir/Patient/{uuid}")];
        Self {
            attribute: "parent-uuid".into(),
            kind: "org.openmrs.Patient".into(),
            title: "Patient".into(),
            category: "patient".into(),
            links: links.into_iter().map(|(name, href)| (name.into(), href.into())).collect(),
        }
    }
}

impl FeedWriter for TouchParent {
    fn write(&self, event: &Event, _feed: &Feed, draft: Entry) -> Result<Vec<Entry>> {
        let Some(uuid) = event.value(&self.attribute).filter(|uuid| !uuid.is_empty()) else {
            return Ok(vec![draft]);
        };
        let mut parent = event.clone();
        parent.uuid = uuid.into();
        let touched = Entry {
            kind: self.kind.clone(),
            action: "UPDATED".into(),
            uuid: uuid.into(),
            title: self.title.clone(),
            category: self.category.clone(),
            links: self.links.iter().map(|(name, href)| Link::new(name, parent.fill(href))).collect(),
            // A child site filters on the tags, so the parent needs them as much as the draft.
            tags: draft.tags.clone(),
            ..Entry::default()
        };
        Ok(vec![draft, touched])
    }
}

export_feed_writer!(TouchParent);
feedweir_plugin::export_description!(TouchParent);
