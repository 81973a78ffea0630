use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Link, Result};

/// An entry, as its route has published it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Published {
    /// The same on every delivery.
    pub id: String,
    /// What sort of resource it names.
    pub kind: String,
    /// What happened to the resource. A tombstone has ERASED.
    pub action: String,
    /// Of the resource.
    pub uuid: String,
    /// Whose data it is.
    pub subject: Option<String>,
    /// When it happened, in RFC 3339.
    pub time: String,
    /// The Atom entry's title.
    pub title: String,
    /// The Atom feed that it is in.
    pub category: String,
    /// Where to fetch the record.
    pub links: Vec<Link>,
    /// Further Atom category terms.
    pub tags: Vec<String>,
    /// The facts that the route exposes.
    pub attributes: Vec<(String, String)>,
    /// What its source or its writer gave as content.
    pub content: Option<String>,
}

impl Published {
    /// An entry for a test.
    pub fn new(kind: &str, action: &str, uuid: &str) -> Self {
        Self { kind: kind.into(), action: action.into(), uuid: uuid.into(), ..Self::default() }
    }

    /// The value of an attribute.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

/// What a server answered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    /// A 2xx, or one that is about the request, such as 404.
    pub status: u16,
    /// Its `Content-Type`.
    pub content_type: Option<String>,
    /// Its bytes, as they came.
    pub body: Vec<u8>,
}

impl Reply {
    /// A reply for a test.
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, content_type: None, body: body.into() }
    }

    /// Reads the body as JSON. It is an error if the status is no 2xx.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        if !(200..300).contains(&self.status) {
            return Err(format!("the server answered {}", self.status).into());
        }
        Ok(serde_json::from_slice(&self.body)?)
    }
}

/// One of a sink's servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server {
    /// The one that `fetch` names.
    Fetch,
    /// The one that a webhook delivers to.
    Destination,
}

type Get = dyn Fn(Server, &str) -> Result<Reply>;

/// Reads from the sink's two servers. feedweir signs in.
pub struct Servers(Box<Get>);

impl Servers {
    /// Servers for a test, which answer as the function does.
    pub fn new(get: impl Fn(Server, &str) -> Result<Reply> + 'static) -> Self {
        Self(Box::new(get))
    }

    /// GETs a path, with any query, below the server's URL. Put each value in with [`crate::encode`].
    /// If the server is down, this never returns: the processor is called again later.
    pub fn get(&self, server: Server, path: &str) -> Result<Reply> {
        self.0(server, path)
    }
}

/// One request to a webhook, one message to a broker, or one line of a file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// It is sent as it is.
    pub body: Vec<u8>,
    /// For a webhook, in place of its `method`.
    pub method: Option<String>,
    /// For a webhook: it goes on from its `url`, and may have a query.
    pub path: Option<String>,
    /// For a broker: Kafka's key, AMQP's routing key or NATS's subject.
    pub key: Option<String>,
    /// For a webhook or a broker. One may be `content-type`.
    pub headers: Vec<(String, String)>,
}

impl Message {
    /// A message with this body, and nothing else.
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..Self::default() }
    }

    /// A message whose body is this value as JSON.
    pub fn json(value: &impl Serialize) -> Result<Self> {
        Ok(Self::new(serde_json::to_vec(value)?))
    }
}
