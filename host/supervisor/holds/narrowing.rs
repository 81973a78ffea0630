//! Describes what narrows a route, and finds what of that has gone missing.
//!
//! Something is missing if it is simply absent. Another value, or the empty one, is an admin's decision.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::config::{Erasures, PluginName, Route, Settings, toml_key};
use crate::model::text::{brief, listed};
use crate::plugins::Origin;
use crate::root_config::Config;
use crate::supervisor::reload::PluginFiles;

/// The serialised form is part of the journal's format. It holds names only, and no setting's value.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Narrowing {
    /// This narrows nothing, but lets the status say that a site's file has gone.
    pub is_site: bool,
    template: Option<String>,
    filters: Vec<String>,
    feeds: Option<String>,
    /// The line came from the template.
    inherits_filters: bool,
    inherits_feeds: bool,
    inherits_writer: bool,
    /// The route has `erasures = "own"`, and that line is its template's.
    pub has_own_erasures: bool,
    inherits_erasures: bool,
    /// This is the route's own writer.
    writer: Option<String>,
    feed_filters: Vec<String>,
    /// The feeds of these kinds are there, and turned off.
    disabled: BTreeSet<String>,
    /// Each kind's feed has this writer.
    writers: BTreeMap<String, String>,
    /// Each filter and each writer is described under its name.
    plugins: BTreeMap<String, PluginFacts>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct PluginFacts {
    module: Option<String>,
    /// The plugin's file lay in this folder, which is relative to the configuration's if it is below that.
    folder: Option<String>,
    /// The route sets these keys of the plugin's settings.
    route_keys: BTreeSet<String>,
    /// The route's template sets these.
    template_keys: BTreeSet<String>,
    /// The plugin's own table sets these.
    own_keys: BTreeSet<String>,
    /// Each key whose value is written in lines of its own has their names here.
    lines: BTreeMap<String, BTreeSet<String>>,
    settings_file: Option<String>,
    /// Each key of that file has the number of lines that its value is written in. Their names may be thousands.
    file_keys: BTreeMap<String, usize>,
}

#[derive(Default)]
pub(super) struct Missing {
    /// This sentence says what has gone.
    pub what: String,
    /// If there is an empty value that says "on purpose", this is how to write it.
    pub empty_value: Option<String>,
    /// If true, the route is held whatever `on_missing` says.
    pub always_holds: bool,
    /// It is no part of the configuration, so a change to that decides nothing about it.
    pub is_plugin_file: bool,
}

/// This is a route as the files have it now.
#[derive(Clone, Copy)]
pub(super) struct Current<'a> {
    pub config: &'a Config,
    pub route: &'a Route,
    pub files: &'a PluginFiles,
    pub is_site: bool,
}

impl Current<'_> {
    fn has_filter(self, name: &str) -> bool {
        self.route.filters().any(|filter| filter.name == name)
    }

    fn origin(&self, plugin: &str) -> Option<&Origin> {
        self.files.as_ref().ok()?.get(self.config.module_of(plugin))
    }

    fn short_name(self, folder: &Path) -> String {
        folder.strip_prefix(&self.config.dir).unwrap_or(folder).display().to_string()
    }

    fn facts(self, name: &str, known: Option<&PluginFacts>) -> PluginFacts {
        let definition = self.config.plugins.get(name);
        let keys = |settings: Option<&Settings>| {
            BTreeSet::from_iter(settings.into_iter().flat_map(Settings::keys).cloned())
        };
        let route_keys = keys(self.route.settings.get(name));
        let own_keys = keys(definition.map(|plugin| &plugin.settings));
        let folder = match self.origin(name) {
            Some(Origin::File(path, _)) => path.parent().map(|folder| self.short_name(folder)),
            Some(Origin::Bundled(_)) => None,
            // The route cannot run without the plugin, so it has decided nothing.
            None => known.and_then(|known| known.folder.clone()),
        };
        PluginFacts {
            module: definition.and_then(|plugin| plugin.module.clone()),
            folder,
            route_keys,
            template_keys: keys(self.route.template_settings.get(name)),
            own_keys,
            lines: self.config.settings(self.route, name).lines,
            settings_file: definition.and_then(|own| Some(own.settings_file.as_ref()?.written.clone())),
            file_keys: definition.and_then(|own| Some(own.file()?.lines.clone())).unwrap_or_default(),
        }
    }
}

