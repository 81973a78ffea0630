//! Serves a page of an Atom feed.

use axum::http::StatusCode;

use crate::config::{Dialect, Route};
use crate::journal::{Journal, Page};
use crate::model::template::{encode, fill};
use crate::model::text::brief;
use crate::model::{Draft, Link};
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
    let Some(Page { number, has_previous, has_next, mut entries }) =
        journal.page(request.route, category, number).await?
    else {
        return Err(match route.atom.dialect {
            Dialect::Sync => no_page(),
            Dialect::Bahmni => out_of_range_for_commcare(number.unwrap_or_default()),
        });
    };
    entries
        .iter_mut()
        .filter(|(entry, _)| entry.is_blank())
        .for_each(|(entry, _)| fill_blank(&mut entry.body, route));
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

/// A client is stuck for good if the entry that it last read disappears, so an erased or withheld
/// entry stays, with links of the usual shape that lead nowhere.
fn fill_blank(blank: &mut Draft, route: &Route) {
    const NIL: &str = "00000000-0000-0000-0000-000000000000";
    let feeds = &route.feeds.0;
    let of_category = || feeds.values().find(|rule| rule.feed.category.as_ref() == Some(&blank.category));
    let feed = feeds.get(&blank.kind).or_else(of_category).or_else(|| feeds.get("*")).map(|rule| &rule.feed);
    let templates = feed.into_iter().flat_map(|feed| &feed.link_templates);
    blank.links = templates
        .map(|link| Link { name: link.name.clone(), href: fill(&link.href, |_| Some(NIL)) })
        .collect();
    // The entry's own title may be a writer's, and say more. The category is known to be legal XML.
    let title = feed.and_then(|feed| feed.title.as_ref()).filter(|title| illegal_char(title).is_none());
    blank.title = title.unwrap_or(&blank.category).clone();
}

/// CommCare starts again from the first page only on this status with one of these texts.
fn out_of_range_for_commcare(number: i64) -> Problem {
    let why =
        if number > 0 { "feed does not exist" } else { "feedId must not be null and must be greater than 0" };
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, format!("AtomFeedRuntimeException: {why}"))
}
