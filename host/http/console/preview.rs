//! The admin picks filters and edits settings, and sees what that would do.

use axum::extract::{Query, State};
use axum::http::StatusCode;
use indexmap::{IndexMap, IndexSet};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::page::{self, Failure, Page, number, text};
use super::session::{Admin, Posted};
use crate::config::{Route, toml_key};
use crate::formats::problem::Problem;
use crate::http::App;
use crate::http::admin::stages::find;
use crate::inspect::{self, Candidate, Preview, PreviewScope};
use crate::model::{Role, StageKind};
use crate::supervisor::Snapshot;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PageQuery {
    route: String,
    id: String,
}

/// The choices hold the form as the admin has filled it in.
struct Choices<'a> {
    name: &'a str,
    route: &'a Route,
    id: &'a str,
    feeds: &'a str,
    /// The plugins are in the order in which they run.
    plugins: IndexMap<String, Choice>,
}

struct Choice {
    /// A plugin that the feed configuration brings has `None`, since it cannot be unticked.
    is_picked: Option<bool>,
    /// The settings from the environment are left out here, and stay as they are.
    in_force: Map<String, Value>,
    typed: String,
}

pub(super) async fn show(State(app): State<App>, admin: Admin, Query(query): Query<PageQuery>) -> Page {
    let snapshot = app.supervisor.snapshot();
    let chosen = Some(&query.route).filter(|name| !name.is_empty());
    let Some(name) = chosen.or(snapshot.config.routes.keys().next()) else {
        return Ok(page::render("Preview", Some(&admin), html! { p { "There is no route." } }));
    };
    find(&app, StageKind::Route, name)?;
    Ok(Choices::current(&snapshot, name, &query.id)?.page(&snapshot, &admin, None, html! {}))
}

pub(super) async fn run(State(app): State<App>, posted: Posted) -> Result<(StatusCode, Markup), Failure> {
    let (snapshot, name) = (app.supervisor.snapshot(), posted.get("route"));
    let mut choices = Choices::current(&snapshot, name, posted.get("id"))?;
    choices.feeds = posted.get("feeds");
    for (plugin, choice) in &mut choices.plugins {
        choice.is_picked = choice.is_picked.map(|_| posted.all("filter").any(|picked| picked == plugin));
        if let Some(typed) = posted.all(&format!("settings.{plugin}")).next() {
            typed.clone_into(&mut choice.typed);
        }
    }
    let id = Some(choices.id.to_owned()).filter(|id| !id.is_empty());
    let scope = PreviewScope { after: posted.get("after").parse().ok(), id };
    let previewed =
        async { inspect::preview(&app.supervisor, name.to_owned(), choices.candidate()?, scope).await };
    let (status, next, result) = match previewed.await {
        Ok(preview) => (StatusCode::OK, preview.next.map(|next| next.0), result(&preview)),
        Err(Problem { status, detail }) => (status, None, page::alert(&detail)),
    };
    Ok((status, choices.page(&snapshot, &posted.admin, next, result)))
}

impl<'a> Choices<'a> {
    fn current(snapshot: &'a Snapshot, name: &'a str, id: &'a str) -> Result<Self, Problem> {
        let route =
            snapshot.config.routes.get(name).ok_or_else(|| Problem::not_found("there is no such route"))?;
        let filters =
            snapshot.all_plugins().into_iter().filter(|(_, plugin)| plugin.kinds.contains(&Role::Filter));
        let rules = route.feeds.rules.values().filter(|rule| rule.feed.enabled);
        let used = rules
            .flat_map(|rule| [route.builder_of(rule), route.writer_of(rule)])
            .flatten()
            .map(|plugin| plugin.name.clone());
        let mut optional: IndexSet<String> =
            route.own_filters.iter().map(|filter| filter.name.clone()).collect();
        optional.extend(filters.map(|(name, _)| name));
        optional.retain(|name| route.feeds.filters.iter().all(|filter| filter.name != *name));
        let fixed = route.feeds.filters.iter().map(|filter| filter.name.clone());
        let names = fixed.chain(optional.iter().cloned()).chain(used);
        let choice = |plugin: String| {
            let in_force = snapshot.config.settings(route, &plugin).open();
            let is_own_filter = route.own_filters.iter().any(|filter| filter.name == plugin);
            let is_picked = optional.contains(&plugin).then_some(is_own_filter);
            let line =
                |(key, value)| Some(format!("{} = {}\n", toml_key(key), toml::Value::try_from(value).ok()?));
            let typed = in_force.iter().map(|(key, value)| (key.as_str(), value)).filter_map(line).collect();
            (plugin, Choice { is_picked, in_force, typed })
        };
        Ok(Self { name, route, id, feeds: "", plugins: names.map(choice).collect() })
    }

