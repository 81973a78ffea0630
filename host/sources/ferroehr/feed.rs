//! Makes the two requests of FerroEHR's change feed: read a page, and acknowledge it.

use anyhow::{Context, Result, ensure};
use reqwest::{Response, StatusCode, header};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use url::Url;

use super::FerroEhrSource;
use super::envelope::RawEnvelope;
use crate::client::session::{Session, TooLarge};
use crate::formats::ferroehr::Domain;
use crate::model::limits::{MIB, PAGE_BYTES, PAGE_DEPTH};
use crate::model::text::brief;
use crate::model::{Monitor, Seq};

/// The server allows no more events on a page.
const FULL_PAGE: usize = 1000;

pub(super) struct Feed<'a> {
    pub source: &'a FerroEhrSource,
    session: Session<'a>,
    limit: usize,
}

pub(super) struct ChangePage {
    pub events: Vec<RawEnvelope>,
    pub is_full: bool,
}

impl<'a> Feed<'a> {
    pub fn new(source: &'a FerroEhrSource) -> Result<Self> {
        Ok(Self { source, session: Session::new(&source.remote, *source.timeout)?, limit: FULL_PAGE })
    }

    pub async fn read(&mut self, domain: Domain, monitor: &Monitor) -> Result<ChangePage> {
        #[derive(Deserialize)]
        struct Reply<'a> {
            reader: String,
            #[serde(borrow)]
            events: Vec<&'a RawValue>,
        }
        let body = loop {
            let (url, limit) = (self.url(&[], domain), self.limit);
            let request = |client: &reqwest::Client| {
                client.get(url.clone()).query(&[("limit", limit)]).header(header::ACCEPT, "application/json")
            };
            let response = self.session.send(request).await?;
            if response.status() != StatusCode::OK {
                return Err(self.refusal(response).await);
            }
            match self.session.body(response, PAGE_BYTES).await {
                Err(error) if error.is::<TooLarge>() => {
                    let problem = format!("a page is larger than the limit of {} MiB", PAGE_BYTES / MIB);
                    ensure!(limit > 1, "{problem}, even with one event on it");
                    let domain = domain.as_str();
                    monitor.warn(&format!("{problem}, so the {domain} feed is asked for fewer events"));
                    self.limit = limit.div_ceil(10);
                }
                body => break body?,
            }
        };
        let depth = depth(&body);
        ensure!(depth <= PAGE_DEPTH, "its page is nested deeper than the limit of {PAGE_DEPTH} levels");
        // The parser's own message could quote what is on the page.
        let reply = serde_json::from_slice::<Reply<'_>>(&body).ok();
        let Reply { reader, events } =
            reply.context("its reply is not a page of a change feed: check `url`")?;
        ensure!(reader == self.source.reader, "its page is for the reader \"{}\"", brief(&reader));
        // Another feedweir ends a page early if its events are large.
        let is_full = events.len() >= self.limit || body.len() >= MIB;
        self.limit = FULL_PAGE.min(self.limit * 2);
        let events = events.into_iter().map(|raw| RawEnvelope::new(raw.get(), domain)).collect();
        Ok(ChangePage { events, is_full })
    }

    /// Returns false if the server says that `last` is out of range.
    pub async fn acknowledge(&mut self, domain: Domain, last: Seq) -> Result<bool> {
        let (url, body) = (self.url(&["ack"], domain), json!({"last_seq": last}));
        let response = self.session.send(|client| client.post(url.clone()).json(&body)).await?;
        match response.status() {
            StatusCode::CONFLICT => Ok(false),
            status if status.is_success() => Ok(true),
            _ => Err(self.refusal(response).await.context("cannot acknowledge")),
        }
    }

    fn url(&self, more: &[&str], domain: Domain) -> Url {
        let mut url = self.source.remote.url.0.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(["admin", "outbox", &self.source.reader]).extend(more);
        }
        url.query_pairs_mut().append_pair("domain", domain.as_str());
        url
    }

    async fn refusal(&self, response: Response) -> anyhow::Error {
        let reader = &self.source.reader;
        let advice = match response.status() {
            StatusCode::UNAUTHORIZED => "the credentials in `auth` are refused".into(),
            StatusCode::FORBIDDEN => {
                "the client lacks the scope __ferroehr.outbox, its role or its grant".into()
            }
            StatusCode::NOT_FOUND => {
                format!("the server names no reader \"{reader}\", or `url` is not its extensions root")
            }
            _ => return self.session.refusal(response).await,
        };
        self.session.refusal(response).await.context::<String>(advice)
    }
}

fn depth(json: &[u8]) -> usize {
    let (mut bytes, mut in_string, mut level, mut deepest) = (json.iter(), false, 0_usize, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => (level, deepest) = (level + 1, deepest.max(level + 1)),
            b']' | b'}' if !in_string => level = level.saturating_sub(1),
            _ => {}
        }
    }
    deepest
}
