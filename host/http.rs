//! Serves the feeds, the admin's API, the console and the metrics over HTTP.

mod audit;
mod auth;
mod callers;
mod connections;
mod console;
mod errors;
mod listener;
mod metrics;
mod openapi;
mod proxy;
mod sync;

/// These modules serve the paths under `/admin`, which the CLI calls too.
pub(crate) mod admin {
    pub mod accounting;
    pub mod backfills;
    pub mod backup;
    pub mod inspect;
    pub mod marks;
    pub mod parked;
    pub mod replay;
    pub mod sites;
    pub mod stages;
    pub mod sync;
    pub mod tail;
}
/// These modules serve the outputs that a client polls.
mod feeds {
    mod ahead;
    pub mod atom;
    pub mod cursor;
    pub mod readers;
}

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, Router, middleware};
use tokio_util::sync::CancellationToken;
use tower_http::compression::predicate::NotForContentType;
use tower_http::compression::{CompressionLayer, DefaultPredicate, Predicate};
use tower_http::timeout::RequestBodyTimeoutLayer;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(crate) use console::ticket;
pub(crate) use listener::Listener;

use crate::config::Server;
use crate::formats::problem::Problem;
use crate::model::limits::REQUEST_BODY_BYTES;
use crate::supervisor::Handle;
use admin::{backfills, inspect, marks, parked, sites, stages};
use auth::Caller;
use feeds::{atom, readers};

type JsonReply<T> = Result<Json<T>, Problem>;

#[derive(Clone)]
pub(crate) struct App {
    supervisor: Handle,
    /// The server's settings stay as they were at start-up.
    server: Arc<Server>,
    /// Cancelling this token ends the long polls.
    stop: CancellationToken,
    refusals: Arc<callers::Refusals>,
    console: Arc<console::Memory>,
}

fn router(app: App) -> Router {
    let for_admins = OpenApiRouter::new()
        .merge(stages::router())
        .merge(parked::router())
        .merge(marks::router())
        .merge(backfills::router())
        .merge(sites::router())
        .merge(admin::accounting::router())
        .merge(admin::backup::router())
        .merge(admin::sync::router())
        .merge(admin::replay::router())
        .merge(admin::tail::router())
        .merge(inspect::router());
    let (router, api) = OpenApiRouter::new()
        .routes(routes!(health))
        .routes(routes!(ready))
        .routes(routes!(openapi::show))
        .routes(routes!(metrics::metrics))
        .routes(routes!(atom::page))
        .routes(routes!(sync::exchange))
        .routes(routes!(readers::read))
        .routes(routes!(readers::acknowledge))
        .merge(for_admins.route_layer(middleware::from_fn_with_state(app.clone(), auth::admins_only)))
        .split_for_parts();
    router
        .merge(console::router())
        .layer(Extension(Arc::new(openapi::complete(api))))
        .fallback(not_found)
        .layer(middleware::from_fn_with_state(app.clone(), callers::take_note))
        .layer(middleware::from_fn(errors::as_problems))
        // A console page has a secret beside other people's text, which its packed length would give away.
        .layer(
            CompressionLayer::new().compress_when(
                DefaultPredicate::new()
                    .and(NotForContentType::const_new("text/html"))
                    .and(NotForContentType::const_new(admin::tail::MEDIA_TYPE))
                    .and(NotForContentType::const_new(crate::sync::MEDIA_TYPE)),
            ),
        )
        .layer(DefaultBodyLimit::max(REQUEST_BODY_BYTES))
        .layer(RequestBodyTimeoutLayer::new(connections::PATIENCE))
        .layer(middleware::from_fn(connections::serve))
        .with_state(app)
}

#[derive(serde::Serialize, utoipa::ToSchema)]
struct Health {
    /// The status is `ok` or `ready`.
    status: &'static str,
}

/// Tells whether the process is running.
#[utoipa::path(get, path = "/health", security(()),
    responses((status = OK, description = "The process is running", body = Health)))]
async fn health() -> Json<Health> {
    Json(Health { status: "ok" })
}

/// Tells whether the plugins are loaded and the journal can be read.
///
/// A source that is down does not count: what is in the journal can still be served.
#[utoipa::path(get, path = "/ready", security(()),
    responses((status = OK, description = "The router is ready", body = Health)))]
async fn ready(State(app): State<App>) -> JsonReply<Health> {
    let unready = |why| Problem::new(StatusCode::SERVICE_UNAVAILABLE, why);
    if !app.supervisor.snapshot().ready {
        return Err(unready("feedweir is starting"));
    }
    app.supervisor.journal.event_head().await.map_err(|_| unready("the journal cannot be read"))?;
    Ok(Json(Health { status: "ready" }))
}

async fn not_found(caller: Caller, uri: Uri) -> Response {
    let nothing = Problem::not_found("there is nothing at this path");
    match console::is_page(uri.path()) {
        true => console::Failure::from(nothing).into_response(),
        false => caller.identified().err().unwrap_or(nothing).into_response(),
    }
}
