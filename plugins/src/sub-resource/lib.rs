//! Builds the links of a record that lives below another, such as a person's name.

use feedweir_plugin::{Event, Feed, FeedBuilder, Link, Result, export_feed_builder};
use schemars::JsonSchema;
use serde::Deserialize;

/// Builds the links of a record that lives below another, such as a person's name.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SubResource {
    /// Where the parent's uuid is, if not in the attribute `parent-uuid`.
    attribute: Option<String>,
}

impl FeedBuilder for SubResource {
    fn links(&self, event: &Event, feed: &Feed) -> Result<Vec<Link>> {
        let Some(name) = &self.attribute else {
            return Ok(feed.links(event));
        };
        let mut renamed = event.clone();
        renamed.attributes.retain(|(key, _)| key != "parent-uuid");
        renamed.attributes.extend(event.value(name).map(|parent| ("parent-uuid".into(), parent.into())));
        Ok(feed.links(&renamed))
    }
}

export_feed_builder!(SubResource);
feedweir_plugin::export_description!(SubResource);
