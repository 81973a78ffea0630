use feedweir_plugin::{Event, Feed, FeedBuilder, Link, Result, export_feed_builder};
use schemars::JsonSchema;
use serde::Deserialize;

/// Puts a base before each link.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Plugin {
    /// Put before every link.
    #[serde(default)]
    base: String,
}

impl FeedBuilder for Plugin {
    fn links(&self, event: &Event, feed: &Feed) -> Result<Vec<Link>> {
        let mut links = feed.links(event);
        for link in &mut links {
            link.href.insert_str(0, &self.base);
        }
        Ok(links)
    }
}

export_feed_builder!(Plugin);
feedweir_plugin::export_description!(Plugin);

#[test]
fn puts_the_base_before_each_link() -> Result<()> {
    let base = "/emr".into();
    let feed = Feed::new("Visit", "visit", vec![Link::new("rest", "/visit/{uuid}")]);
    let links = Plugin { base }.links(&Event::new("Visit", "CREATED", "v1"), &feed)?;
    assert_eq!(links, [Link::new("rest", "/emr/visit/v1")]);
    Ok(())
}
