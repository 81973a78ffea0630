//! Serves a page of an Atom feed.

use axum::extract::{Path, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;

use super::ahead::{Visit, entity_tag};
use crate::config::{Dialect, Route, Scope};
use crate::formats::atom::AtomPage;
use crate::formats::problem::Problem;
use crate::formats::xml::illegal_char;
use crate::http::auth::Caller;
use crate::http::{App, proxy};
use crate::journal::{FeedPage, Journal, fold_category};
use crate::model::limits::CATEGORY_BYTES;
use crate::model::template::{encode, fill};
use crate::model::text::brief;
use crate::model::{Draft, Entry, Link, Recipient, ServedPage};

/// Serves a page of an Atom feed. The caller needs the scope `feed:ROUTE`, unless the feed is public.
#[utoipa::path(get, path = "/{route}/ws/atomfeed/{category}/{page}", operation_id = "atom_page",
    params(("route" = String, Path), ("category" = String, Path),
        ("page" = String, Path, description = "`recent`, or a number from 1")),
    responses((status = OK, description = "The page", body = String, content_type = "application/atom+xml"),
        (status = NOT_MODIFIED, description = "The page still has the `ETag` in `If-None-Match`")))]
pub(crate) async fn page(
    State(app): State<App>,
    Path((name, category, asked)): Path<(String, String, String)>,
    request: Parts,
) -> Result<Response, Problem> {
    let config = app.supervisor.snapshot().config.clone();
    let (caller, scope) = (Caller::with_cookie(&app, &request), Scope::Feed(name.clone()));
    if !config.routes.get(&name).is_some_and(|route| route.atom.public) {
        caller.require(&scope)?;
    }
    // A retired site's client gets this far too, and must not be told the names of the others.
    let route = config.route(&name).map_err(|with_hint| match caller.require(&Scope::Admin) {
        Ok(()) => Problem::not_found(with_hint),
        Err(_) => Problem::not_found(format!("there is no route \"{}\"", brief(&name))),
    })?;
    let origin = proxy::origin(&app.server, &request)
        .ok_or_else(|| Problem::bad_request("the Host header is missing or wrong"))?;
    let no_page = || Problem::not_found(format!("this feed has no page \"{}\"", brief(&asked)));
    let number = if asked == "recent" { None } else { Some(asked.parse::<i64>().map_err(|_| no_page())?) };
    if illegal_char(&category).is_some() {
        return Err(Problem::not_found("no category holds control characters"));
    }
    let found = app.supervisor.journal.page(&name, &category, number).await?;
    let Some(FeedPage { number, has_previous, has_next, mut entries, count, oldest, epochs }) = found else {
        if let Some((client, number)) = caller.having(&scope).first().zip(number) {
            Visit { journal: &app.supervisor.journal, client, route: &name, category: &category }
                .note_if_beyond_the_end(number)
                .await?;
        }
        return Err(match route.atom.dialect {
            Dialect::Sync => no_page(),
            Dialect::Bahmni => out_of_range_for_commcare(number.unwrap_or_default()),
        });
    };
    let (visits, clients, folded) = (&app.supervisor.visits, caller.having(&scope), fold_category(&category));
    let is_published = route.may_publish(&folded, !entries.is_empty());
    if !is_published && (!clients.is_empty() || route.atom.public) {
        visits.note_unpublished(clients.first().copied(), &name, &folded);
    }
    let counts = count - entries.len() as i64..count;
    let oldest_count = counts.start - (number - oldest) * route.page_size();
    let served = ServedPage { number, is_asked_as_recent: asked == "recent", counts, oldest_count };
    for client in &clients {
        visits.note_visit(client);
        if request.method == Method::GET
            && (is_published || !entries.is_empty())
            && folded.len() <= CATEGORY_BYTES
        {
            visits.note_page(client, &name, &folded, &served);
        }
    }
    for (entry, _) in entries.iter_mut().filter(|(entry, _)| entry.is_blank()) {
        fill_blank(&mut entry.body, route);
    }
    let document = AtomPage {
        dialect: route.atom.dialect,
        title: &format!("{name}: {category}"),
        // Links keep the request's spelling of the category: a client's marker is keyed by it.
        base: &format!("{origin}/{name}/ws/atomfeed/{}", encode(&category)),
        asked: &asked,
        number,
        has_previous,
        has_next,
        with_subjects: !route.atom.public,
        entries: &entries,
        epochs: &epochs,
    };

    // A browser would download a page of Atom's own type, and not show it.
    let accept =
        request.headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok()).unwrap_or_default();
    let is_browser = accept.contains("text/html") && accept.contains("application/xhtml+xml");
    let media =
        if is_browser { "application/xml; charset=utf-8" } else { "application/atom+xml; charset=utf-8" };
    let text = document.to_string();
    // An empty page has the time of the request in it, and is the same page all the same.
    let (epoch, last) =
        (epochs.last().map_or(0, |epoch| epoch.number), entries.last().map_or(0, |(entry, _)| entry.seq.0));
    let tag = entity_tag(if entries.is_empty() { document.base } else { &text }, epoch, last);
    let known = request.headers.get_all(header::IF_NONE_MATCH).iter().filter_map(|list| list.to_str().ok());
    let known =
        Vec::from_iter(known.flat_map(|list| list.split(',')).map(|tag| tag.trim().trim_start_matches("W/")));
    if known.iter().any(|known| *known == "*" || *known == tag.trim_start_matches("W/")) {
        return Ok((StatusCode::NOT_MODIFIED, [(header::ETAG, tag)]).into_response());
    }
    let journal = &app.supervisor.journal;
    if let Some(client) = clients.first() {
        let visit = Visit { journal, client, route: &name, category: &category };
        visit.note_if_ahead(&known, &request.headers, (epoch, last)).await?;
    }
    if request.method == Method::GET {
        let admins = caller.names();
        let unnamed = if route.atom.public { Recipient::ANYONE } else { &admins };
        let mut recipients = Vec::from_iter(clients.iter().map(|client| client.as_str()));
        recipients.extend((clients.is_empty() || route.atom.public).then_some(unnamed));
        disclose(journal, &recipients, (&name, &folded, number), &entries).await?;
    }
    Ok(([(header::CONTENT_TYPE, media), (header::ETAG, &tag)], text).into_response())
}

