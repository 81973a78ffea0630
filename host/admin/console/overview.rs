//! What is stuck, and then the flow from the sources through the routes to their outputs.

use axum::extract::State;
use axum::response::Redirect;
use indexmap::IndexMap;
use maud::{Markup, html};
use serde_json::Value;

use super::page::{self, Failure, badge, lines, link, number, text};
use super::session::{Admin, Posted};
use crate::admin::App;
use crate::admin::stages::find;
use crate::config::{Config, Route};
use crate::model::StageKind;
use crate::model::status::{cell, members};
use crate::model::text::count;
use crate::wire::problem::Problem;

/// A stage that is this far behind needs a look, even if it runs.
const LATE_SECONDS: f64 = 60.0;

struct Overview<'a> {
    admin: &'a Admin,
    config: &'a Config,
    status: &'a Value,
}

pub(super) async fn show(State(app): State<App>, admin: Admin) -> Result<Markup, Failure> {
    let (snapshot, status) = (app.supervisor.snapshot(), app.supervisor.status().await?);
    let overview = Overview { admin: &admin, config: &snapshot.config, status: &status };
    let body = html! {
        p #offline .note.bad role="alert" hidden {}
        div #live { (overview.stuck()) (overview.flow()) (overview.journal()) }
    };
    Ok(page::render("Overview", Some(&admin), body))
}

pub(super) async fn pause(State(app): State<App>, posted: Posted) -> Result<Redirect, Failure> {
    let kind = StageKind::from_word(posted.get("stage"))
        .ok_or_else(|| Problem::bad_request("that cannot be paused"))?;
    app.supervisor.set_paused(find(&app, kind, posted.get("name"))?, posted.get("do") == "Pause").await?;
    Ok(Redirect::to("./"))
}

