use axum::Json;
use axum::extract::{Path, Query, State};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::{App, JsonReply};
use crate::inspect::{self, Candidate, Explanation, Preview, PreviewScope, Question, RealCase, WantedCase};

pub(crate) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(explain)).routes(routes!(preview)).routes(routes!(case))
}

/// Explains what became of a subject's or a resource's events on each route, and why.
#[utoipa::path(get, path = "/admin/explain", params(Question),
    responses((status = OK, description = "Up to 20 events", body = Explanation)))]
async fn explain(State(app): State<App>, Query(question): Query<Question>) -> JsonReply<Explanation> {
    inspect::explain(&app.supervisor, question).await.map(Json)
}

/// Shows what a change to a route would do to the kept events. It publishes nothing.
#[utoipa::path(post, path = "/admin/routes/{name}/preview", params(("name" = String, Path), PreviewScope),
    request_body = Candidate,
    responses((status = OK, description = "As many events as ten seconds allow", body = Preview)))]
async fn preview(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(scope): Query<PreviewScope>,
    Json(candidate): Json<Candidate>,
) -> JsonReply<Preview> {
    inspect::preview(&app.supervisor, name, candidate, scope).await.map(Json)
}

/// Gives what a plugin is called with for a parked item or a kept event, as cases for `plugin test`.
#[utoipa::path(get, path = "/admin/case", params(WantedCase),
    responses((status = OK, description = "The cases, with their real ids", body = RealCase)))]
async fn case(State(app): State<App>, Query(wanted): Query<WantedCase>) -> JsonReply<RealCase> {
    inspect::real_case(&app.supervisor, wanted).await.map(Json)
}