impl Narrowing {
    pub fn of(now: Current<'_>, known: &Self) -> Self {
        let route = now.route;
        let names = |plugins: &[PluginName]| Vec::from_iter(plugins.iter().map(|plugin| plugin.name.clone()));
        let writers = route
            .feeds
            .rules
            .iter()
            .filter_map(|(kind, rule)| Some((kind.clone(), rule.writer.as_ref()?.name.clone())));
        let writers: BTreeMap<String, String> = writers.collect();
        let plugins = route.filters().chain(&route.writer.0).map(|own| &own.name).chain(writers.values());
        let plugins = plugins.map(|name| (name.clone(), now.facts(name, known.plugins.get(name)))).collect();
        let (filters, feed_filters) = (names(&route.own_filters), names(&route.feeds.filters));
        let disabled = route.feeds.rules.iter().filter(|(_, rule)| !rule.feed.enabled);
        let disabled = disabled.map(|(kind, _)| kind.clone()).collect();
        Self {
            is_site: now.is_site,
            template: route.template.clone(),
            filters,
            feeds: route.written.feeds.clone(),
            inherits_filters: route.written.inherits_filters,
            inherits_feeds: route.written.inherits_feeds,
            inherits_writer: route.written.inherits_writer,
            has_own_erasures: route.erasures == Erasures::Own,
            inherits_erasures: route.written.has_erasures && !route.written.owns_erasures,
            writer: route.writer.0.as_ref().map(|writer| writer.name.clone()),
            feed_filters,
            disabled,
            writers,
            plugins,
        }
    }

    /// `next` is the narrowing of `now`.
    pub fn missing_from(&self, next: &Self, now: Current<'_>) -> Vec<Missing> {
        let (route, mut missing) = (now.route, Vec::new());
        let mut add = |what, empty_value: Option<&str>, always_holds| {
            missing.push(Missing {
                what,
                empty_value: empty_value.map(String::from),
                always_holds,
                is_plugin_file: false,
            });
        };
        let lost =
            |names: &[String]| Vec::from_iter(names.iter().filter(|name| !now.has_filter(name)).cloned());
        let quoted = |names: &[String]| listed(names.iter().map(|name| format!("\"{}\"", brief(name))));

        if let (Some(template), None) = (&self.template, &next.template) {
            add(format!("its line `template` has gone, which named \"{template}\""), None, false);
        }
        let filters = lost(&self.filters);
        let falls_back = next.inherits_filters && !self.inherits_filters;
        if (!route.written.has_filters || falls_back) && !filters.is_empty() {
            let has_their_settings = filters.iter().any(|name| route.settings.contains_key(name));
            add(
                format!("its line `filters` has gone, which named {}", quoted(&filters)),
                Some("filters = []"),
                has_their_settings,
            );
        }
        let falls_back = next.inherits_writer && !self.inherits_writer && next.writer != self.writer;
        if let Some(writer) = self.writer.as_ref().filter(|_| !route.written.has_writer || falls_back) {
            add(
                format!("its line `writer` has gone, which named \"{}\"", brief(writer)),
                Some("writer = \"\""),
                false,
            );
        }
        let falls_back = next.inherits_erasures && !self.inherits_erasures;
        if self.has_own_erasures && !next.has_own_erasures && (!route.written.has_erasures || falls_back) {
            add("its line `erasures = \"own\"` has gone".into(), Some("erasures = \"all\""), false);
        }
        match (&self.feeds, &next.feeds) {
            (Some(file), other)
                if other
                    .as_ref()
                    .is_none_or(|other| other != file && next.inherits_feeds && !self.inherits_feeds) =>
            {
                add(format!("its line `feeds` has gone, which named \"{file}\""), None, false)
            }
            (Some(file), Some(same)) if file == same => {
                let filters = lost(&self.feed_filters);
                if !route.feeds.names_filters && !filters.is_empty() {
                    add(
                        format!("{file} has lost its filters, {}", quoted(&filters)),
                        Some("\"feedFilterBeans\": []"),
                        false,
                    );
                }
                for kind in self.disabled.iter().filter(|kind| !route.feeds.rules.contains_key(*kind)) {
                    if route.feeds.of(kind).is_some() {
                        add(format!("{file} has lost the feed that turned off {}", brief(kind)), None, false);
                    }
                }
                for (kind, writer) in &self.writers {
                    if route.feeds.of(kind).is_some_and(|rule| !rule.names_writer) {
                        let what = format!(
                            "the feed of {} in {file} has lost its writer \"{}\"",
                            brief(kind),
                            brief(writer)
                        );
                        add(what, Some("\"feedWriter\": \"\""), false);
                    }
                }
            }
            _ => {}
        }
        for (name, known) in &self.plugins {
            // Another template is a decision, and brings its own settings.
            let template_keys =
                if self.template == next.template { known.template_keys.clone() } else { BTreeSet::new() };
            let known = PluginFacts { template_keys, ..known.clone() };
            missing.extend(
                next.plugins.get(name).into_iter().flat_map(|next| known.missing_from(name, next, now)),
            );
        }
        missing
    }
}

