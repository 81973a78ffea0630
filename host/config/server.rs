use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use ipnet::IpNet;
use url::Url;

use super::table::Table;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Server {
    pub listen: SocketAddr,
    /// Its name in a cluster.
    pub node: String,
    /// What links start with, with no slash at its end.
    pub public_url: Option<String>,
    pub tls: Option<Tls>,
    pub trusted_proxies: Vec<IpNet>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tls {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Server {
    pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8470);

    pub(super) fn read(mut table: Table<'_>) -> Self {
        let has_tls = table.has("tls_cert") || table.has("tls_key");
        let mut file = |key| if has_tls { table.need(key) } else { table.get(key) };
        let tls = file("tls_cert").zip(file("tls_key")).map(|(cert, key)| Tls { cert, key });
        let public_url = table.get::<String>("public_url").and_then(|text| {
            base_url(&text).or_else(|| {
                table.refuse(
                    "public_url",
                    "must be like \"https://emr.example\", with no user, query or fragment",
                )
            })
        });
        Self {
            node: table.get("node").or_else(|| whoami::hostname().ok()).unwrap_or_else(|| "localhost".into()),
            listen: table.get("listen").unwrap_or(Self::DEFAULT_LISTEN),
            public_url,
            tls,
            trusted_proxies: table.get("trusted_proxies").unwrap_or_default(),
        }
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// How a program on the same machine reaches a server that listens at `address`.
    pub fn local_url(&self, mut address: SocketAddr) -> String {
        if address.ip().is_unspecified() {
            let v6 = std::net::Ipv6Addr::LOCALHOST;
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { v6.into() });
        }
        format!("{}://{address}", self.scheme())
    }
}

fn base_url(text: &str) -> Option<String> {
    let url = Url::parse(text).ok()?;
    let plain =
        url.username().is_empty() && url.password().is_none() && url.query().or(url.fragment()).is_none();
    (plain && matches!(url.scheme(), "http" | "https")).then(|| url.as_str().trim_end_matches('/').to_owned())
}
