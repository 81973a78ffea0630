//! Finds what is valid in a configuration, but probably not what was meant.

use serde_json::Value as Json;

use super::Config;
use crate::config::{FeedRule, Problem, Route, Settings};
use crate::formats::xml::illegal_char;
use crate::model::text::{brief, count, did_you_mean, nearest};
use crate::model::{Feed, template};
use crate::plugins::Bundled;
use crate::sources::Source;
use crate::sources::sql::Capture;

/// A shorter token can be guessed.
const SHORTEST_TOKEN: usize = 16;
/// OpenMRS's address is country, province, district, village and postal code.
const ADDRESS_PARTS: usize = 5;
const BUILT_IN_PLACEHOLDERS: [&str; 2] = ["uuid", "subject"];

impl Config {
    pub fn doubts(&self) -> Vec<Problem> {
        let mut doubts = Vec::new();
        for (name, client) in &self.clients {
            if client.token.as_ref().is_some_and(|token| token.expose().len() < SHORTEST_TOKEN) {
                let why = format!(
                    "has fewer than {SHORTEST_TOKEN} characters, and can be guessed: make one with `openssl rand -hex 24`"
                );
                doubts.push(client.place.problem(format!("clients.{name}.token {why}")));
            }
        }
        // A thousand routes may share a feed configuration or a template, and so its faults.
        let mut of_routes = indexmap::IndexMap::new();
        for (name, route) in &self.routes {
            let captures = self.captures(route);
            let in_feeds =
                route.feeds.rules.iter().filter(|(_, rule)| rule.feed.enabled).flat_map(|(kind, rule)| {
                    let doubts = unraised_kind(kind, captures.as_deref())
                        .into_iter()
                        .chain(unfit_text(rule))
                        .chain(unfilled_placeholders(route, rule, captures.as_deref()));
                    doubts.map(|doubt| (&rule.place, doubt))
                });
            let in_filters = route.filters().flat_map(|filter| {
                let own = self.plugins.get(&filter.name).map(|plugin| &plugin.settings);
                let own = route.template_settings.get(&filter.name).or(own);
                let place = route
                    .settings
                    .get(&filter.name)
                    .or(own)
                    .map_or(&filter.place, |settings| &settings.place);
                self.odd_patterns(route, &filter.name).into_iter().map(move |doubt| (place, doubt))
            });
            let of_locations = self.lacks_locations(route).map(|doubt| (&route.place, doubt));
            for (place, doubt) in in_feeds.chain(in_filters).chain(of_locations) {
                of_routes.entry((place.to_string(), doubt)).or_insert((place, name, 0)).2 += 1;
            }
        }
        doubts.extend(of_routes.into_iter().map(|((_, doubt), (place, first, routes))| {
            let others = if routes > 1 {
                format!(" and {}", count(routes - 1, "other", "others"))
            } else {
                String::new()
            };
            place.problem(format!("route \"{first}\"{others}: {doubt}"))
        }));
        doubts
    }

    /// Gives the names and uuids in the route's settings for the bundled `catchment`.
    pub fn locations(&self, route: &Route) -> Vec<String> {
        let filters = route.filters().filter(|filter| Bundled::is_catchment(self.module_of(&filter.name)));
        filters.flat_map(|filter| texts(&self.settings(route, &filter.name), "locations")).collect()
    }

    pub fn lacks_locations(&self, route: &Route) -> Option<String> {
        let lacks = !self.locations(route).is_empty()
            && !self.captures(route)?.iter().any(|capture| capture.may_give("locations"));
        let why = "its catchment has `locations`, but its sources give no such attribute: they need preset = \"openmrs-all\"";
        lacks.then(|| why.into())
    }

    /// Says why one of a route's patterns cannot be what was meant, if its addresses are known to be OpenMRS's.
    pub fn hopeless_pattern(&self, route: &Route) -> Option<String> {
        let is_openmrs = self.captures(route)?.iter().all(|capture| capture.has_openmrs_catchment());
        route.filters().filter(|_| is_openmrs).find_map(|filter| self.odd_patterns(route, &filter.name).pop())
    }

