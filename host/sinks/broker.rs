//! Holds the settings that the AMQP and NATS sinks share.

pub(super) mod key;

use anyhow::{Context, anyhow};
use schemars::JsonSchema;
use serde::Deserialize;
use url::{Position, Url};

use crate::config::{FilePath, Node, Period, server_url};
use crate::model::Secret;

#[serde_inline_default::serde_inline_default]
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(super) struct Broker {
    /// The broker is at this URL, which also holds the credentials.
    pub url: BrokerUrl,
    /// This PEM file has roots to trust for TLS, besides the system's.
    pub tls_ca: Option<FilePath>,
    /// Connecting, and each confirmation, may take this long.
    #[serde_inline_default(Period::seconds(30))]
    pub timeout: Period,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(with = "String")]
pub(super) struct BrokerUrl {
    pub whole: Secret,
    /// This is the scheme, the host and the port alone, which a message may show.
    pub server: String,
}

impl TryFrom<Node> for BrokerUrl {
    type Error = String;

    fn try_from(node: Node) -> Result<Self, String> {
        let is_amqp = node.text("a URL")?.trim().starts_with("amqp");
        let whole = server_url(&node, if is_amqp { "heartbeat frame_max" } else { "" })?;
        let server =
            |url: Url| format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort]);
        Ok(Self { server: Url::parse(whole.expose()).map(server).unwrap_or_default(), whole })
    }
}

impl Broker {
    /// The URL must have one of two schemes: the `plain` one, or the `secure` one.
    pub fn validate(&self, table: &Node, plain: &str, secure: &str) {
        let (scheme, host) = self.url.server.split_once("://").unwrap_or_default();
        if ![plain, secure].contains(&scheme) || host.is_empty() {
            table.refuse("url", format!("must start with {plain}://HOST or {secure}://HOST"));
        } else if self.tls_ca.is_some() && scheme == plain {
            table.refuse("tls_ca", format!("has no effect unless `url` starts with {secure}://"));
        }
    }

    /// Returns the text of `tls_ca`.
    pub async fn own_roots(&self) -> anyhow::Result<Option<String>> {
        let Some(path) = self.tls_ca.as_deref() else { return Ok(None) };
        tokio::fs::read_to_string(path)
            .await
            .map(Some)
            .with_context(|| format!("cannot read {}", path.display()))
    }

    /// Puts the deadline on a connection's set-up, and the server's name on its error.
    pub async fn connecting<T>(&self, connect: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let timed_out = |_| Err(anyhow!("it did not answer within {:?}", *self.timeout));
        let result = tokio::time::timeout(*self.timeout, connect).await.unwrap_or_else(timed_out);
        result.with_context(|| format!("cannot use {}", self.url.server))
    }
}
