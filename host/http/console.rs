//! Serves the admin's pages. They share one folder and link to each other by file name alone, so they work
//! under any path that a proxy gives them.

mod entries;
mod explain;
mod marks;
mod overview;
mod page;
mod parked;
mod plugins;
mod preview;
mod session;

use axum::http::{HeaderValue, header};
use axum::response::{Redirect, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};

pub(crate) use session::ticket;

use super::App;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; \
                      form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub(super) fn router() -> Router<App> {
    let file =
        |media: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, media)], text));
    let script = file("text/javascript; charset=utf-8", include_str!("console/console.js"));
    Router::new()
        .route("/admin", get(async || Redirect::to("admin/")))
        .route("/admin/", get(overview::show).post(overview::pause))
        .route("/admin/plugins.html", get(plugins::show))
        .route("/admin/entries.html", get(entries::show))
        .route("/admin/parked.html", get(parked::show).post(parked::change))
        .route("/admin/marks.html", get(marks::show).post(marks::change))
        .route("/admin/explain.html", get(explain::show))
        .route("/admin/preview.html", get(preview::show).post(preview::run))
        .route("/admin/sign-in.html", get(session::with_ticket).post(session::with_token))
        .route("/admin/sign-out.html", post(session::sign_out))
        .route("/admin/console.css", file("text/css; charset=utf-8", include_str!("console/console.css")))
        .route("/admin/console.js", script)
        .route_layer(middleware::map_response(async |mut response: Response| {
            response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
            // With no referrer at all, a browser would give the console's own forms the origin `null`.
            response.headers_mut().insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
            response
        }))
}
