//! Makes the fields for a route's feeds, and finds what an admin has changed in them.

use std::collections::BTreeMap;

use maud::{Markup, html};
use serde_json::{Map, Value as Json};

use super::descriptions::Described;
use super::setting_input::without_quotes;
use crate::changes::FeedChange;
use crate::config::{FeedRule, PluginName, Route};
use crate::http::console::kit::fields::Fields;
use crate::http::console::kit::markup::{options, text};
use crate::model::Role;
use crate::model::text::brief;

/// The form has this field whenever it has the feeds, since a box that is not ticked sends nothing.
const HAS_FEEDS: &str = "feeds";
pub(super) const NEW_KIND: &str = "new-kind";
const PLUGINS: [(&str, &str, Role); 2] =
    [("Builder", "feedBuilder", Role::FeedBuilder), ("Writer", "feedWriter", Role::FeedWriter)];

/// A feed's fields are named by its place in the file.
struct Feed<'a> {
    place: usize,
    kind: &'a str,
    rule: &'a FeedRule,
    typed: &'a Fields,
}

fn feeds<'a>(route: &'a Route, typed: &'a Fields) -> impl Iterator<Item = Feed<'a>> {
    route.feeds.rules.iter().enumerate().map(move |(place, (kind, rule))| Feed { place, kind, rule, typed })
}

pub(super) fn name_of(plugin: Option<&PluginName>) -> &str {
    plugin.map_or("", |plugin| &plugin.name)
}

/// Offers the plugins that have this role, and the chosen one even if it is missing.
pub(super) fn plugin_options(
    plugins: &BTreeMap<String, Described>,
    role: Role,
    none: &str,
    chosen: &str,
) -> Markup {
    let fitting = plugins.iter().filter(|(name, own)| own.status.kinds.contains(&role) || *name == chosen);
    let mut names = Vec::from_iter(fitting.map(|(name, _)| name.as_str()));
    names.sort_by_key(|name| name.starts_with("atomfeed."));
    names.extend(Some(chosen).filter(|name| !name.is_empty() && !plugins.contains_key(*name)));
    options([("", none)].into_iter().chain(names.into_iter().map(|name| (name, name))), chosen)
}

impl Feed<'_> {
    fn field(&self, member: &str) -> String {
        format!("{member}.{}", self.place)
    }

    fn is_enabled(&self) -> bool {
        self.typed
            .find(HAS_FEEDS)
            .map_or(self.rule.feed.enabled, |_| self.typed.find(&self.field("enabled")).is_some())
    }

    fn plugin_now(&self, role: Role) -> &str {
        name_of(if role == Role::FeedBuilder {
            self.rule.builder.as_ref()
        } else {
            self.rule.writer.as_ref()
        })
    }

    fn plugin(&self, member: &str, role: Role) -> &str {
        self.typed.find(&self.field(member)).unwrap_or(self.plugin_now(role))
    }

    fn links_now(&self) -> String {
        Vec::from_iter(
            self.rule.feed.link_templates.iter().map(|link| format!("{} = {}", link.name, link.href)),
        )
        .join("\n")
    }

    fn label(&self) -> &str {
        if self.kind == "*" { "Every kind that has no feed of its own" } else { self.kind }
    }

    fn render(&self, plugins: &BTreeMap<String, Described>) -> Markup {
        let (now, links) = (self.links_now(), self.field("links"));
        let named = Vec::from_iter(
            PLUGINS
                .iter()
                .map(|(_, member, role)| self.plugin(member, *role))
                .filter(|name| !name.is_empty()),
        );
        let is_edited =
            self.change().map_or(true, |change| change.members.keys().any(|key| key != "enabled"));
        html! {
            div.feed {
                label.tick {
                    input type="checkbox" name=(self.field("enabled")) checked[self.is_enabled()];
                    span { (text(self.label())) @if let Some(category) = &self.rule.feed.category { span.quiet { " as " (text(category)) } } }
                }
                details open[is_edited] {
                    summary { "Links and plugins" span.unseen { " of " (text(self.label())) } @if !named.is_empty() { ": " (text(named.join(", "))) } }
                    label.setting {
                        span { "Links" span.unseen { " of " (text(self.label())) } }
                        textarea name=(links) rows="3" spellcheck="false" placeholder="rest = /ws/rest/v1/patient/{uuid}" { (self.typed.find(&links).unwrap_or(&now)) }
                    }
                    div.fields {
                        @for (label, member, role) in PLUGINS {
                            label { span { (label) span.unseen { " of " (text(self.label())) } }
                                select name=(self.field(member)) { (plugin_options(plugins, role, "The route's", self.plugin(member, role))) }
                            }
                        }
                    }
                }
            }
        }
    }

    fn change(&self) -> Result<FeedChange, String> {
        let mut members = Map::new();
        if self.is_enabled() != self.rule.feed.enabled {
            members.insert("enabled".into(), self.is_enabled().into());
        }
        if let Some(links) = self.typed.find(&self.field("links")).filter(|links| *links != self.links_now())
        {
            let links =
                read_links(links).map_err(|why| format!("The links of {} {why}.", brief(self.label())))?;
            members.insert("linkTemplates".into(), links.into());
        }
        let changed = PLUGINS
            .into_iter()
            .filter(|(_, member, role)| self.plugin(member, *role) != self.plugin_now(*role));
        members.extend(changed.map(|(_, member, role)| (member.into(), self.plugin(member, role).into())));
        Ok(FeedChange { kind: self.kind.into(), members })
    }
}

fn read_links(text: &str) -> Result<Map<String, Json>, String> {
    let mut links = Map::new();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let parts = line
            .split_once('=')
            .map(|(name, href)| (without_quotes(name.trim()), without_quotes(href.trim())));
        let (name, href) = parts
            .filter(|(name, href)| !name.is_empty() && !name.contains(['/', '?', ':']) && !href.is_empty())
            .ok_or_else(|| format!("have the line \"{}\": write each as name = template", brief(line)))?;
        if links.insert(name.into(), href.into()).is_some() {
            return Err(format!("have \"{}\" twice", brief(name)));
        }
    }
    Ok(links)
}

pub(super) fn render(route: &Route, plugins: &BTreeMap<String, Described>, typed: &Fields) -> Markup {
    html! {
        input type="hidden" name=(HAS_FEEDS) value="1";
        div.feeds { @for feed in feeds(route, typed) { (feed.render(plugins)) } }
        div.fields { label.wide { "Add a feed for this kind of event (optional)" input name=(NEW_KIND) value=(typed.get(NEW_KIND)) spellcheck="false"; } }
    }
}

/// Names the builders and writers of the enabled feeds, as the form has them.
pub(super) fn plugins_in_use(route: &Route, typed: &Fields) -> Vec<String> {
    let named = |feed: Feed<'_>| PLUGINS.map(|(_, member, role)| feed.plugin(member, role).to_owned());
    feeds(route, typed).filter(Feed::is_enabled).flat_map(named).filter(|name| !name.is_empty()).collect()
}

pub(super) fn changes(route: &Route, typed: &Fields) -> Result<Vec<FeedChange>, String> {
    let mut all: Vec<FeedChange> = feeds(route, typed).map(|feed| feed.change()).collect::<Result<_, _>>()?;
    all.retain(|change| !change.members.is_empty());
    if let Some(kind) = typed.filled(NEW_KIND) {
        if route.feeds.rules.contains_key(&kind) {
            return Err(format!("{} has a feed already: tick its box to turn it on.", brief(&kind)));
        }
        all.push(FeedChange { kind, members: Map::from_iter([("enabled".into(), true.into())]) });
    }
    Ok(all)
}
