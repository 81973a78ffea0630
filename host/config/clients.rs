//! Reads the clients, which say who may ask the HTTP server, and for what.

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::AddressRange;
use super::{Node, Place};
use crate::model::text::{brief, did_you_mean};
use crate::model::{Secret, TokenHash};

/// A client says who may ask, and for what.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Client {
    /// It is sent as a Bearer token, as the Basic password or, for Atom only, as the cookie `feedweir_token`.
    pub token: Option<Secret>,
    /// A token with any of these SHA-256 hashes, in hex, works as `token` does.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    token_sha256: Vec<TokenHash>,
    /// Each of these hashes' tokens works until a later one, or one of the two keys above, is first used.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    replaced_token_sha256: Vec<TokenHash>,
    /// Requests must come from these addresses or ranges. With no token that is enough, for feed scopes only.
    pub allow_from: Option<Vec<AddressRange>>,
    /// Each is `admin` (everything but sync and `configure`), `configure` (with `admin`, changes in the console), `metrics`, `feed:ROUTE`, `reader:NAME` or `sync:ROUTE`.
    pub scopes: Vec<Scope>,
    #[serde(skip)]
    pub place: Place,
    /// All of the client's tokens are here, the replaced ones first.
    #[serde(skip)]
    pub tokens: Vec<TokenHash>,
}

impl<'de> Deserialize<'de> for TokenHash {
    fn deserialize<D: serde::Deserializer<'de>>(text: D) -> Result<Self, D::Error> {
        let why = "must be a token's SHA-256, which has 64 hex digits, and not the token itself";
        Self::from_hex(String::deserialize(text)?.trim()).ok_or_else(|| serde::de::Error::custom(why))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(with = "String")]
pub(crate) enum Scope {
    Admin,
    Configure,
    Metrics,
    Feed(String),
    Reader(String),
    Sync(String),
}

impl Scope {
    pub fn feed(&self) -> Option<&String> {
        if let Self::Feed(route) = self { Some(route) } else { None }
    }

    pub fn sync(&self) -> Option<&String> {
        if let Self::Sync(route) = self { Some(route) } else { None }
    }

    pub fn reader(&self) -> Option<&String> {
        if let Self::Reader(reader) = self { Some(reader) } else { None }
    }
}

impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Admin => f.write_str("admin"),
            Self::Configure => f.write_str("configure"),
            Self::Metrics => f.write_str("metrics"),
            Self::Feed(route) => write!(f, "feed:{route}"),
            Self::Reader(reader) => write!(f, "reader:{reader}"),
            Self::Sync(route) => write!(f, "sync:{route}"),
        }
    }
}

impl TryFrom<Node> for Scope {
    type Error = String;

    fn try_from(node: Node) -> Result<Self, String> {
        let word = node.string()?;
        // It is no error, or deleting a route would leave it served. A hint could name another clinic's route.
        let named = |what: &str, name: &str| {
            if !node.is_defined(what, name) {
                node.warn(format!(
                    "names the {what} \"{}\", which is not defined, and so gives no access",
                    brief(name)
                ));
            }
            name.to_owned()
        };
        match word.split_once(':') {
            None if word == "admin" => Ok(Self::Admin),
            None if word == "configure" => Ok(Self::Configure),
            None if word == "metrics" => Ok(Self::Metrics),
            Some(("feed", route)) => Ok(Self::Feed(named("route", route))),
            Some(("reader", reader)) => Ok(Self::Reader(named("reader", reader))),
            Some(("sync", route)) => Ok(Self::Sync(named("route", route))),
            _ => {
                let hint = did_you_mean(
                    &word,
                    ["admin", "configure", "metrics", "feed:ROUTE", "reader:NAME", "sync:ROUTE"],
                );
                Err(format!("has the unknown scope \"{}\"{hint}", brief(&word)))
            }
        }
    }
}

impl Client {
    pub fn validate(&mut self, table: &Node) {
        self.place = table.child("token").place();
        let hashed = self.replaced_token_sha256.iter().chain(&self.token_sha256).copied();
        self.tokens = hashed.chain(self.token.iter().map(|token| TokenHash::of(token.expose()))).collect();
        table.child("token_sha256").require_items();
        if self.scopes.contains(&Scope::Configure) && !self.scopes.contains(&Scope::Admin) {
            table.child("scopes").warn("has \"configure\" without \"admin\", which the console needs too");
        }
        let has_token = table.has("token") || table.has("token_sha256");
        let beyond_feeds = self.scopes.iter().find(|scope| !matches!(scope, Scope::Feed(_)));
        if self
            .token
            .as_ref()
            .is_some_and(|token| !token.expose().bytes().all(|byte| byte.is_ascii_graphic()))
        {
            table.refuse("token", "may hold only ASCII letters, digits and punctuation");
        } else if !has_token && table.has("replaced_token_sha256") {
            table.refuse("token_sha256", "is missing: it has the token that replaces the others");
        } else if !has_token && !table.has("allow_from") {
            table.refuse("token", "is missing: a client needs a token, allow_from or both");
        } else if let Some(scope) = beyond_feeds.filter(|_| !has_token) {
            table
                .refuse("scopes", format!("has \"{scope}\", but a client with no token may only read feeds"));
        }
    }

    /// Gives the tokens that stop working once this one is used.
    pub fn replaced_by(&self, token: TokenHash) -> &[TokenHash] {
        let replaced = &self.replaced_token_sha256;
        &replaced[..replaced.iter().position(|own| *own == token).unwrap_or(replaced.len())]
    }

    pub fn admin_token(&self) -> Option<&Secret> {
        self.token.as_ref().filter(|_| self.scopes.contains(&Scope::Admin))
    }
}
