//! Lists the configuration's versions, and proposes to go back to one.

use std::sync::Arc;

use maud::{Markup, html};

use super::files;
use super::proposal::Proposal;
use crate::backup::blocking;
use crate::changes::{Listed, Revert, changed_routes, listed_version};
use crate::formats::problem::Problem;
use crate::http::console::kit::forms::{Answer, Posted, form_fields, hidden, refused};
use crate::http::console::kit::markup::{self, alert, badge, text, warning};
use crate::http::console::kit::page::{Page, Visit};
use crate::http::console::kit::session::Admin;
use crate::model::text::causes;

pub(super) const REVERT: &str = "config revert";
const VERSIONS_ON_PAGE: usize = 20;
const DIFFERENCES_IN_LIST: usize = 12;

pub(crate) async fn show(mut visit: Visit) -> Page {
    let (before, history) =
        (visit.number("before").unwrap_or(u64::MAX), visit.app.supervisor.history.clone());
    let read = move || {
        let numbers = history.numbers()?;
        let mut older = numbers.range(..before).rev();
        let versions = Vec::from_iter(
            older.by_ref().take(VERSIONS_ON_PAGE).map(|number| history.version(*number).map(listed_version)),
        );
        Ok((versions, older.next().map(|next| next + 1)))
    };
    let ((versions, next), snapshot) = (blocking(read).await?, &visit.snapshot);
    let body = html! {
        p.quiet { "Each change to the configuration's files, however it was made. Secrets and comments are left out. Going back shows a preview first." }
        @if let Some(problems) = &snapshot.config_error { (alert(&format!("The files on disk are refused, and the last good ones stay in force:\n{problems}"))) }
        @if snapshot.version.is_none() { (warning("The history cannot be written, so it lacks what is in force. The log says why.")) }
        @for version in &versions {
            @match version {
                Ok(version) => (card(&visit, version)),
                Err(error) => (alert(&causes(error))),
            }
        }
        nav.pager aria-label="More versions" {
            @if before < u64::MAX { a href="history.html" { "Newest" } }
            @if let Some(next) = next { a href=(visit.here(&[("before", &next.to_string())])) { "Older" } }
        }
    };
    visit.render("History", "History", body)
}

fn card(visit: &Visit, Listed { version, at, by, action, target, changes }: &Listed) -> Markup {
    let is_in_force = visit.snapshot.version == Some(*version);
    html! {
        section.card.event {
            div.head {
                h2 { "Version " (version) }
                @if is_in_force { (badge("in force")) }
                span.quiet { (markup::time(at)) ", " (text(by)) ": " (text(action)) " " (text(target)) }
                @if !is_in_force || visit.snapshot.config_error.is_some() {
                    (revert_button(&visit.admin, "history.html", *version, &format!("Go back to version {version}")))
                }
            }
            (files::differences(changes, DIFFERENCES_IN_LIST))
        }
    }
}

pub(super) fn revert_button(admin: &Admin, back: &str, version: u64, label: &str) -> Markup {
    html! { form method="post" action="history.html" { (form_fields(admin, back)) (hidden("version", version)) button.small { (label) } } }
}

pub(crate) async fn revert(posted: Arc<Posted>) -> Result<Answer, Problem> {
    let version: u64 =
        posted.get("version").parse().map_err(|_| Problem::bad_request("the form names no version"))?;
    let (router, running) = (posted.app.supervisor.clone(), posted.app.supervisor.snapshot().config.clone());
    let prepare = move || {
        Ok((Revert::to(&router.history, &router.file, version)?, files::scope_base(&router.file, &running)))
    };
    let (Revert { edit, after, notes, .. }, base) = blocking(prepare).await.map_err(refused)?;
    if edit.is_empty() {
        return Ok(posted.back().saying(warning(&format!(
            "There is nothing to put back to version {version}. {}",
            notes.join(" ")
        ))));
    }
    let routes = changed_routes(Some(&base), &after);
    let (title, target, back) =
        (format!("Going back to version {version}"), version.to_string(), posted.back.clone());
    Proposal { title, command: REVERT, target, edit, routes, notes, back }
        .start(&posted, Some(&base), after)
        .await
}
