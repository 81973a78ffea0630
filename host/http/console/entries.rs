use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;

use super::page::{self, Page, ROWS, link, text};
use super::session::Admin;
use crate::http::App;
use crate::http::admin::stages::find;
use crate::model::text::cut;
use crate::model::{About, Entry, Seq, StageKind};

#[derive(Deserialize)]
pub(super) struct PageQuery {
    route: Option<String>,
    /// The newest entry on the page has this `seq`.
    through: Option<i64>,
}

pub(super) async fn show(State(app): State<App>, admin: Admin, Query(query): Query<PageQuery>) -> Page {
    let (config, journal) = (app.supervisor.snapshot().config.clone(), &app.supervisor.journal);
    let Some(route) = query.route.as_ref().or(config.routes.keys().next()) else {
        return Ok(page::render("Entries", Some(&admin), html! { p { "There is no route." } }));
    };
    find(&app, StageKind::Route, route)?;
    let head = journal.entry_head(route).await?.0;
    let last = query.through.unwrap_or(head).clamp(0, head);
    // After a restore, the numbers have a gap.
    let last =
        Some(journal.last_kept(Some(route), Seq(last)).await?.0).filter(|kept| *kept > 0).unwrap_or(last);
    let newer =
        journal.next_kept_entry(route, Seq(last)).await?.map_or(last, |(first, _)| last.max(first.0 - 1));
    let (first, mut rows) = ((last - i64::from(ROWS)).max(0), Vec::new());
    let mut after = Seq(first);
    while after.0 < last {
        let slice = journal.entries_after(route, after, (last - after.0) as usize).await?;
        rows.extend(slice.items.iter().map(row));
        after = slice.end.max(after.next());
    }
    let page_at = |through: i64| link("entries.html", &[("route", route), ("through", &through.to_string())]);
    let body = html! {
        form.fields { (page::routes(&config, route, None)) button { "Show" } }
        p.quiet {
            @if last == 0 { "This route has published nothing." }
            @else { "Entries " (first + 1) " to " (last) " of " (head) ", newest first. Those that are withheld, erased or pruned are left out." }
        }
        @if !rows.is_empty() { (page::table(["Seq", "Time", "Category", "Record", "Goes out with"], rows.into_iter().rev())) }
        nav.pager aria-label="More entries" {
            @if last < head { a href=(page_at(newer + i64::from(ROWS))) { "Newer" } }
            @if first > 0 { a href=(page_at(first)) { "Older" } }
        }
    };
    Ok(page::render("Entries", Some(&admin), body))
}

fn row(entry: &Entry) -> [Markup; 5] {
    let body = &entry.body;
    [
        html! { (entry.seq.0) },
        page::time(&entry.time),
        html! { (text(&body.category)) },
        page::about(&About::new(&body.kind, &body.action, &body.uuid, entry.subject.as_deref())),
        html! { @for line in body.details().take(12) { p { code { (text(cut(&line, 300))) } } } },
    ]
}
