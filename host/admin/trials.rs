use axum::Json;
use axum::extract::{Path, Query, State};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::App;
use crate::config::Candidate;
use crate::supervisor::{Explanation, Preview, Question, Scope};
use crate::wire::problem::Problem;

pub(super) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(explain)).routes(routes!(preview))
}

/// What became of a subject's or a resource's events on each route, and why.
#[utoipa::path(
    get,
    path = "/admin/explain",
    params(Question),
    responses((status = OK, description = "Up to 20 events", body = Explanation))
)]
async fn explain(
    State(app): State<App>,
    Query(question): Query<Question>,
) -> Result<Json<Explanation>, Problem> {
    app.supervisor.explain(question).await.map(Json)
}

/// What a change to a route would do to the kept events. It publishes nothing.
#[utoipa::path(
    post,
    path = "/admin/routes/{name}/preview",
    params(("name" = String, Path), Scope),
    request_body = Candidate,
    responses((status = OK, description = "As many events as ten seconds allow", body = Preview))
)]
async fn preview(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(scope): Query<Scope>,
    Json(candidate): Json<Candidate>,
) -> Result<Json<Preview>, Problem> {
    app.supervisor.preview(name, candidate, scope).await.map(Json)
}
