//! Serves the status, and pauses, resumes or moves a source, a route, a reader or a sink.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::formats::problem::Problem;
use crate::http::App;
use crate::journal::Action;
use crate::model::status::Status;
use crate::model::{Seq, StageId, StageKind};
use crate::supervisor::{Moved, Target};

macro_rules! pausing {
    ($($handler:ident: $path:literal, $kind:ident, $paused:literal;)*) => {$(
        /// Pauses or resumes a stage. A pause returns once the stage has stopped, and survives a restart.
        #[utoipa::path(post, path = $path, params(("name" = String, Path)),
            responses((status = NO_CONTENT, description = "Done")))]
        async fn $handler(State(app): State<App>, Path(name): Path<String>) -> Result<StatusCode, Problem> {
            app.supervisor.set_paused(find(&app, StageKind::$kind, &name)?, $paused).await?;
            Ok(StatusCode::NO_CONTENT)
        }
    )*};
}

macro_rules! seeking {
    ($($handler:ident: $path:literal, $kind:ident;)*) => {$(
        /// Moves the cursor.
        #[utoipa::path(post, path = $path, params(("name" = String, Path)), request_body = Target,
            responses((status = OK, description = "Moved", body = Moved)))]
        async fn $handler(State(app): State<App>, Path(name): Path<String>, Json(target): Json<Target>) -> Result<(Extension<Action>, Json<Moved>), Problem> {
            let stage = find(&app, StageKind::$kind, &name)?;
            let moved = app.supervisor.seek(stage.clone(), target).await?;
            let detail = format!("from {} to {}", moved.from.0, moved.cursor.0);
            Ok((Extension(Action::new("seek", stage.in_full()).with(detail)), Json(moved)))
        }
    )*};
}

pausing! {
    pause_source: "/admin/sources/{name}/pause", Source, true;
    resume_source: "/admin/sources/{name}/resume", Source, false;
    pause_route: "/admin/routes/{name}/pause", Route, true;
    resume_route: "/admin/routes/{name}/resume", Route, false;
    pause_sink: "/admin/sinks/{name}/pause", Sink, true;
    resume_sink: "/admin/sinks/{name}/resume", Sink, false;
    pause_sync: "/admin/sync/{name}/pause", Sync, true;
    resume_sync: "/admin/sync/{name}/resume", Sync, false;
}

seeking! {
    seek_source: "/admin/sources/{name}/seek", Source;
    seek_route: "/admin/routes/{name}/seek", Route;
    seek_reader: "/admin/readers/{name}/seek", Reader;
    seek_sink: "/admin/sinks/{name}/seek", Sink;
}

pub(crate) fn router() -> OpenApiRouter<App> {
    let all = [
        routes!(status),
        routes!(pause_source),
        routes!(resume_source),
        routes!(pause_route),
        routes!(resume_route),
        routes!(pause_sink),
        routes!(resume_sink),
        routes!(pause_sync),
        routes!(resume_sync),
        routes!(seek_source),
        routes!(seek_route),
        routes!(seek_reader),
        routes!(seek_sink),
        routes!(park),
    ];
    all.into_iter().fold(OpenApiRouter::new(), OpenApiRouter::routes)
}

#[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToPark {
    /// The sink's next entry must have this `seq`, which its status gives as `stuck_at`.
    pub seq: Seq,
}

/// Parks the entry that a sink cannot get past, so that the others go on.
#[utoipa::path(post, path = "/admin/sinks/{name}/park", params(("name" = String, Path)), request_body = ToPark,
    responses((status = NO_CONTENT, description = "Parked")))]
async fn park(
    State(app): State<App>,
    Path(name): Path<String>,
    Json(ToPark { seq }): Json<ToPark>,
) -> Result<StatusCode, Problem> {
    app.supervisor.park(find(&app, StageKind::Sink, &name)?, seq).await.map(|()| StatusCode::NO_CONTENT)
}

/// Shows how each part is doing.
#[utoipa::path(get, path = "/admin/status",
    responses((status = OK, description = "The status", body = Status)))]
async fn status(State(app): State<App>) -> Json<Status> {
    Json(app.supervisor.status_anyhow().await)
}

pub(crate) fn find(app: &App, kind: StageKind, name: &str) -> Result<StageId, Problem> {
    app.supervisor.snapshot().stage_named(kind, name)
}