impl PluginFacts {
    fn missing_from(&self, name: &str, next: &Self, now: Current<'_>) -> Vec<Missing> {
        let (is_filter, mut missing) = (now.has_filter(name), Vec::new());
        let plugin = format!("{} \"{}\"", if is_filter { "filter" } else { "writer" }, brief(name));
        let [module, next_module] = [self, next].map(|facts| facts.module.as_deref().unwrap_or(name));
        if module != next_module {
            // With another module named, the old one's file and settings no longer matter.
            let what = format!("{plugin} has lost its line `module`, which named \"{}\"", brief(module));
            return Vec::from_iter(next.module.is_none().then_some(Missing { what, ..Missing::default() }));
        }
        if let (Some(folder), Some(stand_in)) = (&self.folder, now.origin(name)) {
            // A file in an earlier folder has been put there, and one in a later folder is only left over.
            let rank = |folder: &String| {
                now.config.plugin_dirs.iter().position(|dir| now.short_name(dir) == *folder)
            };
            if next
                .folder
                .as_ref()
                .is_none_or(|next| rank(folder).is_some_and(|known| Some(known) < rank(next)))
            {
                let stand_in =
                    if next.folder.is_none() { "the bundled one".into() } else { stand_in.to_string() };
                let what = format!(
                    "the file {folder}/{module}.wasm of {plugin} has gone, and {stand_in} would take its place"
                );
                missing.push(Missing {
                    what,
                    always_holds: is_filter,
                    is_plugin_file: true,
                    ..Missing::default()
                });
            } else if rank(folder).is_none() && !now.config.names_plugin_dirs {
                let what = format!(
                    "the line `plugin_dirs` has gone, and {stand_in} would take the place of {plugin} in {folder}"
                );
                missing.push(Missing { what, ..Missing::default() });
            }
        }
        missing.extend(self.missing_settings(name, &plugin, next, now));
        missing.extend(self.missing_from_file(&plugin, next));
        missing
    }

