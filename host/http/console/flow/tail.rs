//! Follows events live. With no script, it listens for a few seconds and then shows what came.

use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use maud::{Markup, html};

use crate::http::admin::tail::{MEDIA_TYPE, Stream};
use crate::http::console::kit::fields::link;
use crate::http::console::kit::markup::{self, badge, text, warning};
use crate::http::console::kit::page::{Page, Visit};
use crate::http::console::patients::explain::step;
use crate::model::State;
use crate::model::text::first_few;
use crate::routing::TailLine;

const LISTEN_FOR: Duration = Duration::from_secs(5);
const MOST_LINES: usize = 200;
const CHECK_SESSION_EVERY: Duration = Duration::from_secs(1);

pub(crate) async fn show(mut visit: Visit) -> Page {
    let (route, mut lines) = (visit.route("route"), Vec::new());
    let stream = visit.or_complain(Stream::open(&visit.app, route.clone()));
    let (can_listen, listens) = (stream.is_some(), visit.query.filled("listen").is_some());
    if let Some(mut stream) = stream.filter(|_| listens) {
        let listen = async {
            while let (true, Ok(Some(more))) = (lines.len() < MOST_LINES, stream.next().await) {
                lines.extend(more);
            }
        };
        let _ = tokio::time::timeout(LISTEN_FOR, listen).await;
    }
    let (route, snapshot) = (route.unwrap_or_default(), &visit.snapshot);
    let routes = snapshot.monitors.iter().filter(|(id, _)| {
        id.kind == crate::model::StageKind::Route && (route.is_empty() || id.name == route)
    });
    let paused =
        first_few(routes.filter(|(_, monitor)| monitor.state() == State::Paused).map(|(id, _)| &id.name), 5);
    let body = html! {
        p.quiet { "What the routes decide, as they do, the newest first." }
        form.fields {
            (markup::route_choice(&snapshot.config, &route, Some("All routes")))
            button { "Follow" }
            noscript { button name="listen" value="1" { "Listen for five seconds" } }
            label.tick #tail-hold hidden { input type="checkbox"; "Hold still" }
        }
        @if !paused.is_empty() { (warning(&format!("Nothing comes from what is paused: {paused}."))) }
        p #tail-state .quiet role="status" { @if listens && lines.is_empty() { "Nothing came." } }
        ol #tail data-stream=[can_listen.then(|| link("tail.ndjson", &[("route", &route)]))] { @for line in lines.iter().rev() { (item(line)) } }
    };
    visit.render("Tail", "Tail", body)
}

/// Each line of the reply is a JSON string of markup.
pub(crate) async fn stream(visit: Visit) -> Page {
    let stream = Stream::open(&visit.app, visit.query.filled("route"))?;
    let lines = futures_util::stream::try_unfold(
        (stream, visit, Instant::now()),
        async |(mut stream, visit, mut checked_at)| {
            let Some(lines) = stream.next().await? else { return anyhow::Ok(None) };
            if checked_at.elapsed() > CHECK_SESSION_EVERY {
                if !visit.admin.is_still_signed_in(&visit.app).await {
                    return Ok(None);
                }
                checked_at = Instant::now();
            }
            let markup = html! { @for line in lines.iter().rev() { (item(line)) } };
            Ok(Some((serde_json::to_string(&markup.into_string())? + "\n", (stream, visit, checked_at))))
        },
    );
    Ok(([(header::CONTENT_TYPE, MEDIA_TYPE)], Body::from_stream(lines)).into_response())
}

fn item(line: &TailLine) -> Markup {
    html! {
        li.card {
            p {
                (markup::time(&line.at)) " "
                @if let Some(route) = &line.route { (markup::route(route)) " " }
                @if line.id.is_some() { (badge(&line.outcome)) " " (markup::about(&line.about)) } @else { (line.counted()) }
            }
            @for own in &line.steps { (step(own)) }
            @for detail in line.further_details() { p.small { code { (text(detail)) } } }
        }
    }
}
