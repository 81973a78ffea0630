//! Reads the clients, which say who may ask the HTTP server, and for what.

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::AddressRange;
use super::{Node, Place};
use crate::model::Secret;
use crate::model::text::{brief, did_you_mean};

/// A client says who may ask, and for what.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Client {
    /// It is sent as a Bearer token, as the Basic password or, for Atom only, as the cookie `feedweir_token`.
    pub token: Option<Secret>,
    /// Requests must come from these addresses or ranges. With no token that is enough, for feed scopes only.
    pub allow_from: Option<Vec<AddressRange>>,
    /// Each is `admin` (everything), `metrics`, `feed:ROUTE` or `reader:NAME`.
    pub scopes: Vec<Scope>,
    #[serde(skip)]
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(with = "String")]
pub(crate) enum Scope {
    Admin,
    Metrics,
    Feed(String),
    Reader(String),
}

impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Admin => f.write_str("admin"),
            Self::Metrics => f.write_str("metrics"),
            Self::Feed(route) => write!(f, "feed:{route}"),
            Self::Reader(reader) => write!(f, "reader:{reader}"),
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
            None if word == "metrics" => Ok(Self::Metrics),
            Some(("feed", route)) => Ok(Self::Feed(named("route", route))),
            Some(("reader", reader)) => Ok(Self::Reader(named("reader", reader))),
            _ => {
                let hint = did_you_mean(&word, ["admin", "metrics", "feed:ROUTE", "reader:NAME"]);
                Err(format!("has the unknown scope \"{}\"{hint}", brief(&word)))
            }
        }
    }
}

impl Client {
    pub fn validate(&mut self, table: &Node) {
        self.place = table.child("token").place();
        let beyond_feeds = self.scopes.iter().find(|scope| !matches!(scope, Scope::Feed(_)));
        if self
            .token
            .as_ref()
            .is_some_and(|token| !token.expose().bytes().all(|byte| byte.is_ascii_graphic()))
        {
            table.refuse("token", "may hold only ASCII letters, digits and punctuation");
        } else if !table.has("token") && !table.has("allow_from") {
            table.refuse("token", "is missing: a client needs a token, allow_from or both");
        } else if let Some(scope) = beyond_feeds.filter(|_| !table.has("token")) {
            table
                .refuse("scopes", format!("has \"{scope}\", but a client with no token may only read feeds"));
        }
    }

    pub fn admin_token(&self) -> Option<&Secret> {
        self.token.as_ref().filter(|_| self.scopes.contains(&Scope::Admin))
    }
}
