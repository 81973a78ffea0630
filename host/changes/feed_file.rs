//! Changes single feeds of a feed configuration, and leaves the rest of its text as it is.

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json, json};

const LIST: &str = "feedConfigurations";
/// A route with no feed configuration does what this one says.
pub(super) const EVERY_KIND: &str =
    "{\n  \"feedConfigurations\": [\n    {\n      \"kind\": \"*\",\n      \"enabled\": true\n    }\n  ]\n}\n";

/// The feed of this kind gets these members, and is added if there is none.
pub(crate) struct FeedChange {
    pub kind: String,
    pub members: Map<String, Json>,
}

pub(super) fn changed(text: &str, changes: &[FeedChange]) -> Result<String> {
    changes.iter().try_fold(text.to_owned(), |text, change| {
        change.make(&text).context("the feed configuration cannot be changed")
    })
}

pub(super) fn kind_of(feed: &Json) -> Option<&str> {
    feed["kind"].as_str().or(feed["openMrsClass"].as_str()).map(str::trim)
}

impl FeedChange {
    fn make(&self, text: &str) -> Result<String> {
        let root: IndexMap<String, &RawValue> = serde_json::from_str(text)?;
        let list = root
            .get(LIST)
            .map(|list| serde_json::from_str::<Option<Vec<&RawValue>>>(list.get()))
            .transpose()?;
        let feeds = list.flatten().unwrap_or_default();
        let span = |feed: &RawValue| {
            let start = feed.get().as_ptr().addr() - text.as_ptr().addr();
            start..start + feed.get().len()
        };
        let (Some(last), mut new) = (feeds.last(), text.to_owned()) else {
            let mut root: Json = serde_json::from_str(text)?;
            root[LIST] = json!([self.laid_over(json!({"kind": self.kind}))]);
            return Ok(format!("{root:#}\n"));
        };
        // The last feed of a kind is the one that counts.
        let parsed =
            feeds.iter().rev().filter_map(|raw| Some((raw, serde_json::from_str::<Json>(raw.get()).ok()?)));
        let own = parsed.into_iter().find(|(_, feed)| kind_of(feed) == Some(&self.kind));
        let model = span(own.as_ref().map_or(last, |(raw, _)| raw));
        let line = text[..model.start].rsplit('\n').next().unwrap_or_default();
        let next_line = format!("\n{}", &line[..line.len() - line.trim_start().len()]);
        let written = |feed: Json| match text[model.clone()].contains('\n') {
            true => format!("{feed:#}").replace('\n', &next_line),
            false => feed.to_string(),
        };
        match own {
            Some((_, feed)) => new.replace_range(model.clone(), &written(self.laid_over(feed))),
            None => {
                let feed = written(self.laid_over(json!({"kind": self.kind})));
                new.insert_str(model.end, &format!(",{next_line}{feed}"));
            }
        }
        Ok(new)
    }

    fn laid_over(&self, mut feed: Json) -> Json {
        feed.as_object_mut().into_iter().for_each(|feed| feed.extend(self.members.clone()));
        feed
    }
}
