//! Takes note of who calls: each client's visit, the first use of a new token, and the requests that are refused.

use std::collections::HashSet;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use parking_lot::Mutex;
use tracing::{info, warn};

use super::App;
use super::auth::Caller;
use crate::journal::Action;
use crate::model::text::{brief, causes};

/// Anyone can send a wrong token, so only so many are logged in a period, and only so many refusals audited.
const LINES_PER_PERIOD: u64 = 5;
const AUDITED_PER_PERIOD: usize = 10;
const PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Refusals(Mutex<Option<Period>>);

#[derive(Default)]
struct Period {
    refused_tokens: u64,
    /// Each of these refusals is audited once, by its client, its address and its target.
    audited: HashSet<(String, Option<String>, String)>,
    unaudited: u64,
}

/// A path may hold a subject's id further on.
fn start_of(path: &str) -> String {
    let parts = path.split('/').skip(1).take(if path.starts_with("/admin/") { 2 } else { 1 });
    let reader = path.strip_prefix("/extensions/v1/admin/outbox/").map(|rest| rest.trim_end_matches("/ack"));
    reader.map_or_else(
        || parts.map(|part| format!("/{}", brief(part))).collect(),
        |name| format!("reader:{}", brief(name)),
    )
}

impl Refusals {
    pub fn note(&self, app: &App, caller: &Caller, path: &str) {
        let (why, mut period) = (caller.why_refused(app), self.0.lock());
        let period = period.get_or_insert_with(|| {
            tokio::spawn(Self::end_period(app.clone()));
            Period::default()
        });
        let address = caller.address.map(|address| address.to_string());
        period.refused_tokens += u64::from(why.is_some());
        if let Some(why) = why.as_ref().filter(|_| period.refused_tokens <= LINES_PER_PERIOD) {
            let from = address.as_deref().unwrap_or("an unknown address");
            let last = if period.refused_tokens == LINES_PER_PERIOD {
                ". No more are logged this minute"
            } else {
                ""
            };
            let is_feed = matches!(Vec::from_iter(path.split('/'))[..], ["", _, "ws", "atomfeed", _, _]);
            let target = if is_feed { brief(path).into_owned() } else { start_of(path) };
            warn!("a token from {from} is refused for {target}: {why}{last}");
        }
        let (client, target) = (caller.claimed_name().cloned().unwrap_or_default(), start_of(path));
        if period.audited.len() < AUDITED_PER_PERIOD
            && period.audited.insert((client.clone(), address.clone(), target.clone()))
        {
            let detail = why.map_or("it had no token".into(), |why| format!("its token is refused: {why}"));
            let action = Action { address, ..Action::new(Action::REFUSED, target) }.by(&client).with(detail);
            drop(app.supervisor.journal.commit_for(Vec::new(), action));
        } else {
            period.unaudited += 1;
        }
    }

    async fn end_period(app: App) {
        tokio::time::sleep(PERIOD).await;
        let Period { refused_tokens, unaudited, .. } = app.refusals.0.lock().take().unwrap_or_default();
        if refused_tokens > LINES_PER_PERIOD {
            warn!("{} more tokens were refused within that minute", refused_tokens - LINES_PER_PERIOD);
        }
        if unaudited > 0 {
            let detail =
                format!("{unaudited} more within a minute, which repeat others or are too many to list");
            let _ = app.supervisor.journal.commit(Action::new(Action::REFUSED, "").with(detail)).await;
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
                Ok(()) => {
                    info!("client \"{name}\" has used its new token, so the old one no longer works");
                    app.supervisor.wait_for_backup_log().await;
                }
                Err(error) => warn!("the old token of client \"{name}\" still works: {}", causes(&error)),
            }
        }
    }
    let response = next.run(Request::from_parts(head, body)).await;
    match response.status() {
        // The console answers a browser that has not signed in with its form, and notes what it refuses itself.
        StatusCode::UNAUTHORIZED
            if super::console::is_page(uri.path()) && caller.why_refused(&app).is_none() => {}
        StatusCode::FORBIDDEN if uri.path() == "/admin/sign-in.html" => {}
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => app.refusals.note(&app, &caller, uri.path()),
        status if status.as_u16() < 400 => caller.by_token().for_each(|(name, _)| visits.note_visit(name)),
        _ => {}
    }
    response
}
