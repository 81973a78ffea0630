use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::stages::find;
use crate::formats::problem::Problem;
use crate::http::{App, JsonReply};
use crate::model::{Backfill, StageKind};
use crate::sources::Source;

pub(crate) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(start)).routes(routes!(show)).routes(routes!(pause))
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Wanted {
    pub kind: Option<String>,
    pub subject: Option<String>,
    /// If a route is named, no other sees the events.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    /// If true, the backfill starts from the beginning, even if the same one was interrupted.
    #[serde(default)]
    pub restart: bool,
}

/// Raises CREATED for the records that a source has already, or resumes an interrupted backfill.
#[utoipa::path(post, path = "/admin/sources/{name}/backfill", operation_id = "start_backfill",
    params(("name" = String, Path)), request_body = Wanted,
    responses((status = OK, description = "It has begun", body = Backfill)))]
async fn start(
    State(app): State<App>,
    Path(name): Path<String>,
    Json(wanted): Json<Wanted>,
) -> JsonReply<Backfill> {
    let stage = find(&app, StageKind::Source, &name)?;
    let config = app.supervisor.snapshot().config.clone();
    let no_rules =
        || Problem::bad_request(format!("{stage} has no capture rules, so it knows of no records"));
    let capture = &config.sources.get(&name).and_then(Source::with_rules).ok_or_else(no_rules)?.capture;
    if let Some(route) = &wanted.route
        && !config.route(route).map_err(Problem::not_found)?.sources.contains(&name)
    {
        return Err(Problem::bad_request(format!("route \"{route}\" does not take the events of {stage}")));
    }
    let subject = wanted.subject.as_deref().map(str::trim);
    if subject.is_some_and(str::is_empty) {
        return Err(Problem::bad_request("the subject is empty"));
    }
    let kind =
        wanted.kind.as_deref().map(|word| capture.kind(word)).transpose().map_err(Problem::bad_request)?;
    let [kind, subject] = [kind, subject].map(|text| text.map(String::from));
    let backfill = Backfill { kind, subject, route: wanted.route, ..Backfill::default() };
    let id = app.supervisor.journal.request_backfill(&name, &backfill, wanted.restart).await?;
    show(State(app), Path(id)).await
}

/// Shows how far a backfill has come.
#[utoipa::path(get, path = "/admin/backfills/{id}", operation_id = "show_backfill",
    params(("id" = i64, Path)), responses((status = OK, description = "The backfill", body = Backfill)))]
async fn show(State(app): State<App>, Path(id): Path<i64>) -> JsonReply<Backfill> {
    let found = app.supervisor.journal.backfill(id).await?;
    found.map(Json).ok_or_else(|| Problem::not_found(format!("there is no backfill {id}")))
}

/// Pauses a backfill.
#[utoipa::path(post, path = "/admin/backfills/{id}/pause", operation_id = "pause_backfill",
    params(("id" = i64, Path)), responses((status = NO_CONTENT, description = "It is paused")))]
async fn pause(State(app): State<App>, Path(id): Path<i64>) -> Result<StatusCode, Problem> {
    app.supervisor.journal.pause_backfill(id).await?;
    show(State(app), Path(id)).await.map(|_| StatusCode::NO_CONTENT)
}
