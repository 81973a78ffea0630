//! Lists the parked items, and shows one whole. Of a sync's conflict it shows both sides.

use std::sync::Arc;

use maud::{Markup, html};

use super::retry;
use crate::formats::problem::Problem;
use crate::http::admin;
use crate::http::console::kit::fields::{Fields, link};
use crate::http::console::kit::forms::{Answer, Posted, hidden};
use crate::http::console::kit::markup::{self, badge, lines, success, text, warning};
use crate::http::console::kit::page::{Page, ROWS, Visit};
use crate::journal::{Action, Parked, Selection};
use crate::model::StageKind;
use crate::model::text::cut;
use crate::sync::{ColumnDifference, Keep};

const SHOWN_BYTES: usize = 20_000;

/// A source and a route may have the same name, so a stage is known by its kind too.
fn of_stage(fields: &Fields) -> Result<Selection, Problem> {
    admin::parked::selection(fields.filled("stage"), fields.filled("name"))
}

pub(crate) async fn show(mut visit: Visit) -> Page {
    if let Some(id) = visit.number("id") {
        let found = visit.app.supervisor.journal.parked_whole(id).await.map_err(Problem::from);
        match visit.or_complain(found) {
            Some(Some((item, json))) => return show_one(visit, item, json).await,
            Some(None) => {
                _ = visit.or_complain::<()>(Err(Problem::not_found(format!(
                    "item {id} is not parked, or is no longer."
                ))))
            }
            None => {}
        }
    }
    let (selection, after) =
        (visit.or_complain(of_stage(&visit.query)).unwrap_or_default(), visit.number("after").unwrap_or(0));
    let mut items = visit.app.supervisor.journal.parked(&selection, after, ROWS + 1).await?;
    let next = (items.len() > ROWS as usize).then(|| items[ROWS as usize - 1].id.to_string());
    items.truncate(ROWS as usize);
    let (stage, name) =
        (selection.stage.map_or("", StageKind::as_str), selection.name.as_deref().unwrap_or_default());
    let body = html! {
        @if !name.is_empty() { p { "Only those of " (stage) " " strong { (text(name)) } ". " a href="parked.html" { "Show all" } } }
        @else if !stage.is_empty() { p { "Only those of " (stage) "s. " a href="parked.html" { "Show all" } } }
        @if items.is_empty() { p { "Nothing is parked here." } } @else {
            form method="post" action="parked.html" {
                (visit.form_fields()) (hidden("id", "all")) (hidden("stage", stage)) (hidden("name", name))
                button name="do" value="retry" { "Retry all" }
            }
            (table(&visit, &items))
        }
        nav.pager aria-label="More items" {
            @if after > 0 { a href=(visit.here(&[("after", "")])) { "Oldest" } }
            @if let Some(next) = next { a href=(visit.here(&[("after", &next)])) { "Next" } }
        }
    };
    visit.render("Parked", "Parked", body)
}

async fn show_one(visit: Visit, item: Parked, json: Option<Vec<u8>>) -> Page {
    let differences = match &json {
        Some(json) => admin::sync::differences(&visit.app, &item, json).await,
        None => None,
    };
    let whole = json.and_then(|json| serde_json::from_slice::<serde_json::Value>(&json).ok());
    let body = html! {
        p { a href="parked.html" { "All parked items" } }
        (table(&visit, std::slice::from_ref(&item)))
        @if let Some(differences) = differences { (conflict(&visit, item.id, differences)) }
        @if !item.trace.stack.is_empty() { h2 { "Where the plugin failed" } pre { @for line in item.trace.lines() { (lines(&line)) "\n" } } }
        h2 { "What it holds" }
        @if let Some(whole) = whole { pre { (lines(&cut(&format!("{whole:#}"), SHOWN_BYTES))) } } @else { p { "A mark withholds it." } }
    };
    visit.render("Parked", &format!("Parked item {}", item.id), body)
}

