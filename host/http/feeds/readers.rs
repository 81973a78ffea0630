//! The cursor feed's two paths.

use std::collections::HashMap;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::ToSchema;

use super::cursor::Feed;
use crate::config::Scope;
use crate::formats::ferroehr::Domain;
use crate::formats::json::JsonEntry;
use crate::formats::problem::Problem;
use crate::http::App;
use crate::http::auth::Caller;
use crate::model::text::brief;
use crate::model::{Seq, StageKind};
use crate::publishing::Reader;

type Parameters = Query<HashMap<String, String>>;

const LONGEST_WAIT: u64 = 300;

fn find(app: &App, caller: &Caller, name: &str) -> Result<Reader, Problem> {
    caller.identified()?;
    // As in FerroEHR, a reader that is not named is unknown to everyone, whatever their scopes.
    let reader = app.supervisor.snapshot().config.readers.get(name).cloned();
    let reader =
        reader.ok_or_else(|| Problem::not_found(format!("there is no active reader \"{}\"", brief(name))))?;
    caller.require(&Scope::Reader(name.to_owned())).map(|()| reader)
}

fn domain(parameters: &Parameters) -> Result<Domain, Problem> {
    let Some(word) = parameters.get("domain") else {
        return Ok(Domain::default());
    };
    Domain::ALL
        .into_iter()
        .find(|domain| domain.word() == word)
        .ok_or_else(|| Problem::bad_request("`domain` must be clinical or party"))
}

fn number(parameters: &Parameters, name: &str, least: u64, most: u64, default: u64) -> Result<u64, Problem> {
    let given = parameters.get(name).map_or(Some(default), |text| text.parse().ok());
    let wrong = || Problem::bad_request(format!("`{name}` must be a whole number from {least} to {most}"));
    given.filter(|number| (least..=most).contains(number)).ok_or_else(wrong)
}

/// `read` writes this from items that are encoded already, so it is only the description.
#[derive(ToSchema)]
#[expect(dead_code)]
struct ReaderPage {
    reader: String,
    events: Vec<ReaderItem>,
}

/// This is an entry or, in format `ferroehr`, an envelope with FerroEHR's further members.
#[derive(serde::Serialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code)]
enum ReaderItem {
    Entry(Box<JsonEntry<'static>>),
    Envelope { seq: Seq, versions: Vec<HashMap<String, serde_json::Value>> },
}

/// The entries after a reader's cursor. It moves nothing. Needs the scope `reader:NAME`.
#[utoipa::path(
    get,
    path = "/extensions/v1/admin/outbox/{reader}",
    params(
        ("reader" = String, Path),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000),
        ("wait" = Option<u32>, Query, maximum = 300, description = "Seconds to wait for the first entry"),
        ("domain" = Option<String>, Query, pattern = "^(clinical|party)$"),
    ),
    responses((status = OK, description = "A page", body = ReaderPage))
)]
pub(crate) async fn read(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    parameters: Parameters,
) -> Result<Response, Problem> {
    let reader = find(&app, &caller, &name)?;
    let (limit, wait) =
        (number(&parameters, "limit", 1, 1000, 100)?, number(&parameters, "wait", 0, LONGEST_WAIT, 0)?);
    let (id, domain) = (StageKind::Reader.named(&name), domain(&parameters)?);
    let feed = Feed { journal: &app.supervisor.journal, id: &id, reader: &reader, domain };
    let events = app
        .stop
        .run_until_cancelled(feed.read(limit as usize, Duration::from_secs(wait)))
        .await
        .transpose()?;
    let events = events.unwrap_or_default();
    // A long poll may outlast its client's token, or the reader.
    if find(&app, &caller.again(&app), &name)? != reader {
        return Err(Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the reader has just been changed: read again",
        ));
    }

    let range = events
        .first()
        .zip(events.last())
        .map(|(first, last)| format!(" first_seq={} last_seq={}", first.0.0, last.0.0));
    let (client, count) = (caller.names(), events.len());
    tracing::info!(
        "access: client={client} reader={name} domain={} events={count}{}",
        domain.word(),
        range.unwrap_or_default()
    );
    let events = events.into_iter().map(|(_, json)| json).collect::<Vec<_>>().join(&b',');
    let body = [format!(r#"{{"reader":"{name}","events":["#).as_bytes(), &events, b"]}"].concat();
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Ack {
    last_seq: Seq,
}

/// Moves a reader's cursor forward. Needs the scope `reader:NAME`.
#[utoipa::path(post, path = "/extensions/v1/admin/outbox/{reader}/ack",
    params(("reader" = String, Path), ("domain" = Option<String>, Query, pattern = "^(clinical|party)$")),
    request_body = Ack, responses((status = NO_CONTENT, description = "The cursor is there")))]
pub(crate) async fn acknowledge(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    parameters: Parameters,
    headers: HeaderMap,
    body: Bytes,
) -> Result<StatusCode, Problem> {
    let reader = find(&app, &caller, &name)?;
    let media = headers.get(header::CONTENT_TYPE).and_then(|media| media.to_str().ok()?.split(';').next());
    if !media.is_some_and(|media| media.trim().eq_ignore_ascii_case("application/json")) {
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the body must be application/json"));
    }
    // By way of a map, or a list would do for the object.
    let ack = serde_json::from_slice::<serde_json::Map<_, _>>(&body).and_then(Ack::deserialize);
    let wrong = |error: serde_json::Error| {
        Problem::bad_request(format!(
            "the body must be {{\"last_seq\": NUMBER}}: {}",
            brief(&error.to_string())
        ))
    };
    let Ack { last_seq } = ack.map_err(wrong)?;
    let id = StageKind::Reader.named(&name);
    let feed =
        Feed { journal: &app.supervisor.journal, id: &id, reader: &reader, domain: domain(&parameters)? };
    feed.acknowledge(last_seq).await.map(|()| StatusCode::NO_CONTENT)
}
