//! Serves a page of an Atom feed.

use axum::http::StatusCode;

use crate::config::{Dialect, Route};
use crate::journal::{Journal, Page};
use crate::model::template::encode;
use crate::model::text::brief;
use crate::wire::atom::Document;
use crate::wire::problem::Problem;
use crate::wire::xml::illegal_char;

pub(crate) struct Request<'a> {
    /// What links start with.
    pub origin: &'a str,
    pub route: &'a str,
    pub category: &'a str,
    /// `recent`, or a number.
    pub page: &'a str,
}

pub(crate) async fn page(journal: &Journal, route: &Route, request: Request<'_>) -> Result<String, Problem> {
    let Request { origin, category, page: asked, .. } = request;
    let no_page = || Problem::not_found(format!("this feed has no page \"{}\"", brief(asked)));
    let number = if asked == "recent" { None } else { Some(asked.parse::<i64>().map_err(|_| no_page())?) };
    if illegal_char(category).is_some() {
        return Err(Problem::not_found("no category holds control characters"));
    }
    let Some(Page { number, has_previous, has_next, entries }) =
        journal.page(request.route, category, number).await?
    else {
        return Err(match route.atom.dialect {
            Dialect::Sync => no_page(),
            Dialect::Bahmni => out_of_range_for_commcare(number.unwrap_or_default()),
        });
    };
    let document = Document {
        dialect: route.atom.dialect,
        title: &format!("{}: {category}", request.route),
        // Links keep the request's spelling of the category: a client's marker is keyed by it.
        base: &format!("{origin}/{}/ws/atomfeed/{}", request.route, encode(category)),
        asked,
        number,
        has_previous,
        has_next,
        with_subjects: !route.atom.public,
        entries: &entries,
    };
    Ok(document.to_string())
}

/// CommCare starts again from the first page only on this status with one of these texts.
fn out_of_range_for_commcare(number: i64) -> Problem {
    let why =
        if number > 0 { "feed does not exist" } else { "feedId must not be null and must be greater than 0" };
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, format!("AtomFeedRuntimeException: {why}"))
}
