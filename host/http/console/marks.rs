use axum::extract::{Query, State};
use axum::response::Redirect;
use maud::html;
use serde::Deserialize;

use super::page::{self, Failure, Page, ROWS, link};
use super::session::{Admin, Posted};
use crate::formats::problem::Problem;
use crate::http::App;
use crate::http::admin::marks;
use crate::journal::{Marked, Reach};
use crate::model::{Mark, Marking};

#[derive(Deserialize)]
pub(super) struct PageQuery {
    #[serde(default)]
    after: String,
    /// A mark was just set, and it withholds this many entries of this many subjects.
    entries: Option<u64>,
    subjects: Option<u64>,
    complete: Option<bool>,
}

pub(super) async fn show(State(app): State<App>, admin: Admin, Query(query): Query<PageQuery>) -> Page {
    let marks::MarksPage { marks, next } = marks::page(&app, &query.after, ROWS).await?;
    let row = |Marked { id, mark, set_at, source, subject }: &Marked| {
        let lift = html! {
            form method="post" action="marks.html" {
                (admin.proof())
                input type="hidden" name="id" value=(id);
                input type="hidden" name="mark" value=(mark);
                input type="hidden" name="source" value=[source];
                input type="hidden" name="subject" value=[subject];
                details { summary { "Lift" } button.danger name="do" value="lift" { "Serve it again" } }
            }
        };
        let mark = html! {
            (mark)
            @if let Some(source) = source { p.quiet { "only in source " (page::text(source)) } }
            @if let Some(subject) = subject { p.quiet { "only of subject " (page::id(subject)) } }
        };
        [page::id(id), mark, page::time(set_at), lift]
    };
    let complete = query.complete.unwrap_or(true);
    let reach =
        query.entries.zip(query.subjects).map(|(entries, subjects)| Reach { entries, subjects, complete });
    let body = html! {
        @if let Some(reach) = reach {
            p.note.good[reach.warning().is_none()].warn[reach.warning().is_some()] role="status" {
                "The mark is set. It withholds " (reach.describe()) @if let Some(warning) = reach.warning() { "; " (warning) } "."
            }
        }
        p.quiet {
            "Under any mark, entries are withheld from every way out. Under restriction or objection, events that arrive are "
            strong { "not recorded, and are lost" } "."
        }
        form.fields method="post" action="marks.html" {
            (admin.proof())
            label.wide { "Subject or resource" input name="id" required; }
            label { "Mark" select name="mark" { @for mark in Mark::ALL.into_iter().rev() { option { (mark.as_str()) } } } }
            label { "Only in source" input name="source"; }
            label { "Only of subject" input name="subject"; }
            button.primary name="do" value="set" { "Set the mark" }
        }
        @if marks.is_empty() { p { "There are no marks." } } @else { (page::table(["Id", "Mark", "Set at", "Actions"], marks.iter().map(row))) }
        nav.pager aria-label="More marks" {
            @if !query.after.is_empty() { a href="marks.html" { "First" } }
            @if let Some(next) = next { a href=(link("marks.html", &[("after", &next)])) { "Next" } }
        }
    };
    Ok(page::render("Marks", Some(&admin), body))
}

pub(super) async fn change(State(app): State<App>, posted: Posted) -> Result<Redirect, Failure> {
    let mark = Mark::ALL.into_iter().find(|mark| mark.as_str() == posted.get("mark"));
    let mark = mark.ok_or_else(|| Problem::bad_request("the form names no mark"))?;
    let [source, subject] =
        ["source", "subject"].map(|name| Some(posted.get(name).to_owned()).filter(|text| !text.is_empty()));
    let (marking, is_set) =
        (Marking { id: posted.get("id").to_owned(), mark, source, subject }, posted.get("do") != "lift");
    let action = marks::change(&app, marking.clone(), is_set).await?;
    posted.admin.audit(&app, action).await;
    if !is_set {
        return Ok(Redirect::to("marks.html"));
    }
    let Reach { entries, subjects, complete } = app.supervisor.journal.reach(&marking).await?;
    Ok(Redirect::to(&format!("marks.html?entries={entries}&subjects={subjects}&complete={complete}")))
}
