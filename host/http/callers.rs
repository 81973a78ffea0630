//! Takes note of who calls: each client's visit, the first use of a new token, and the tokens that are refused.

use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use parking_lot::Mutex;
use tracing::{info, warn};

use super::App;
use super::auth::Caller;
use crate::model::text::{brief, causes};

/// Anyone can send a wrong token, so only so many are logged in a period.
const LINES_PER_PERIOD: u64 = 5;
const PERIOD: Duration = Duration::from_secs(60);

/// The period that began at this time has had this many refusals.
#[derive(Default)]
pub(super) struct Refusals(Mutex<Option<(Instant, u64)>>);

impl Refusals {
    pub fn log(&self, app: &App, caller: &Caller, path: &str) {
        let Some(why) = caller.why_refused(app) else { return };
        let mut period = self.0.lock();
        let ended = period.take_if(|(begun, _)| begun.elapsed() > PERIOD);
        if let Some((_, count)) = ended.filter(|(_, count)| *count > LINES_PER_PERIOD) {
            warn!("{} more tokens were refused within that minute", count - LINES_PER_PERIOD);
        }
        let (_, count) = period.get_or_insert_with(|| (Instant::now(), 0));
        *count += 1;
        if *count <= LINES_PER_PERIOD {
            let from = caller.address.map_or("an unknown address".into(), |address| address.to_string());
            let last = if *count == LINES_PER_PERIOD { ". No more are logged this minute" } else { "" };
            warn!("a token from {from} is refused for {}: {why}{last}", brief(path));
        }
    }
}

pub(super) async fn take_note(State(app): State<App>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let (caller, uri) = (Caller::with_cookie(&app, &head), head.uri.clone());
    let (visits, journal) = (&app.supervisor.visits, &app.supervisor.journal);
    for (name, client) in caller.by_token() {
        let replaced =
            Vec::from_iter(caller.replaces(client).filter(|token| !visits.is_revoked(token)).copied());
        if !replaced.is_empty() {
            match visits.revoke(journal, name, &replaced).await {
                Ok(()) => info!("client \"{name}\" has used its new token, so the old one no longer works"),
                Err(error) => warn!("the old token of client \"{name}\" still works: {}", causes(&error)),
            }
        }
    }
    let response = next.run(Request::from_parts(head, body)).await;
    match response.status() {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => app.refusals.log(&app, &caller, uri.path()),
        status if status.as_u16() < 400 => caller.by_token().for_each(|(name, _)| visits.note_visit(name)),
        _ => {}
    }
    response
}
