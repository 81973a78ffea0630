//! Calls the running router's API.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::client::local;
use crate::formats::problem::ProblemBody;
use crate::http::admin::accounting::{Done, FileCommand};
use crate::model::Secret;
use crate::model::status::Status;
use crate::model::text::{causes, printable};
use crate::root_config::admin_access;

const TIMEOUT: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_hours(24);

type Query<'a> = &'a [(&'a str, String)];

/// Makes a query of the parameters that have a value.
pub(super) fn given<const N: usize>(all: [(&str, Option<String>); N]) -> Vec<(&str, String)> {
    all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// No connection could be made.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct NotRunning(String);

pub(super) struct Api {
    client: reqwest::Client,
    url: String,
    /// Each is tried in turn, since some may be tied to other addresses or too new for the router to know.
    tokens: Vec<Secret>,
}

impl Api {
    pub fn new(file: &Path) -> Result<Self> {
        let (server, tokens) = admin_access(file)?;
        let client = local::client(server.tls_cert.as_deref().map(|cert| &**cert), TIMEOUT)?;
        Ok(Self { client, url: server.local_url(*server.listen), tokens })
    }

    pub async fn status(&self) -> Result<Status> {
        self.get("/admin/status").await
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Method::GET, path, &[]).await
    }

    /// A reply with no body is read as `()`.
    pub async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, query: Query<'_>) -> Result<T> {
        self.send(|url| self.client.request(method.clone(), format!("{url}{path}")).query(query)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.send(|url| self.client.post(format!("{url}{path}")).json(body)).await
    }

    /// Asks for something that may take long.
    pub async fn post_and_wait<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(|url| self.client.post(format!("{url}{path}")).timeout(DAY)).await
    }

    /// Warns if the loss of the journal could undo what a command has just decided.
    pub async fn warn_if_unlogged(&self) {
        if let Some(error) = self.status().await.ok().and_then(|status| status.backup?.error) {
            eprintln!(
                "warning: the backup's folder may lack this, and then the loss of the journal would undo it: {}",
                printable(&error)
            );
        }
    }

    /// Has the router audit what a command has done to the files. The deed stands if that fails.
    pub async fn audit(&self, action: FileCommand, target: &str) {
        match self.post::<()>("/admin/audit", &Done { action, target: target.into() }).await {
            Err(error) if !error.is::<NotRunning>() => {
                eprintln!("warning: it is not in the audit: {}", printable(&causes(&error)))
            }
            _ => {}
        }
    }

    /// Returns a reply whose body may go on for long.
    pub async fn stream(&self, path: &str, query: Query<'_>) -> Result<Response> {
        self.accepted(|url| self.client.get(format!("{url}{path}")).query(query).timeout(DAY)).await
    }

    async fn send<T: DeserializeOwned>(&self, request: impl Fn(&str) -> RequestBuilder) -> Result<T> {
        self.read(self.accepted(request).await?).await
    }

    async fn read<T: DeserializeOwned>(&self, response: Response) -> Result<T> {
        let body = response.bytes().await?;
        let body = if body.is_empty() { &b"null"[..] } else { &body };
        serde_json::from_slice(body).with_context(|| format!("what answers at {} is not feedweir", self.url))
    }

    async fn accepted(&self, request: impl Fn(&str) -> RequestBuilder) -> Result<Response> {
        let url = &self.url;
        for token in &self.tokens {
            let response = request(url).bearer_auth(token.expose()).send().await.map_err(|error| {
                let is_refused = error.is_connect();
                let cause = anyhow::Error::from(error).root_cause().to_string();
                let why = format!("cannot reach feedweir at {url}: {cause}. Is `feedweir run` running?");
                if is_refused { NotRunning(why).into() } else { anyhow!(why) }
            })?;
            let status = response.status();
            if status.is_success() {
                return Ok(response);
            }
            let ProblemBody { detail, .. } = self.read(response).await?;
            if status != StatusCode::UNAUTHORIZED {
                return Err(anyhow!(detail));
            }
        }
        Err(anyhow!("the feedweir at {url} does not take this configuration's admin token"))
    }
}
