use std::time::Duration;

use super::Remote;
use super::table::Table;
use super::values::{FromToml, Value};
use crate::model::ERASURE;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AtomSource {
    pub remote: Remote,
    /// With none, the URL is that of one feed, and each entry names its own category.
    pub categories: Vec<String>,
    pub poll_interval: Duration,
    pub start: Start,
    /// Within the origin of the URL.
    pub follow_redirects: bool,
}

/// Where a category with no marker begins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Start {
    Oldest,
    Newest,
}

impl FromToml for Start {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        value.one_of(&[("oldest", Self::Oldest), ("newest", Self::Newest)])
    }
}

impl AtomSource {
    pub(super) fn read(table: &mut Table<'_>) -> Option<Self> {
        let remote = Remote::read(table, Duration::from_secs(60));
        let poll_interval = table.get("poll_interval").unwrap_or(Duration::from_secs(5));
        let start = table.get("start").unwrap_or(Start::Oldest);
        let follow_redirects = table.get("follow_redirects").unwrap_or(true);
        let is_one_feed = remote.as_ref().is_some_and(|remote| remote.url.path().ends_with("/recent"));
        let mut categories: Vec<String> = match is_one_feed {
            true if table.get::<Vec<String>>("categories").is_some() => {
                return table.refuse("url", "must end before the category where `categories` is given");
            }
            true => Vec::new(),
            false => table.need("categories")?,
        };
        if categories.is_empty() && !is_one_feed {
            return table.refuse("categories", "is empty");
        }
        // Servers ignore case, so a second spelling would give each entry twice.
        let mut seen = std::collections::HashSet::new();
        categories.iter_mut().for_each(|category| *category = category.trim().to_owned());
        categories.retain(|category| seen.insert(category.to_lowercase()));
        categories
            .iter_mut()
            .filter(|one| one.eq_ignore_ascii_case(ERASURE))
            .for_each(|one| *one = ERASURE.into());
        Some(Self { remote: remote?, categories, poll_interval, start, follow_redirects })
    }
}
