use std::time::Duration;

use axum::extract::{Query, State};
use axum::response::Redirect;
use maud::{Markup, html};
use serde::Deserialize;

use super::page::{self, Failure, Page, ROWS, link, text};
use super::session::{Admin, Posted};
use crate::formats::problem::Problem;
use crate::http::App;
use crate::journal::{Action, Parked, Selection};
use crate::model::text::cut;

/// After a retry, the page waits this long for the outcome.
const RETRY_WAIT: Duration = Duration::from_secs(3);
const SHOWN_BYTES: usize = 20_000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PageQuery {
    name: String,
    after: i64,
    /// The item with this id is shown with its content.
    id: Option<i64>,
    retried: Option<i64>,
    discarded: Option<i64>,
}

fn of_stage(name: &str) -> Selection {
    Selection { name: Some(name.to_owned()).filter(|name| !name.is_empty()), ..Selection::default() }
}

pub(super) async fn show(State(app): State<App>, admin: Admin, Query(query): Query<PageQuery>) -> Page {
    let (journal, name) = (&app.supervisor.journal, query.name.as_str());
    let selection = Selection { id: query.id, ..of_stage(name) };
    let mut items = journal.parked(&selection, query.after, ROWS + 1).await?;
    let next = (items.len() > ROWS as usize).then(|| items[ROWS as usize - 1].id.to_string());
    items.truncate(ROWS as usize);
    let json = if let Some(id) = query.id {
        journal.parked_whole(id).await?.and_then(|(_, json)| json)
    } else {
        None
    };
    let whole = json.and_then(|json| serde_json::from_slice::<serde_json::Value>(&json).ok());
    let body = html! {
        @if let Some(id) = query.discarded { p.note.good role="status" { "Item " (id) " is discarded." } }
        @if let Some(id) = query.retried {
            @match journal.parked(&Selection::one(id), 0, 1).await?.pop() {
                None => p.note.good role="status" { "Item " (id) " was retried, and is no longer parked." },
                Some(item) if item.retrying => p.note.warn role="status" { "Item " (id) " will be tried once " (item.stage) " " (item.name) " runs." },
                Some(item) => (page::alert(&format!("Item {id} failed again: {}", text(item.error)))),
            }
        }
        @if !name.is_empty() { p { "Only those of " strong { (text(name)) } ". " a href="parked.html" { "Show all" } } }
        @if items.is_empty() { p { "Nothing is parked here." } } @else {
            (table(&admin, &items, name))
            @if let Some(whole) = whole { pre { (page::lines(&cut(&format!("{whole:#}"), SHOWN_BYTES))) } }
            @else if query.id.is_some() { p { "A mark withholds what it holds." } }
            @else { form method="post" action="parked.html" { (fields(&admin, "all", name)) button name="do" value="retry" { "Retry all" } } }
        }
        nav.pager aria-label="More items" {
            @if query.after > 0 { a href=(link("parked.html", &[("name", name)])) { "Oldest" } }
            @if let Some(next) = next { a href=(link("parked.html", &[("name", name), ("after", &next)])) { "Next" } }
        }
    };
    Ok(page::render("Parked", Some(&admin), body))
}

fn fields(admin: &Admin, id: &str, name: &str) -> Markup {
    html! { (admin.proof()) input type="hidden" name="id" value=(id); input type="hidden" name="name" value=(name); }
}

pub(super) fn table(admin: &Admin, items: &[Parked], name: &str) -> Markup {
    let row = |item: &Parked| {
        let id = item.id.to_string();
        [
            html! { a href=(link("parked.html", &[("id", &id)])) { (id) } },
            html! { a href=(link("parked.html", &[("name", &item.name)])) { (item.stage) " " (item.name) } p.quiet { (page::time(&item.parked_at)) } },
            html! { (page::about(&item.about)) p.said { (text(&item.error)) } },
            html! {
                form.actions method="post" action="parked.html" {
                    (fields(admin, &id, name))
                    @if item.retrying { (page::badge("waiting")) }
                    @else { button name="do" value="retry" aria-label={ "Retry item " (id) } { "Retry" } }
                    details { summary { "Discard" } button.danger name="do" value="discard" { "Delete item " (id) " for good" } }
                }
            },
        ]
    };
    page::table(["Item", "Parked by", "What and why", "Actions"], items.iter().map(row))
}

pub(super) async fn change(State(app): State<App>, posted: Posted) -> Result<Redirect, Failure> {
    let (journal, name, id) = (&app.supervisor.journal, posted.get("name"), posted.get("id"));
    let (selection, done) = match (posted.get("do"), id.parse()) {
        ("retry", _) if id == "all" => (of_stage(name), ""),
        ("retry", Ok(number)) => (Selection::one(number), id),
        ("discard", Ok(number)) => {
            crate::http::admin::parked::discard_one(&app, number).await?;
            posted.admin.audit(&app, Action::new("parked discard", id)).await;
            return Ok(Redirect::to(&link("parked.html", &[("name", name), ("discarded", id)])));
        }
        _ => return Err(Problem::bad_request("the form names no item").into()),
    };
    if journal.request_retry(&selection).await? == 0 {
        return Err(Problem::not_found("that is no longer parked").into());
    }
    posted.admin.audit(&app, Action::new("parked retry", if id == "all" { "several" } else { id })).await;
    let any_retrying = |items: Vec<Parked>| items.iter().any(|item| item.retrying);
    let settled = async {
        while journal.parked(&selection, 0, ROWS).await.is_ok_and(any_retrying) {
            tokio::time::sleep(RETRY_WAIT / 100).await;
        }
    };
    let _ = tokio::time::timeout(RETRY_WAIT, settled).await;
    Ok(Redirect::to(&link("parked.html", &[("name", name), ("retried", done)])))
}
