//! Makes the form in which an admin chooses a route's plugins, and turns it into a change. The form holds all that is chosen so far,
//! so each of its buttons works with no script.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use maud::{Markup, html};

use super::descriptions::Described;
use super::feed_fields::{self, name_of, plugin_options};
use super::settings_form::SettingsForm;
use crate::changes::{RouteChange, may_be_secret, sharing_feeds};
use crate::config::Route;
use crate::http::console::kit::fields::Fields;
use crate::http::console::kit::forms::hidden;
use crate::http::console::kit::markup::{badge, number, text};
use crate::model::text::{cut, listed};
use crate::model::{Role, hash};
use crate::root_config::Config;

const FILTER: &str = "filter";
/// This field has the fingerprint of the route that the form was made from.
pub(super) const BASE: &str = "base";
const SHARES_FEEDS: &str = "shares-feeds";

pub(super) struct RouteForm<'a> {
    pub config: &'a Config,
    pub name: &'a str,
    pub route: &'a Route,
    pub plugins: &'a BTreeMap<String, Described>,
    /// It is empty for a form that has not been sent yet.
    pub typed: &'a Fields,
}

fn anchor(plugin: &str) -> String {
    format!("plugin-{:x}", hash(&[plugin]))
}

impl<'a> RouteForm<'a> {
    /// Changes with whatever the form shows. It is keyed by the session, since a setting may be a secret.
    pub fn fingerprint(&self, key: &str) -> String {
        let untouched = RouteForm { typed: &Fields::default(), ..*self };
        let settings = untouched.in_use().into_iter().map(|plugin| {
            let digest = self.plugins.get(&plugin).and_then(|own| own.status.digest.clone());
            format!("{plugin} {digest:?} {}", self.config.settings(self.route, &plugin).fingerprint())
        });
        let feeds = self.route.feeds.rules.values().map(|rule| rule.feed.config.clone());
        let own = [key, name_of(self.route.builder.0.as_ref()), name_of(self.route.writer.0.as_ref())]
            .map(String::from);
        crate::plugins::digest(
            Vec::from_iter(own.into_iter().chain(settings).chain(feeds)).join("\n").as_bytes(),
        )
    }

    fn filters_now(&self) -> Vec<String> {
        self.route.own_filters.iter().map(|filter| filter.name.clone()).collect()
    }

    fn filters(&self) -> Vec<String> {
        self.typed
            .find(BASE)
            .map_or_else(|| self.filters_now(), |_| self.typed.all(FILTER).map(String::from).collect())
    }

