//! Serves the cursor feed's two paths: one to read, and one to acknowledge.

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

const LONGEST_WAIT_SECONDS: u64 = 300;

fn find(app: &App, caller: &Caller, name: &str) -> Result<Reader, Problem> {
    caller.identified()?;
    // As in FerroEHR, a reader that is not named is unknown to everyone, whatever their scopes.
    let reader = app.supervisor.snapshot().config.readers.get(name).cloned();
    let reader =
        reader.ok_or_else(|| Problem::not_found(format!("there is no active reader \"{}\"", brief(name))))?;
    caller.require(&Scope::Reader(name.to_owned())).map(|()| reader)
}

/// A client that sends `after=2` would otherwise take the reply for what comes after 2.
fn refuse_unknown(parameters: &Parameters, known: &[&str]) -> Result<(), Problem> {
    let unknown = parameters.keys().find(|name| !known.contains(&name.as_str()));
    let why =
        |name: &String| format!("there is no parameter \"{}\" here, only {}", brief(name), known.join(", "));
    unknown.map_or(Ok(()), |name| Err(Problem::bad_request(why(name))))
}

fn domain(parameters: &Parameters) -> Result<Domain, Problem> {
    let Some(word) = parameters.get("domain") else {
        return Ok(Domain::default());
    };
    let domain = Domain::ALL.into_iter().find(|domain| domain.as_str() == word);
    domain.ok_or_else(|| Problem::bad_request("`domain` must be clinical or party"))
}

fn number(parameters: &Parameters, name: &str, least: u64, most: u64, default: u64) -> Result<u64, Problem> {
    let given = parameters.get(name).map_or(Some(default), |text| text.parse().ok());
    let wrong = || Problem::bad_request(format!("`{name}` must be a whole number from {least} to {most}"));
    given.filter(|number| (least..=most).contains(number)).ok_or_else(wrong)
}

/// A page holds the entries after a reader's cursor.
// This type only describes the reply, which `read` writes from items that are encoded already.
#[derive(ToSchema)]
#[expect(dead_code)]
struct ReaderPage {
    reader: String,
    events: Vec<ReaderItem>,
}

/// An item is an entry or, in format `ferroehr`, an envelope with FerroEHR's further members.
#[derive(serde::Serialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code)]
enum ReaderItem {
    Entry(Box<JsonEntry<'static>>),
    Envelope { seq: Seq, versions: Vec<HashMap<String, serde_json::Value>> },
}

/// Returns the entries after a reader's cursor without moving it. The caller needs the scope `reader:NAME`.
#[utoipa::path(get, path = "/extensions/v1/admin/outbox/{reader}",
    params(
        ("reader" = String, Path),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000),
        ("wait" = Option<u32>, Query, maximum = 300, description = "Seconds to wait for the first entry"),
        ("domain" = Option<String>, Query, pattern = "^(clinical|party)$"),
    ),
    responses((status = OK, description = "A page", body = ReaderPage)))]
pub(crate) async fn read(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    parameters: Parameters,
) -> Result<Response, Problem> {
    let reader = find(&app, &caller, &name)?;
    refuse_unknown(&parameters, &["limit", "wait", "domain"])?;
    let limit = number(&parameters, "limit", 1, 1000, 100)? as usize;
    let wait = Duration::from_secs(number(&parameters, "wait", 0, LONGEST_WAIT_SECONDS, 0)?);
    let (id, domain) = (StageKind::Reader.named(&name), domain(&parameters)?);
    let feed = Feed { journal: &app.supervisor.journal, id: &id, reader: &reader, domain };
    let reply = app.stop.run_until_cancelled(feed.read(limit, wait)).await.transpose()?.unwrap_or_default();
    // A long poll may outlast its client's token, or the reader.
    if find(&app, &caller.again(&app), &name)? != reader {
        let detail = "the reader has just been changed: read again";
        return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail));
    }

    feed.disclose(caller.names(), &reply).await?;
    let events = reply.events;
    let range = match (events.first(), events.last()) {
        (Some((Seq(first), _)), Some((Seq(last), _))) => format!(" first_seq={first} last_seq={last}"),
        _ => String::new(),
    };
    let (client, count) = (caller.names(), events.len());
    tracing::info!("access: client={client} reader={name} domain={} events={count}{range}", domain.as_str());
    let events = events.into_iter().map(|(_, json)| json).collect::<Vec<_>>().join(&b',');
    let body = [format!(r#"{{"reader":"{name}","events":["#).as_bytes(), &events, b"]}"].concat();
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Ack {
    last_seq: Seq,
}

/// Moves a reader's cursor forward. The caller needs the scope `reader:NAME`.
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
    refuse_unknown(&parameters, &["domain"])?;
    let media = headers.get(header::CONTENT_TYPE).and_then(|media| media.to_str().ok()?.split(';').next());
    if !media.is_some_and(|media| media.trim().eq_ignore_ascii_case("application/json")) {
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the body must be application/json"));
    }
    // The body is read as a map first, since serde would otherwise accept a list in place of the object.
    let ack = serde_json::from_slice::<serde_json::Map<_, _>>(&body).and_then(Ack::deserialize);
    let Ack { last_seq } = ack.map_err(|error| {
        let why = error.to_string();
        Problem::bad_request(format!("the body must be {{\"last_seq\": NUMBER}}: {}", brief(&why)))
    })?;
    let (id, domain) = (StageKind::Reader.named(&name), domain(&parameters)?);
    let feed = Feed { journal: &app.supervisor.journal, id: &id, reader: &reader, domain };
    feed.acknowledge(last_seq).await.map(|()| StatusCode::NO_CONTENT)
}
