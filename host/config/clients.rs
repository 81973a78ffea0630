use ipnet::IpNet;

use super::Names;
use super::table::Table;
use crate::model::Secret;
use crate::model::text::{brief, did_you_mean};

/// With both a token and addresses, a request needs both.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Client {
    pub token: Option<Secret>,
    pub allow_from: Option<Vec<IpNet>>,
    pub scopes: Vec<Scope>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Scope {
    /// Everything.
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

impl Client {
    pub(super) fn read(mut table: Table<'_>, names: &Names) -> Option<Self> {
        let words: Vec<String> = table.need("scopes").unwrap_or_default();
        let scopes: Vec<Scope> = words.iter().filter_map(|word| read_scope(&table, word, names)).collect();
        let allow_from = table.get("allow_from");
        let token = table.get::<Secret>("token");
        if token.as_ref().is_some_and(|token| !token.expose().bytes().all(|byte| byte.is_ascii_graphic())) {
            return table.refuse("token", "may hold only ASCII letters, digits and punctuation");
        }
        if !table.has("token") {
            if !table.has("allow_from") {
                return table.refuse("token", "is missing: a client needs a token, allow_from or both");
            }
            if let Some(scope) = scopes.iter().find(|scope| !matches!(scope, Scope::Feed(_))) {
                return table.refuse(
                    "scopes",
                    format!("has \"{scope}\", but a client with no token may only read feeds"),
                );
            }
        }
        Some(Self { token, allow_from, scopes })
    }
}

fn read_scope(table: &Table<'_>, word: &str, names: &Names) -> Option<Scope> {
    match word.split_once(':') {
        None if word == "admin" => Some(Scope::Admin),
        None if word == "metrics" => Some(Scope::Metrics),
        Some(("feed", route)) => {
            table.check_name("scopes", route, "route", &names.routes).then(|| Scope::Feed(route.into()))
        }
        Some(("reader", reader)) => {
            table.check_name("scopes", reader, "reader", &names.readers).then(|| Scope::Reader(reader.into()))
        }
        _ => {
            let hint = did_you_mean(word, ["admin", "metrics", "feed:ROUTE", "reader:NAME"]);
            table.refuse("scopes", format!("has the unknown scope \"{}\"{hint}", brief(word)))
        }
    }
}
