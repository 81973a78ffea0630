//! Lists the sites. Those that need a look come first.

use std::cmp::Reverse;

use maud::{Markup, html};

use crate::http::console::kit::fields::link;
use crate::http::console::kit::markup::{self, badge, few, matches, number, paged, text};
use crate::http::console::kit::page::{Page, ROWS, Visit};
use crate::inspect::{Limits, SiteSummary, site_summaries};
use crate::model::text::cut;

/// Each column that the table can be sorted by has its key.
const COLUMNS: [(&str, &str); 6] = [
    ("Site", "name"),
    ("State", "state"),
    ("Last visit", "visit"),
    ("Behind", "behind"),
    ("Entries", "entries"),
    ("Notes", ""),
];

pub(crate) async fn show(mut visit: Visit) -> Page {
    let status = visit.app.supervisor.status().await?;
    let mut sites = site_summaries(&status, Limits::default());
    let has_any = !sites.is_empty();
    sites.retain(|site| {
        matches(visit.get("find"), &format!("{} {} {}", site.name, site.state, site.remarks().join(" ")))
    });
    let (key, is_reversed) =
        (visit.query.filled("sort").unwrap_or("state".into()), !visit.get("reverse").is_empty());
    sort(&mut sites, &key);
    if is_reversed {
        sites.reverse();
    }
    let (sites, pager) = paged(&mut visit, sites, ROWS as usize);
    let body = html! {
        @if !status.config.missing_sites.is_empty() {
            p.note.warn { "These sites have gone from the configuration, and were never retired: " (few(status.config.missing_sites.iter().map(|name| own_page(name)), 20)) "." }
        }
        div.head {
            form.find role="search" aria-label="Sites" {
                input type="search" name="find" value=(visit.get("find")) placeholder="Find a site" aria-label="Find a site"; button { "Search" }
            }
            a.button.primary href="new-site.html" { "Add a site" }
        }
        @if sites.is_empty() { p { @if has_any { "No site matches." } @else { "There is no site yet." } } } @else {
            table.cards.sortable {
                thead { tr { @for (title, own) in COLUMNS {
                    th scope="col" aria-sort=[(own == key).then_some(if (own == "name") != is_reversed { "ascending" } else { "descending" })] {
                        @if own.is_empty() { (title) } @else {
                            a href=(visit.here(&[("sort", own), ("reverse", if own == key && !is_reversed { "1" } else { "" }), ("page", "")])) { (title) }
                        }
                    }
                } } }
                (markup::table_body(COLUMNS.map(|(title, _)| title), sites.iter().map(row)))
            }
        }
        (pager)
    };
    visit.render("Sites", "Sites", body)
}

/// The worst comes first.
fn sort(sites: &mut [SiteSummary<'_>], key: &str) {
    let silence = |site: &SiteSummary<'_>| {
        Reverse((site.client.last_seen.is_none(), site.client.silent_seconds.unwrap_or_default() as u64))
    };
    sites.sort_by_key(|site| site.name.to_lowercase());
    match key {
        "name" => {}
        "visit" => sites.sort_by_key(silence),
        "behind" => sites.sort_by_key(|site| Reverse(site.client.behind)),
        "entries" => sites.sort_by_key(|site| Reverse(site.entries)),
        _ => sites.sort_by_key(|site| {
            (
                site.state != "silent",
                site.state != "behind",
                site.problems.is_empty(),
                Reverse(site.client.behind),
            )
        }),
    }
}

fn own_page(name: &str) -> Markup {
    html! { a href=(link("site.html", &[("name", name)])) { (text(name)) } }
}

fn row(site: &SiteSummary<'_>) -> [Markup; 6] {
    [
        own_page(site.name),
        badge(site.state),
        html! { span.whole { (site.client.last_visit()) } },
        html! { (number(site.client.behind)) },
        html! { (number(site.entries)) },
        html! { @for remark in site.remarks() { p { (text(cut(&remark, 160))) } } },
    ]
}
