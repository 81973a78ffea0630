//! Makes a backup when an admin asks for one, and takes an admin's word that the journal was put back by hand.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::backup::Made;
use crate::formats::problem::Problem;
use crate::http::{App, JsonReply};
use crate::model::Seq;

pub(crate) const NO_BACKUP: &str = "the configuration has no backup's folder: add [backup] with dir = \"…\"";

pub(crate) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(back_up)).routes(routes!(restored))
}

/// Makes a backup, and returns once it is verified.
#[utoipa::path(post, path = "/admin/backup", responses((status = OK, description = "It is made", body = Made)))]
async fn back_up(State(app): State<App>) -> JsonReply<Made> {
    if app.supervisor.snapshot().config.backup.is_none() {
        return Err(Problem::new(StatusCode::CONFLICT, NO_BACKUP));
    }
    Ok(Json(app.supervisor.back_up().await?))
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct Accepted {
    pub epoch: Seq,
    /// If false, the epoch had begun already, when the restore was noticed.
    pub is_new: bool,
}

/// Ends the warning that the journal was put back by hand, and begins an epoch unless one has begun for that.
#[utoipa::path(post, path = "/admin/journal/restored", responses((status = OK, description = "The epoch", body = Accepted)))]
async fn restored(State(app): State<App>) -> JsonReply<Accepted> {
    let journal = &app.supervisor.journal;
    let is_new = journal.accept_restore().await?;
    Ok(Json(Accepted { epoch: journal.epoch().await?, is_new }))
}
