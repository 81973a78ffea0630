//! Lists the admins' actions, the sign-ins, the refusals and the changes of configuration.

use maud::html;

use crate::http::admin::accounting::{AuditPage, audit_page};
use crate::http::console::kit::markup::{self, text};
use crate::http::console::kit::page::{Page, ROWS, Visit};
use crate::journal::{AuditSelection, Audited};

pub(crate) async fn show(mut visit: Visit) -> Page {
    let (before, [action, client, about]) =
        (visit.number("before"), ["action", "client", "about"].map(|name| visit.query.filled(name)));
    let AuditPage { audit, next } =
        audit_page(&visit.app, &AuditSelection { before, action, client, about }, ROWS).await?;
    let row = |audited @ Audited { at, client, address, action, .. }: &Audited| {
        [
            markup::time(at),
            html! { (text(client)) @if let Some(address) = address { p.quiet { (address) } } },
            html! { a href=(visit.here(&[("action", action), ("before", "")])) { (text(action)) } },
            text(audited.what()),
        ]
    };
    let body = html! {
        form.fields {
            @for (name, label) in [("action", "Action"), ("client", "Client"), ("about", "Subject or resource")] {
                label { (label) input name=(name) value=(visit.get(name)); }
            }
            button { "Search" }
        }
        @if audit.is_empty() { p { "The audit has no such action." } } @else { (markup::table(["At", "By", "Action", "What"], audit.iter().map(row))) }
        nav.pager aria-label="More actions" {
            @if before.is_some() { a href=(visit.here(&[("before", "")])) { "Newest" } }
            @if let Some(next) = next { a href=(visit.here(&[("before", &next.to_string())])) { "Older" } }
        }
    };
    visit.render("Audit", "Audit", body)
}
