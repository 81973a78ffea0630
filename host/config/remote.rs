//! Reads the keys that lead to another HTTP server, and sign in to it.

use indexmap::IndexMap;
use reqwest::header::{HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::values::HttpUrl;
use super::{FilePath, Node, Period};
use crate::model::Secret;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Remote {
    /// It starts with `http://` or `https://`, and holds no user or password.
    pub url: HttpUrl,
    #[serde(default)]
    pub auth: Auth,
    /// These further headers go with every request. Their values are kept out of the log.
    #[serde(default)]
    pub headers: IndexMap<String, Secret>,
    /// This PEM file has the roots to trust in place of the system's.
    pub tls_ca: Option<FilePath>,
    /// Connecting alone may take this long, if that should be less than `timeout`.
    pub connect_timeout: Option<Period>,
}

/// It holds exactly one way to sign in.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub(crate) struct Auth {
    /// This token is sent as a Bearer token.
    pub bearer: Option<Secret>,
    pub basic: Option<Basic>,
    /// It is sent as the `Cookie` header, and is like `"NAME=VALUE"`.
    pub cookie: Option<Secret>,
    pub oauth2: Option<OAuth2>,
}

/// They are sent by HTTP Basic.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Basic {
    pub username: String,
    pub password: Secret,
}

/// These client credentials get a token, which is renewed before it ends, and after a 401.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct OAuth2 {
    pub token_endpoint: HttpUrl,
    pub client_id: String,
    pub client_secret: Secret,
    pub scope: Option<String>,
    pub audience: Option<String>,
    pub resource: Option<String>,
}

pub(super) fn http_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).map_err(|error| format!("is not a valid URL: {error}"))?;
    if !matches!(url.scheme(), "http" | "https") {
        Err("must start with http:// or https://".into())
    } else if !url.username().is_empty() || url.password().is_some() {
        Err("may hold no user or password: give them in `auth`".into())
    } else {
        Ok(url)
    }
}

impl Remote {
    pub fn validate(&self, table: &Node) {
        const OWN: [&str; 5] =
            ["content-type", "content-length", "transfer-encoding", "connection", "webhook-"];
        let (auth, headers) = (table.child("auth"), table.child("headers"));
        let ways = ["bearer", "basic", "cookie", "oauth2"].into_iter().filter(|way| auth.has(way));
        if table.has("auth") && ways.count() != 1 {
            auth.note("must have one of `bearer`, `basic`, `cookie` and `oauth2`");
        }
        let [bearer, cookie] =
            [&self.auth.bearer, &self.auth.cookie].map(|way| Some(way.as_ref()?.expose().trim()));
        if bearer.is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            auth.refuse("bearer", "may hold only ASCII letters, digits and punctuation");
        } else if cookie.is_some_and(|cookie| !cookie.contains('=') || HeaderValue::try_from(cookie).is_err())
        {
            auth.refuse("cookie", "must be like \"NAME=VALUE\", with no control characters");
        }
        for (key, value) in &self.headers {
            match HeaderName::try_from(key) {
                Err(_) => headers.refuse(key, "is not a header's name"),
                Ok(name) if OWN.iter().any(|own| name.as_str().starts_with(own)) => {
                    headers.refuse(key, "is set by feedweir")
                }
                Ok(_) if HeaderValue::try_from(value.expose()).is_err() => {
                    headers.refuse(key, "may hold no control characters")
                }
                Ok(_) => {}
            }
        }
    }
}