    /// Returns the capture rules of a route's sources, or `None` if some of its events come from elsewhere.
    fn captures(&self, route: &Route) -> Option<Vec<&Capture>> {
        let capture = |name: &String| match self.sources.get(name)? {
            Source::Sql(source) => Some(&source.capture).filter(|capture| !capture.rules.is_empty()),
            _ => None,
        };
        route.sources.iter().map(capture).collect()
    }

    fn odd_patterns(&self, route: &Route, filter: &str) -> Vec<String> {
        if !Bundled::is_catchment(self.module_of(filter)) {
            return Vec::new();
        }
        let is_openmrs =
            self.captures(route).map(|all| all.iter().all(|capture| capture.has_openmrs_catchment()));
        let doubt = |pattern: String| {
            let parts: Vec<&str> = pattern.split('%').collect();
            let why = if let Some(part) = parts.iter().find(|part| part.contains('*') && **part != "*") {
                format!("has the part \"{}\", but * stands only for a whole part", brief(part))
            } else if let Some(part) = parts.iter().find(|part| part.trim() != **part) {
                format!("has the part \"{}\", with a space that an address must have too", brief(part))
            } else if parts.len() != ADDRESS_PARTS && is_openmrs.unwrap_or(parts.len() > 1) {
                let parts = count(parts.len(), "part", "parts");
                format!("has {parts}, and so matches no address of OpenMRS, which has {ADDRESS_PARTS}")
            } else {
                return None;
            };
            Some(format!("the pattern \"{}\" of filter \"{filter}\" {why}", brief(&pattern)))
        };
        texts(&self.settings(route, filter), "pattern").into_iter().filter_map(doubt).collect()
    }
}

/// Returns a setting's text, or the texts of its list, unless it holds something from the environment.
fn texts(settings: &Settings, key: &str) -> Vec<String> {
    let items = match settings.get_open(key) {
        Some(Json::Array(items)) => items,
        one => Vec::from_iter(one),
    };
    items
        .iter()
        .filter_map(|item| item.as_str().map(String::from).or(item.as_i64().map(|number| number.to_string())))
        .collect()
}

fn unraised_kind(kind: &str, captures: Option<&[&Capture]>) -> Option<String> {
    let captures =
        captures.filter(|all| kind != "*" && !all.iter().any(|capture| capture.may_raise(kind)))?;
    let kinds = captures.iter().flat_map(|capture| capture.rules.values().map(|rule| rule.kind.as_str()));
    Some(format!(
        "no capture rule raises \"{}\", so its feed stays empty{}",
        brief(kind),
        did_you_mean(kind, kinds)
    ))
}

fn unfit_text(rule: &FeedRule) -> Option<String> {
    let Feed { title, category, link_templates, .. } = &rule.feed;
    let mut texts = title.iter().chain(category).chain(link_templates.iter().map(|link| &link.href));
    let unfit = u32::from(texts.find_map(|text| illegal_char(text))?);
    Some(format!("the feed holds U+{unfit:04X}, which XML cannot carry, so its events would be parked"))
}

/// An application may give its events any attributes, so without capture rules only a near miss is named.
fn unfilled_placeholders(route: &Route, rule: &FeedRule, captures: Option<&[&Capture]>) -> Vec<String> {
    let mut doubts = Vec::new();
    for link in &rule.feed.link_templates {
        let mut rest = link.href.as_str();
        while let Some((place, name)) = template::placeholder(rest) {
            rest = &rest[place.end..];
            let is_given = captures.map(|all| all.iter().any(|capture| capture.may_give(name)));
            let meant = nearest(name, BUILT_IN_PLACEHOLDERS).filter(|(edits, _)| *edits <= 1);
            let is_doubtful = meant.is_some() || is_given == Some(false) && route.builder_of(rule).is_none();
            if is_doubtful && is_given != Some(true) && !BUILT_IN_PLACEHOLDERS.contains(&name) {
                let hint =
                    meant.map(|(_, meant)| format!(" (did you mean {{{meant}}}?)")).unwrap_or_default();
                let (link, name) = (brief(&link.name), brief(name));
                doubts.push(format!("link \"{link}\" has the placeholder {{{name}}}{hint}; an event with no such attribute is parked"));
            }
        }
    }
    doubts
}
