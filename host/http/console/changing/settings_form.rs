//! Makes the fields for one plugin's settings on a route, and finds what an admin has changed in them.

use indexmap::IndexMap;
use maud::{Markup, html};
use serde_json::{Map, Value as Json};

use super::descriptions::Described;
use super::setting_input::Input;
use crate::changes::may_be_secret;
use crate::config::{Route, Settings};
use crate::http::console::kit::fields::Fields;
use crate::http::console::kit::markup::{options, text};
use crate::model::hash;
use crate::root_config::Config;

/// A larger value, as from a file of thousands of places, stays out of the form.
const SHOWN_BYTES: usize = 20_000;

/// A key with no value is to be taken out of the route's own settings.
pub(super) type Changes = IndexMap<String, Option<Json>>;

pub(super) struct SettingsForm<'a> {
    plugin: &'a str,
    /// A plugin with no schema has all its settings in one text.
    schema: Option<&'a Json>,
    /// A key has no value here if that may be a secret, or is too large.
    in_force: IndexMap<String, Option<Json>>,
    own: Vec<String>,
    /// The route would have these if it had none of its own.
    inherited: Vec<String>,
}

impl<'a> SettingsForm<'a> {
    /// With `is_template`, the form is for a new site, to which all of the route's settings are handed down.
    pub fn new(
        config: &Config,
        route: &Route,
        plugin: &'a str,
        described: Option<&'a Described>,
        is_template: bool,
    ) -> Self {
        let schema = described
            .and_then(|own| own.description.settings.as_ref())
            .filter(|schema| schema["properties"].is_object());
        let mut in_force = config.settings(route, plugin).all_open();
        for (key, value) in &mut in_force {
            value.take_if(|value| value.to_string().len() > SHOWN_BYTES || may_be_secret(key, value));
        }
        let handed_down = if is_template { &route.settings } else { &route.template_settings };
        let inherited = config.own_settings(plugin, handed_down.get(plugin)).all_open().into_keys().collect();
        let own = route
            .settings
            .get(plugin)
            .filter(|_| !is_template)
            .into_iter()
            .flat_map(Settings::keys)
            .cloned()
            .collect();
        Self { plugin, schema, in_force, own, inherited }
    }

    pub fn own_keys(&self) -> &[String] {
        &self.own
    }

    /// Gives each setting with its part of the schema: first those that the schema has, and then any others that are set.
    fn keys(&self, schema: &'a Json) -> impl Iterator<Item = (&String, &Json, Input)> {
        let described = schema["properties"].as_object().into_iter().flat_map(Map::keys);
        let keys =
            described.chain(self.in_force.keys().filter(|key| schema["properties"].get(*key).is_none()));
        keys.map(move |key| {
            (key, &schema["properties"][key], Input::of(&schema["properties"][key], schema, self.value(key)))
        })
    }

    fn value(&self, key: &str) -> Option<&Json> {
        self.in_force.get(key)?.as_ref()
    }

