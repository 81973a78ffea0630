//! Shows what a proposed change would do, and applies it.

use std::sync::Arc;

use anyhow::ensure;
use maud::{Markup, html};

use super::proposal::{Progress, Started};
use super::{files, history, route};
use crate::changes::{changed_lines, changed_routes};
use crate::formats::problem::Problem;
use crate::http::App;
use crate::http::console::flow::stages::live_notice;
use crate::http::console::kit::forms::{Answer, Posted, hidden};
use crate::http::console::kit::markup::{self, alert, few, lines, number, success, text, warning};
use crate::http::console::kit::page::{Page, Visit};
use crate::http::console::kit::session::Admin;
use crate::inspect::Preview;
use crate::journal::Action;
use crate::model::text::count;
use crate::root_config::{Config, Deed};

const MOST_DIFFERENCES: usize = 40;

fn find(app: &App, admin: &Admin, name: &str) -> Result<Arc<Started>, Problem> {
    let why = "That preview is no longer kept here: it was applied or replaced, or is another node's. Open the route again.";
    app.console.proposals.get(&admin.own_key(name)).ok_or_else(|| Problem::not_found(why))
}

pub(crate) async fn show(mut visit: Visit) -> Page {
    let Some(name) = visit.query.filled("change") else {
        // With no change to show, this is the page on which to make one.
        let first = visit.snapshot.config.routes.keys().next().cloned();
        let name = visit.query.filled("route").or(first).unwrap_or_default();
        visit.query = std::mem::take(&mut visit.query).with("name", &name);
        return route::show(visit).await;
    };
    let Some(started) = visit.or_complain(find(&visit.app, &visit.admin, &name)) else {
        return visit.render("Routes", "Preview", html! { p { a href="routes.html" { "The routes" } ", and " a href="history.html" { "what has been changed" } } });
    };
    let (proposal, progress) = (&started.proposal, started.progress.lock());
    let refusal = started.beyond_scope.as_ref().map(|why| format!("This cannot be applied here: {why}."));
    let refusal = refusal.or_else(|| files::why_read_only(&visit.app, &visit.admin, proposal.edit.paths()));
    let body = html! {
        (live_notice())
        div data-live[progress.end.is_none()] #outcome {
            (verdict(&visit, &started, &progress))
            form.bar method="post" action="preview.html" {
                (visit.form_fields()) (hidden("change", &name))
                @match (&refusal, &progress.end) {
                    (None, Some(Ok(()))) => button.primary name="do" value="apply" { "Apply" },
                    (None, _) => button name="do" value="apply" { "Apply without the totals" },
                    _ => {}
                }
                button name="do" value="back" { "Go back" }
                span.quiet { "Nothing has changed yet." }
            }
            @if let Some(why) = &refusal { (warning(why)) (by_hand(&visit, &started)) }
            h2 { "What changes" }
            (files::differences(&started.differences, MOST_DIFFERENCES))
            @for (route, preview) in &progress.previews { (examples(route, preview, progress.previews.len() > 1)) }
        }
    };
    visit.render("Routes", &proposal.title, body)
}

fn verdict(visit: &Visit, started: &Started, progress: &Progress) -> Markup {
    let (is_whole, only) = (progress.end == Some(Ok(())), started.typed.filled("id"));
    let untried = started
        .proposal
        .routes
        .iter()
        .filter(|name| progress.previews.iter().all(|(tried, _)| tried != *name));
    let untried = Vec::from_iter(untried.filter(|_| is_whole).map(text));
    let held =
        Vec::from_iter(started.proposal.routes.iter().filter(|name| visit.snapshot.held.contains(*name)));
    html! {
        @if !held.is_empty() { p.note.bad role="alert" { "Route " (few(held.iter().map(|name| markup::route(name)), 8)) " " (Preview::HELD) } }
        @match &progress.end {
            None => div.note.warn {
                p { "These figures are not the totals yet: " (format!("{:.0}%", 100.0 * progress.share)) " of the kept events have been tried. " a href=(visit.here(&[])) { "Look again" } }
                progress value=(format!("{:.2}", progress.share)) aria-label="Events tried" {}
            },
            Some(Err(why)) => (alert(&format!("The preview broke off, so these figures are not the totals: {why}"))),
            Some(Ok(())) => {}
        }
        @for (route, preview) in &progress.previews {
            section.outcome {
                @if started.proposal.routes.len() > 1 || started.proposal.target != *route { h2 { "Route " (text(route)) } }
                @if let Some(widening) = preview.widening() { p.note.bad role="alert" { strong { (widening) } } }
                @else if let Some(why) = preview.why_empty(only.is_some()).filter(|_| is_whole) { (warning(why)) }
                @else if preview.subjects.then == 0 && preview.subjects.now > 0 { (warning("No patient would go out any more.")) }
                @else if is_whole && !preview.is_held && preview.failing.count == 0 { p.note.good { "Of the kept events" @if let Some(id) = &only { " of " (text(id)) } ", none would newly go out." } }
                @if preview.failing.count > 0 { (alert(&format!("{} would fail, and be parked. The examples say why.", count(preview.failing.count, "event", "events")))) }
                (totals(preview))
            }
        }
        @if !untried.is_empty() { p.note.warn { "These routes change too, and are not counted above: " (few(untried, 8)) "." } }
        @for note in started.widenings.iter().chain(&started.proposal.notes) { (warning(note)) }
        p.quiet { "A change holds for new events. Entries that are published already stay in the feeds." }
    }
}

