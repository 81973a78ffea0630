//! Holds what the sinks for brokers share.

pub(super) mod key;

use anyhow::{Context, anyhow, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use schemars::JsonSchema;
use serde::Deserialize;
use url::{Position, Url};

use super::connector::{Blame, Receipt};
use crate::client::local::crypto;
use crate::config::{FilePath, Node, Period, server_url};
use crate::model::{Message, Secret};
use crate::publishing::Outgoing;

/// AMQP and NATS close the connection over headers that are much larger.
const HEADER_BYTES: usize = 32 * 1024;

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

    /// Puts the deadline on a connection's set-up, and the server's name on its error.
    pub async fn connecting<T>(&self, connect: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let timed_out = |_| Err(anyhow!("it did not answer within {:?}", *self.timeout));
        let result = tokio::time::timeout(*self.timeout, connect).await.unwrap_or_else(timed_out);
        result.with_context(|| format!("cannot use {}", self.url.server))
    }
}

/// Returns the text of `tls_ca`.
pub(super) async fn own_roots(tls_ca: Option<&FilePath>) -> anyhow::Result<Option<String>> {
    let Some(FilePath(path)) = tls_ca else { return Ok(None) };
    tokio::fs::read_to_string(path).await.map(Some).with_context(|| format!("cannot read {}", path.display()))
}

/// Trusts the system's roots, and those of `tls_ca`.
pub(super) async fn tls(tls_ca: Option<&FilePath>) -> anyhow::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    if let Some(pem) = own_roots(tls_ca).await? {
        let (added, _) =
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        ensure!(added > 0, "`tls_ca` holds no certificate");
    }
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let builder =
        ClientConfig::builder_with_provider(crypto().into()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// Gives the items before the first whose message cannot be sent. If there are none, it refuses that one.
pub(super) fn sendable_start<'a>(
    items: &'a [Outgoing],
    receipts: &mut Vec<Receipt>,
    unsendable: impl Fn(&Message) -> Option<String>,
) -> Option<&'a [Outgoing]> {
    let fault = |(place, item): (usize, &Outgoing)| {
        let message = item.made()?;
        let bytes: usize = message.headers.iter().map(|(name, value)| name.len() + value.len() + 8).sum();
        let too_large = || format!("its message's headers have more than {} KiB", HEADER_BYTES / 1024);
        Some((place, (bytes > HEADER_BYTES).then(too_large).or_else(|| unsendable(message))?))
    };
    match items.iter().enumerate().find_map(fault) {
        None => Some(items),
        Some((0, why)) => {
            receipts.push(Blame::unsendable(why));
            None
        }
        Some((place, _)) => Some(&items[..place]),
    }
}
