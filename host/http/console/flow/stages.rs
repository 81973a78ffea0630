//! Lists the stages with their live figures, and pauses them. A row has a fixed size, and a place that no figure changes.

use std::sync::Arc;

use maud::{Markup, html};

use crate::formats::problem::Problem;
use crate::http::admin::stages::find;
use crate::http::console::kit::chart::{chart, short};
use crate::http::console::kit::fields::link;
use crate::http::console::kit::forms::{Answer, Posted, hidden};
use crate::http::console::kit::markup::{badge, matches, paged, warning};
use crate::http::console::kit::page::{Page, ROWS, Visit};
use crate::inspect::{Of, Part};
use crate::journal::Action;
use crate::model::status::{StageStatus, Status};
use crate::model::text::{listed, printable};
use crate::model::{StageKind, State};

pub(crate) async fn status_now(visit: &Visit) -> Status {
    let whole = visit.app.supervisor.status().await;
    whole.iter().for_each(|status| visit.app.console.trends.note(status));
    match whole {
        Ok(status) => status,
        Err(_) => visit.app.supervisor.status_anyhow().await,
    }
}

/// The page's script says here why its figures are not live. It lies over the page, and so moves nothing.
pub(crate) fn live_notice() -> Markup {
    html! { p #live-notice .note.warn role="status" hidden {} }
}

pub(crate) async fn show_routes(mut visit: Visit) -> Page {
    let status = status_now(&visit).await;
    let table = table(&mut visit, &status, Some(StageKind::Route), ROWS as usize);
    let body = html! {
        p.quiet { "Open a route to choose its filters, its feeds and their plugins." }
        (live_notice())
        div data-live { (table) }
    };
    visit.render("Routes", "Routes", body)
}

pub(super) fn table(visit: &mut Visit, status: &Status, only: Option<StageKind>, rows: usize) -> Markup {
    let is_found = |(kind, name, stage): &(StageKind, &String, &StageStatus)| {
        let words = format!(
            "{} {kind} {name} {} {}",
            Part::of(*kind),
            stage.activity.state,
            details(visit, *kind, name, stage)
        );
        only.is_none_or(|only| only == *kind) && matches(visit.get("find"), &words)
    };
    let mut found = Vec::from_iter(status.all_stages().filter(is_found));
    if found.len() > rows {
        // A thousand routes must not bury the few outputs.
        found.sort_by_key(|(kind, name, _)| {
            (*name != visit.get("find"), matches!(kind, StageKind::Route | StageKind::Sync))
        });
    }
    let (found, pager) = paged(visit, found, rows);
    let what = if only.is_some() { "Find a route" } else { "Find a source, route or output" };
    html! {
        form.find role="search" aria-label="Stages" data-still { input type="search" name="find" value=(visit.get("find")) placeholder=(what) aria-label=(what); button { "Search" } }
        table.stages {
            thead { tr {
                th scope="col" { "Name" } th.state scope="col" { "State" } th.figure.wide scope="col" { "Per s" }
                th.figure scope="col" { "Lag" } th.trend.wide scope="col" { span.unseen { "The lag's trend" } }
                th.figure.wide scope="col" { "Parked" } th.switch scope="col" { span.unseen { "Pause or resume" } }
            } }
            tbody data-list="fixed" { @for (kind, name, stage) in &found { (row(visit, status, *kind, name, stage)) } }
        }
        div data-still { @if found.is_empty() { p { "Nothing matches." } } (pager) }
    }
}

fn details(visit: &Visit, kind: StageKind, name: &str, stage: &StageStatus) -> String {
    let route = visit.snapshot.config.routes.get(name).filter(|_| kind == StageKind::Route);
    let of_route = route.map(|route| match listed(route.filters().map(|filter| &filter.name)) {
        none if none.is_empty() => "with no filter".into(),
        filters => format!("filtered by {filters}"),
    });
    let is_public = route.filter(|route| route.atom.public).map(|_| "public".into());
    let of_output = stage.route.as_ref().map(|route| format!("of route {route}"));
    let node = stage.activity.node.as_ref().map(|node| format!("on node {node}"));
    printable(&Vec::from_iter([of_route, of_output, is_public, node].into_iter().flatten()).join("; "))
}

fn row(visit: &Visit, status: &Status, kind: StageKind, name: &str, stage: &StageStatus) -> Markup {
    let (id, state) = (kind.named(name), stage.activity.state);
    let trend = visit.app.console.trends.of(&Of::Stage(kind, name.into()), status);
    let is_held = kind == StageKind::Route && visit.snapshot.held.contains(name);
    let (verb, parked) =
        (if state == State::Paused { "Resume" } else { "Pause" }, stage.parked.unwrap_or_default());
    let route = link("route.html", &[("name", name)]);
    html! {
        tr id=(id.in_full()) data-key=(id.in_full()) {
            th scope="row" title=(name) {
                p.name { @if kind == StageKind::Route { a href=(route) { (name) } } @else { (name) } }
                p.quiet.small { (kind) span.wide { " " (details(visit, kind, name, stage)) } }
            }
            td { (badge(if is_held { "held".into() } else { state.to_string() })) }
            td.figure.wide { (trend.rate().map_or("…".into(), short)) }
            td.figure { (short(trend.lag())) }
            td.wide.lag { (chart("lag", &trend.lags())) }
            td.figure.wide { @if parked > 0 { a href=(link("parked.html", &[("stage", kind.as_str()), ("name", name)])) { (short(parked as f64)) } } }
            td {
                // Resuming ends a hold, so that is done where its reason is shown.
                @if is_held { a href=(route) aria-label={ "Why route " (name) " is held" } { "Why" } }
                @else if visit.snapshot.monitors.contains_key(&id) { (switch(visit, kind, name, verb)) }
            }
        }
    }
}

pub(crate) fn switch(visit: &Visit, kind: StageKind, name: &str, verb: &str) -> Markup {
    html! {
        form method="post" action="./" data-in-place {
            (hidden("csrf", visit.admin.proof.expose())) (hidden("back", visit.here(&[]))) (hidden("stage", kind)) (hidden("name", name))
            button.small name="do" value=(verb) aria-label={ (verb) " " (kind) " " (name) } { (verb) }
        }
    }
}

/// The verb of the one button that ends a hold.
pub(crate) const RELEASE: &str = "Release";

pub(crate) async fn pause(posted: Arc<Posted>) -> Result<Answer, Problem> {
    let kind =
        StageKind::parse(posted.get("stage")).ok_or_else(|| Problem::bad_request("that cannot be paused"))?;
    let (stage, pauses, router) =
        (find(&posted.app, kind, posted.get("name"))?, posted.get("do") == "Pause", &posted.app.supervisor);
    let is_held = || kind == StageKind::Route && router.snapshot().held.contains(&stage.name);
    if !pauses && is_held() && posted.get("do") != RELEASE {
        return Err(Problem::bad_request(format!("{stage} is held, and its page says why")));
    }
    router.set_paused(stage.clone(), pauses).await?;
    posted.audit(Action::new(if pauses { "pause" } else { "resume" }, stage.in_full())).await;
    Ok(match !pauses && is_held() {
        true => posted.back().saying(warning("Its pause has ended, and it is still held.")),
        false => posted.back().at(&stage.in_full()),
    })
}
