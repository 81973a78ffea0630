use axum::extract::{Query, State};
use axum::response::Redirect;
use maud::html;
use serde::Deserialize;

use super::page::{self, Failure, Page, ROWS, link};
use super::session::{Admin, Posted};
use crate::formats::problem::Problem;
use crate::http::App;
use crate::http::admin::marks;
use crate::journal::Marked;
use crate::model::Mark;

#[derive(Deserialize)]
pub(super) struct PageQuery {
    #[serde(default)]
    after: String,
}

pub(super) async fn show(State(app): State<App>, admin: Admin, Query(query): Query<PageQuery>) -> Page {
    let marks::MarksPage { marks, next } = marks::page(&app, &query.after, ROWS).await?;
    let row = |Marked { id, mark, set_at }: &Marked| {
        let lift = html! {
            form method="post" action="marks.html" {
                (admin.proof())
                input type="hidden" name="id" value=(id);
                input type="hidden" name="mark" value=(mark);
                details { summary { "Lift" } button.danger name="do" value="lift" { "Serve it again" } }
            }
        };
        [page::id(id), html! { (mark) }, page::time(set_at), lift]
    };
    let body = html! {
        p.quiet {
            "Under any mark, entries are withheld from every way out. Under restriction or objection, events that arrive are "
            strong { "not recorded, and are lost" } "."
        }
        form.fields method="post" action="marks.html" {
            (admin.proof())
            label.wide { "Subject or resource" input name="id" required; }
            label { "Mark" select name="mark" { @for mark in Mark::ALL.into_iter().rev() { option { (mark.as_str()) } } } }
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
    marks::change(&app, posted.get("id").to_owned(), mark, posted.get("do") != "lift").await?;
    Ok(Redirect::to("marks.html"))
}
