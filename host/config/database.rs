//! Reads the URLs of databases and brokers.

use std::path::PathBuf;

use url::Url;

use super::{Document, Node};
use crate::model::Secret;
use crate::model::text::{brief, did_you_mean};

/// These parameters name a file, in each spelling that the drivers take.
const FILE_PARAMETERS: &[&str] =
    &["sslrootcert", "ssl-root-cert", "ssl-ca", "sslca", "sslcert", "ssl-cert", "sslkey", "ssl-key"];
const POSTGRES_PARAMETERS: &str = "sslmode sslrootcert sslcert sslkey ssl-mode ssl-root-cert ssl-ca ssl-cert \
    ssl-key host hostaddr port dbname user password application_name options statement-cache-capacity";
const MYSQL_PARAMETERS: &str = "ssl-mode ssl-ca ssl-cert ssl-key sslmode sslca sslcert sslkey \
    tls-sni-servername socket statement-cache-capacity";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Engine {
    Postgres,
    MySql,
    Sqlite,
}

#[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(with = "String")]
pub(crate) enum Database {
    Postgres(Secret),
    MySql(Secret),
    Sqlite(PathBuf),
}

/// A database is shown without its user, password and parameters.
impl std::fmt::Display for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Sqlite(file) => file.display().fmt(f),
            Self::Postgres(url) | Self::MySql(url) => {
                let url = Url::parse(url.expose()).map_err(|_| std::fmt::Error)?;
                write!(f, "{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath])
            }
        }
    }
}

impl Database {
    /// Reads a URL from the command line, where a path is relative to the current folder.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = toml::de::DeValue::String(text.into());
        Node::new(&Document::new("".as_ref(), None), String::new(), 0, &text).try_into()
    }

    pub fn file(&self) -> Option<&PathBuf> {
        if let Self::Sqlite(file) = self { Some(file) } else { None }
    }

    pub fn engine(&self) -> Engine {
        match self {
            Self::Postgres(_) => Engine::Postgres,
            Self::MySql(_) => Engine::MySql,
            Self::Sqlite(_) => Engine::Sqlite,
        }
    }
}

impl TryFrom<Node> for Database {
    type Error = String;

    fn try_from(value: Node) -> Result<Self, String> {
        let text = value.text("a URL")?;
        match text.trim().split_once(':') {
            Some(("postgres" | "postgresql", _)) => {
                server_url(&value, POSTGRES_PARAMETERS).map(Self::Postgres)
            }
            Some(("mysql" | "mariadb", _)) => server_url(&value, MYSQL_PARAMETERS).map(Self::MySql),
            Some(("sqlite", rest)) => {
                let path = rest.strip_prefix("//").unwrap_or(rest);
                // feedweir decides for itself when a file is created.
                let path = path.strip_suffix("?mode=rwc").or(path.strip_suffix("?mode=rw")).unwrap_or(path);
                if path.is_empty() || path == ":memory:" || path.contains('?') {
                    return Err("must name a file and nothing more, such as sqlite://clinic.db".into());
                }
                let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
                Ok(Self::Sqlite(value.document.resolve(&*path)))
            }
            _ => Err("must start with postgres://, mysql:// or sqlite://".into()),
        }
    }
}

/// Checks a server's URL, and makes the paths in it absolute. `known` lists the parameters that its
/// driver knows, with spaces between them.
pub(crate) fn server_url(value: &Node, known: &str) -> Result<Secret, String> {
    const ENCODE: &str = "percent-encode any of / ? # @ in the password";
    let mut url = Url::parse(value.text("a URL")?.trim())
        .map_err(|error| format!("is not a valid URL: {error}; {ENCODE}"))?;
    // What looks like a database or a parameter would then be a part of the password.
    if url.fragment().is_some() || url[url::Position::BeforePath..].contains('@') {
        return Err(format!("is not a valid URL: {ENCODE}"));
    }
    let mut parameters = Vec::new();
    for (name, setting) in url.query_pairs() {
        // The drivers ignore a parameter that they do not know, and it may be the one meant to ask for TLS.
        if !known.split_whitespace().any(|known| known == name) {
            let hint = did_you_mean(&name, known.split_whitespace());
            return Err(format!("has the unknown parameter \"{}\"{hint}", brief(&name)));
        }
        if matches!(&*name, "sslmode" | "ssl-mode")
            && ["verify-ca", "verify_ca"].contains(&&*setting.to_lowercase())
        {
            let better = if url.scheme().starts_with("postgres") { "verify-full" } else { "verify_identity" };
            value.warn(format!("has {name}={setting}, which takes any host's certificate from any of the system's roots: use {better}"));
        }
        let is_file = FILE_PARAMETERS.contains(&&*name);
        let setting =
            if is_file { value.document.resolve(&*setting).display().to_string() } else { setting.into() };
        parameters.push((name.into_owned(), setting));
    }
    if !parameters.is_empty() {
        url.query_pairs_mut().clear().extend_pairs(parameters);
    }
    Ok(Secret::new(url))
}
