//! Defines what a sink reads from another server, and what it sends in place of an entry.

use bytes::Bytes;

/// A processor may read from these two servers of its sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Server {
    Fetch,
    Destination,
}

/// A server has answered a GET with this. It is never journalled, parked or logged.
#[derive(Clone)]
pub(crate) struct Reply {
    pub status: u16,
    pub media_type: Option<String>,
    pub body: Bytes,
}

/// A processor has made this, or it holds an entry's record or content. Each type of sink uses the parts that it can.
#[derive(Default)]
pub(crate) struct Message {
    /// An entry with no content has none, which Kafka tells from an empty one.
    pub body: Option<Bytes>,
    pub media_type: Option<String>,
    pub method: Option<String>,
    pub path: Option<String>,
    pub key: Option<String>,
    pub headers: Vec<(String, String)>,
}

impl Message {
    /// Makes a processor's message, whose media type is one of its headers.
    pub fn new(
        body: Bytes,
        [method, path, key]: [Option<String>; 3],
        mut headers: Vec<(String, String)>,
    ) -> Self {
        let media_type = headers.extract_if(.., |(name, _)| name.eq_ignore_ascii_case("content-type")).last();
        Self { body: Some(body), media_type: media_type.map(|(_, value)| value), method, path, key, headers }
    }

    pub fn bytes(&self) -> &[u8] {
        self.body.as_deref().unwrap_or_default()
    }

    pub fn is_json(&self) -> bool {
        serde_json::from_slice::<serde::de::IgnoredAny>(self.bytes()).is_ok()
    }
}
