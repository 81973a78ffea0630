//! Streams what the routes decide.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::config::Scope;
use crate::formats::problem::Problem;
use crate::http::App;
use crate::model::{self, About, StageKind};
use crate::root_config::Config;
use crate::routing::{Tail, TailLine, Told};

pub(in crate::http) const MEDIA_TYPE: &str = "application/x-ndjson";
/// After so long a silence, an empty line keeps the connection open.
const QUIET: Duration = Duration::from_secs(15);
/// A route describes an event only when a listener has room, so this pause bounds what listening costs it.
const PAUSE: Duration = Duration::from_millis(4);

pub(crate) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(tail))
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Wanted {
    /// If a route is given, the others are left out.
    route: Option<String>,
}

pub(crate) struct Stream {
    app: App,
    tail: Tail,
    /// The caller was let in under this configuration.
    config: Arc<Config>,
}

/// Follows the events that this node routes, with a line of JSON for each.
///
/// Empty lines mean nothing. The stream ends if an admin's access changes, or the router stops.
#[utoipa::path(get, path = "/admin/tail", params(Wanted),
    responses((status = OK, description = "Lines, as they come", body = TailLine, content_type = MEDIA_TYPE)))]
async fn tail(State(app): State<App>, Query(Wanted { route }): Query<Wanted>) -> Result<Response, Problem> {
    let lines = futures_util::stream::try_unfold(Stream::open(&app, route)?, async |mut stream| {
        let Some(lines) = stream.next().await? else { return anyhow::Ok(None) };
        let lines: Vec<String> = lines.iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
        Ok(Some((lines.join("\n") + "\n", stream)))
    });
    Ok(([(header::CONTENT_TYPE, MEDIA_TYPE)], Body::from_stream(lines)).into_response())
}

impl Stream {
    pub fn open(app: &App, route: Option<String>) -> Result<Self, Problem> {
        let snapshot = app.supervisor.snapshot();
        if let Some(route) = &route {
            snapshot.config.route(route).map_err(Problem::not_found)?;
            let monitor = snapshot.monitors.get(&StageKind::Route.named(route));
            if monitor.is_some_and(|own| own.activity().state == model::State::Standby) {
                let why = format!("route \"{route}\" runs on another node, which `feedweir status` names");
                return Err(Problem::new(StatusCode::CONFLICT, why));
            }
        }
        Ok(Self { tail: Tail::new(route), config: snapshot.config.clone(), app: app.clone() })
    }

    /// Gives no lines after a long silence, and `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<TailLine>>> {
        tokio::time::sleep(PAUSE).await;
        let wait = tokio::time::timeout(QUIET, self.tail.lines.recv());
        let Some(told) = self.app.stop.run_until_cancelled(wait).await else { return Ok(None) };
        if self.has_access_changed() {
            return Ok(None);
        }
        let Ok(Some(told)) = told else { return Ok(Some(Vec::new())) };
        let missed = self.tail.take_missed();
        let gap = (missed > 0).then(|| TailLine::counting(None, "missed", missed));
        Ok(Some([self.as_allowed(told).await?].into_iter().chain(gap).collect()))
    }

    fn has_access_changed(&mut self) -> bool {
        let now = self.app.supervisor.snapshot().config.clone();
        let before = std::mem::replace(&mut self.config, now.clone());
        !Arc::ptr_eq(&before, &now)
            && before.clients.iter().any(|(name, client)| {
                client.scopes.contains(&Scope::Admin) && now.clients.get(name) != Some(client)
            })
    }

    async fn as_allowed(&self, Told { line, concerns: (source, concerns) }: Told) -> Result<TailLine> {
        let journal = &self.app.supervisor.journal;
        journal.refresh_suppressions().await?;
        let is_withheld = |about: &About| {
            let names = about.names(Some(&source));
            journal.has_mark(names) || journal.was_erased(names)
        };
        Ok(if concerns.iter().any(is_withheld) {
            TailLine::counting(line.route, "withheld", 1)
        } else {
            line
        })
    }
}
