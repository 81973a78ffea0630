//! Verifies a child's rows against its parent's, and resolves what its sync has parked.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::parked::no_item;
use crate::formats::problem::Problem;
use crate::http::{App, JsonReply};
use crate::journal::Parked;
use crate::model::StageKind;
use crate::model::text::{brief, causes};
use crate::supervisor::Snapshot;
use crate::sync::{Child, ColumnDifference, Difference, Keep, REPAIRS_AT_ONCE, Verified, VerifyFrom};

pub(crate) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(verify)).routes(routes!(repair)).routes(routes!(resolve))
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Verification {
    /// To go on, give the `next` of an earlier reply.
    pub from: VerifyFrom,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Repair {
    /// Give these as a verification has found them, and no more until the sync is in step again.
    #[schema(max_items = 2000)]
    pub differences: Vec<Difference>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Resolution {
    pub keep: Keep,
}

fn child<'a>(app: &'a App, snapshot: &'a Snapshot, name: &str) -> Result<Child<'a>, Problem> {
    let unknown =
        || Problem::not_found(format!("there is no [sync.{}] here: do this at the child", brief(name)));
    let (config, source) = snapshot.config.sync_named(name).ok_or_else(unknown)?;
    let monitor = snapshot.monitors.get(&StageKind::Sync.named(name)).ok_or_else(unknown)?;
    let (store, journal) = (app.supervisor.stores.of(&config.source, source), &app.supervisor.journal);
    Ok(Child { config, store, journal, monitor })
}

/// Compares the rows here with the parent's by their hashes, for about ten seconds.
#[utoipa::path(post, path = "/admin/sync/{name}/verify", params(("name" = String, Path)), request_body = Verification,
    responses((status = OK, description = "What was found", body = Verified)))]
async fn verify(
    State(app): State<App>,
    Path(name): Path<String>,
    Json(Verification { from }): Json<Verification>,
) -> JsonReply<Verified> {
    Ok(Json(child(&app, &app.supervisor.snapshot(), &name)?.verify(from).await?))
}

/// Has the running sync mend differences.
#[utoipa::path(post, path = "/admin/sync/{name}/repair", params(("name" = String, Path)), request_body = Repair,
    responses((status = ACCEPTED, description = "The sync will do it")))]
async fn repair(
    State(app): State<App>,
    Path(name): Path<String>,
    Json(Repair { differences }): Json<Repair>,
) -> Result<StatusCode, Problem> {
    if differences.len() > REPAIRS_AT_ONCE {
        return Err(Problem::bad_request(format!("give {REPAIRS_AT_ONCE} differences at most")));
    }
    child(&app, &app.supervisor.snapshot(), &name)?.repair(&differences).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Ends a conflict, or decides on an erasure. The item leaves the list once that is done, or stays with a new error.
#[utoipa::path(post, path = "/admin/parked/{id}/resolve", params(("id" = i64, Path)), request_body = Resolution,
    responses((status = ACCEPTED, description = "The sync will do it")))]
async fn resolve(
    State(app): State<App>,
    Path(id): Path<i64>,
    Json(Resolution { keep }): Json<Resolution>,
) -> Result<StatusCode, Problem> {
    resolve_one(&app, id, keep).await.map(|()| StatusCode::ACCEPTED)
}

pub(crate) async fn resolve_one(app: &App, id: i64, keep: Keep) -> Result<(), Problem> {
    let (parked, item) = app.supervisor.journal.parked_whole(id).await?.ok_or_else(|| no_item(id))?;
    let refusal =
        |why: &str| Problem::new(StatusCode::CONFLICT, format!("item {id} cannot be resolved: {why}"));
    let snapshot = app.supervisor.snapshot();
    if parked.stage != StageKind::Sync.as_str() || !snapshot.config.sync.contains_key(&parked.name) {
        return Err(refusal("only a child's sync has conflicts. Retry it or discard it"));
    }
    let item = item.ok_or_else(|| refusal("a mark withholds it"))?;
    child(app, &snapshot, &parked.name)?.resolve(id, &item, keep).await?.map_err(refusal)?;
    tracing::info!("an admin resolved parked item {id}");
    Ok(())
}

/// Reads both sides of a row that a child has parked. The error says why that cannot be done now.
pub(crate) async fn differences(
    app: &App,
    parked: &Parked,
    item: &[u8],
) -> Option<Result<Vec<ColumnDifference>, String>> {
    let snapshot = app.supervisor.snapshot();
    let child =
        child(app, &snapshot, &parked.name).ok().filter(|_| parked.stage == StageKind::Sync.as_str())?;
    Some(child.differences(item).await.map_err(|error| causes(&error)))
}
