use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::parked::page_limit;
use crate::formats::problem::Problem;
use crate::http::{App, JsonReply};
use crate::journal::Marked;
use crate::model::Mark;
use crate::model::limits::KEY_BYTES;

pub(crate) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list)).routes(routes!(set, lift))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct Marking {
    /// The id is a subject, or a resource's uuid.
    id: String,
    #[param(inline)]
    mark: Mark,
}

/// Sets a mark. Every output obeys it by the time this returns.
#[utoipa::path(put, path = "/admin/marks/{id}/{mark}", operation_id = "set_mark", params(Marking),
    responses((status = NO_CONTENT, description = "It is set")))]
async fn set(State(app): State<App>, Path(marking): Path<Marking>) -> Result<StatusCode, Problem> {
    change(&app, marking.id, marking.mark, true).await
}

/// Lifts a mark.
#[utoipa::path(delete, path = "/admin/marks/{id}/{mark}", operation_id = "lift_mark", params(Marking),
    responses((status = NO_CONTENT, description = "It is not set")))]
async fn lift(State(app): State<App>, Path(marking): Path<Marking>) -> Result<StatusCode, Problem> {
    change(&app, marking.id, marking.mark, false).await
}

pub(crate) async fn change(app: &App, id: String, mark: Mark, is_set: bool) -> Result<StatusCode, Problem> {
    if id.trim() != id || id.is_empty() {
        return Err(Problem::bad_request("the id is empty, or starts or ends with a space"));
    }
    if id.len() > KEY_BYTES {
        return Err(Problem::bad_request(format!("an id that is marked may have {KEY_BYTES} bytes")));
    }
    app.supervisor.journal.mark(id, mark, is_set).await?;
    tracing::info!("an admin {} a mark: {}", if is_set { "set" } else { "lifted" }, mark.as_str());
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Listing {
    /// To get the next page, give the `next` of an earlier reply.
    after: Option<String>,
    /// A page holds the marks of at most this many ids.
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<u32>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct MarksPage {
    pub marks: Vec<Marked>,
    /// The next page starts after this id. It is null on the last page.
    pub next: Option<String>,
}

/// Lists the marks in the order of their ids.
#[utoipa::path(get, path = "/admin/marks", operation_id = "list_marks", params(Listing),
    responses((status = OK, description = "A page", body = MarksPage)))]
async fn list(State(app): State<App>, Query(listing): Query<Listing>) -> JsonReply<MarksPage> {
    page(&app, &listing.after.unwrap_or_default(), page_limit(listing.limit)?).await.map(Json)
}

pub(crate) async fn page(app: &App, after: &str, limit: u32) -> Result<MarksPage, Problem> {
    let journal = &app.supervisor.journal;
    let marks = journal.marks(after, limit).await?;
    let last = marks.last().map_or(after, |last| &last.id);
    let next = (!journal.marks(last, 1).await?.is_empty()).then(|| last.to_owned());
    Ok(MarksPage { marks, next })
}