fn amount(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

fn age(own: &Value) -> String {
    format!("{:#}", jiff::SignedDuration::from_secs(own["lag_seconds"].as_f64().unwrap_or_default() as i64))
}

impl Overview<'_> {
    fn stuck(&self) -> Markup {
        let wholes = ["config", "journal"].map(|kind| (kind, "", &self.status[kind]));
        let parts = ["source", "route", "sink", "reader", "plugin", "node"].into_iter().flat_map(|kind| {
            members(self.status, &format!("{kind}s")).map(move |(name, own)| (kind, name.as_str(), own))
        });
        let mut troubles: Vec<(bool, Markup)> = wholes
            .into_iter()
            .chain(parts)
            .filter_map(|(kind, name, own)| trouble(kind, name, own))
            .collect();
        troubles.sort_by_key(|(has_stopped, _)| !has_stopped);
        html! {
            @if troubles.is_empty() { p.note.good { "Nothing is stuck." } } @else {
                h2 { "Needs attention" }
                ul.troubles { @for (has_stopped, trouble) in troubles { li.note.bad[has_stopped].warn[!has_stopped] { (trouble) } } }
            }
        }
    }

    fn flow(&self) -> Markup {
        let mut groups: IndexMap<Vec<&String>, Vec<(&String, &Route)>> = IndexMap::new();
        for (name, route) in &self.config.routes {
            groups.entry(route.sources.iter().collect()).or_default().push((name, route));
        }
        let is_unread =
            |source: &&String| self.config.routes.values().all(|route| !route.sources.contains(source));
        groups.extend(self.config.sources.keys().filter(is_unread).map(|source| (vec![source], Vec::new())));
        html! {
            div.columns aria-hidden="true" { h2 { "Sources" } h2 { "Routes" } h2 { "Outputs" } }
            @for (sources, routes) in groups {
                section.flow {
                    div.stack { @for name in sources { (self.card("source", name, "recorded", html! {})) } }
                    ul.branches { @for (name, route) in routes { li.route { (self.route(name, route)) } } }
                }
            }
        }
    }

    fn route(&self, name: &str, route: &Route) -> Markup {
        let filters: Vec<&str> = route.filters().map(|filter| filter.name.as_str()).collect();
        let more = html! {
            p.quiet { @if filters.is_empty() { "No filter" } @else { "Filters: " (text(filters.join(", "))) } }
            p { a href=(link("entries.html", &[("route", name)])) { "Entries" } " · " a href=(link("preview.html", &[("route", name)])) { "Preview a change" } }
        };
        html! {
            div.stack { (self.card("route", name, "entries", more)) }
            ul.branches {
                li { div.card { h3 { "Atom feeds" } p.quiet { code { "/" (name) "/ws/atomfeed/…" } @if route.atom.public { " " (badge("public")) } } } }
                @for (id, _) in self.config.consumers().filter(|(_, reader)| reader.route == name) {
                    li { (self.card(id.kind.word(), &id.name, "cursor", html! {})) }
                }
            }
        }
    }

    /// The script works the rate out from two readings of `counter`.
    fn card(&self, kind: &str, name: &str, counter: &str, more: Markup) -> Markup {
        let own = &self.status[format!("{kind}s")][name];
        let verb = if own["state"] == "paused" { "Resume" } else { "Pause" };
        html! {
            div.card {
                div.head {
                    h3 { span.quiet { (kind) " " } (name) } (badge(&cell(&own["state"])))
                    @if kind != "reader" {
                        form method="post" action="./" {
                            (self.admin.proof())
                            input type="hidden" name="stage" value=(kind);
                            input type="hidden" name="name" value=(name);
                            button.small name="do" value=(verb) aria-label={ (verb) " " (kind) " " (name) } { (verb) }
                        }
                    }
                }
                dl.figures {
                    div { dt { "per second" } dd data-counter={ (kind) ":" (name) } data-count=(amount(&own[counter])) { "…" } }
                    @for key in ["recorded", "entries", "dropped", "delivered", "lag", "parked"] {
                        @if amount(&own[key]) > 0 || key == "lag" && own[key].is_number() { div { dt { (key) } dd { (number(amount(&own[key]))) } } }
                    }
                    @if amount(&own["lag"]) > 0 { div { dt { "behind" } dd { (age(own)) } } }
                    @if let Some(node) = own["node"].as_str() { div { dt { "node" } dd { (text(node)) } } }
                }
                @for (kind, count) in members(own, "unrouted").take(3) { p.quiet { "No feed for " (text(kind)) ": " (number(amount(count))) } }
                (more)
            }
        }
    }

    fn journal(&self) -> Markup {
        let journal = &self.status["journal"];
        html! {
            p.quiet {
                "Recorded, dropped and delivered count from the start of the process. The journal has had " (number(amount(&journal["events"]))) " events, and takes up " (indicatif::HumanBytes(amount(&journal["bytes"]))) ". "
                @for (name, node) in members(self.status, "nodes") { "Node " (text(name)) " holds " (text(cell(&node["holds"]))) ". " }
                "This is feedweir " (cell(&self.status["version"])) "."
            }
        }
    }
}

/// Also gives whether it has stopped moving.
fn trouble(kind: &str, name: &str, own: &Value) -> Option<(bool, Markup)> {
    let (parked, is_late) = (
        if kind == "journal" { 0 } else { amount(&own["parked"]) },
        own["lag_seconds"].as_f64() > Some(LATE_SECONDS),
    );
    let said: Vec<&str> = ["error", "warning"].into_iter().filter_map(|key| own[key].as_str()).collect();
    let has_stopped = own["state"] == "paused" || own["state"] == "retrying";
    let markup = html! {
        strong { (kind) " " (text(name)) } " " (badge(&cell(&own["state"]))) " "
        @for said in &said { span.said { (lines(said)) } }
        @if is_late { "It is " (age(own)) " behind. " }
        @if parked > 0 { a href=(link("parked.html", &[("name", name)])) { (count(parked, "parked item", "parked items")) } }
    };
    (has_stopped || is_late || parked > 0 || !said.is_empty()).then_some((has_stopped, markup))
}
