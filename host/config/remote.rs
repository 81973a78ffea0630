//! Another HTTP server, and how to sign in to it.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::header::{HeaderName, HeaderValue};
use url::Url;

use super::table::Table;
use super::values::{FromToml, Value};
use crate::model::Secret;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Remote {
    pub url: Url,
    pub auth: Option<Auth>,
    /// Sent with every request.
    pub headers: Vec<(HeaderName, Secret)>,
    /// A PEM file of roots to trust in place of the system's.
    pub tls_ca: Option<PathBuf>,
    /// For one request, with its reply.
    pub timeout: Duration,
    pub connect_timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Auth {
    Bearer(Secret),
    /// The header's whole value.
    Cookie(Secret),
    Basic {
        username: String,
        password: Secret,
    },
    /// Client credentials.
    OAuth2 {
        token_endpoint: Url,
        client_id: String,
        client_secret: Secret,
        parameters: Vec<(&'static str, String)>,
    },
}

impl FromToml for Url {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        let url = Self::parse(value.text("a URL")?.trim())
            .map_err(|error| format!("is not a valid URL: {error}"))?;
        if !matches!(url.scheme(), "http" | "https") {
            Err("must start with http:// or https://".into())
        } else if !url.username().is_empty() || url.password().is_some() {
            Err("may hold no user or password: give them in `auth`".into())
        } else {
            Ok(url)
        }
    }
}

impl Remote {
    pub(super) fn read(table: &mut Table<'_>, timeout: Duration) -> Option<Self> {
        let (is_given, mut auth) = (table.has("auth"), table.table("auth"));
        let ways = ["bearer", "basic", "cookie", "oauth2"].into_iter().filter(|way| auth.has(way)).count();
        if is_given && ways != 1 {
            table.refuse::<()>("auth", "must have one of `bearer`, `basic`, `cookie` and `oauth2`");
        }
        let auth = [
            Auth::bearer(&mut auth),
            Auth::basic(&mut auth),
            Auth::cookie(&mut auth),
            Auth::oauth2(&mut auth),
        ]
        .into_iter()
        .flatten()
        .next();
        Some(Self {
            auth,
            headers: read_headers(table.table("headers")),
            tls_ca: table.get("tls_ca"),
            timeout: table.get("timeout").unwrap_or(timeout),
            connect_timeout: table.get("connect_timeout"),
            url: table.need("url")?,
        })
    }
}

fn read_headers(mut table: Table<'_>) -> Vec<(HeaderName, Secret)> {
    const OWN: [&str; 5] = ["content-type", "content-length", "transfer-encoding", "connection", "webhook-"];
    let names = table.keys();
    let read = |key: String| {
        let value = table.get::<Secret>(&key)?;
        match HeaderName::try_from(&key) {
            Err(_) => table.refuse(&key, "is not a header's name"),
            Ok(name) if OWN.iter().any(|own| name.as_str().starts_with(own)) => {
                table.refuse(&key, "is set by feedweir")
            }
            Ok(_) if HeaderValue::try_from(value.expose()).is_err() => {
                table.refuse(&key, "may hold no control characters")
            }
            Ok(name) => Some((name, value)),
        }
    };
    names.into_iter().filter_map(read).collect()
}

impl Auth {
    fn bearer(auth: &mut Table<'_>) -> Option<Self> {
        match auth.get::<String>("bearer")?.trim() {
            token if token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Some(Self::Bearer(Secret::new(token)))
            }
            _ => auth.refuse("bearer", "may hold only ASCII letters, digits and punctuation"),
        }
    }

    fn cookie(auth: &mut Table<'_>) -> Option<Self> {
        match auth.get::<String>("cookie")?.trim() {
            cookie if cookie.contains('=') && HeaderValue::try_from(cookie).is_ok() => {
                Some(Self::Cookie(Secret::new(cookie)))
            }
            _ => auth.refuse("cookie", "must be like \"NAME=VALUE\", with no control characters"),
        }
    }

    fn basic(auth: &mut Table<'_>) -> Option<Self> {
        let mut table = auth.has("basic").then_some(auth.table("basic"))?;
        let (username, password) = table.need("username").zip(table.need("password"))?;
        Some(Self::Basic { username, password })
    }

    fn oauth2(auth: &mut Table<'_>) -> Option<Self> {
        let mut table = auth.has("oauth2").then_some(auth.table("oauth2"))?;
        let parameters = ["scope", "audience", "resource"]
            .into_iter()
            .filter_map(|key| Some((key, table.get(key)?)))
            .collect();
        let (token_endpoint, client_id) = (table.need("token_endpoint"), table.need("client_id"));
        let client_secret = table.need("client_secret")?;
        Some(Self::OAuth2 {
            token_endpoint: token_endpoint?,
            client_id: client_id?,
            client_secret,
            parameters,
        })
    }
}
