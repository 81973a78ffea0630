//! Serves the disclosures, erasures by an admin, and the audit.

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
use crate::inspect::{self, Disclosures, Erasure, Whose};
use crate::journal::{Action, AuditSelection, Audited};
use crate::model::text::listed;

pub(crate) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(disclosures))
        .routes(routes!(erasure, erase))
        .routes(routes!(audit, note))
}

/// Lists who was served or sent the entries of a subject or a resource, and when.
#[utoipa::path(get, path = "/admin/disclosures", params(Whose),
    responses((status = OK, description = "All that are kept", body = Disclosures)))]
async fn disclosures(State(app): State<App>, Query(whose): Query<Whose>) -> JsonReply<Disclosures> {
    inspect::disclosures(&app.supervisor, &whose).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct InSource {
    /// The tombstone is this source's alone. It is needed for an id that is no UUID, if there are several.
    source: Option<String>,
}

/// Shows what erasing a subject would touch, and who has fetched the tombstone of its last erasure.
#[utoipa::path(get, path = "/admin/erasures/{id}", params(("id" = String, Path), InSource),
    responses((status = OK, description = "Nothing is erased", body = Erasure)))]
async fn erasure(
    State(app): State<App>,
    Path(id): Path<String>,
    Query(InSource { source }): Query<InSource>,
) -> JsonReply<Erasure> {
    inspect::erasure(&app.supervisor, &Whose { id, source }).await.map(Json)
}

/// Erases a subject for good, unless it has had no data since its last erasure. Every output obeys by the time this returns.
#[utoipa::path(post, path = "/admin/erasures/{id}", params(("id" = String, Path), InSource),
    responses((status = OK, description = "What was touched, and who is to fetch the tombstone", body = Erasure)))]
async fn erase(
    State(app): State<App>,
    Path(id): Path<String>,
    Query(InSource { source }): Query<InSource>,
) -> Result<(Extension<Action>, Json<Erasure>), Problem> {
    let (action, erasure) = erase_now(&app, &Whose { id, source }).await?;
    Ok((Extension(action), Json(erasure)))
}

pub(crate) async fn erase_now(app: &App, whose: &Whose) -> Result<(Action, Erasure), Problem> {
    let (router, id) = (&app.supervisor, whose.id.trim());
    let undrained = router.wait_for_outboxes(&inspect::erasure(router, whose).await?.sources).await;
    let mut before = inspect::erasure(router, whose).await?;
    let target = listed(before.sources.iter().map(|source| format!("source:{source}")));
    let detail =
        if before.is_due { before.reach.describe() } else { "nothing was new since its last erasure".into() };
    if before.is_due {
        router.erase(id, before.kind.as_deref(), &before.sources).await?;
        tracing::info!("an admin erased a subject");
    }
    before.warnings.extend(undrained.iter().map(|source| {
        format!("the outbox of source \"{source}\" may hold earlier rows, which will count as new data: erase again once it is empty")
    }));
    let Erasure { erased_at, recipients, .. } = inspect::erasure(router, whose).await?;
    Ok((Action::new("erase", target).with(detail).about(id), Erasure { erased_at, recipients, ..before }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Listing {
    /// To get the next page, give the `next` of an earlier reply.
    before: Option<i64>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<u32>,
    action: Option<String>,
    client: Option<String>,
    /// Only the actions on this subject or resource are listed.
    about: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct AuditPage {
    /// The newest comes first.
    pub audit: Vec<Audited>,
    /// Older actions lie before this id. It is null on the last page.
    pub next: Option<i64>,
}

/// Lists the admins' actions, the sign-ins, the refusals and the changes of configuration.
#[utoipa::path(get, path = "/admin/audit", params(Listing),
    responses((status = OK, description = "A page", body = AuditPage)))]
async fn audit(State(app): State<App>, Query(listing): Query<Listing>) -> JsonReply<AuditPage> {
    let Listing { before, limit, action, client, about } = listing;
    let about = about.map(|id| id.trim().to_owned());
    audit_page(&app, &AuditSelection { before, action, client, about }, page_limit(limit)?).await.map(Json)
}

pub(crate) async fn audit_page(
    app: &App,
    selection: &AuditSelection,
    limit: u32,
) -> Result<AuditPage, Problem> {
    // Refusals, and changes to the files, are written with no one waiting for them.
    app.supervisor.wait_for_backup_log().await;
    let _ = tokio::time::timeout(std::time::Duration::from_secs(1), app.supervisor.journal.commit(())).await;
    let mut audit = app.supervisor.journal.audited(selection, limit + 1).await?;
    let has_more = audit.split_off(audit.len().min(limit as usize)).pop().is_some();
    Ok(AuditPage { next: audit.last().map(|last| last.id).filter(|_| has_more), audit })
}

/// These commands write the files themselves.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema, strum::IntoStaticStr)]
pub(crate) enum FileCommand {
    #[serde(rename = "site add")]
    #[strum(serialize = "site add")]
    SiteAdd,
    #[serde(rename = "site rotate")]
    #[strum(serialize = "site rotate")]
    SiteRotate,
    #[serde(rename = "plugin rollback")]
    #[strum(serialize = "plugin rollback")]
    PluginRollback,
    #[serde(rename = "preview --apply")]
    #[strum(serialize = "preview --apply")]
    PreviewApply,
    #[serde(rename = "config revert")]
    #[strum(serialize = "config revert")]
    ConfigRevert,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Done {
    pub action: FileCommand,
    pub target: String,
}

/// Adds to the audit what a command has done to the files, in the caller's name.
#[utoipa::path(post, path = "/admin/audit", operation_id = "add_to_audit", request_body = Done,
    responses((status = NO_CONTENT, description = "It is added")))]
async fn note(Json(Done { action, target }): Json<Done>) -> (Extension<Action>, StatusCode) {
    (Extension(Action::new(action.into(), target)), StatusCode::NO_CONTENT)
}
