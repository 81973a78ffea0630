use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Deserialize;

use super::App;
use super::api::find;
use crate::config::Source;
use crate::model::{Backfill, StageKind};
use crate::wire::problem::Problem;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wanted {
    kind: Option<String>,
    subject: Option<String>,
    /// From the start, even if the same one was interrupted.
    #[serde(default)]
    restart: bool,
}

pub(super) async fn start(
    State(app): State<App>,
    Path(name): Path<String>,
    Json(wanted): Json<Wanted>,
) -> Result<Json<Backfill>, Problem> {
    let (stage, config) = (find(&app, StageKind::Source, &name)?, app.supervisor.snapshot().config.clone());
    let capture = match config.sources.get(&name) {
        Some(Source::Sql(source)) if !source.capture.rules.is_empty() => &source.capture,
        _ => {
            return Err(Problem::bad_request(format!(
                "{stage} has no capture rules, so it knows of no records"
            )));
        }
    };
    if wanted.subject.as_ref().is_some_and(|subject| subject.trim().is_empty()) {
        return Err(Problem::bad_request("the subject is empty"));
    }
    let kind =
        wanted.kind.as_deref().map(|word| capture.kind(word)).transpose().map_err(Problem::bad_request)?;
    let id = app
        .supervisor
        .journal
        .request_backfill(&name, kind, wanted.subject.as_deref().map(str::trim), wanted.restart)
        .await?;
    show(State(app), Path(id)).await
}

pub(super) async fn show(State(app): State<App>, Path(id): Path<i64>) -> Result<Json<Backfill>, Problem> {
    let found = app.supervisor.journal.backfill(id).await?;
    found.map(Json).ok_or_else(|| Problem::not_found(format!("there is no backfill {id}")))
}

pub(super) async fn pause(State(app): State<App>, Path(id): Path<i64>) -> Result<StatusCode, Problem> {
    app.supervisor.journal.pause_backfill(id).await?;
    show(State(app), Path(id)).await.map(|_| StatusCode::NO_CONTENT)
}
