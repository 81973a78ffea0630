//! Serves the one path at which a child syncs with its parent.

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;

use super::App;
use super::auth::Caller;
use crate::config::Scope;
use crate::formats::problem::Problem;
use crate::model::limits::{MIB, SYNC_MESSAGE_BYTES};
use crate::model::text::{brief, listed};
use crate::sync::{MEDIA_TYPE, Visit};

/// Takes a child's rows and gives the parent's. The caller needs the scope `sync:ROUTE`, which `admin` does not include.
#[utoipa::path(post, path = "/{route}/sync", operation_id = "sync", params(("route" = String, Path)),
    request_body(content = Vec<u8>, content_type = "application/octet-stream"),
    responses((status = OK, description = "The reply", body = Vec<u8>, content_type = "application/octet-stream")))]
pub(super) async fn exchange(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    body: Body,
) -> Result<impl IntoResponse, Problem> {
    // An admin's token that was pasted into a child must not make that child any site at all.
    let allowed = |caller: &Caller| {
        let unknown = "no client has this token, or it was replaced: `feedweir site rotate` at the parent gives a new one";
        caller.identified().map_err(|problem| Problem::new(problem.status, unknown))?;
        let scopes = listed(caller.by_token().flat_map(|(_, client)| &client.scopes));
        let why = format!(
            "this needs the scope \"sync:{}\", and the token has [{scopes}]: check the site's name in `url`, and that it was added with --sync",
            brief(&name)
        );
        let is_allowed = !caller.having(&Scope::Sync(name.clone())).is_empty();
        if is_allowed { Ok(()) } else { Err(Problem::new(StatusCode::FORBIDDEN, why)) }
    };
    allowed(&caller)?;
    let too_large = format!("a message may have {} MiB, and must arrive whole", SYNC_MESSAGE_BYTES / MIB);
    let body = axum::body::to_bytes(body, SYNC_MESSAGE_BYTES).await;
    let body = body.map_err(|_| Problem::new(StatusCode::PAYLOAD_TOO_LARGE, too_large))?;
    let (router, snapshot) = (&app.supervisor, app.supervisor.snapshot());
    let (plan, (source_name, source)) = snapshot.site_to_sync(&name)?;
    let is_in_force = || {
        let now = router.snapshot();
        !app.stop.is_cancelled()
            && (std::sync::Arc::ptr_eq(&now, &snapshot) && now.is_serving(&name)
                || allowed(&caller.again(&app)).is_ok()
                    && now.site_to_sync(&name).is_ok_and(|(own, _)| own == plan))
    };
    let (sites, store) = (&*router.synced_sites, router.stores.of(source_name, source));
    let (journal, threads) = (&router.journal, &router.routing);
    let reply = Visit { name: &name, sites, store, journal, plan, threads, is_in_force: &is_in_force }
        .answer(&body)
        .await?;
    allowed(&caller.again(&app))?;
    Ok(([(header::CONTENT_TYPE, MEDIA_TYPE)], reply))
}
