//! A double of FerroEHR's change feed, and a client that is as strict as FerroBRIDGE.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use reqwest::Method;
use tokio_util::task::AbortOnDropHandle;

use super::{Engine, Site, Value, eventually, json};

pub const CLINICAL: usize = 0;
pub const PARTY: usize = 1;
const DOMAINS: [&str; 2] = ["clinical", "party"];

/// A UUID that can be recognised in a failure.
pub fn id(number: u64) -> String {
    format!("0196f1f4-0000-7000-8000-{number:012}")
}

pub fn version(vo: u64, kind: &str, change: &str, template: Option<&str>) -> Value {
    json!({"vo_id": id(vo), "kind": kind, "sys_version": 1, "version_tree_id": "1", "change_type": change, "template_id": template})
}

pub fn composition(vo: u64) -> Value {
    version(vo, "COMPOSITION", "249", Some("vital_signs.v1"))
}

#[derive(Clone)]
pub enum Fault {
    /// With a `Retry-After`, if there is one.
    Status(u16, Option<u64>),
    Body(String),
    Hang,
    /// The acknowledgement takes effect, and its reply never comes.
    LostReply,
    /// Just before it: another reader of the same name has acknowledged everything.
    Rival,
    /// Just before it: the database is replaced with this one.
    Restore(Outbox),
}

#[derive(Clone, Default)]
pub struct Outbox {
    pub rows: Vec<Value>,
    pub cursor: i64,
    pub last_seq: i64,
}

#[derive(Default)]
pub struct Server {
    pub outboxes: [Outbox; 2],
    /// EHRs whose rows are left out of a read.
    pub hidden: HashSet<String>,
    /// For the next requests in the clinical domain.
    pub read_faults: VecDeque<Fault>,
    pub ack_faults: VecDeque<Fault>,
    pub authorization: Option<String>,
    pub token_lifetime: u64,
    pub tokens_given: usize,
    /// In the clinical domain.
    pub reads: Vec<Instant>,
    pub acks: Vec<i64>,
    contributions: u64,
}

impl Server {
    pub fn append(&mut self, domain: usize, mut envelope: Value) -> Value {
        let outbox = &mut self.outboxes[domain];
        outbox.last_seq += 1;
        envelope["seq"] = outbox.last_seq.into();
        outbox.rows.push(envelope.clone());
        envelope
    }

    /// With no EHR, it is a party's. Times run backwards, and their fractions vary.
    pub fn commit(&mut self, ehr: Option<u64>, versions: impl IntoIterator<Item = Value>) -> Value {
        self.contributions += 1;
        let fraction = ["", ".5", ".123456", ".123456789"][self.contributions as usize % 4];
        let envelope = json!({
            "versions": Vec::from_iter(versions), "ehr_id": ehr.map(id), "contribution_id": id(900_000 + self.contributions),
            "committed_at": format!("2026-11-02T09:15:{:02}{fraction}Z", 59 - self.contributions % 60),
        });
        self.append(if ehr.is_some() { CLINICAL } else { PARTY }, envelope)
    }

    pub fn roll_back(&mut self) {
        self.outboxes[CLINICAL].last_seq += 1;
    }

    pub fn erase_ehr(&mut self, ehr: u64) -> Value {
        self.outboxes[CLINICAL].rows.retain(|row| row["ehr_id"] != id(ehr));
        self.append(CLINICAL, json!({"event": "erase", "ehr_id": id(ehr), "versions": [{"kind": "EHR", "change_type": "erase"}]}))
    }

    pub fn erase_party(&mut self, party: u64, relationship: u64) -> Value {
        self.outboxes[PARTY]
            .rows
            .retain(|row| ![party, relationship].iter().any(|vo| row.to_string().contains(&id(*vo))));
        let erased = |vo, kind| json!({"vo_id": id(vo), "kind": kind, "change_type": "erase"});
        let versions = [erased(party, "PERSON"), erased(relationship, "PARTY_RELATIONSHIP")];
        self.append(
            PARTY,
            json!({"event": "erase", "ehr_id": null, "vo_id": id(party), "versions": versions}),
        )
    }

    fn admit(
        &self,
        reader: &str,
        headers: &HeaderMap,
        query: &HashMap<String, String>,
    ) -> Result<usize, u16> {
        let given = headers.get("authorization").map(|header| header.to_str().unwrap());
        match query
            .get("domain")
            .map_or(Some(CLINICAL), |word| DOMAINS.iter().position(|domain| domain == word))
        {
            _ if self.authorization.is_some() && given != self.authorization.as_deref() => Err(401),
            _ if reader != "feedweir" => Err(404),
            domain => domain.ok_or(400),
        }
    }

