//! Shows a route's page, and sends what an admin has chosen there on to a preview.

use std::sync::Arc;

use maud::{Markup, html};

use super::descriptions::described;
use super::files;
use super::proposal::Proposal;
use super::route_form::{BASE, RouteForm};
use crate::backup::blocking;
use crate::changes::changed_routes;
use crate::formats::problem::Problem;
use crate::http::console::flow::stages::{self, RELEASE};
use crate::http::console::kit::fields::link;
use crate::http::console::kit::forms::{Answer, Posted, hidden, refused};
use crate::http::console::kit::markup::{alert, badge, text, warning};
use crate::http::console::kit::page::{Page, Visit};
use crate::model::text::listed;
use crate::model::{StageKind, State};

pub(crate) async fn show(mut visit: Visit) -> Page {
    let Some(name) = visit.route("name") else { return stages::show_routes(visit).await };
    let (config, plugins) = (&visit.snapshot.config, described(&visit.app, &visit.snapshot).await);
    let typed = visit.kept.clone().filter(|kept| kept.find(BASE).is_some()).unwrap_or_default();
    let form =
        RouteForm { config, name: &name, route: &config.routes[&name], plugins: &plugins, typed: &typed };
    let base = typed.filled(BASE).unwrap_or_else(|| form.fingerprint(visit.admin.proof.expose()));
    let body = html! {
        (state(&visit, &name).await)
        form method="post" action="route.html" {
            // Enter in a field presses the first button, which must not be one that removes a filter.
            button.unseen name="do" value="preview" tabindex="-1" aria-hidden="true" {}
            (visit.form_fields()) (hidden("route", &name)) (hidden(BASE, base))
            (form.render())
            div.fields { label.wide { "Try it only on this subject or resource (optional)" input name="id" value=(typed.find("id").unwrap_or(visit.get("id"))); } }
            div.bar {
                button.primary name="do" value="preview" { "Preview" }
                span.quiet { @if typed.find(BASE).is_some() { strong { "Not applied yet. " } a href=(visit.here(&[])) { "Start again" } } @else { "Nothing changes until you apply it." } }
            }
        }
    };
    visit.render("Routes", &format!("Route {name}"), body)
}

async fn state(visit: &Visit, name: &str) -> Markup {
    let (config, status) = (&visit.snapshot.config, visit.app.supervisor.status_anyhow().await);
    let (route, own) = (&config.routes[name], status.routes.get(name).cloned().unwrap_or_default());
    let (state, is_held) = (own.activity.state, visit.snapshot.held.contains(name));
    let outputs = listed(
        config
            .consumers()
            .filter(|(_, reader)| reader.route == name)
            .map(|(id, _)| format!("{} {}", id.kind, id.name)),
    );
    html! {
        div.head {
            (badge(if is_held { "held".into() } else { state.to_string() }))
            @if route.atom.public { (badge("public")) }
            span.quiet {
                "From " (listed(&route.sources)) " to " code { "/" (name) "/ws/atomfeed/" } @if !outputs.is_empty() { ", " (outputs) } "."
                @if let Some(template) = &route.template { " Template " (text(template)) "." }
            }
            @if !is_held { (stages::switch(visit, StageKind::Route, name, if state == State::Paused { "Resume" } else { "Pause" })) }
        }
        nav.pager aria-label="This route" {
            a href=(link("entries.html", &[("route", name)])) { "Its entries" }
            a href=(link("tail.html", &[("route", name)])) { "Follow it" }
            @if own.parked > Some(0) { a href=(link("parked.html", &[("stage", "route"), ("name", name)])) { "Its parked items" } }
            @if config.sites.contains_key(name) { a href=(link("site.html", &[("name", name)])) { "Its site" } }
        }
        @if let Some(error) = &own.activity.error { (alert(error)) }
        @if is_held {
            p { a href="history.html" { "The history" } " can put back what has gone. A preview compares with the files as they are now, without it." }
            details { summary { "I meant it: let more go out" } (stages::switch(visit, StageKind::Route, name, RELEASE)) }
        }
        @if let Some(why) = &own.activity.warning { (warning(why)) }
        @if let Some(unrouted) = own.activity.unrouted.as_ref().filter(|kinds| !kinds.is_empty()) {
            p.quiet { "Events of these kinds have come, and had no enabled feed: " (text(crate::model::text::first_few(unrouted.keys(), 8))) "." }
        }
    }
}

pub(crate) async fn submit(posted: Arc<Posted>) -> Result<Answer, Problem> {
    let (app, name, snapshot) = (&posted.app, posted.get("route"), posted.app.supervisor.snapshot());
    let (route, plugins) =
        (snapshot.config.route(name).map_err(Problem::not_found)?, described(app, &snapshot).await);
    let form = RouteForm { config: &snapshot.config, name, route, plugins: &plugins, typed: &posted.fields };
    // A change is what differs from the route in force, so an old form would undo someone else's.
    if posted.get(BASE) != form.fingerprint(posted.admin.proof.expose()) {
        let why =
            "The route has changed since you opened this page, so nothing was done. This is how it is now.";
        return Ok(posted.back().saying(alert(why)));
    } else if let Some((typed, anchor)) = form.after_button(posted.get("do")) {
        return Ok(posted.back().keeping(typed).at(&anchor));
    }
    let (change, before) =
        (form.change().map_err(Problem::bad_request)?, files::in_force(app, &snapshot).await?);
    let (main, config, own_name) = (app.supervisor.file.clone(), before.clone(), name.to_owned());
    let prepare = move || change.edit(&config, &own_name).and_then(|edit| Ok((edit.validate(&main)?, edit)));
    let (after, edit) = blocking(prepare).await.map_err(refused)?;
    if edit.is_empty() {
        return Err(Problem::bad_request(
            "nothing differs from the route as it is, so there is nothing to preview.",
        ));
    }
    let mut routes = changed_routes(Some(&before), &after);
    routes.retain(|other| other != name);
    routes.insert(0, name.to_owned());
    let (title, back) = (format!("A change to route {name}"), posted.back.clone());
    let proposal = Proposal {
        title,
        command: "preview --apply",
        target: name.into(),
        edit,
        routes,
        back,
        ..Proposal::default()
    };
    proposal.start(&posted, Some(&before), after).await
}
