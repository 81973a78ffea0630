use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::parked::page_limit;
use crate::formats::problem::Problem;
use crate::http::{App, JsonReply};
use crate::journal::{Action, Journal, Marked, Reach};
use crate::model::limits::KEY_BYTES;
use crate::model::text::{brief, listed};
use crate::model::{Mark, Marking, StageKind};

pub(crate) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list)).routes(routes!(set, lift, reach))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct MarkPath {
    /// The id is a subject, or a resource's uuid.
    id: String,
    #[param(inline)]
    mark: Mark,
}

// Unknown parameters are refused: with one mistyped, a mark would cover other people too.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Narrowing {
    /// The mark covers only this source's data.
    source: Option<String>,
    /// The mark covers only this subject's data.
    subject: Option<String>,
}

impl MarkPath {
    fn narrowed(self, Narrowing { source, subject }: Narrowing) -> Marking {
        Marking { id: self.id, mark: self.mark, source, subject }
    }
}

/// Sets a mark. Every output obeys it by the time this returns.
#[utoipa::path(put, path = "/admin/marks/{id}/{mark}", operation_id = "set_mark", params(MarkPath, Narrowing),
    responses((status = NO_CONTENT, description = "It is set")))]
async fn set(
    State(app): State<App>,
    Path(path): Path<MarkPath>,
    Query(narrowing): Query<Narrowing>,
) -> Result<(Extension<Action>, StatusCode), Problem> {
    Ok((Extension(change(&app, path.narrowed(narrowing), true).await?), StatusCode::NO_CONTENT))
}

/// Lifts a mark. One that is narrowed need not be named in full, if it is the only one of its kind on the id.
#[utoipa::path(delete, path = "/admin/marks/{id}/{mark}", operation_id = "lift_mark", params(MarkPath, Narrowing),
    responses((status = NO_CONTENT, description = "It is not set")))]
async fn lift(
    State(app): State<App>,
    Path(path): Path<MarkPath>,
    Query(narrowing): Query<Narrowing>,
) -> Result<(Extension<Action>, StatusCode), Problem> {
    Ok((Extension(change(&app, path.narrowed(narrowing), false).await?), StatusCode::NO_CONTENT))
}

/// Counts the kept entries that a mark covers, or would cover if it were set. It takes ten seconds at most.
#[utoipa::path(get, path = "/admin/marks/{id}/{mark}", operation_id = "mark_reach", params(MarkPath, Narrowing),
    responses((status = OK, description = "The counts", body = Reach)))]
async fn reach(
    State(app): State<App>,
    Path(path): Path<MarkPath>,
    Query(narrowing): Query<Narrowing>,
) -> JsonReply<Reach> {
    Ok(Json(app.supervisor.journal.reach(&path.narrowed(narrowing)).await?))
}

pub(crate) async fn change(app: &App, mut marking: Marking, is_set: bool) -> Result<Action, Problem> {
    for id in marking.subject.iter().chain([&marking.id]) {
        if id.trim() != id || id.is_empty() {
            return Err(Problem::bad_request("the id is empty, or starts or ends with a space"));
        } else if id.len() > KEY_BYTES {
            return Err(Problem::bad_request(format!("an id that is marked may have {KEY_BYTES} bytes")));
        }
    }
    let journal = &app.supervisor.journal;
    if !is_set {
        journal.refresh_suppressions().await?;
        marking = to_lift(marking, journal)?;
    } else if let Some(source) = &marking.source
        && !journal.sources().await?.contains(source)
    {
        super::stages::find(app, StageKind::Source, source)?;
    }
    let (word, action) = (marking.mark.as_str(), Action::of_mark(&marking, is_set));
    journal.mark(marking, is_set).await?;
    tracing::info!("an admin {} a mark: {word}", if is_set { "set" } else { "lifted" });
    Ok(action)
}

/// Finds the mark that is meant. It never guesses between two, which may be on different people.
fn to_lift(asked: Marking, journal: &Journal) -> Result<Marking, Problem> {
    let mut set = journal.marks_on(&asked.id);
    set.retain(|other| other.mark == asked.mark);
    match &set[..] {
        _ if set.is_empty() || set.iter().any(|other| other.is_narrowed_like(&asked)) => Ok(asked),
        [only] if !asked.is_narrowed() => Ok(only.clone()),
        _ => {
            let ways = set.iter().map(|other| format!("on {}{}", brief(&other.id), other.narrowing()));
            let why = format!(
                "nothing was lifted: that mark is set {}. Name its source and its subject as they are there",
                listed(ways)
            );
            Err(Problem::new(StatusCode::CONFLICT, why))
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Listing {
    /// Only this id's marks are listed, a UUID's in either letter case.
    id: Option<String>,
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
    let limit = page_limit(listing.limit)?;
    if let Some(id) = &listing.id {
        return Ok(Json(MarksPage { marks: app.supervisor.journal.list_marks_on(id).await?, next: None }));
    }
    page(&app, &listing.after.unwrap_or_default(), limit).await.map(Json)
}

pub(crate) async fn page(app: &App, after: &str, limit: u32) -> Result<MarksPage, Problem> {
    let journal = &app.supervisor.journal;
    let marks = journal.marks(after, limit).await?;
    let last = marks.last().map_or(after, |last| &last.id);
    let next = (!journal.marks(last, 1).await?.is_empty()).then(|| last.to_owned());
    Ok(MarksPage { marks, next })
}
