//! Lists what a route has published.

use maud::{Markup, html};

use crate::http::console::kit::forms::hidden;
use crate::http::console::kit::markup::{self, number, text};
use crate::http::console::kit::page::{Page, ROWS, Visit};
use crate::model::text::cut;
use crate::model::{About, Entry, Seq};

pub(crate) async fn show(mut visit: Visit) -> Page {
    // The newest entry on the page has the `seq` that is given as `through`.
    let (asked, through) = (visit.route("route"), visit.number("through"));
    let (config, journal) = (&visit.snapshot.config, &visit.app.supervisor.journal);
    let Some(route) = asked.as_ref().or(config.routes.keys().next()) else {
        return visit.render("Entries", "Entries", html! { p { "There is no route." } });
    };
    let head = journal.entry_head(route).await?.0;
    let last = through.unwrap_or(head).clamp(0, head);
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
    let page_at = |through: i64| visit.here(&[("route", route), ("through", &through.to_string())]);
    let [from, to, of] = [first + 1, last, head].map(|seq| number(seq.unsigned_abs()));
    let body = html! {
        div.fields {
            form.fields { (markup::route_choice(config, route, None)) button { "Show" } }
            form.fields action="explain.html" {
                (hidden("route", route))
                label { "Only one subject or resource" input name="id" required; }
                button { "Search" }
            }
        }
        p.quiet {
            @if last == 0 { "This route has published nothing." }
            @else { "Entries " (from) " to " (to) " of " (of) ", newest first. Those that are withheld, erased or pruned are left out." }
        }
        @if !rows.is_empty() { (markup::table(["Seq", "Time", "Category", "Record", "Goes out with"], rows.into_iter().rev())) }
        nav.pager aria-label="More entries" {
            @if last < head { a href=(page_at(newer + i64::from(ROWS))) { "Newer" } }
            @if first > 0 { a href=(page_at(first)) { "Older" } }
        }
    };
    visit.render("Entries", &format!("Entries of {route}"), body)
}

fn row(entry: &Entry) -> [Markup; 5] {
    let body = &entry.body;
    [
        html! { (entry.seq.0) },
        markup::time(&entry.time),
        text(&body.category),
        markup::about(&About::new(&body.kind, &body.action, &body.uuid, entry.subject.as_deref())),
        html! { @for line in body.details().take(12) { p { code { (markup::named(&cut(&line, 300))) } } } },
    ]
}
