//! Shows what an erasure would touch, makes it, and lists who has fetched its tombstone.

use std::sync::Arc;

use maud::{Markup, html};

use crate::formats::problem::Problem;
use crate::http::admin::accounting::erase_now;
use crate::http::console::kit::fields::Fields;
use crate::http::console::kit::forms::{Answer, Posted, hidden};
use crate::http::console::kit::markup::{self, few, paged, success, text, warning};
use crate::http::console::kit::page::{Page, ROWS, Visit};
use crate::inspect::{self, Erasure, TombstoneRecipient, Whose};
use crate::model::ids;

fn whose(fields: &Fields) -> Whose {
    Whose { id: fields.get("id").into(), source: fields.filled("source") }
}

pub(crate) async fn show(mut visit: Visit) -> Page {
    let (whose, sources) = (whose(&visit.query), &visit.snapshot.config.sources);
    if whose.source.is_none() && sources.len() > 1 && !ids::is_uuid(&whose.id) && !whose.id.is_empty() {
        let body = html! {
            p { (markup::id(&whose.id)) " is no UUID, and may be someone else in each source. Which one do you mean?" }
            nav.pager aria-label="Sources" { @for name in sources.keys() { a href=(visit.here(&[("source", name)])) { (name) } } }
        };
        return visit.render("", "Erase", body);
    }
    let erasure = inspect::erasure(&visit.app.supervisor, &whose).await;
    let Some(erasure) = visit.or_complain(erasure) else { return visit.render("", "Erase", html! {}) };
    let (recipients, pager) = paged(&mut visit, erasure.slowest_first(), ROWS as usize);
    let body = html! {
        @if let Some(at) = &erasure.erased_at {
            p { (markup::id(&whose.id)) " was erased at " (markup::time(at)) ", and " (erasure.fetched()) " of " (erasure.recipients.len()) " have fetched the tombstone." }
            @if !recipients.is_empty() { (markup::table(["To", "Route", "Had data", "Tombstone"], recipients.into_iter().map(recipient))) (pager) }
        }
        @if erasure.is_due { (plan(&visit, &whose, &erasure)) }
    };
    visit.render("", "Erase", body)
}

fn recipient(own: &TombstoneRecipient) -> [Markup; 4] {
    [text(&own.to), text(&own.route), html! { @if own.had_data { "yes" } @else { "no" } }, text(own.state())]
}

fn plan(visit: &Visit, whose: &Whose, erasure: &Erasure) -> Markup {
    html! {
        p { "Erasing " (markup::id(&whose.id)) " would touch " (erasure.touches()) "." }
        p {
            "Its tombstone, which has the id, would go to "
            @if erasure.routes.is_empty() { "no route" } @else { (few(erasure.routes.iter().map(|name| markup::route(name)), 8)) } "."
        }
        @for why in &erasure.warnings { (warning(why)) }
        form method="post" action="erase.html" {
            (visit.form_fields()) (hidden("id", &whose.id)) (hidden("source", whose.source.as_deref().unwrap_or_default()))
            p { label.tick { input type="checkbox" name="sure" value="yes" required; "I know that this cannot be undone, not by a restore either." } }
            button.danger { "Erase for good" }
        }
    }
}

pub(crate) async fn confirm(posted: Arc<Posted>) -> Result<Answer, Problem> {
    if posted.get("sure").is_empty() {
        return Err(Problem::bad_request("nothing was erased: tick the box first."));
    }
    let (action, erasure) = erase_now(&posted.app, &whose(&posted.fields)).await?;
    posted.audit(action).await;
    let done = match erasure.is_due {
        true => {
            success(format!("Erased: {}. The application's own rows are yours to purge.", erasure.touches()))
        }
        false => warning("It was erased already, and has had no data since."),
    };
    Ok(erasure.warnings.iter().fold(posted.back().saying(done), |answer, why| answer.saying(warning(why))))
}
