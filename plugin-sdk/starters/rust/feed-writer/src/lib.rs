use feedweir_plugin::{Entry, Event, Feed, FeedWriter, Result, export_feed_writer};
use schemars::JsonSchema;
use serde::Deserialize;

/// Adds a tag to each entry.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Plugin {
    /// Added to every entry.
    tag: Option<String>,
}

impl FeedWriter for Plugin {
    fn write(&self, _event: &Event, _feed: &Feed, mut draft: Entry) -> Result<Vec<Entry>> {
        draft.tags.extend(self.tag.clone());
        Ok(vec![draft])
    }
}

export_feed_writer!(Plugin);
feedweir_plugin::export_description!(Plugin);

#[test]
fn adds_its_tag() -> Result<()> {
    let tag = Some("Ahero".into());
    let event = Event::new("Visit", "CREATED", "v1");
    let entries = Plugin { tag }.write(&event, &Feed::default(), Entry::default())?;
    assert_eq!(entries[0].tags, ["Ahero"]);
    Ok(())
}