fn conflict(visit: &Visit, id: i64, differences: Result<Vec<ColumnDifference>, String>) -> Markup {
    let value = |value: &Option<String>| {
        value.as_ref().map_or(html! { span.quiet { "(none)" } }, |value| text(cut(value, 2000)))
    };
    html! {
        h2 { "Both sides, as they are now" }
        @match &differences {
            Err(why) => (warning(&format!("they cannot be compared now: {why}"))),
            Ok(none) if none.is_empty() => p { "They no longer differ." },
            Ok(_) => {}
        }
        form method="post" action="parked.html" {
            (visit.form_fields()) (hidden("id", id))
            table.sides {
                thead { tr { th scope="col" { "Column" } th scope="col" { "At the parent" } th scope="col" { "Here, at the child" } } }
                tbody {
                    @for ColumnDifference { column, parent, child } in differences.iter().flatten() {
                        tr { th scope="row" { (text(column)) } td { (value(parent)) } td { (value(child)) } }
                    }
                    tr {
                        th scope="row" { "The whole row" }
                        td { button name="do" value="keep-parent" { "Keep the parent's" } }
                        td { button name="do" value="keep-child" { "Keep the child's" } }
                    }
                }
            }
        }
    }
}

pub(crate) fn table(visit: &Visit, items: &[Parked]) -> Markup {
    let row = |item: &Parked| {
        let (id, is_alone) = (item.id.to_string(), visit.get("id") == item.id.to_string());
        let (own_page, stage) = (
            link("parked.html", &[("id", &id)]),
            link("parked.html", &[("stage", &item.stage), ("name", &item.name)]),
        );
        let may_conflict =
            item.stage == StageKind::Sync.as_str() && visit.snapshot.config.sync.contains_key(&item.name);
        [
            html! { a href=(own_page) aria-label={ "Item " (id) } { "Item\u{a0}" (id) } },
            html! { a href=(stage) { (item.stage) " " (text(&item.name)) } p.quiet { (markup::time(&item.parked_at)) } },
            html! { p { (markup::about(&item.about)) } p { (text(&item.error)) } },
            html! {
                form.actions method="post" action="parked.html" {
                    (visit.form_fields()) (hidden("id", &id))
                    @if may_conflict && !is_alone { a href=(own_page) aria-label={ "Compare the sides of item " (id) } { "Compare" } }
                    @if item.retrying { (badge("waiting")) }
                    @else { button name="do" value="retry" aria-label={ "Retry item " (id) } { "Retry" } }
                    details { summary { "Discard" } button.danger name="do" value="discard" { "Delete item " (id) " for good" } }
                }
            },
        ]
    };
    markup::table(["Item", "Parked by", "What and why", "Actions"], items.iter().map(row))
}

pub(crate) async fn change(posted: Arc<Posted>) -> Result<Answer, Problem> {
    let (id, app) = (posted.get("id"), &posted.app);
    let notice = match (posted.get("do"), id.parse()) {
        ("retry", _) if id == "all" => retry::retry(&posted, of_stage(&posted.fields)?).await?,
        (_, Ok(id)) if app.supervisor.journal.parked(&Selection::one(id), 0, 1).await?.is_empty() => {
            warning(&format!("Item {id} is no longer parked, so nothing was done."))
        }
        ("retry", Ok(id)) => retry::retry(&posted, Selection::one(id)).await?,
        ("keep-parent", Ok(id)) => retry::resolve(&posted, id, Keep::Parent).await?,
        ("keep-child", Ok(id)) => retry::resolve(&posted, id, Keep::Child).await?,
        ("discard", Ok(id)) => {
            admin::parked::discard_one(app, id).await?;
            posted.audit(Action::new("parked discard", id.to_string())).await;
            success(format!("Item {id} is discarded."))
        }
        _ => return Err(Problem::bad_request("the form names no item")),
    };
    // The item's own page goes with it.
    let is_on_own_page = posted.back.starts_with("parked.html?id=");
    Ok(if is_on_own_page { Answer::to("parked.html") } else { posted.back() }.saying(notice))
}