    fn acknowledge(&mut self, domain: usize, last: i64) -> Response {
        let outbox = &mut self.outboxes[domain];
        let tail = outbox.rows.last().and_then(|row| row["seq"].as_i64()).unwrap_or(0).max(outbox.cursor);
        if !(outbox.cursor..=tail).contains(&last) {
            return problem(409);
        }
        outbox.cursor = last;
        StatusCode::NO_CONTENT.into_response()
    }
}

type Shared = Arc<Mutex<Server>>;
type Parameters = Query<HashMap<String, String>>;

fn problem(status: u16) -> Response {
    let body = json!({"type": "about:blank", "status": status, "detail": "the double says no"}).to_string();
    (StatusCode::from_u16(status).unwrap(), [("content-type", "application/problem+json")], body)
        .into_response()
}

async fn misbehave(fault: Fault) -> Response {
    match fault {
        Fault::Status(status, None) => problem(status),
        Fault::Status(status, Some(seconds)) => {
            ([("retry-after", seconds.to_string())], problem(status)).into_response()
        }
        Fault::Body(body) => body.into_response(),
        _ => std::future::pending().await,
    }
}

async fn read(
    State(server): State<Shared>,
    Path(reader): Path<String>,
    Query(query): Parameters,
    headers: HeaderMap,
) -> Response {
    let fault = {
        let server = &mut *server.lock().unwrap();
        let limit = query
            .get("limit")
            .map_or(Some(100), |limit| limit.parse().ok())
            .filter(|limit| (1..=1000).contains(limit));
        let (domain, limit) = match server
            .admit(&reader, &headers, &query)
            .and_then(|domain| Ok((domain, limit.ok_or(400_u16)?)))
        {
            Ok(admitted) => admitted,
            Err(status) => return problem(status),
        };
        server.reads.extend((domain == CLINICAL).then(Instant::now));
        let Some(fault) = server.read_faults.pop_front_if(|_| domain == CLINICAL) else {
            let outbox = &server.outboxes[domain];
            let is_served = |row: &&Value| {
                row["seq"].as_i64() > Some(outbox.cursor)
                    && !row["ehr_id"].as_str().is_some_and(|ehr| server.hidden.contains(ehr))
            };
            let mut events: Vec<Value> = outbox.rows.iter().filter(is_served).take(limit).cloned().collect();
            // The order of the members is nothing to rely on.
            events
                .iter_mut()
                .filter(|_| server.reads.len().is_multiple_of(2))
                .for_each(Value::sort_all_objects);
            return Json(json!({"reader": reader, "events": events})).into_response();
        };
        fault
    };
    misbehave(fault).await
}

