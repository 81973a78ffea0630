//! The HTTP server: who may ask, and what for.

mod atom;
mod auth;
mod backfills;
mod console;
mod description;
mod errors;
mod listener;
mod marks;
mod metrics;
mod parked;
mod proxy;
mod readers;
mod stages;
mod trials;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::{Extension, Json, Router, middleware};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(crate) use console::ticket;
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
    let for_admins = OpenApiRouter::new()
        .routes(routes!(description::show))
        .merge(stages::router())
        .merge(parked::router())
        .merge(marks::router())
        .merge(backfills::router())
        .merge(trials::router());
    let (router, api) = OpenApiRouter::new()
        .routes(routes!(health))
        .routes(routes!(ready))
        .routes(routes!(metrics::metrics))
        .routes(routes!(atom::page))
        .routes(routes!(readers::read))
        .routes(routes!(readers::acknowledge))
        .merge(for_admins.route_layer(middleware::from_fn_with_state(app.clone(), auth::admins_only)))
        .split_for_parts();
    router
        .merge(console::router())
        .layer(Extension(Arc::new(description::complete(api))))
        .fallback(not_found)
        .layer(middleware::from_fn(errors::as_problems))
        .layer(DefaultBodyLimit::max(REQUEST_BODY_BYTES))
        .with_state(app)
}

/// Whether the process runs.
#[utoipa::path(
    get,
    path = "/health",
    security(()),
    responses((status = OK, description = "It does", body = Object))
)]
async fn health() -> Json<Value> {
    Json(json!({"status": "ok"}))
}

/// Whether the plugins are loaded and the journal can be read.
///
/// A source that is down does not count: what is in the journal can still be served.
#[utoipa::path(
    get,
    path = "/ready",
    security(()),
    responses((status = OK, description = "They are", body = Object))
)]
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
