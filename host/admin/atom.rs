use axum::extract::{Path, State};
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};

use super::auth::Caller;
use super::{App, proxy};
use crate::config::Scope;
use crate::feeds::atom;
use crate::model::text::{brief, did_you_mean};
use crate::wire::problem::Problem;

/// A page of an Atom feed. Needs the scope `feed:ROUTE`, unless the feed is public.
#[utoipa::path(
    get,
    path = "/{route}/ws/atomfeed/{category}/{page}",
    operation_id = "atom_page",
    params(
        ("route" = String, Path),
        ("category" = String, Path),
        ("page" = String, Path, description = "`recent`, or a number from 1"),
    ),
    responses((status = OK, description = "The page", body = String, content_type = "application/atom+xml"))
)]
pub(super) async fn page(
    State(app): State<App>,
    Path((name, category, page)): Path<(String, String, String)>,
    request: Parts,
) -> Result<Response, Problem> {
    let config = app.supervisor.snapshot().config.clone();
    let route = config.routes.get(&name);
    if !route.is_some_and(|route| route.atom.public) {
        Caller::with_cookie(&app, &request).require(&Scope::Feed(name.clone()))?;
    }
    // Only an admin gets this far with a route that does not exist.
    let route = route.ok_or_else(|| {
        let hint = did_you_mean(&name, config.routes.keys().map(String::as_str));
        Problem::not_found(format!("there is no route \"{}\"{hint}", brief(&name)))
    })?;
    let origin = proxy::origin(&app.server, &request)
        .ok_or_else(|| Problem::bad_request("the Host header is missing or wrong"))?;
    let asked = atom::Request { origin: &origin, route: &name, category: &category, page: &page };
    let xml = atom::page(&app.supervisor.journal, route, asked).await?;

    // A browser would download a page of Atom's own type, and not show it.
    let accept =
        request.headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok()).unwrap_or_default();
    let is_browser = accept.contains("text/html") && accept.contains("application/xhtml+xml");
    let media =
        if is_browser { "application/xml; charset=utf-8" } else { "application/atom+xml; charset=utf-8" };
    Ok(([(header::CONTENT_TYPE, media)], xml).into_response())
}
