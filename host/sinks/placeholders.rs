//! Fills `{name}` from an entry, in a webhook's URL and headers and in Kafka's topic, key and headers.

use std::borrow::Cow;

use indexmap::IndexMap;
use url::Url;

use super::Sink;
use super::address::climbs;
use crate::config::Node;
use crate::model::text::{brief, did_you_mean, nearest};
use crate::model::{Secret, template};
use crate::publishing::Outgoing;

const BUILT_IN: [&str; 7] = ["id", "seq", "uuid", "subject", "kind", "action", "category"];

/// Gives the first `{name}` in a text, with its place. In a link, `%s` is a placeholder too, but not here.
fn first(text: &str) -> Option<(std::ops::Range<usize>, &str)> {
    let mut from = 0;
    loop {
        let (place, name) = template::placeholder(&text[from..])?;
        if text[from + place.start..].starts_with('{') {
            return Some((from + place.start..from + place.end, name));
        }
        from += place.end;
    }
}

fn names(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (place, name) = first(text)?;
        text = &text[place.end..];
        Some(name)
    })
}

/// A URL's parser has escaped the braces in its path.
pub(super) fn path_of(url: &Url) -> String {
    url.path().replace("%7B", "{").replace("%7D", "}")
}

/// An attribute's name is such a word, and a JSON object in braces is none.
fn is_word(name: &str) -> bool {
    name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
}

impl Sink {
    /// An attribute that a writer adds is one only where the entry has it.
    fn is_placeholder(&self, name: &str) -> bool {
        BUILT_IN.contains(&name)
            || self.exposed.0.iter().any(|own| own == name || own == "*" && is_word(name))
    }

    pub(super) fn has_placeholder(&self, text: &str) -> bool {
        names(text).any(|name| self.is_placeholder(name))
    }

    /// Warns of a word in braces that was probably meant as another.
    pub(super) fn warn_of_unknown_names(&self, text: &str, node: &Node) {
        let known = || {
            BUILT_IN.into_iter().chain(self.exposed.0.iter().map(String::as_str)).filter(|own| own.len() > 3)
        };
        for name in names(text).filter(|name| is_word(name)) {
            let hint = did_you_mean(name, known());
            let is_slip = nearest(name, known()).is_some_and(|(edits, meant)| edits <= 1 && meant != name);
            if !self.is_placeholder(name) {
                node.warn(format!(
                    "has {{{name}}}, which is no placeholder{hint}; the route must `expose` an attribute"
                ));
            } else if is_slip && !BUILT_IN.contains(&name) && !self.exposed.0.iter().any(|own| own == name) {
                node.warn(format!("has {{{name}}}, so an entry with no such attribute is parked{hint}"));
            }
        }
    }
}

/// An error of any of its methods is a sentence about the entry.
pub(super) struct Placeholders<'a> {
    pub sink: &'a Sink,
    pub item: &'a Outgoing,
}

impl Placeholders<'_> {
    pub fn value(&self, name: &str) -> Option<Cow<'_, str>> {
        match (name, self.item.entry()) {
            ("id", _) => Some(self.item.id().to_string().into()),
            ("seq", _) => Some(self.item.seq().0.to_string().into()),
            (_, Some(entry)) => entry.value(name).map(Cow::from),
            ("uuid" | "subject", None) => self.item.ids().first().map(|id| Cow::from(*id)),
            (_, None) => self.item.value(name).map(Cow::from),
        }
    }

    /// `spell` writes a value in its place, or gives `None` if it may not stand there.
    pub fn fill(&self, mut text: &str, spell: impl Fn(&str) -> Option<String>) -> Result<String, String> {
        let mut filled = String::new();
        while let Some((place, name)) = first(text) {
            filled += &text[..place.start];
            filled += &match self.value(name) {
                Some(value) => {
                    spell(&value).ok_or_else(|| format!("its {{{name}}} cannot be \"{}\"", brief(&value)))?
                }
                None if self.sink.is_placeholder(name) => {
                    return Err(format!("it has no value for {{{name}}}"));
                }
                None => text[place.clone()].to_owned(),
            };
            text = &text[place.end..];
        }
        Ok(filled + text)
    }

    pub fn url(&self, template: &Url) -> Result<Url, String> {
        let fill = || {
            let mut url = template.clone();
            let in_path =
                |value: &str| Some(template::encode(value)).filter(|own| !own.is_empty() && !climbs(own));
            url.set_path(&self.fill(&path_of(template), in_path)?);
            let query = template.query().map(|query| self.fill(query, |value| Some(template::encode(value))));
            url.set_query(query.transpose()?.as_deref());
            Ok(url)
        };
        fill().map_err(|why: String| format!("{why} in `url`"))
    }

    pub fn headers(&self, templates: &IndexMap<String, Secret>) -> Result<Vec<(String, String)>, String> {
        let header = |(name, text): (&String, &Secret)| {
            let value =
                self.fill(text.expose(), |value| (!value.contains(char::is_control)).then(|| value.into()));
            Ok((name.clone(), value.map_err(|why| format!("{why} in the header {name}"))?))
        };
        templates.iter().map(header).collect()
    }

    /// Gives a URL up to its first placeholder's segment, below which a processor may read.
    pub fn fixed_start(template: &Url) -> Url {
        let (mut url, path) = (template.clone(), path_of(template));
        if let Some((place, _)) = first(&path) {
            url.set_path(&path[..path[..place.start].rfind('/').unwrap_or_default()]);
        }
        let pairs = template.query().into_iter().flat_map(|query| query.split('&'));
        let fixed = Vec::from_iter(pairs.filter(|pair| first(pair).is_none()));
        url.set_query((!fixed.is_empty()).then(|| fixed.join("&")).as_deref());
        url
    }
}
