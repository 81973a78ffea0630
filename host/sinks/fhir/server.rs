//! Makes FHIR's REST requests to one server.

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use reqwest::{Method, Response, StatusCode, header};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::FhirServer;
use super::record::Record;
use super::resource::Resource;
use crate::client::session::{Session, TooLarge};
use crate::config::Remote;
use crate::model::limits::PAGE_BYTES;
use crate::model::text::causes;
use crate::sinks::connector::Blame;

const MEDIA: &str = "application/fhir+json";

#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub(super) struct Refused {
    pub why: String,
    pub blame: Blame,
    /// If true, a write that got this answer is known not to have landed.
    pub is_certain: bool,
}

impl Refused {
    pub fn unclear(why: String) -> Self {
        Self { why, blame: Blame::Unclear, is_certain: true }
    }
}

/// A version of a record is `None` where the record does not exist.
type Version<'a> = Option<&'a Resource>;

pub(super) enum Written {
    /// The write has landed. The new version is here if the reply has it.
    Landed(Option<Resource>),
    /// The server answered 412, with this reason. The record may have changed since it was read.
    Stale(String),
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
            StatusCode::NOT_FOUND | StatusCode::GONE => {
                self.confirm_absence(record, response).await.map(|()| None)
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
        let sent = self.session.send(request).await;
        let response =
            sent.map_err(|error| match Blame::of_failure(&error, body.as_ref().map_or(0, Bytes::len)) {
                Some(blame) => Refused { why: causes(&error), blame, is_certain: false }.into(),
                None => error,
            })?;
        match response.status() {
            status if status.is_success() => Ok(Written::Landed(self.resource(record, response).await?)),
            StatusCode::NOT_FOUND | StatusCode::GONE if new.is_none() => {
                self.confirm_absence(record, response).await.map(|()| Written::Landed(None))
            }
            StatusCode::PRECONDITION_FAILED => {
                Ok(Written::Stale(causes(&self.session.refusal(response).await)))
            }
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
            Err(error) if error.is::<TooLarge>() => {
                bail!(Refused { why: error.to_string(), blame: Blame::Item, is_certain: false })
            }
            body => body?,
        };
        let Some(mut resource) = Resource::parse(body, &record.kind, &record.id) else { return Ok(None) };
        resource.version = resource.version.or(tag);
        Ok(Some(resource))
    }

    /// Fails unless it is the FHIR server that says that the record is not there. With a wrong URL, or a
    /// proxy that has lost its way, every record would be passed over as missing.
    async fn confirm_absence(&mut self, record: &Record, response: Response) -> Result<()> {
        let status = response.status();
        let (is_fhir, body) = fhir_reply(response).await;
        // A server that gives no OperationOutcome is believed if it is there, and then says the same again.
        if is_fhir || self.serves_fhir(record).await? && self.get(record, &[]).await?.status() == status {
            return Ok(());
        }
        let why = format!(
            "what answers is no FHIR server, so check `url`: {}",
            self.session.refusal_with(status, &body)
        );
        Err(Refused::unclear(why).into())
    }

    async fn serves_fhir(&mut self, record: &Record) -> Result<bool> {
        let url = record.metadata_url(&self.remote.url);
        let response =
            self.session.send(|client| client.get(url.clone()).header(header::ACCEPT, MEDIA)).await?;
        Ok(response.status() == StatusCode::OK && fhir_reply(response).await.0)
    }

    /// The links say where below `url` the server's FHIR lies, so any answer will do.
    pub async fn try_connection(&mut self) -> Result<String> {
        let (key, mut url) = (self.key, self.remote.url.0.clone());
        url.path_segments_mut().into_iter().for_each(|mut path| _ = path.pop_if_empty().push("metadata"));
        let answer = self.session.try_request(Method::GET, &url).await.with_context(|| format!("`{key}`"))?;
        Ok(format!("at `{key}` {answer} metadata"))
    }

    async fn refusal(&self, response: Response) -> anyhow::Error {
        let status = response.status();
        let error = self.session.refusal(response).await;
        let (blame, is_certain) = match (status.as_u16(), Blame::of_status(status)) {
            // A FHIR server gives these for one type of record too, which it may lack or forbid.
            (403..=405 | 410 | 500 | 501, _) => (Blame::Unclear, false),
            (_, Some(blame)) => (blame, true),
            (_, None) => return error,
        };
        Refused { why: causes(&error), blame, is_certain }.into()
    }
}

/// Says whether a reply comes from a FHIR server, and returns the start of its body.
async fn fhir_reply(response: Response) -> (bool, Vec<u8>) {
    let media = response.headers().get(header::CONTENT_TYPE).and_then(|media| media.to_str().ok());
    let has_fhir_type = media.is_some_and(|media| media.contains("fhir"));
    let body = Session::start_of_body(response).await;
    (has_fhir_type || String::from_utf8_lossy(&body).contains("\"resourceType\""), body)
}
