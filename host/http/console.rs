//! Serves the admin's pages. They share one folder and link to each other by file name alone, so they work
//! under any path that a proxy gives them.

/// These modules have what all pages are made of.
mod kit {
    pub mod chart;
    pub mod fields;
    pub mod forms;
    pub mod markup;
    pub mod page;
    pub mod recent;
    pub mod session;
}
/// These pages show how events move, and what keeps them from it.
mod flow {
    pub mod entries;
    pub mod overview;
    pub mod parked;
    pub mod retry;
    pub mod stages;
    pub mod tail;
    pub mod troubles;
}
/// These pages answer for a patient.
mod patients {
    pub mod audit;
    pub mod erase;
    pub mod explain;
    pub mod marks;
}
/// These pages change the configuration and the plugins.
mod changing {
    pub mod descriptions;
    pub mod feed_fields;
    pub mod files;
    pub mod history;
    pub mod new_site;
    pub mod plugins;
    pub mod preview;
    pub mod proposal;
    pub mod route;
    pub mod route_form;
    pub mod setting_input;
    pub mod settings_form;
    pub mod site;
    pub mod sites;
    pub mod upload;
}

use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, header};
use axum::response::{Redirect, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};

pub(super) use changing::upload::{BODY_BYTES as UPLOAD_BYTES, PATH as UPLOAD_PATH};
pub(super) use kit::page::Failure;
pub(crate) use kit::session::ticket;

use super::App;
use crate::inspect::Trends;
use changing::{history, new_site, plugins, preview, route, site, sites, upload};
use flow::{entries, overview, parked, stages, tail, troubles};
use kit::forms::form;
use kit::session;
use patients::{audit, erase, explain, marks};

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; \
                      form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

/// The console remembers this between requests, on this node alone.
#[derive(Default)]
pub(super) struct Memory {
    pub trends: Trends,
    answers: kit::forms::Answers,
    proposals: changing::proposal::Proposals,
    descriptions: changing::descriptions::Descriptions,
}

/// Says whether a browser shows what is at this path.
pub(super) fn is_page(path: &str) -> bool {
    path.strip_prefix("/admin/")
        .is_some_and(|page| page.is_empty() || page.ends_with(".html") && !page.contains('/'))
}

pub(super) fn router() -> Router<App> {
    let file =
        |media: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, media)], text));
    let script = file("text/javascript; charset=utf-8", include_str!("console/kit/console.js"));
    Router::new()
        .route("/admin", get(async || Redirect::to("admin/")))
        .route("/admin/", form(stages::pause).get(overview::show))
        .route("/admin/attention.html", get(troubles::show))
        .route("/admin/routes.html", get(stages::show_routes))
        .route("/admin/route.html", form(route::submit).get(route::show))
        .route("/admin/preview.html", form(preview::submit).get(preview::show))
        .route("/admin/history.html", form(history::revert).get(history::show))
        .route("/admin/sites.html", get(sites::show))
        .route("/admin/site.html", form(site::change).get(site::show))
        .route("/admin/new-site.html", form(new_site::add).get(new_site::show))
        .route("/admin/plugins.html", form(plugins::roll_back).get(plugins::show))
        .route(UPLOAD_PATH, post(upload::receive).layer(DefaultBodyLimit::max(UPLOAD_BYTES)))
        .route("/admin/entries.html", get(entries::show))
        .route("/admin/parked.html", form(parked::change).get(parked::show))
        .route("/admin/tail.html", get(tail::show))
        .route("/admin/tail.ndjson", get(tail::stream))
        .route("/admin/marks.html", form(marks::change).get(marks::show))
        .route("/admin/explain.html", get(explain::show))
        .route("/admin/erase.html", form(erase::confirm).get(erase::show))
        .route("/admin/audit.html", get(audit::show))
        .route("/admin/sign-in.html", get(session::with_ticket).post(session::with_token))
        .route("/admin/sign-out.html", post(session::sign_out))
        .route("/admin/console.css", file("text/css; charset=utf-8", include_str!("console/kit/console.css")))
        .route("/admin/console.js", script)
        .route_layer(middleware::map_response(async |mut response: Response| {
            response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
            // With no referrer at all, a browser would give the console's own forms the origin `null`.
            response.headers_mut().insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
            response
        }))
}