    fn shown_as_table(&self) -> Map<String, Json> {
        self.in_force.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))).collect()
    }

    fn field(&self, key: Option<&str>) -> String {
        key.map_or_else(
            || format!("settings.{}", self.plugin),
            |key| format!("settings.{}:{key}", self.plugin),
        )
    }

    /// Fields that the admin has `typed` take the place of the settings in force.
    pub fn render(&self, typed: &Fields) -> Markup {
        let Some(schema) = self.schema else {
            let (name, now) = (self.field(None), Input::Table.write(&self.shown_as_table().into()));
            let hidden = Vec::from_iter(self.in_force.keys().filter(|key| self.value(key).is_none()));
            return html! {
                label.setting {
                    span { "Settings of " (text(self.plugin)) }
                    textarea name=(name) rows="3" spellcheck="false" placeholder="name = \"value\"" { (typed.find(&name).unwrap_or(&now)) }
                }
                @for key in hidden { p.quiet.small { (text(key)) ": " (HIDDEN) } }
            };
        };
        html! {
            div.settings { @for (key, member, input) in self.keys(schema) { (self.render_one(key, member, &input, typed)) } }
        }
    }

    fn render_one(&self, key: &String, member: &Json, input: &Input, typed: &Fields) -> Markup {
        let (name, now) =
            (self.field(Some(key)), self.value(key).map(|value| input.write(value)).unwrap_or_default());
        let (shown, id) = (typed.find(&name).unwrap_or(&now), format!("f{:x}", hash(&[&name])));
        let default = member.get("default").map(|value| input.write(value)).unwrap_or_default();
        let is_needed = self
            .schema
            .and_then(|schema| schema["required"].as_array())
            .is_some_and(|all| all.contains(&key.as_str().into()));
        let about = format!("{id}-about");
        html! {
            div.setting {
                label for=(id) { span.unseen { (text(self.plugin)) " " } (text(key)) @if is_needed { span.quiet { " (needed)" } } }
                @match input {
                    Input::Choice(all) => {
                        @let (all, unset) = (Vec::from_iter(all.iter().map(|own| input.write(own))), if default.is_empty() { "Not set".into() } else { format!("Not set ({default})") });
                        select id=(id) name=(name) aria-describedby=(about) { (options([("", &*unset)].into_iter().chain(all.iter().map(|own| (&**own, &**own))), shown)) }
                    }
                    Input::Text | Input::Number => input id=(id) name=(name) value=(shown) placeholder=(default) spellcheck="false" aria-describedby=(about);,
                    _ => textarea id=(id) name=(name) rows=(shown.lines().count().clamp(1, 7) + 1) placeholder=(default) spellcheck="false" aria-describedby=(about) { (shown) },
                }
                p.quiet.small id=(about) {
                    @if let Some(description) = member["description"].as_str() { (text(description)) " " }
                    @if let Some(hint) = input.hint() { (hint) " " }
                    @if self.in_force.get(key) == Some(&None) { br; strong { (HIDDEN) } }
                    @else if self.inherited.contains(key) && !self.own.contains(key) { br; strong { "Others share this value. A change here is for this route alone." } }
                }
            }
        }
    }

    /// A field that the form lacks, or that is as it was shown, changes nothing.
    pub fn changes(&self, typed: &Fields) -> Result<Changes, String> {
        let wrong = |what: &str, why: String| format!("The {what} of \"{}\" {why}.", self.plugin);
        let mut wanted = IndexMap::new();
        if let Some(all) = typed.find(&self.field(None)) {
            let (now, all) = (
                self.shown_as_table(),
                Input::Table.read(all).map_err(|why| wrong("text of the settings", why))?,
            );
            let all = all.as_object().cloned().unwrap_or_default();
            wanted.extend(now.keys().filter(|key| !all.contains_key(*key)).map(|key| (key.clone(), None)));
            wanted.extend(
                all.into_iter()
                    .filter(|(key, value)| now.get(key) != Some(value))
                    .map(|(key, value)| (key, Some(value))),
            );
        }
        for (key, _, input) in self.schema.into_iter().flat_map(|schema| self.keys(schema)) {
            let now = self.value(key).map(|value| input.write(value)).unwrap_or_default();
            let Some(text) = typed.find(&self.field(Some(key))).filter(|text| *text != now.trim()) else {
                continue;
            };
            // What is handed down cannot be taken away here, but a list or a table can be emptied.
            let stays_set = !text.is_empty()
                || self.inherited.contains(key)
                    && matches!(input, Input::Lines | Input::Rules | Input::Table);
            let value = stays_set
                .then(|| input.read(text))
                .transpose()
                .map_err(|why| wrong(&format!("setting \"{key}\""), why))?;
            wanted.insert(key.clone(), value);
        }
        match wanted.iter().find(|(key, value)| value.is_none() && !self.own.contains(key)) {
            Some((key, _)) => Err(wrong(&format!("setting \"{key}\""), "comes from the template or the plugin's own table, so it cannot be removed here: give it a value".into())),
            None => Ok(wanted),
        }
    }
}

const HIDDEN: &str = "It is set, but comes from the environment, may be a secret, or is too long to show. It stays unless you give another value.";
