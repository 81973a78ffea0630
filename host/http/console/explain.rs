use axum::extract::{Query, State};
use maud::{Markup, html};

use super::page::{self, Page, badge, link, text};
use super::parked;
use super::session::Admin;
use crate::http::App;
use crate::inspect::{self, Explained, Explanation, Fate, Question};

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub(super) struct PageQuery {
    id: String,
    route: String,
    before: Option<u64>,
}

pub(super) async fn show(State(app): State<App>, admin: Admin, Query(query): Query<PageQuery>) -> Page {
    let PageQuery { id, route, before } = query;
    let id = id.trim();
    let only_route = Some(route.clone()).filter(|route| !route.is_empty());
    let question = Question { id: id.to_owned(), route: only_route, before };
    let explanation =
        if id.is_empty() { None } else { Some(inspect::explain(&app.supervisor, question).await?) };
    let body = html! {
        p.quiet { "What became of a patient's or a record's events on each route, and why." }
        form.fields {
            label.wide { "Subject or resource" input name="id" value=(id) required autofocus[id.is_empty()]; }
            (page::routes(&app.supervisor.snapshot().config, &route, Some("All routes")))
            button.primary { "Explain" }
        }
        @if let Some(Explanation { notes, parked, events, entries, next }) = explanation {
            @for note in notes { p.note.warn { (note) } }
            @if !parked.is_empty() { h2 { "Parked" } (parked::table(&admin, &parked, "")) }
            @if !events.is_empty() { h2 { "Events, newest first" } }
            @for event in &events { (card(event, id)) }
            @if !entries.is_empty() { h2 { "Entries whose events are pruned, or have other ids" } }
            @for other in &entries {
                p { strong { (other.route) } " " (page::about(&other.about)) @if other.withheld { " " (badge("withheld")) } ": " (text(other.published.sentence())) }
            }
            @if let Some(next) = next {
                nav.pager aria-label="More events" { a href=(link("explain.html", &[("id", id), ("route", &route), ("before", &next.0.to_string())])) { "Older" } }
            }
        }
    };
    Ok(page::render("Explain", Some(&admin), body))
}

fn card(event: &Explained, id: &str) -> Markup {
    html! {
        section.card.event {
            h3 { (page::about(&event.about)) }
            p.quiet { "Event " (event.seq.0) " from source " (event.source) ", " (page::time(&event.time)) }
            p { @for (name, value) in &event.attributes { code.chip { (text(name)) " = " (text(value)) } " " } }
            @for on_route in &event.routes { (fate(on_route, id)) }
            @if event.routes.is_empty() { p { "No route that was asked about takes this source's events." } }
        }
    }
}

fn fate(fate: &Fate, id: &str) -> Markup {
    html! {
        div.fate {
            div { strong { (fate.route) } " " (badge(&fate.outcome)) }
            div {
                p { (text(&fate.why)) }
                @for entry in &fate.entries { p { (text(entry.sentence())) } }
                @if fate.changed_since { p.note.warn { (Fate::CHANGED) } }
                @for step in &fate.steps {
                    p.quiet { (step.role) " " (text(&step.plugin)) ": " (text(&step.verdict)) }
                    @let lines = Vec::from_iter(step.trace.lines().chain(step.log.clone()));
                    @if !lines.is_empty() { pre { @for line in &lines { (text(line)) "\n" } } }
                }
                @if let Some(item) = fate.parked { p { a href={ "parked.html?id=" (item) } { "Parked item " (item) } } }
                @if matches!(fate.outcome.as_str(), "dropped" | "no_feed") {
                    p { a href=(link("preview.html", &[("route", &fate.route), ("id", id)])) { "Preview a change to " (fate.route) } }
                }
            }
        }
    }
}
