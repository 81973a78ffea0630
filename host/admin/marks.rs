use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::App;
use super::api::page_limit;
use crate::model::Mark;
use crate::model::limits::KEY_BYTES;
use crate::wire::problem::Problem;

/// PUT sets and DELETE lifts; both can be repeated.
pub(super) async fn change(
    State(app): State<App>,
    method: Method,
    Path((id, mark)): Path<(String, Mark)>,
) -> Result<StatusCode, Problem> {
    if id.trim() != id || id.is_empty() {
        return Err(Problem::bad_request("the id is empty, or starts or ends with a space"));
    }
    if id.len() > KEY_BYTES {
        return Err(Problem::bad_request(format!("an id that is marked may have {KEY_BYTES} bytes")));
    }
    let is_set = method == Method::PUT;
    app.supervisor.journal.mark(id, mark, is_set).await?;
    tracing::info!("an admin {} a mark: {}", if is_set { "set" } else { "lifted" }, mark.word());
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Parameters {
    #[serde(default)]
    after: String,
    limit: Option<u32>,
}

pub(super) async fn list(
    State(app): State<App>,
    Query(Parameters { after, limit }): Query<Parameters>,
) -> Result<Json<Value>, Problem> {
    let journal = &app.supervisor.journal;
    let marks = journal.marks(&after, page_limit(limit)?).await?;
    let last = marks.last().map_or(after.as_str(), |last| &last.id);
    let next = (!journal.marks(last, 1).await?.is_empty()).then_some(last);
    Ok(Json(json!({"marks": marks, "next": next})))
}