    fn missing_from_file(&self, plugin: &str, next: &Self) -> Option<Missing> {
        let file = self.settings_file.as_ref().filter(|file| !file.is_empty())?;
        let is_set = |key: &String| {
            [&next.route_keys, &next.template_keys, &next.own_keys].iter().any(|keys| keys.contains(key))
        };
        let is_lost = |(key, lines): &(&String, &usize)| {
            !is_set(key) && next.file_keys.get(*key).is_none_or(|left| (1..**lines).contains(left))
        };
        let (key, _) = self.file_keys.iter().find(is_lost)?;
        let (what, empty_value) = match &next.settings_file {
            None => (
                format!("{plugin} has lost its line `settings_file`, which named \"{file}\""),
                Some("settings_file = \"\"".into()),
            ),
            Some(same) if same == file => {
                let part = if next.file_keys.contains_key(key) { "lines of " } else { "" };
                (format!("{file} has lost {part}the setting `{}` of {plugin}", brief(key)), None)
            }
            Some(_) => return None,
        };
        Some(Missing { what, empty_value, ..Missing::default() })
    }

    /// Messages call the plugin `plugin`.
    fn missing_settings(&self, name: &str, plugin: &str, next: &Self, now: Current<'_>) -> Vec<Missing> {
        let (key, mut missing) = (toml_key(name), Vec::new());
        let is_route_emptied = now.route.written.has_empty_settings
            || now.route.settings.get(name).is_some_and(|own| own.is_emptied);
        let own_settings = now.config.plugins.get(name).map(|plugin| &plugin.settings);
        // A key that the route no longer sets may have moved to the template or the filter's table, where it is new.
        let is_new_in_file =
            |key: &String| next.file_keys.contains_key(key) && !self.file_keys.contains_key(key);
        let is_new_own =
            |key: &String| next.own_keys.contains(key) && !self.own_keys.contains(key) || is_new_in_file(key);
        let has_moved = |key: &String| {
            is_new_own(key) || next.template_keys.contains(key) && !self.template_keys.contains(key)
        };
        let is_set_nearer = |key: &String| next.route_keys.contains(key) || next.template_keys.contains(key);
        let is_template_emptied = now.route.template_settings.get(name).is_some_and(|own| own.is_emptied);
        let from_template = self
            .template_keys
            .iter()
            .filter(|key| !is_template_emptied && !is_set_nearer(key) && !is_new_own(key));
        let from_route = self
            .route_keys
            .iter()
            .filter(|key| !is_route_emptied && !next.route_keys.contains(*key) && !has_moved(key));
        let is_own_emptied = own_settings.is_some_and(|own| own.is_emptied);
        let from_own = self.own_keys.iter().filter(|key| {
            !is_own_emptied && !next.own_keys.contains(*key) && !is_set_nearer(key) && !is_new_in_file(key)
        });
        let ways = [
            (Vec::from_iter(from_route), next.route_keys.is_empty(), format!("settings.{key} = {{}}")),
            (
                Vec::from_iter(from_template),
                next.template_keys.is_empty(),
                format!("settings.{key} = {{}} in the template"),
            ),
            (
                Vec::from_iter(from_own),
                next.own_keys.is_empty(),
                format!("settings = {{}} under [plugins.{key}]"),
            ),
        ];
        for (keys, has_none_left, empty_value) in ways.into_iter().filter(|(keys, ..)| !keys.is_empty()) {
            let what = format!(
                "{plugin} has lost its setting {}",
                listed(keys.iter().map(|key| format!("`{}`", brief(key))))
            );
            missing.push(Missing {
                what,
                empty_value: has_none_left.then_some(empty_value),
                ..Missing::default()
            });
        }
        for (known, left) in self.lines.iter().filter_map(|(key, known)| Some((known, next.lines.get(key)?)))
        {
            // A new line makes it another value.
            if let Some(line) = known.difference(left).next().filter(|_| left.is_subset(known)) {
                let what = format!("{plugin} has lost its setting `{}`", brief(line));
                missing.push(Missing { what, ..Missing::default() });
            }
        }
        missing
    }
}

#[cfg(test)]
#[path = "../../../tests/unit/narrowing.rs"]
mod tests;