async fn disclose(
    journal: &Journal,
    recipients: &[&str],
    page @ (route, ..): (&str, &str, i64),
    entries: &[(Entry, Timestamp)],
) -> anyhow::Result<()> {
    let all = || entries.iter().map(|(entry, _)| entry);
    let served = Vec::from_iter(all().filter(|entry| !entry.is_blank()).map(|entry| (entry.seq, entry)));
    let withheld = Vec::from_iter(all().filter(|entry| entry.is_blank()).map(|entry| entry.seq));
    for recipient in recipients {
        let (to, hasher) = (Recipient::of_feed(recipient, route), journal.ids());
        journal.disclose_reply((&to, page), &served, &withheld, |entry| hasher.of_entry(entry)).await?;
    }
    Ok(())
}

/// A client is stuck for good if the entry that it last read disappears, so an erased or withheld
/// entry stays, with links of the usual shape that lead nowhere.
fn fill_blank(blank: &mut Draft, route: &Route) {
    const NIL: &str = "00000000-0000-0000-0000-000000000000";
    let feeds = &route.feeds.rules;
    let of_category = || feeds.values().find(|rule| rule.feed.category.as_deref() == Some(&blank.category));
    let feed =
        feeds.get(blank.kind.as_str()).or_else(of_category).or_else(|| feeds.get("*")).map(|rule| &rule.feed);
    let templates = feed.into_iter().flat_map(|feed| &feed.link_templates);
    let links = templates.map(|link| Link { name: link.name.clone(), href: fill(&link.href, |_| Some(NIL)) });
    blank.links = links.collect();
    // The entry's own title may come from a writer and reveal more. The category is known to be legal XML.
    let title = feed.and_then(|feed| feed.title.as_ref()).filter(|title| illegal_char(title).is_none());
    blank.title = title.map_or_else(|| blank.category.clone(), Into::into);
}

/// CommCare starts again from the first page only on this status with one of these texts.
fn out_of_range_for_commcare(number: i64) -> Problem {
    let why =
        if number > 0 { "feed does not exist" } else { "feedId must not be null and must be greater than 0" };
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, format!("AtomFeedRuntimeException: {why}"))
}
