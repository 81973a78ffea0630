//! Lists, sets and lifts marks.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use maud::{Markup, html};

use crate::formats::problem::Problem;
use crate::http::App;
use crate::http::admin::marks;
use crate::http::console::kit::forms::{Answer, Posted, hidden};
use crate::http::console::kit::markup::{self, few, options, success, text, warning};
use crate::http::console::kit::page::{Page, ROWS, Visit};
use crate::journal::{CursorId, FoundEntry, Marked};
use crate::model::text::count;
use crate::model::{Mark, Marking, PassedOver, StageKind};

/// After a mark is lifted, this many of its newest entries are looked for at the sinks.
const MOST_CHECKED: usize = 1000;

pub(crate) async fn show(visit: Visit) -> Page {
    let marks::MarksPage { marks, next } = marks::page(&visit.app, visit.get("after"), ROWS).await?;
    let body = html! {
        (form(&visit, None))
        (list(&visit, &marks))
        nav.pager aria-label="More marks" {
            @if !visit.get("after").is_empty() { a href="marks.html" { "First" } }
            @if let Some(next) = next { a href=(visit.here(&[("after", &next)])) { "Next" } }
        }
    };
    visit.render("Marks", "Marks", body)
}

/// Asks for the id, unless there is one.
pub(super) fn form(visit: &Visit, id: Option<&str>) -> Markup {
    let typed = |name| if visit.typed("do") == "set" { visit.typed(name) } else { "" };
    let sources = visit.snapshot.config.sources.keys().map(|name| (&**name, &**name));
    html! {
        p.quiet {
            "Under any mark, entries are withheld from every way out. Under restriction or objection, events that arrive are "
            strong { "not recorded, and are lost" } "."
        }
        form.fields method="post" action="marks.html" {
            (visit.form_fields())
            @if let Some(id) = id { (hidden("id", id)) } @else { label.wide { "Subject or resource" input name="id" value=(typed("id")) required; } }
            label { "Mark" select name="mark" { (options(Mark::ALL.into_iter().rev().map(|mark| (mark.as_str(), mark.as_str())), typed("mark"))) } }
            label { "In source" select name="source" { (options([("", "All sources")].into_iter().chain(sources), typed("source"))) } }
            label { "Only of subject (optional)" input name="subject" value=(typed("subject")); }
            button.primary name="do" value="set" { "Set the mark" }
        }
    }
}

pub(super) fn list(visit: &Visit, marks: &[Marked]) -> Markup {
    let row = |Marked { id, mark, set_at, source, subject }: &Marked| {
        let lift = html! {
            form method="post" action="marks.html" {
                (visit.form_fields()) (hidden("id", id)) (hidden("mark", mark))
                (hidden("source", source.as_deref().unwrap_or_default())) (hidden("subject", subject.as_deref().unwrap_or_default()))
                details { summary { "Lift" } button.danger name="do" value="lift" { "Serve it again" } }
            }
        };
        let mark = html! {
            (mark)
            @if let Some(source) = source { p.quiet { "only in source " (text(source)) } }
            @if let Some(subject) = subject { p.quiet { "only of subject " (markup::id(subject)) } }
        };
        [markup::id(id), mark, markup::time(set_at), lift]
    };
    html! { @if marks.is_empty() { p { "There are no marks." } } @else { (markup::table(["Id", "Mark", "Set at", "Actions"], marks.iter().map(row))) } }
}

pub(crate) async fn change(posted: Arc<Posted>) -> Result<Answer, Problem> {
    let (app, fields) = (&posted.app, &posted.fields);
    let mark = Mark::ALL.into_iter().find(|mark| mark.as_str() == posted.get("mark"));
    let mark = mark.ok_or_else(|| Problem::bad_request("the form names no mark"))?;
    let id =
        fields.filled("id").ok_or_else(|| Problem::bad_request("give the id of a subject or a resource."))?;
    let marking = Marking { id, mark, source: fields.filled("source"), subject: fields.filled("subject") };
    let (is_set, marks_before) =
        (posted.get("do") != "lift", app.supervisor.journal.marks_on(&marking.id).len());
    posted.audit(marks::change(app, marking.clone(), is_set).await?).await;
    let named =
        html! { "The mark " (mark.as_str()) " on " (markup::id(&marking.id)) (text(marking.narrowing())) };
    if is_set {
        let reach = app.supervisor.journal.reach(&marking).await?;
        let answer =
            posted.back().saying(success(html! { (named) " is set. It withholds " (reach.describe()) "." }));
        return Ok(reach.warning().into_iter().fold(answer, |answer, why| answer.saying(warning(why))));
    }
    let marks_left = app.supervisor.journal.marks_on(&marking.id).len();
    if marks_left == marks_before {
        return Ok(posted.back().saying(warning("That mark is not set, so nothing was lifted.")));
    }
    let missed = missed_by_sinks(app, &marking).await?;
    let consequences = html! {
        div.note.warn role="status" {
            @if marks_left > 0 { p { "That id still has another mark." } }
            @if missed.is_empty() { p { "No sink has passed over any of its entries." } } @else {
                p { "These sinks have missed entries of it: " (few(missed.iter().map(|(sink, entries)| html! { (text(sink)) " (" (count(*entries, "entry", "entries")) ")" }), 10)) "." }
            }
            p { "Sinks, readers and Atom clients that passed its entries meanwhile do not come back for them. " code { "feedweir replay" } " with this id publishes its kept events again." }
            @if mark.stops_recording() { p { "Its events of that time were not recorded. " code { "feedweir backfill" } " sends its records as they are now." } }
        }
    };
    Ok(posted.back().saying(success(html! { (named) " is lifted." })).saying(consequences))
}

/// Counts the entries that each sink has passed while a mark withheld them.
async fn missed_by_sinks(app: &App, marking: &Marking) -> Result<BTreeMap<String, usize>, Problem> {
    let (journal, config, mut entries) =
        (&app.supervisor.journal, app.supervisor.snapshot().config.clone(), Vec::new());
    let collect = |route: &str, FoundEntry { entry, .. }| {
        if marking.covers(entry.names()) {
            let sinks = config.sinks.iter().filter(|(_, sink)| sink.reads.route == route);
            entries.extend(sinks.map(|(name, sink)| (name, &sink.reads.route, entry.seq)));
        }
        if entries.len() < MOST_CHECKED { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    journal.visit_entries_about(&[&marking.id], collect).await?;
    let mut missed = BTreeMap::new();
    for (sink, route, seq) in entries {
        if journal.passed_over(CursorId::on_entries(&StageKind::Sink.named(sink), route), seq).await?
            == Some(PassedOver::Withheld)
        {
            *missed.entry(sink.clone()).or_default() += 1;
        }
    }
    Ok(missed)
}
