//! Checks the locations that the routes' catchments name against those that the databases have.

use std::collections::HashMap;

use anyhow::{Context, Result};
use unicode_normalization::UnicodeNormalization;

use super::Config;
use crate::model::text::{brief, did_you_mean};
use crate::sources::Source;
use crate::sources::sql::label;

/// Each hint compares a name with every location.
const MOST_HINTS: usize = 20;

impl Config {
    /// Gives each fault with its route. A source whose locations come from no tree is taken to have any.
    pub async fn location_faults(&self) -> Result<Vec<(String, String)>> {
        let (mut faults, mut of_sources) = (Vec::new(), HashMap::new());
        for (name, route) in &self.routes {
            let wanted = self.locations(route);
            for source in route.sources.iter().filter(|_| !wanted.is_empty()) {
                if !of_sources.contains_key(source) {
                    let labels = match self.sources.get(source) {
                        Some(Source::Sql(sql)) => sql.labels_of("locations").await,
                        _ => Ok(None),
                    };
                    let labels = labels
                        .with_context(|| format!("cannot look at the locations of source \"{source}\""))?;
                    of_sources.insert(source, labels.map(Known::of));
                }
            }
            let known: Option<Vec<&Known>> =
                route.sources.iter().map(|source| of_sources.get(source)?.as_ref()).collect();
            let has_hint = faults.len() < MOST_HINTS;
            let fault = |location: &String| Known::fault(known.as_ref()?, location, has_hint);
            faults.extend(wanted.iter().filter_map(fault).map(|fault| (name.clone(), fault)));
        }
        Ok(faults)
    }
}

struct Known {
    /// Each location has its uuid and its name here.
    rows: Vec<Vec<String>>,
    /// Each label's key leads to the rows that have it.
    by_label: HashMap<String, Vec<usize>>,
}

impl Known {
    /// Two labels with one key are the same to the filter `catchment`.
    fn key(label: &str) -> String {
        label.nfd().flat_map(char::to_lowercase).collect()
    }

    fn of(rows: Vec<Vec<String>>) -> Self {
        let mut by_label = HashMap::<String, Vec<usize>>::new();
        for (place, labels) in rows.iter().enumerate() {
            labels.iter().for_each(|label| by_label.entry(Self::key(label)).or_default().push(place));
        }
        by_label.values_mut().for_each(Vec::dedup);
        Self { rows, by_label }
    }

    fn fault(sources: &[&Self], location: &str, has_hint: bool) -> Option<String> {
        let key = Self::key(&label(location));
        let found =
            Vec::from_iter(sources.iter().filter_map(|known| Some((known, known.by_label.get(&key)?))));
        if found.is_empty() {
            let labels =
                sources.iter().flat_map(|known| known.rows.iter().filter_map(|labels| labels.last()));
            let hint = did_you_mean(location, labels.filter(|_| has_hint).map(String::as_str));
            return Some(format!("there is no location \"{}\"{hint}", brief(location)));
        }
        let (known, rows) = found.into_iter().find(|(_, rows)| rows.len() > 1)?;
        let uuids = Vec::from_iter(rows.iter().take(10).map(|row| known.rows[*row][0].as_str())).join(", ");
        Some(format!(
            "{} locations have the name \"{}\", and each would count: give one of the uuids {uuids}",
            rows.len(),
            brief(location)
        ))
    }
}
