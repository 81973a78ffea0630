//! Calls the running router's API.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use reqwest::{Method, StatusCode};
use serde_json::Value;

use crate::model::Secret;
use crate::{config, wire};

const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Api {
    client: reqwest::Client,
    url: String,
    /// Some may be tied to other addresses, or too new for the router to know.
    tokens: Vec<Secret>,
}

impl Api {
    pub fn new(file: &Path) -> Result<Self> {
        let (server, tokens) = config::admin_access(file)?;
        let client = wire::client::local(server.tls.as_ref().map(|tls| tls.cert.as_path()), TIMEOUT)?;
        Ok(Self { client, url: server.local_url(server.listen), tokens })
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, &[]).await
    }

    /// Gives null for a reply with no body.
    pub async fn call(&self, method: Method, path: &str, query: &[(&str, String)]) -> Result<Value> {
        self.send(|url| self.client.request(method.clone(), format!("{url}{path}")).query(query)).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.send(|url| self.client.post(format!("{url}{path}")).json(body)).await
    }

    async fn send(&self, request: impl Fn(&str) -> reqwest::RequestBuilder) -> Result<Value> {
        let url = &self.url;
        for token in &self.tokens {
            let response = request(url).bearer_auth(token.expose()).send().await.map_err(|error| {
                let cause = anyhow::Error::from(error).root_cause().to_string();
                anyhow!("cannot reach feedweir at {url}: {cause}. Is `feedweir run` running?")
            })?;
            let status = response.status();
            let body = response.bytes().await?;
            let body = if body.is_empty() { Ok(Value::Null) } else { serde_json::from_slice(&body) };
            let body = body.with_context(|| format!("what answers at {url} is not feedweir"))?;
            if status.is_success() {
                return Ok(body);
            } else if status != StatusCode::UNAUTHORIZED {
                return Err(anyhow!("{}", body["detail"].as_str().unwrap_or(status.as_str())));
            }
        }
        Err(anyhow!("the feedweir at {url} does not take this configuration's admin token"))
    }
}