    /// Gives the route's own builder and writer: the field, the name in force and the chosen one.
    fn own_plugins(&self) -> [(&'static str, &'a str, &'a str); 2] {
        [("builder", &self.route.builder), ("writer", &self.route.writer)].map(|(field, now)| {
            (field, name_of(now.0.as_ref()), self.typed.find(field).unwrap_or(name_of(now.0.as_ref())))
        })
    }

    fn all_filters(&self) -> IndexSet<String> {
        self.route.feeds.filters.iter().map(|filter| filter.name.clone()).chain(self.filters()).collect()
    }

    fn in_use(&self) -> IndexSet<String> {
        let own = self
            .own_plugins()
            .into_iter()
            .filter(|(.., chosen)| !chosen.is_empty())
            .map(|(.., chosen)| chosen.into());
        self.all_filters()
            .into_iter()
            .chain(own)
            .chain(feed_fields::plugins_in_use(self.route, self.typed))
            .collect()
    }

    fn settings<'p>(&'p self, plugin: &'p str) -> SettingsForm<'p> {
        SettingsForm::new(self.config, self.route, plugin, self.plugins.get(plugin), false)
    }

    /// Gives the form after a button that adds, moves or removes a filter, with the element to go on at.
    pub fn after_button(&self, button: &str) -> Option<(Fields, String)> {
        let ((verb, name), mut filters) = (button.split_once(':')?, self.filters());
        match (verb, filters.iter().position(|own| own == name)) {
            ("add", None) => filters.push(name.into()),
            ("up", Some(place @ 1..)) => filters.swap(place, place - 1),
            ("down", Some(place)) if place + 1 < filters.len() => filters.swap(place, place + 1),
            ("remove", Some(place)) => _ = filters.remove(place),
            _ => {}
        }
        let to = match verb {
            "remove" => "filters".into(),
            "show" => name.into(),
            _ => anchor(name),
        };
        Some((self.typed.clone().with_all(FILTER, filters), to))
    }

    pub fn change(&self) -> Result<RouteChange, String> {
        let [builder, writer] =
            self.own_plugins().map(|(_, now, chosen)| (now != chosen).then(|| chosen.to_owned()));
        let mut change = RouteChange {
            filters: Some(self.filters()).filter(|filters| *filters != self.filters_now()),
            builder,
            writer,
            feeds: feed_fields::changes(self.route, self.typed)?,
            shares_feeds: self.typed.find(SHARES_FEEDS).is_some(),
            ..RouteChange::default()
        };
        let in_use = self.in_use();
        for plugin in &in_use {
            change.settings.insert(plugin.clone(), self.settings(plugin).changes(self.typed)?);
        }
        // Settings that are left behind would look like a filter that has gone missing.
        for plugin in self.filters_now().into_iter().filter(|plugin| !in_use.contains(plugin)) {
            let keys = self.settings(&plugin).own_keys().iter().map(|key| (key.clone(), None)).collect();
            change.settings.insert(plugin, keys);
        }
        change.settings.retain(|_, keys| !keys.is_empty());
        Ok(change)
    }

    pub fn render(&self) -> Markup {
        let (filters, all_filters) = (self.filters(), self.all_filters());
        let fixed = all_filters.iter().filter(|name| !filters.contains(name));
        html! {
            h2 #filters { "Filters" }
            @if all_filters.is_empty() { p.note.warn { "It has no filter, so every patient's events go out." } }
            @else { p.quiet { "They run in this order, and an event goes out only if all of them keep it." } }
            @for name in fixed { (self.card(name, html! { span.quiet { "from the feed configuration" } })) }
            @for (place, name) in filters.iter().enumerate() {
                (hidden(FILTER, name))
                (self.card(name, html! {
                    @if place > 0 { (button("up", "Move up", name)) }
                    @if place + 1 < filters.len() { (button("down", "Move down", name)) }
                    (button("remove", "Remove", name))
                }))
            }
            h3.part { "Add a filter" }
            (self.offers(Role::Filter, &all_filters, |name| button("add", "Add", name)))
            h2 { "Feeds" }
            p.quiet { "Only the kinds of event that are ticked go out. A link is a line " code { "name = template" } ", in which " code { "{uuid}" } " stands for the record's id." }
            (feed_fields::render(self.route, self.plugins, self.typed))
            (self.sharing())
            (self.builders_and_writers(&all_filters))
        }
    }

    fn sharing(&self) -> Markup {
        let (routes, templates) = sharing_feeds(self.config, self.name);
        let others = (!routes.is_empty()).then(|| {
            format!("{} other route{}", number(routes.len() as u64), if routes.len() == 1 { "" } else { "s" })
        });
        let others =
            listed(others.into_iter().chain(templates.iter().map(|name| format!("the template {name}"))));
        html! {
            @if !others.is_empty() {
                label.tick {
                    input type="checkbox" name=(SHARES_FEEDS) checked[self.typed.find(SHARES_FEEDS).is_some()];
                    span { "Change the feeds for all that share them: " (others) ". " span.quiet { "Otherwise a change gives this route a copy of its own." } }
                }
            }
        }
    }

    fn builders_and_writers(&self, filters: &IndexSet<String>) -> Markup {
        let (in_use, [builder, writer]) = (self.in_use(), self.own_plugins());
        html! {
            h2 #builders { "Builders and writers" }
            p.quiet { "A builder makes an entry's links, and a writer decides which entries an event becomes. These two are for the feeds that name none." }
            div.fields {
                @for (label, (field, _, chosen), role) in [("Builder", builder, Role::FeedBuilder), ("Writer", writer, Role::FeedWriter)] {
                    label { span { (label) span.unseen { " of the route" } } select name=(field) { (plugin_options(self.plugins, role, "None", chosen)) } }
                }
                button name="do" value="show:builders" { "Show the chosen ones' settings" }
            }
            @for name in in_use.difference(filters) { (self.card(name, html! {})) }
            details {
                summary { "What the others do" }
                @for role in [Role::FeedBuilder, Role::FeedWriter] { (self.offers(role, &in_use, |_| html! { span.quiet { (role) } })) }
            }
        }
    }

    /// Lists the plugins of a role that are not `taken`. Those that only stand in for OpenMRS's names come last.
    fn offers(&self, role: Role, taken: &IndexSet<String>, control: impl Fn(&str) -> Markup) -> Markup {
        let mut all = Vec::from_iter(
            self.plugins
                .iter()
                .filter(|(name, own)| own.status.kinds.contains(&role) && !taken.contains(*name)),
        );
        all.sort_by_key(|(name, _)| name.starts_with("atomfeed."));
        html! { ul.offers { @for (name, _) in all { li { div { strong { (text(name)) } (self.summary(name)) } (control(name)) } } } }
    }

    fn summary(&self, name: &str) -> Markup {
        let Some(own) = self.plugins.get(name) else { return html! { p { (badge("missing")) } } };
        let mut settings = self.config.plugins.get(name).map(|own| own.settings.open()).unwrap_or_default();
        settings.retain(|key, value| !may_be_secret(key, value));
        html! {
            p.quiet { (text(own.summary())) }
            @if own.status.module != name {
                p.quiet.small { "It is " (text(&own.status.module)) @if !settings.is_empty() { ", with " code { (text(cut(&serde_json::Value::from(settings).to_string(), 160))) } } }
            }
            @if let Some(error) = &own.status.error { p.note.bad { (text(error)) } }
        }
    }

    fn card(&self, name: &str, controls: Markup) -> Markup {
        html! {
            section.card.plugin id=(anchor(name)) tabindex="-1" {
                div.head { h3 { (text(name)) } div.actions { (controls) } }
                (self.summary(name))
                (self.settings(name).render(self.typed))
            }
        }
    }
}

fn button(verb: &str, label: &str, plugin: &str) -> Markup {
    html! { button.small name="do" value={ (verb) ":" (plugin) } aria-label={ (label) " " (plugin) } { (label) } }
}
