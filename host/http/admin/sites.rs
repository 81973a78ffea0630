//! Serves what the `site` commands need of the router. The commands write the files themselves.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::stages::find;
use crate::config::{NAME_RULE, is_name};
use crate::formats::problem::Problem;
use crate::http::{App, JsonReply};
use crate::model::text::{brief, causes};
use crate::model::{Position, StageKind, TokenHash};
use crate::sites::{self, NewSite, Unplaced};
use crate::supervisor::Catalog;

pub(crate) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(vet))
        .routes(routes!(revoke))
        .routes(routes!(retire))
        .routes(routes!(unplaced))
        .routes(routes!(find_token))
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct Vetted {
    pub warnings: Vec<String>,
}

/// Checks a site that is about to be added: its name, its plugins' settings and its locations. It changes nothing.
#[utoipa::path(post, path = "/admin/sites/{name}/check", operation_id = "check_site",
    params(("name" = String, Path)), request_body = NewSite,
    responses((status = OK, description = "It would run", body = Vetted)))]
async fn vet(
    State(app): State<App>,
    Path(name): Path<String>,
    Json(site): Json<NewSite>,
) -> JsonReply<Vetted> {
    let handle = &app.supervisor;
    let catalog = Catalog::new(handle.runtime.clone(), handle.routing.clone());
    let vetted = sites::vet(&handle.file, &name, &site, Some(&handle.journal), catalog).await;
    let refusal = |error| Problem::new(StatusCode::UNPROCESSABLE_ENTITY, causes(&error));
    vetted.map(|warnings| Json(Vetted { warnings })).map_err(refusal)
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct OldTokens {
    /// These, and any others that the site has had, will never work again, unless a file still has them.
    pub token_sha256: Vec<String>,
}

impl OldTokens {
    pub fn of(tokens: &[TokenHash]) -> Self {
        Self { token_sha256: tokens.iter().map(|token| token.to_hex()).collect() }
    }

    pub async fn revoke(&self, app: &App, site: &str) -> Result<(), Problem> {
        let tokens = self.with_all_others(app, site).await?;
        Ok(app.supervisor.visits.revoke(&app.supervisor.journal, site, &tokens).await?)
    }

    pub async fn with_all_others(&self, app: &App, site: &str) -> Result<Vec<TokenHash>, Problem> {
        let given: Option<Vec<_>> = self.token_sha256.iter().map(|hash| TokenHash::from_hex(hash)).collect();
        let given =
            given.ok_or_else(|| Problem::bad_request("each of `token_sha256` must have 64 hex digits"))?;
        if !is_name(site) {
            return Err(Problem::bad_request(format!("\"{}\" {NAME_RULE}", brief(site))));
        }
        let handle = &app.supervisor;
        handle.visits.save(&handle.journal, i64::MAX).await?;
        Ok(sites::former_tokens(&handle.file, &handle.journal, site, &given).await?)
    }
}

/// Ends the tokens that a site's file no longer has, at once and for good.
#[utoipa::path(post, path = "/admin/sites/{name}/revoke", operation_id = "revoke_tokens",
    params(("name" = String, Path)), request_body = OldTokens,
    responses((status = NO_CONTENT, description = "They work no more")))]
async fn revoke(
    State(app): State<App>,
    Path(name): Path<String>,
    Json(old): Json<OldTokens>,
) -> Result<StatusCode, Problem> {
    old.revoke(&app, &name).await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct Retired {
    /// The journal had a route of this name.
    pub was_known: bool,
}

/// Says whether a token is in force, without using it: its first use would end the one that it replaces.
#[utoipa::path(get, path = "/admin/tokens/{sha256}", params(("sha256" = String, Path)),
    responses((status = NO_CONTENT, description = "A client has it")))]
async fn find_token(State(app): State<App>, Path(hash): Path<String>) -> Result<StatusCode, Problem> {
    let hash = TokenHash::from_hex(&hash).filter(|hash| !app.supervisor.visits.is_revoked(hash));
    let is_known =
        |hash| app.supervisor.snapshot().config.clients.values().any(|client| client.tokens.contains(&hash));
    hash.is_some_and(is_known)
        .then_some(StatusCode::NO_CONTENT)
        .ok_or_else(|| Problem::not_found("no client has this token"))
}

/// Deletes all that the journal has of a site that the configuration files no longer have.
#[utoipa::path(post, path = "/admin/sites/{name}/retire", operation_id = "retire_site",
    params(("name" = String, Path)), request_body = OldTokens,
    responses((status = OK, description = "It is retired", body = Retired)))]
async fn retire(
    State(app): State<App>,
    Path(name): Path<String>,
    Json(old): Json<OldTokens>,
) -> JsonReply<Retired> {
    let tokens = old.with_all_others(&app, &name).await?;
    let was_known = app.supervisor.journal.knows_route(&name).await?;
    if was_known || !old.token_sha256.is_empty() {
        app.supervisor.retire(&name, &tokens).await?;
    }
    Ok(Json(Retired { was_known }))
}

/// Lists a source's patients who belong to no site.
#[utoipa::path(get, path = "/admin/sources/{name}/unplaced", operation_id = "unplaced",
    params(("name" = String, Path), ("table" = Option<String>, Query, description = "From `next`"),
        ("after" = Option<String>, Query, description = "From `next`")),
    responses((status = OK, description = "Some of them", body = Unplaced)))]
async fn unplaced(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(from): Query<Position>,
) -> JsonReply<Unplaced> {
    sites::unplaced(&app.supervisor, find(&app, StageKind::Source, &name)?.name, from).await.map(Json)
}
