//! Shows all that is known of a patient or a resource: its entries, who has had them, its marks, and what became of each event.

use maud::{Markup, html};

use super::marks;
use crate::http::console::flow::parked;
use crate::http::console::kit::fields::link;
use crate::http::console::kit::markup::{self, badge, few, lines, number, text, warning};
use crate::http::console::kit::page::{Page, Visit};
use crate::inspect::{
    self, Alike, Disclosed, Disclosures, Explained, Explanation, Fate, Published, Question, Whose,
};
use crate::model::{About, Time};
use crate::plugins::Step;

const MOST_DISCLOSURES: usize = 100;
/// A group of this many routes, or more, is shown by its first alone.
const LEAST_FOLDED: usize = 3;

pub(crate) async fn show(mut visit: Visit) -> Page {
    let (id, route, before) = (visit.get("id").to_owned(), visit.route("route"), visit.number("before"));
    let search = html! {
        form.fields role="search" {
            label.wide { "Subject or resource" input type="search" name="id" value=(id) required autofocus[id.is_empty()]; }
            (markup::route_choice(&visit.snapshot.config, route.as_deref().unwrap_or_default(), Some("All routes")))
            button.primary { "Find" }
        }
    };
    if id.is_empty() {
        let body = html! { p.quiet { "Give a patient's or a record's id, as the application has it. feedweir knows no names." } (search) };
        return visit.render("", "Find a patient", body);
    }
    let (router, whose) = (visit.app.supervisor.clone(), Whose { id: id.clone(), source: None });
    let (explanation, disclosures) = tokio::join!(
        inspect::explain(&router, Question { id: id.clone(), route, before }),
        inspect::disclosures(&router, &whose)
    );
    let (explanation, disclosures) = (visit.or_complain(explanation), visit.or_complain(disclosures));
    let marked = router.journal.list_marks_on(&id).await?;
    let body = html! {
        (search)
        @if visit.snapshot.config.routes.contains_key(&id) { p.note.warn { "That is also the name of the route " (markup::route(&id)) "." } }
        @for note in explanation.iter().flat_map(|own| &own.notes) { (warning(note)) }
        nav.pager aria-label="On this page" {
            a href="#entries" { "Entries" } a href="#disclosures" { "Disclosures" } a href="#marks" { "Marks" } a href="#events" { "Events" }
            a.danger href=(link("erase.html", &[("id", &id)])) { "Erase…" }
        }
        @if let Some(Explanation { parked, .. }) = explanation.as_ref().filter(|own| !own.parked.is_empty()) {
            h2 { "Parked" }
            (parked::table(&visit, &parked[..parked.len().min(10)]))
            @if parked.len() > 10 { p { a href="parked.html" { "More are parked" } } }
        }
        h2 #entries { "Entries, newest first" }
        @if let Some(explanation) = &explanation { (entries(explanation)) }
        h2 #disclosures { "Who has had them" }
        @if let Some(disclosures) = &disclosures { (disclosed(disclosures)) }
        h2 #marks { "Marks" }
        (marks::list(&visit, &marked))
        (marks::form(&visit, Some(&id)))
        p { a href=(link("audit.html", &[("about", &id)])) { "What admins have done about this id" } }
        h2 #events { "What became of each event" }
        @if let Some(Explanation { events, next, .. }) = &explanation {
            @if events.is_empty() { p { "None is kept." } }
            @for event in events { (card(event, &id)) }
            @if let Some(next) = next {
                nav.pager aria-label="More events" { a href=(visit.here(&[("before", &next.0.to_string())])) { "Older events and entries" } }
            }
        }
    };
    visit.render("", "Find a patient", body)
}

/// Routes that did the same stand together if there are enough of them.
fn groups(event: &Explained) -> Vec<Alike<'_>> {
    let groups = event.alike().into_iter();
    groups
        .flat_map(|alike| {
            if alike.0.len() < LEAST_FOLDED {
                alike.0.into_iter().map(|fate| Alike(vec![fate])).collect()
            } else {
                vec![alike]
            }
        })
        .collect()
}

