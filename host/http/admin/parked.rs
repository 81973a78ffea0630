use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::formats::problem::Problem;
use crate::http::{App, JsonReply};
use crate::journal::{Parked, Selection};
use crate::model::StageKind;
use crate::sync::ColumnDifference;

const LARGEST_PAGE: u32 = 1000;

pub(crate) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list, discard_many))
        .routes(routes!(retry_many))
        .routes(routes!(show, discard))
        .routes(routes!(retry))
}

pub(crate) fn page_limit(limit: Option<u32>) -> Result<u32, Problem> {
    let limit = Some(limit.unwrap_or(100)).filter(|limit| (1..=LARGEST_PAGE).contains(limit));
    limit.ok_or_else(|| Problem::bad_request(format!("`limit` must be from 1 to {LARGEST_PAGE}")))
}

// Unknown parameters are refused: with one mistyped, a discard would take everything.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Listing {
    #[param(pattern = "^(source|route|sink|sync)$")]
    stage: Option<String>,
    name: Option<String>,
    /// To get the next page, give the `next` of an earlier reply.
    after: Option<i64>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Many {
    #[param(pattern = "^(source|route|sink|sync)$")]
    stage: Option<String>,
    name: Option<String>,
    /// This flag must be true, so that a missing id cannot mean every item.
    #[serde(default)]
    #[param(required = true)]
    all: bool,
}

pub(crate) fn selection(stage: Option<String>, name: Option<String>) -> Result<Selection, Problem> {
    let unknown = || Problem::bad_request("`stage` must be source, route, sink or sync");
    let stage = stage.map(|word| StageKind::parse(&word).ok_or_else(unknown)).transpose()?;
    Ok(Selection { stage, name, ..Selection::default() })
}

impl Many {
    fn selection(self) -> Result<Selection, Problem> {
        if !self.all {
            return Err(Problem::bad_request("give an item's id, or `all=true`"));
        }
        selection(self.stage, self.name)
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct ParkedPage {
    pub parked: Vec<Parked>,
    /// The next page starts after this id. It is null on the last page.
    pub next: Option<i64>,
}

#[derive(Serialize, ToSchema)]
struct WholeItem {
    #[serde(flatten)]
    parked: Parked,
    /// The stage set this content aside. It is null while a mark withholds it.
    #[schema(value_type = Value)]
    item: Option<Box<RawValue>>,
    /// A row that a child's sync has parked differs from the parent's in these columns, as both are now.
    #[serde(skip_serializing_if = "Option::is_none")]
    differences: Option<Vec<ColumnDifference>>,
    /// The differences cannot be read, for this reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    differences_error: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Count {
    pub count: u64,
}

/// Lists the parked items, oldest first.
#[utoipa::path(get, path = "/admin/parked", operation_id = "list_parked", params(Listing),
    responses((status = OK, description = "A page", body = ParkedPage)))]
async fn list(State(app): State<App>, Query(listing): Query<Listing>) -> JsonReply<ParkedPage> {
    let limit = page_limit(listing.limit)?;
    let selection = selection(listing.stage, listing.name)?;
    let mut parked = app.supervisor.journal.parked(&selection, listing.after.unwrap_or(0), limit + 1).await?;
    let has_more = parked.len() > limit as usize;
    parked.truncate(limit as usize);
    let next = parked.last().filter(|_| has_more).map(|last| last.id);
    Ok(Json(ParkedPage { parked, next }))
}

/// Shows one parked item with its content.
#[utoipa::path(get, path = "/admin/parked/{id}", operation_id = "show_parked", params(("id" = i64, Path)),
    responses((status = OK, description = "The item", body = WholeItem)))]
async fn show(State(app): State<App>, Path(id): Path<i64>) -> JsonReply<WholeItem> {
    let (parked, item) = app.supervisor.journal.parked_whole(id).await?.ok_or_else(|| no_item(id))?;
    let differences = match &item {
        Some(item) => super::sync::differences(&app, &parked, item).await,
        None => None,
    };
    let differences_error = differences.as_ref().and_then(|read| read.as_ref().err().cloned());
    let differences = differences.and_then(Result::ok);
    let item = item.map(|json| serde_json::from_slice(&json)).transpose().map_err(anyhow::Error::from)?;
    Ok(Json(WholeItem { parked, item, differences, differences_error }))
}

/// Asks for an item to be tried again. The item leaves the list, or stays with a new error.
#[utoipa::path(post, path = "/admin/parked/{id}/retry", params(("id" = i64, Path)),
    responses((status = ACCEPTED, description = "Its stage will try it")))]
async fn retry(State(app): State<App>, Path(id): Path<i64>) -> Result<StatusCode, Problem> {
    let found = app.supervisor.journal.request_retry(&Selection::one(id)).await?;
    if found == 0 { Err(no_item(id)) } else { Ok(StatusCode::ACCEPTED) }
}

/// Deletes an item for good.
#[utoipa::path(delete, path = "/admin/parked/{id}", params(("id" = i64, Path)),
    responses((status = NO_CONTENT, description = "Deleted")))]
async fn discard(State(app): State<App>, Path(id): Path<i64>) -> Result<StatusCode, Problem> {
    discard_one(&app, id).await.map(|()| StatusCode::NO_CONTENT)
}

pub(crate) async fn discard_one(app: &App, id: i64) -> Result<(), Problem> {
    if app.supervisor.journal.discard(&Selection::one(id)).await? == 0 {
        return Err(no_item(id));
    }
    tracing::info!("an admin discarded parked item {id}");
    Ok(())
}

/// Asks for every item, or those of one stage, to be tried again.
#[utoipa::path(post, path = "/admin/parked/retry", params(Many),
    responses((status = ACCEPTED, description = "Their stages will try them", body = Count)))]
async fn retry_many(
    State(app): State<App>,
    Query(many): Query<Many>,
) -> Result<(StatusCode, Json<Count>), Problem> {
    let count = app.supervisor.journal.request_retry(&many.selection()?).await?;
    Ok((StatusCode::ACCEPTED, Json(Count { count })))
}

/// Deletes every item for good, or those of one stage.
#[utoipa::path(delete, path = "/admin/parked", params(Many),
    responses((status = OK, description = "Deleted", body = Count)))]
async fn discard_many(State(app): State<App>, Query(many): Query<Many>) -> JsonReply<Count> {
    let count = app.supervisor.journal.discard(&many.selection()?).await?;
    tracing::info!("an admin discarded {count} parked items");
    Ok(Json(Count { count }))
}

pub(super) fn no_item(id: i64) -> Problem {
    Problem::not_found(format!("there is no parked item {id}"))
}
