//! The HTTP server: who may ask, and what for.

mod api;
mod atom;
mod auth;
mod backfills;
mod errors;
mod listener;
mod marks;
mod proxy;
mod readers;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub(crate) use listener::Listener;

use crate::config::Server;
use crate::model::limits::REQUEST_BODY_BYTES;
use crate::supervisor::Handle;
use crate::wire::problem::Problem;
use auth::Caller;

#[derive(Clone)]
struct App {
    supervisor: Handle,
    /// As it was at start-up.
    server: Arc<Server>,
    /// Ends long polls.
    stop: CancellationToken,
}

fn router(app: App) -> Router {
    Router::new()
        .route("/health", get(async || Json(json!({"status": "ok"}))))
        .route("/ready", get(ready))
        .route("/{route}/ws/atomfeed/{category}/{page}", get(atom::page))
        .route("/extensions/v1/admin/outbox/{reader}", get(readers::read))
        .route("/extensions/v1/admin/outbox/{reader}/ack", post(readers::acknowledge))
        .merge(api::router().route_layer(middleware::from_fn_with_state(app.clone(), auth::admins_only)))
        .fallback(not_found)
        .layer(middleware::from_fn(errors::as_problems))
        .layer(DefaultBodyLimit::max(REQUEST_BODY_BYTES))
        .with_state(app)
}

/// A source that is down does not count: what is in the journal can still be served.
async fn ready(State(app): State<App>) -> Result<Json<Value>, Problem> {
    let unready = |why| Problem::new(StatusCode::SERVICE_UNAVAILABLE, why);
    if !app.supervisor.snapshot().ready {
        return Err(unready("feedweir is starting"));
    }
    app.supervisor.journal.event_head().await.map_err(|_| unready("the journal cannot be read"))?;
    Ok(Json(json!({"status": "ready"})))
}

async fn not_found(caller: Caller) -> Problem {
    caller.identified().err().unwrap_or_else(|| Problem::not_found("there is nothing at this path"))
}
