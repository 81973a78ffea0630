//! The sinks that deliver to a broker.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use url::Url;

use super::Format;
use super::database::server_url;
use super::table::Table;
use super::values::{FromToml, Value};
use crate::model::{Secret, template};

/// AMQP's limit for a key or a name. NATS recommends the same for a subject.
pub(crate) const KEY_BYTES: usize = 255;
/// What each value keeps of a key that has to be shortened.
const LEAST_VALUE_BYTES: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Broker {
    pub url: Secret,
    /// The URL's scheme, host and port.
    pub server: String,
    pub tls_ca: Option<PathBuf>,
    /// For connecting, and for each confirmation.
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Amqp {
    pub broker: Broker,
    pub exchange: String,
    /// Each with its binding.
    pub queues: Vec<(String, String)>,
    pub routing_key: KeyTemplate,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Nats {
    pub broker: Broker,
    pub stream: String,
    pub subject: KeyTemplate,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct KeyTemplate(pub Vec<KeyPart>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum KeyPart {
    Text(String),
    Value(String),
}

struct BrokerUrl(Secret);

impl FromToml for BrokerUrl {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        let text = value.text("a URL")?;
        let known: &[&str] = if text.trim().starts_with("amqp") { &["heartbeat", "frame_max"] } else { &[] };
        server_url(value, &text, known).map(Self)
    }
}

impl Broker {
    fn read(table: &mut Table<'_>, plain: &str, secure: &str) -> Option<Self> {
        let (tls_ca, timeout) =
            (table.get("tls_ca"), table.get("timeout").unwrap_or(Duration::from_secs(30)));
        let BrokerUrl(url) = table.need("url")?;
        let parsed = Url::parse(url.expose())
            .ok()
            .filter(|url| [plain, secure].contains(&url.scheme()) && url.has_host());
        let parsed = parsed
            .or_else(|| table.refuse("url", format!("must start with {plain}://HOST or {secure}://HOST")))?;
        if tls_ca.is_some() && parsed.scheme() == plain {
            return table.refuse("tls_ca", format!("has no effect unless `url` starts with {secure}://"));
        }
        let server =
            format!("{}://{}", parsed.scheme(), &parsed[url::Position::BeforeHost..url::Position::AfterPort]);
        Some(Self { url, server, tls_ca, timeout })
    }

    /// Puts the deadline on a connection's set-up, and the server's name on its error.
    pub async fn connecting<T>(&self, connect: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let late = |_| Err(anyhow!("it did not answer within {:?}", self.timeout));
        let result = tokio::time::timeout(self.timeout, connect).await.unwrap_or_else(late);
        result.with_context(|| format!("cannot use {}", self.server))
    }
}

impl Amqp {
    pub(super) fn read(table: &mut Table<'_>, format: Option<Format>) -> Option<Self> {
        let name = |table: &mut Table<'_>, key: &str| match table.need::<String>(key)? {
            name if name.len() > KEY_BYTES => table.refuse(key, format!("may have {KEY_BYTES} bytes")),
            name => Some(name),
        };
        let (broker, exchange) = (Broker::read(table, "amqp", "amqps"), name(table, "exchange"));
        let queue = |mut queue: Table<'_>| name(&mut queue, "name").zip(name(&mut queue, "binding"));
        let queues = table.tables("queues").into_iter().filter_map(queue).collect();
        let routing_key = match (table.get("routing_key"), format == Some(Format::FerroEhr)) {
            (Some(template), _) => template,
            (None, true) => KeyTemplate::parse("{kind}.{change_type}.{template_id}"),
            (None, false) => KeyTemplate::parse("{category}.{action}"),
        };
        Some(Self { broker: broker?, exchange: exchange?, queues, routing_key })
    }
}

impl Nats {
    pub(super) fn read(table: &mut Table<'_>) -> Option<Self> {
        let broker = Broker::read(table, "nats", "tls");
        let subject =
            table.get("subject").unwrap_or_else(|| KeyTemplate::parse("feedweir.{category}.{action}"));
        let stream = table.get("stream").unwrap_or_else(|| "feedweir".to_owned());
        if !stream.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return table.refuse("stream", "may hold only letters, digits, dashes and underscores");
        } else if subject.wildcard() == ">" {
            return table.refuse("subject", "must start with a fixed word, as in \"feedweir.{category}\"");
        }
        Some(Self { broker: broker?, stream, subject })
    }
}

impl KeyTemplate {
    fn parse(mut text: &str) -> Self {
        let mut parts = Vec::new();
        while let Some((place, name)) = template::placeholder(text) {
            parts.extend([KeyPart::Text(text[..place.start].into()), KeyPart::Value(name.into())]);
            text = &text[place.end..];
        }
        parts.push(KeyPart::Text(text.into()));
        Self(parts)
    }

    /// The NATS subject that covers every key of this template.
    pub fn wildcard(&self) -> String {
        match self.0.as_slice() {
            [KeyPart::Text(fixed)] => fixed.clone(),
            [KeyPart::Text(start), ..] => format!("{}>", &start[..start.rfind('.').map_or(0, |dot| dot + 1)]),
            _ => ">".into(),
        }
    }
}

impl FromToml for KeyTemplate {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        let template = Self::parse(&String::from_toml(value)?);
        let shortest = |part: &KeyPart| match part {
            KeyPart::Text(text) => text.clone(),
            KeyPart::Value(_) => "x".repeat(LEAST_VALUE_BYTES),
        };
        let sample: String = template.0.iter().map(shortest).collect();
        let is_word =
            |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_:/".contains(c));
        if sample.len() > KEY_BYTES {
            Err(format!("is too long: a key may have {KEY_BYTES} bytes"))
        } else if sample.split('.').all(is_word) {
            Ok(template)
        } else {
            Err("must be words and {placeholders} between dots, with no spaces or wildcards".into())
        }
    }
}
