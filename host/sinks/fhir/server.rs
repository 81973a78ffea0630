//! Makes FHIR's REST requests to one server.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use reqwest::{Response, StatusCode, header};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::FhirServer;
use super::record::Record;
use super::resource::Resource;
use crate::client::session::{Session, TooLarge, refuses_one_request};
use crate::config::Remote;
use crate::model::limits::PAGE_BYTES;
use crate::model::text::causes;

const MEDIA: &str = "application/fhir+json";

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("{0}")]
    OfRecord(String),
    /// The status may be about one record, such as one of a type that the server lacks, or about all.
    #[error("{0}")]
    Unclear(String),
}

/// A version of a record is `None` where the record does not exist.
type Version<'a> = Option<&'a Resource>;

pub(super) enum Written {
    /// The write has landed. The new version is here if the reply has it.
    Landed(Option<Resource>),
    /// The record is not what it was when it was read.
    Stale,
}

pub(super) struct Server<'a> {
    remote: &'a Remote,
    session: Session<'a>,
    /// Messages name the server by its key in the configuration, `from` or `to`.
    key: &'static str,
}

/// The copier needs this much of a FHIR server.
pub(super) trait RecordStore {
    /// Gives none if the server does not have the record.
    async fn read(&mut self, record: &Record) -> Result<Option<Resource>>;
    /// Gives the record's latest versions, oldest first, or none if the server keeps none.
    async fn history(&mut self, record: &Record) -> Result<Vec<Resource>>;
    /// Puts `new` in the place of `old`. With no `new` it deletes.
    async fn write(&mut self, record: &Record, old: Version<'_>, new: Version<'_>) -> Result<Written>;
}

impl RecordStore for Server<'_> {
    async fn read(&mut self, record: &Record) -> Result<Option<Resource>> {
        let key = self.key;
        self.try_read(record).await.with_context(|| format!("cannot read {record} at `{key}`"))
    }

    async fn history(&mut self, record: &Record) -> Result<Vec<Resource>> {
        #[derive(Default, Deserialize)]
        struct Bundle {
            entry: Vec<Item>,
        }
        #[derive(Deserialize)]
        struct Item {
            resource: Option<Box<RawValue>>,
        }
        let response = self.get(record, &["_history"]).await?;
        if matches!(response.status().as_u16(), 401 | 408 | 429 | 502..=504) {
            let refusal = self.session.refusal(response).await;
            return Err(refusal.context(format!("cannot read the history of {record}")));
        }
        let body = match self.session.body(response, PAGE_BYTES).await {
            Err(error) if error.is::<TooLarge>() => Vec::new(),
            body => body?,
        };
        let Bundle { entry } = serde_json::from_slice(&body).unwrap_or_default();
        let resource = |item: Item| Resource::parse(item.resource?.get().into(), &record.kind, &record.id);
        let mut versions: Vec<Resource> = entry.into_iter().rev().filter_map(resource).collect();
        // Newest first is the rule, and not every server keeps it.
        versions.sort_by_key(|version| version.updated);
        Ok(versions)
    }

    async fn write(&mut self, record: &Record, old: Version<'_>, new: Version<'_>) -> Result<Written> {
        let (key, verb) = (self.key, if new.is_some() { "write" } else { "delete" });
        self.try_write(record, old, new).await.with_context(|| format!("cannot {verb} {record} at `{key}`"))
    }
}

impl<'a> Server<'a> {
    pub fn new(FhirServer { remote, timeout }: &'a FhirServer, key: &'static str) -> Result<Self> {
        Ok(Self { remote, session: Session::new(remote, **timeout)?, key })
    }

    async fn try_read(&mut self, record: &Record) -> Result<Option<Resource>> {
        let response = self.get(record, &[]).await?;
        match response.status() {
            StatusCode::OK => {
                let resource = self.resource(record, response).await?;
                resource.context("the reply is not that resource in JSON").map(Some)
            }
            status @ (StatusCode::NOT_FOUND | StatusCode::GONE) => {
                // With a wrong URL, every record would be passed over as missing.
                let media = response.headers().get(header::CONTENT_TYPE);
                let is_page = media.is_some_and(|media| media.as_bytes().starts_with(b"text/html"));
                let wrong_url = || format!("it answered {status} with a web page: check `url`");
                ensure!(!is_page, Refusal::Unclear(wrong_url()));
                Ok(None)
            }
            _ => Err(self.refusal(response).await),
        }
    }

    async fn try_write(&mut self, record: &Record, old: Version<'_>, new: Version<'_>) -> Result<Written> {
        let url = record.url(&self.remote.url, &[]);
        let body = new.map(Resource::body).transpose()?.map(Bytes::from);
        let request = |client: &reqwest::Client| {
            let request = match &body {
                Some(body) => {
                    let put = client.put(url.clone()).header(header::CONTENT_TYPE, MEDIA);
                    put.header("prefer", "return=representation").body(body.clone())
                }
                None => client.delete(url.clone()),
            };
            let request = request.header(header::ACCEPT, MEDIA);
            match old.map(|old| &old.version) {
                Some(Some(version)) => request.header(header::IF_MATCH, format!("W/\"{version}\"")),
                Some(None) => request,
                None => request.header(header::IF_NONE_MATCH, "*"),
            }
        };
        let response = self.session.send(request).await?;
        match response.status() {
            status if status.is_success() => Ok(Written::Landed(self.resource(record, response).await?)),
            StatusCode::NOT_FOUND | StatusCode::GONE if new.is_none() => Ok(Written::Landed(None)),
            StatusCode::PRECONDITION_FAILED => Ok(Written::Stale),
            _ => Err(self.refusal(response).await),
        }
    }

    async fn get(&mut self, record: &Record, more: &[&str]) -> Result<Response> {
        let url = record.url(&self.remote.url, more);
        // Some servers answer from a cache unless they are told not to.
        let get = |client: &reqwest::Client| {
            client.get(url.clone()).header(header::ACCEPT, MEDIA).header(header::CACHE_CONTROL, "no-cache")
        };
        self.session.send(get).await
    }

    async fn resource(&self, record: &Record, response: Response) -> Result<Option<Resource>> {
        let tag = response.headers().get(header::ETAG).and_then(|tag| tag.to_str().ok());
        let tag = tag.map(|tag| tag.trim_start_matches("W/").trim_matches('"').to_owned());
        let body = match self.session.body(response, PAGE_BYTES).await {
            Err(error) if error.is::<TooLarge>() => return Err(Refusal::OfRecord(error.to_string()).into()),
            body => body?,
        };
        let Some(mut resource) = Resource::parse(body, &record.kind, &record.id) else { return Ok(None) };
        resource.version = resource.version.or(tag);
        Ok(Some(resource))
    }

    async fn refusal(&self, response: Response) -> anyhow::Error {
        let status = response.status();
        let error = self.session.refusal(response).await;
        match status.as_u16() {
            _ if refuses_one_request(status) => Refusal::OfRecord(causes(&error)).into(),
            403..=405 | 410 | 500 | 501 => Refusal::Unclear(causes(&error)).into(),
            _ => error,
        }
    }
}
