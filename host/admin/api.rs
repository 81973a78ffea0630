//! The admin's API.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{App, backfills, marks};
use crate::journal::{Parked, Selection};
use crate::model::text::{brief, did_you_mean};
use crate::model::{StageId, StageKind};
use crate::wire::problem::Problem;

const LARGEST_PAGE: u32 = 1000;

pub(super) fn router() -> Router<App> {
    let mut router = Router::new()
        .route("/admin/status", get(status))
        .route("/admin/sources/{name}/backfill", post(backfills::start))
        .route("/admin/backfills/{id}", get(backfills::show))
        .route("/admin/backfills/{id}/pause", post(backfills::pause))
        .route("/admin/marks", get(marks::list))
        .route("/admin/marks/{id}/{mark}", put(marks::change).delete(marks::change))
        .route("/admin/parked", get(list).delete(discard_many))
        .route("/admin/parked/retry", post(retry_many))
        .route("/admin/parked/{id}", get(show).delete(discard))
        .route("/admin/parked/{id}/retry", post(retry));
    for kind in StageKind::ALL {
        for (verb, paused) in [("pause", true), ("resume", false)] {
            let handler = async move |State(app), Path(name)| set_paused(app, kind, name, paused).await;
            router = router.route(&format!("/admin/{}s/{{name}}/{verb}", kind.word()), post(handler));
        }
    }
    for kind in [StageKind::Reader, StageKind::Sink, StageKind::Route, StageKind::Source] {
        let handler = async move |State(app): State<App>, Path(name): Path<String>, Json(target)| {
            app.supervisor.seek(find(&app, kind, &name)?, target).await.map(Json)
        };
        router = router.route(&format!("/admin/{}s/{{name}}/seek", kind.word()), post(handler));
    }
    router
}

async fn status(State(app): State<App>) -> Result<Json<Value>, Problem> {
    Ok(Json(app.supervisor.status().await?))
}

pub(super) fn find(app: &App, kind: StageKind, name: &str) -> Result<StageId, Problem> {
    let snapshot = app.supervisor.snapshot();
    let readers = snapshot.config.readers.keys().map(|name| StageKind::Reader.named(name));
    let known: Vec<StageId> =
        snapshot.monitors.keys().cloned().chain(readers).filter(|known| known.kind == kind).collect();
    known.iter().find(|known| known.name == name).cloned().ok_or_else(|| {
        let hint = did_you_mean(name, known.iter().map(|known| known.name.as_str()));
        Problem::not_found(format!("there is no {} \"{}\"{hint}", kind.word(), brief(name)))
    })
}

async fn set_paused(app: App, kind: StageKind, name: String, paused: bool) -> Result<StatusCode, Problem> {
    app.supervisor.set_paused(find(&app, kind, &name)?, paused).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) fn page_limit(limit: Option<u32>) -> Result<u32, Problem> {
    let limit = Some(limit.unwrap_or(100)).filter(|limit| (1..=LARGEST_PAGE).contains(limit));
    limit.ok_or_else(|| Problem::bad_request(format!("`limit` must be from 1 to {LARGEST_PAGE}")))
}

/// Unknown parameters are refused: with one mistyped, a discard would take everything.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    stage: Option<String>,
    name: Option<String>,
    /// Lists only.
    after: Option<i64>,
    limit: Option<u32>,
    /// Changes only: it must be said, so that a missing id cannot mean every item.
    #[serde(default)]
    all: bool,
}

impl Parameters {
    fn selection(&self) -> Result<Selection, Problem> {
        let read = |word| {
            StageKind::from_word(word)
                .ok_or_else(|| Problem::bad_request("`stage` must be source, route or sink"))
        };
        Ok(Selection {
            id: None,
            stage: self.stage.as_deref().map(read).transpose()?,
            name: self.name.clone(),
            event: None,
        })
    }

    fn selection_to_change(&self) -> Result<Selection, Problem> {
        if !self.all || self.after.is_some() || self.limit.is_some() {
            return Err(Problem::bad_request("give an item's id, or `all=true` with no `after` or `limit`"));
        }
        self.selection()
    }
}

async fn list(State(app): State<App>, Query(parameters): Query<Parameters>) -> Result<Json<Value>, Problem> {
    let limit = page_limit(parameters.limit)?;
    let mut parked = app
        .supervisor
        .journal
        .parked(&parameters.selection()?, parameters.after.unwrap_or(0), limit + 1)
        .await?;
    let has_more = parked.len() > limit as usize;
    parked.truncate(limit as usize);
    let next = parked.last().filter(|_| has_more).map(|last| last.id);
    Ok(Json(json!({"parked": parked, "next": next})))
}

#[derive(Serialize)]
struct WholeItem {
    #[serde(flatten)]
    parked: Parked,
    item: Box<RawValue>,
}

async fn show(State(app): State<App>, Path(id): Path<i64>) -> Result<Json<WholeItem>, Problem> {
    let journal = &app.supervisor.journal;
    let found = journal.parked(&one(id), 0, 1).await?.pop().zip(journal.parked_item(id).await?);
    let (parked, item) = found.ok_or_else(|| no_item(id))?;
    Ok(Json(WholeItem { parked, item: serde_json::from_slice(&item).map_err(anyhow::Error::from)? }))
}

async fn retry(State(app): State<App>, Path(id): Path<i64>) -> Result<StatusCode, Problem> {
    let found = app.supervisor.journal.request_retry(&one(id)).await?;
    if found == 0 { Err(no_item(id)) } else { Ok(StatusCode::ACCEPTED) }
}

async fn discard(State(app): State<App>, Path(id): Path<i64>) -> Result<StatusCode, Problem> {
    if app.supervisor.journal.discard(&one(id)).await? == 0 {
        return Err(no_item(id));
    }
    tracing::info!("an admin discarded parked item {id}");
    Ok(StatusCode::NO_CONTENT)
}

async fn retry_many(
    State(app): State<App>,
    Query(parameters): Query<Parameters>,
) -> Result<(StatusCode, Json<Value>), Problem> {
    let count = app.supervisor.journal.request_retry(&parameters.selection_to_change()?).await?;
    Ok((StatusCode::ACCEPTED, Json(json!({"count": count}))))
}

async fn discard_many(
    State(app): State<App>,
    Query(parameters): Query<Parameters>,
) -> Result<Json<Value>, Problem> {
    let count = app.supervisor.journal.discard(&parameters.selection_to_change()?).await?;
    tracing::info!("an admin discarded {count} parked items");
    Ok(Json(json!({"count": count})))
}

fn one(id: i64) -> Selection {
    Selection { id: Some(id), ..Selection::default() }
}

fn no_item(id: i64) -> Problem {
    Problem::not_found(format!("there is no parked item {id}"))
}
