use std::sync::Arc;

use indexmap::IndexMap;

use super::table::Table;
use super::{Route, Source};
use crate::model::text::{brief, did_you_mean};

/// Whose entries a reader or a sink takes, and in what form.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reader {
    pub route: String,
    pub format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    Json,
    CloudEvents,
    FerroEhr,
}

impl Format {
    pub(super) const FOR_READERS: &[(&str, Self)] = &[("json", Self::Json), ("ferroehr", Self::FerroEhr)];
    pub(super) const FOR_SINKS: &[(&str, Self)] =
        &[("json", Self::Json), ("cloudevents", Self::CloudEvents), ("ferroehr", Self::FerroEhr)];

    pub fn media_type(self) -> &'static str {
        if self == Self::CloudEvents { "application/cloudevents+json" } else { "application/json" }
    }
}

/// What readers and sinks can be attached to.
pub(super) struct Outlets<'a> {
    pub route_names: &'a [String],
    pub routes: &'a IndexMap<String, Arc<Route>>,
    pub sources: &'a IndexMap<String, Source>,
}

impl Outlets<'_> {
    pub fn read(&self, table: &mut Table<'_>, formats: &[(&str, Format)]) -> Option<Reader> {
        let word = table.get("format").unwrap_or_else(|| "json".to_owned());
        let format =
            formats.iter().find(|(known, _)| *known == word).map(|(_, format)| *format).or_else(|| {
                let hint = did_you_mean(&word, formats.iter().map(|(known, _)| *known));
                table.refuse("format", format!("cannot be \"{}\"{hint}", brief(&word)))
            });
        let route = table
            .need::<String>("route")
            .filter(|route| table.check_name("route", route, "route", self.route_names))?;
        let is_other = |name: &&String| {
            self.sources.get(*name).is_some_and(|source| !matches!(source, Source::FerroEhr(_)))
        };
        match (format?, self.routes.get(&route)?.sources.iter().find(is_other)) {
            (Format::FerroEhr, Some(source)) => table.refuse(
                "format",
                format!(
                    "is for routes fed by FerroEHR alone, and route \"{route}\" has the source \"{source}\""
                ),
            ),
            (format, _) => Some(Reader { route, format }),
        }
    }
}
