//! The HTTP server: who may ask, and what for.

mod api;
mod atom;
mod auth;
mod errors;
mod listener;
mod proxy;

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router, middleware};
use serde_json::{Value, json};

pub(crate) use listener::Listener;

use crate::config::Server;
use crate::supervisor::Handle;
use crate::wire::problem::Problem;
use auth::Caller;

#[derive(Clone)]
struct App {
    supervisor: Handle,
    /// As it was at start-up.
    server: Arc<Server>,
}

fn router(app: App) -> Router {
    Router::new()
        .route("/health", get(async || Json(json!({"status": "ok"}))))
        .route("/ready", get(ready))
        .route("/{route}/ws/atomfeed/{category}/{page}", get(atom::page))
        .merge(api::router().route_layer(middleware::from_fn_with_state(app.clone(), auth::admins_only)))
        .fallback(not_found)
        .layer(middleware::from_fn(errors::as_problems))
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