async fn ack(
    State(server): State<Shared>,
    Path(reader): Path<String>,
    Query(query): Parameters,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Response {
    let fault = {
        let server = &mut *server.lock().unwrap();
        let last = body["last_seq"].as_i64().filter(|_| body.as_object().unwrap().len() == 1);
        let (domain, last) = match server
            .admit(&reader, &headers, &query)
            .and_then(|domain| Ok((domain, last.ok_or(400_u16)?)))
        {
            Ok(admitted) => admitted,
            Err(status) => return problem(status),
        };
        server.acks.extend((domain == CLINICAL).then_some(last));
        match server.ack_faults.pop_front_if(|_| domain == CLINICAL) {
            None => return server.acknowledge(domain, last),
            Some(Fault::Rival) => {
                server.commit(Some(666), [composition(666)]);
                server.outboxes[domain].cursor = server.outboxes[domain].last_seq;
                return server.acknowledge(domain, last);
            }
            Some(Fault::Restore(outbox)) => {
                server.outboxes[domain] = outbox;
                return server.acknowledge(domain, last);
            }
            Some(Fault::LostReply) => {
                server.acknowledge(domain, last);
                Fault::Hang
            }
            Some(fault) => fault,
        }
    };
    misbehave(fault).await
}

async fn token(State(server): State<Shared>, headers: HeaderMap, form: String) -> Response {
    // The client "weir", with the secret "s:/1".
    if headers["authorization"] != "Basic d2VpcjpzJTNBJTJGMQ=="
        || form != "grant_type=client_credentials&scope=__ferroehr.outbox"
    {
        return problem(401);
    }
    let mut server = server.lock().unwrap();
    server.tokens_given += 1;
    let token = format!("token-{}", server.tokens_given);
    server.authorization = Some(format!("Bearer {token}"));
    Json(json!({"access_token": token, "token_type": "Bearer", "expires_in": server.token_lifetime}))
        .into_response()
}

pub struct Cdr {
    pub url: String,
    server: Shared,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl Cdr {
    pub async fn start() -> Self {
        let (listener, server) =
            (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Shared::default());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let feed = Router::new()
            .route("/admin/outbox/{reader}", get(read))
            .route("/admin/outbox/{reader}/ack", post(ack));
        let app = Router::new()
            .nest("/ferroehr/rest/extensions/v1", feed)
            .route("/token", post(token))
            .with_state(server.clone());
        Self {
            url,
            server,
            _task: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, app).into_future())),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, Server> {
        self.server.lock().unwrap()
    }

    pub async fn wait(&self, what: &str, test: impl Fn(&Server) -> bool) {
        eventually(what, async || test(&self.lock()).then_some(()).ok_or_else(String::new)).await;
    }

    pub async fn drained(&self) {
        let is_drained =
            |outbox: &Outbox| outbox.rows.last().is_none_or(|row| row["seq"].as_i64() <= Some(outbox.cursor));
        self.wait("everything to be acknowledged", |server| server.outboxes.iter().all(is_drained)).await;
    }

    /// A feedweir whose source is this server, with the reader `bridge`. It is not yet running.
    pub async fn site(&self, route: &str) -> Site {
        let mut site = Site::bare(Engine::Sqlite).await;
        site.write("plugins/puppet.wasm", super::PUPPET);
        site.source_type = "ferroehr";
        site.source = format!(
            "url = '{}/ferroehr/rest/extensions/v1/'\nreader = 'feedweir'\npoll_interval = '50ms'",
            self.url
        );
        site.top = "[readers.bridge]\nroute = 'main'\nformat = 'ferroehr'".into();
        site.configure(route);
        site
    }

    pub async fn running(route: &str) -> (Self, Site) {
        let cdr = Self::start().await;
        let mut site = cdr.site(route).await;
        site.start().await;
        (cdr, site)
    }

    /// Waits until all that was committed is routed.
    pub async fn settle(&self, site: &Site) {
        self.drained().await;
        site.wait_for("/routes/main/lag", |lag| lag == 0).await;
    }
}

pub fn reader_path(reader: &str, rest: &str) -> String {
    format!("/extensions/v1/admin/outbox/{reader}{rest}")
}

impl Site {
    pub async fn events(&self, reader: &str, query: &str) -> Vec<Value> {
        let page = self.get(&reader_path(reader, query)).await;
        assert_eq!((page.as_object().unwrap().len(), &page["reader"]), (2, &json!(reader)));
        let events = page["events"].as_array().unwrap().clone();
        assert!(events.is_sorted_by(|a, b| a["seq"].as_i64().unwrap() < b["seq"].as_i64().unwrap()));
        events
    }

    /// The page that FerroBRIDGE's parser would accept.
    pub async fn envelopes(&self, query: &str) -> Vec<Value> {
        let events = self.events("bridge", query).await;
        let is_uuid = |value: &Value| value.as_str().is_some_and(|text| uuid::Uuid::try_parse(text).is_ok());
        for event in &events {
            let versions = event["versions"].as_array().filter(|versions| !versions.is_empty()).unwrap();
            assert!(
                versions
                    .iter()
                    .all(|version| version["kind"].is_string() && version.get("vo_id").is_none_or(is_uuid)),
                "{event}"
            );
            let is_whole = |version: &Value| is_uuid(&version["vo_id"]) && version["sys_version"].is_i64();
            match event.get("event") {
                Some(kind) => assert_eq!(kind, "erase"),
                None => assert!(
                    is_uuid(&event["contribution_id"])
                        && event["committed_at"].is_string()
                        && versions.iter().all(is_whole),
                    "{event}"
                ),
            }
        }
        events
    }

    pub async fn ack(&self, reader: &str, query: &str, last: &Value) -> u16 {
        let request = self
            .admin(Method::POST, &reader_path(reader, &format!("/ack{query}")))
            .json(&json!({"last_seq": last}));
        request.timeout(Duration::from_secs(60)).send().await.unwrap().status().as_u16()
    }
}

/// The number of each envelope's first version.
pub fn firsts(envelopes: &[Value]) -> Vec<u64> {
    let number = |id: &Value| id.as_str().unwrap()[24..].parse().unwrap();
    envelopes
        .iter()
        .map(|envelope| number(envelope["versions"][0].get("vo_id").unwrap_or(&envelope["ehr_id"])))
        .collect()
}
