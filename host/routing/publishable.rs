//! Checks what is about to be published. An entry never changes, and one that a client
//! cannot read would stop that client for good.

use std::collections::BTreeSet;

use crate::formats::xml::illegal_char;
use crate::model::limits::{CATEGORY_BYTES, ENTRIES_PER_EVENT, EVENT_BYTES, MIB};
use crate::model::text::brief;
use crate::model::{Draft, ERASED, ERASURE, template};

/// A source's own content may be any text, since it is mostly meant for sinks.
pub(crate) fn publishable(drafts: &[Draft], of_source: Option<&str>) -> Result<(), String> {
    if drafts.len() > ENTRIES_PER_EVENT {
        return Err(format!("it has {} entries, and an event may have {ENTRIES_PER_EVENT}", drafts.len()));
    }
    drafts.iter().try_for_each(|draft| check(draft, of_source))
}

fn check(draft: &Draft, of_source: Option<&str>) -> Result<(), String> {
    let size = draft.size();
    if size > EVENT_BYTES {
        return Err(format!("its entry has {size} bytes, and an entry may have {} MiB", EVENT_BYTES / MIB));
    }
    let tags = || draft.tags.iter().map(|tag| ("tag", tag.value.as_str()));
    let terms =
        || [("category", draft.category.as_str()), ("action", &draft.action)].into_iter().chain(tags());
    let names = [("kind", draft.kind.as_str()), ("uuid", &draft.uuid), ("title", &draft.title)];
    if let Some((what, _)) = terms().chain(names).find(|(_, text)| text.chars().all(char::is_whitespace)) {
        return Err(format!("its {what} is empty"));
    }
    let content = draft.content.as_deref().filter(|own| Some(*own) != of_source).map(|own| ("content", own));
    let content = content.into_iter();
    let links = draft.links.iter().map(|link| ("link", link.href.as_str()));
    for (what, text) in
        terms().chain([("title", draft.title.as_str())]).chain(content.clone()).chain(links.clone())
    {
        if let Some(c) = illegal_char(text) {
            return Err(format!("its {what} holds U+{:04X}, which XML cannot carry", u32::from(c)));
        }
    }
    let looks_like_cdata = |text: &str| text.starts_with("<![CDATA[") || text.ends_with("]]>");
    if let Some((what, _)) = content.chain(links).find(|(_, text)| looks_like_cdata(text)) {
        let why = "starts or ends like a CDATA section, and the ICT4H client would cut that off";
        return Err(format!("its {what} {why}"));
    }
    if draft.action == ERASED || draft.category.eq_ignore_ascii_case(ERASURE) {
        return Err(format!("the action {ERASED} and the category \"{ERASURE}\" are for tombstones alone"));
    }
    if draft.category.len() > CATEGORY_BYTES || matches!(draft.category.as_str(), "." | "..") {
        return Err(format!("its category \"{}\" cannot be part of a URL", brief(&draft.category)));
    }
    for link in &draft.links {
        if link.name.is_empty() || link.href.chars().all(char::is_whitespace) {
            return Err("it has a link with no name or no href".into());
        }
        if (link.href.contains('{') || link.href.contains('%'))
            && let Some((place, _)) = template::placeholder(&link.href)
        {
            let (name, placeholder) = (brief(&link.name), brief(&link.href[place]));
            let why = "the event has no usable value for it";
            return Err(format!("link \"{name}\" has the unfilled placeholder {placeholder}: {why}"));
        }
    }
    once_each("link", draft.links.iter().map(|link| link.name.as_str()))?;
    once_each("attribute", draft.attributes.iter().map(|(name, _)| name.as_str()))
}

/// The names must differ because they become the members of a JSON object.
fn once_each<'a>(
    what: &str,
    mut names: impl ExactSizeIterator<Item = &'a str> + Clone,
) -> Result<(), String> {
    let (mut seen, all) = (BTreeSet::new(), names.clone());
    // The usual few names need no set.
    let repeated = match names.len() {
        ..8 => names.find(|name| all.clone().filter(|other| other == name).count() > 1),
        _ => names.find(|name| !seen.insert(*name)),
    };
    repeated.map_or(Ok(()), |name| Err(format!("it has the {what} \"{}\" twice", brief(name))))
}

#[cfg(test)]
#[path = "../../tests/unit/properties.rs"]
mod tests;