fn entries(Explanation { events, entries, .. }: &Explanation) -> Markup {
    let row = |time: &Time, about: &About, routes: Markup, entry: &Published, is_withheld: bool| {
        let deliveries =
            entry.deliveries.iter().map(|(to, state)| format!("{} {state}", to.replace(':', " ")));
        [
            markup::time(time),
            markup::about(about),
            html! { (routes) p.quiet { (text(&entry.category)) ", entry\u{a0}" (entry.seq.0) } @for delivery in deliveries { p.quiet { (text(delivery)) } } },
            html! { @if is_withheld { (badge("withheld")) } @for (name, href) in &entry.links { p { code { (text(name)) ": " (text(href)) } } } },
        ]
    };
    let mut rows = Vec::new();
    for event in events {
        for Alike(fates) in groups(event) {
            let routes = || few(fates.iter().map(|fate| markup::route(&fate.route)), 1);
            rows.extend(fates[0].entries.iter().map(|entry| {
                row(&event.time, &event.about, routes(), entry, fates[0].outcome == "withheld")
            }));
        }
    }
    // These stem from events that are pruned, or that have other ids.
    rows.extend(entries.iter().map(|other| {
        row(&other.time, &other.about, markup::route(&other.route), &other.published, other.withheld)
    }));
    html! { @if rows.is_empty() { p { "There is none." } } @else { (markup::table(["Time", "Record", "Route", "Links"], rows)) } }
}

fn disclosed(Disclosures { disclosures, notes }: &Disclosures) -> Markup {
    let row = |Disclosed { to, client, route, at, entries, perhaps, source }: &Disclosed| {
        let to = html! {
            (text(to))
            @if let Some(client) = client { p.quiet { "read by client " (text(client)) } }
            @if *perhaps { p.quiet { "perhaps: after a failed attempt or a crash" } }
        };
        [
            markup::time(at),
            to,
            html! { (text(route)) @if let Some(source) = source { p.quiet { "in source " (text(source)) } } },
            html! { (number(*entries)) },
        ]
    };
    html! {
        @for note in notes { (warning(note)) }
        @if disclosures.is_empty() { p { "No one is recorded as having had entries with this id." } }
        @else { (markup::table(["At", "To", "Route", "Entries"], disclosures.iter().rev().take(MOST_DISCLOSURES).map(row))) }
        @if disclosures.len() > MOST_DISCLOSURES {
            p { "These are the newest of " (number(disclosures.len() as u64)) ". " code { "feedweir disclosures" } " lists all." }
        }
    }
}

fn card(event: &Explained, id: &str) -> Markup {
    html! {
        section.card.event {
            h3 { (markup::about(&event.about)) }
            p.quiet { "Event " (event.seq.0) " from source " (event.source) ", " (markup::time(&event.time)) }
            p.chips { @for (name, value) in &event.attributes { code.chip { (text(name)) " = " (text(value)) } " " } }
            @for alike in groups(event) { (fates(&alike, id)) }
            @if event.routes.is_empty() { p { "No route that was asked about takes this source's events." } }
        }
    }
}

fn fates(alike @ Alike(all): &Alike<'_>, id: &str) -> Markup {
    let (fate, only) =
        (all[0], |route: &str| link("explain.html", &[("id", id), ("route", route)]) + "#events");
    html! {
        div.fate {
            div {
                @if all.len() == 1 { strong { (text(&fate.route)) } } @else { strong { (number(all.len() as u64)) " routes" } }
                " " (badge(&fate.outcome))
                @if all.len() > 1 { p { (few(all.iter().map(|fate| html! { a href=(only(&fate.route)) { (text(&fate.route)) } }), 5)) } }
            }
            div {
                @if all.len() > 1 && !(alike.has_one_reason() && fate.entries.is_empty()) { p.quiet { "As on " (text(&fate.route)) ":" } }
                p { (text(&fate.why)) }
                @for entry in &fate.entries { p { (text(entry.sentence())) } }
                @if fate.changed_since { p.note.warn { (Fate::CHANGED) } }
                @for own in &fate.steps { (step(own)) }
                @if let Some(item) = fate.parked { p { a href={ "parked.html?id=" (item) } { "Parked item " (item) } } }
                @if all.len() == 1 && matches!(fate.outcome.as_str(), "dropped" | "no_feed") {
                    p { a href=(link("route.html", &[("name", &fate.route), ("id", id)])) { "Preview a change to " (fate.route) } }
                }
            }
        }
    }
}

pub(crate) fn step(step: &Step) -> Markup {
    let said = Vec::from_iter(step.trace.lines().chain(step.log.clone()));
    html! {
        p.quiet { (step.role) " " (text(&step.plugin)) ": " (text(&step.verdict)) }
        @if !said.is_empty() { pre { @for line in &said { (lines(line)) "\n" } } }
    }
}