fn totals(preview: &Preview) -> Markup {
    let (subjects, rest) = (
        &preview.subjects,
        [("would fare the same", preview.unchanged), ("under a mark, not tried", preview.withheld)],
    );
    let changes = preview.groups().map(|(what, changes)| (what, changes.count));
    let figure = |(what, count): (&str, u64)| html! { div { dt { (what) } dd { (number(count)) } } };
    html! {
        div.card {
            dl.figures { @for own in [("patients now", subjects.now), ("patients afterwards", subjects.then)] { (figure(own)) } }
            dl.figures {
                (figure(("events tried", preview.events)))
                @for own in changes.into_iter().chain(rest).filter(|(what, count)| *count > 0 || !what.contains("mark")) { (figure(own)) }
            }
        }
    }
}

fn examples(route: &str, preview: &Preview, names_route: bool) -> Markup {
    html! {
        @for (what, changes) in preview.groups().into_iter().filter(|(_, changes)| changes.count > 0) {
            h2 { (number(changes.count)) " " (what) @if names_route { " on " (text(route)) } ", such as" }
            @for example in &changes.examples {
                p { (markup::about(&example.about)) }
                pre.diff { @for line in &example.diff { span.added[line.starts_with('+')].removed[line.starts_with('-')] { (lines(line)) "\n" } } }
            }
        }
    }
}

/// A revert may touch lines that hold secrets, so its command is shown in their place.
fn by_hand(visit: &Visit, Started { proposal, after, .. }: &Started) -> Markup {
    if proposal.command == history::REVERT {
        return html! { p { "At the server, run:" } pre { "feedweir config revert " (proposal.target) } };
    }
    html! {
        h2 { "To make it so" }
        @for file in &proposal.edit.files {
            @let [old, new] = changed_lines(file.before.as_deref(), file.after.as_deref());
            @let is_routes = std::path::absolute(after.routes[&proposal.target].table.file()).is_ok_and(|own| own == file.path);
            p { "Put this into " code { (text(visit.app.supervisor.history.name_of(&file.path))) } @if file.before.is_none() { ", a new file" } ":" }
            @if is_routes {
                pre #lines { (lines(&new)) }
                @if !old.is_empty() { p { "in place of:" } pre { (lines(&old)) } }
            } @else {
                textarea readonly rows="8" aria-label="The whole file" { (file.after.as_deref().unwrap_or_default()) }
            }
        }
    }
}

pub(crate) async fn submit(posted: Arc<Posted>) -> Result<Answer, Problem> {
    if posted.get("do") != "back" {
        files::require_scope(&posted.admin)?;
    }
    let started = find(&posted.app, &posted.admin, posted.get("change"))?;
    let proposal = &started.proposal;
    if posted.get("do") == "back" {
        return Ok(Answer::to(&proposal.back).keeping(started.typed.clone()));
    }
    if posted.app.supervisor.snapshot().plugin_files != started.plugin_files {
        return Err(Problem::bad_request(
            "a plugin's file has changed since this preview: go back, and preview it again.",
        ));
    }
    let (shown, routes) = (started.after.clone(), proposal.routes.clone());
    let is_as_shown = move |after: &Config| {
        let has_moved = changed_routes(Some(&shown), after).iter().any(|name| routes.contains(name));
        ensure!(!has_moved, "another file has changed what this would do: go back, and preview it again");
        Ok(())
    };
    let deed = Deed::new("", proposal.command, &proposal.target).deciding(proposal.routes.clone());
    let written = files::write(&posted, proposal.edit.clone(), deed, is_as_shown).await?;
    posted.app.console.proposals.forget(|other| std::ptr::eq(other, &*started));
    let version = written.version.map(|version| format!("version {version}")).unwrap_or_default();
    posted.audit(Action::new(proposal.command, &proposal.target).with(&version)).await;
    let done = success(html! {
        div.head {
            span { "Applied" @if !version.is_empty() { ", as " (version) } ". It holds for new events." }
            @if let Some(version) = written.version { (history::revert_button(&posted.admin, &proposal.back, version - 1, "Undo")) }
        }
    });
    Ok(Answer::to(&proposal.back).saying(done).saying(written.warning))
}