    /// Returns a candidate that holds only what differs from the route as it is.
    fn candidate(&self) -> Result<Candidate, Problem> {
        let picked = self.plugins.iter().filter(|(_, choice)| choice.is_picked == Some(true));
        let picked: Vec<String> = picked.map(|(name, _)| name.clone()).collect();
        let is_same = picked.iter().eq(self.route.own_filters.iter().map(|filter| &filter.name));
        let feeds = Some(self.feeds.to_owned()).filter(|feeds| !feeds.is_empty());
        let mut candidate =
            Candidate { filters: (!is_same).then_some(picked), feeds, ..Candidate::default() };
        for (name, Choice { is_picked, in_force, typed }) in &self.plugins {
            let wrong = |why: &str| {
                Problem::new(StatusCode::UNPROCESSABLE_ENTITY, format!("The settings of \"{name}\" {why}"))
            };
            let mut changed: Map<String, Value> =
                toml::from_str(typed).map_err(|error| wrong(&format!("are not valid TOML: {error}")))?;
            let is_unticked = *is_picked == Some(false);
            if let Some(key) = in_force.keys().find(|key| !changed.contains_key(*key) && !is_unticked) {
                let advice = "A preview can change a setting, but not remove it: give it its default.";
                return Err(wrong(&format!("lack \"{key}\". {advice}")));
            }
            changed.retain(|key, value| in_force.get(key) != Some(value));
            if !changed.is_empty() && is_unticked {
                return Err(wrong("are changed, but that filter is not ticked."));
            }
            candidate.settings.extend((!changed.is_empty()).then(|| (name.clone(), changed)));
        }
        Ok(candidate)
    }

    fn page(&self, snapshot: &Snapshot, admin: &Admin, next: Option<i64>, result: Markup) -> Markup {
        let body = html! {
            p.quiet { "Runs a change over the kept events, and compares it with the route as it is. Nothing is published or saved." }
            form.fields { (page::routes(&snapshot.config, self.name, None)) input type="hidden" name="id" value=(self.id); button { "Choose" } }
            div.split {
                form #choices method="post" action="preview.html#result" {
                    (admin.proof())
                    input type="hidden" name="route" value=(self.name);
                    fieldset { legend { "The plugins of " (self.name) } @for (name, choice) in &self.plugins { (choice.fields(name)) } }
                    details open[!self.feeds.is_empty()] {
                        summary { "Another feed configuration" }
                        textarea name="feeds" rows="8" spellcheck="false" aria-label="The feed configuration, as JSON" { (self.feeds) }
                    }
                    div.fields { label.wide { "Only this subject or resource (optional)" input name="id" value=(self.id); } button.primary { "Preview" } }
                }
                section #result tabindex="-1" {
                    (result)
                    @if let Some(next) = next {
                        p.note.warn { "Time ran out at event " (next) ". " button form="choices" name="after" value=(next) { "Preview the events after it" } }
                    }
                }
            }
        };
        page::render("Preview", Some(admin), body)
    }
}

impl Choice {
    fn fields(&self, name: &str) -> Markup {
        let is_used = self.is_picked != Some(false);
        html! {
            div.choice {
                label.tick {
                    input type="checkbox" name="filter" value=(name) checked[is_used] disabled[self.is_picked.is_none()];
                    span { (text(name)) @if self.is_picked.is_none() { span.quiet { " (from the feed configuration)" } } }
                }
                details open[is_used && !self.typed.is_empty()] {
                    summary { "Settings" }
                    textarea name={ "settings." (name) } rows="3" spellcheck="false" placeholder="key = \"value\"" aria-label={ "Settings of " (name) ", as TOML" } { (self.typed) }
                }
            }
        }
    }
}

fn result(preview: &Preview) -> Markup {
    html! {
        dl.figures.card {
            @for (what, changes) in preview.groups() { div { dt { (what) } dd { (number(changes.count)) } } }
            div { dt { "would fare the same" } dd { (number(preview.unchanged)) } }
            @if preview.withheld > 0 { div { dt { "under a mark, not tried" } dd { (number(preview.withheld)) } } }
        }
        @if !preview.configuration.is_empty() {
            h2 { "To make it so" }
            p.quiet { "Put these lines in the configuration, in place of those with the same keys. They hold for new events; " code { "backfill" } " or " code { "seek" } " sends earlier ones." }
            pre #lines { (page::lines(&preview.configuration)) }
        }
        @for (what, changes) in preview.groups().into_iter().filter(|(_, changes)| changes.count > 0) {
            h2 { (number(changes.count)) " " (what) ", such as" }
            @for example in &changes.examples {
                p { (page::about(&example.about)) }
                pre.diff { @for line in &example.diff { span.added[line.starts_with('+')].removed[line.starts_with('-')] { (text(line)) "\n" } } }
            }
        }
    }
}
