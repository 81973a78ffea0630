//! Reads the table `[server]`.

use std::net::{Ipv4Addr, SocketAddr};

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{AddressRange, ListenAddress};
use super::{FilePath, Node};

/// This is feedweir's HTTP server. A change takes a restart.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Server {
    /// The server listens at this IP address and port.
    pub listen: ListenAddress,
    /// The links in a feed start with this. By default it is taken from the request.
    pub public_url: Option<String>,
    /// This PEM file has the certificate chain. With it, only HTTPS is served.
    pub tls_cert: Option<FilePath>,
    /// This PEM file has the certificate's key.
    pub tls_key: Option<FilePath>,
    /// A cluster knows this node by this name, which by default is the host's.
    pub node: String,
    /// The `X-Forwarded-For` and `X-Forwarded-Host` of these addresses or ranges are believed.
    pub trusted_proxies: Vec<AddressRange>,
}

impl Default for Server {
    fn default() -> Self {
        let (listen, node) = (ListenAddress((Ipv4Addr::LOCALHOST, 8470).into()), String::new());
        Self { listen, public_url: None, tls_cert: None, tls_key: None, node, trusted_proxies: Vec::new() }
    }
}

impl Server {
    /// Also takes the slash off the end of `public_url`, and names the node.
    pub fn validate(&mut self, table: &Node) {
        if table.has("tls_cert") != table.has("tls_key") {
            table.refuse(if table.has("tls_key") { "tls_cert" } else { "tls_key" }, "is missing");
        }
        if let Some(text) = &mut self.public_url {
            match super::remote::http_url(text).ok().filter(|url| url.query().or(url.fragment()).is_none()) {
                Some(url) => *text = url.as_str().trim_end_matches('/').into(),
                None => table.refuse(
                    "public_url",
                    "must be like \"https://emr.example\", with no user, query or fragment",
                ),
            }
        }
        if self.node.is_empty() {
            self.node = whoami::hostname().unwrap_or_else(|_| "localhost".into());
        }
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls_cert.is_some() { "https" } else { "http" }
    }

    /// Returns the URL at which a program on the same machine reaches a server at `address`.
    pub fn local_url(&self, mut address: SocketAddr) -> String {
        if address.ip().is_unspecified() {
            let v6 = std::net::Ipv6Addr::LOCALHOST;
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { v6.into() });
        }
        format!("{}://{address}", self.scheme())
    }
}
