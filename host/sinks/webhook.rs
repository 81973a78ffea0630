//! Sends entries to another server, signed as Standard Webhooks describes.

use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;
use sha2::{Digest, Sha256};
use url::Url;

use super::Sink;
use super::address::below;
use super::connector::{Blame, BoxedConnection, Receipt, SinkConnection, SinkContext, SinkType};
use super::placeholders::{Placeholders, path_of};
use crate::client::session::Session;
use crate::config::{Count, Node, Period, Remote, Validation};
use crate::model::text::brief;
use crate::model::{Confidential, RetryAfter, Secret, Server, State};
use crate::publishing::{Format, Outgoing};

/// The body of a successful reply is read only so that its connection can be used again.
const READ_REPLY_FOR: Duration = Duration::from_millis(250);
const METHODS: [Method; 5] = [Method::POST, Method::PUT, Method::PATCH, Method::DELETE, Method::GET];
/// A processor may set none of the headers that begin so, since they sign in, or say where a request goes and ends.
const RESERVED_HEADERS: [&str; 12] = [
    "authorization",
    "cookie",
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
    "proxy-",
    "forwarded",
    "x-forwarded-",
    "x-original-",
    "webhook-",
];

/// This sends HTTP requests to another server.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Webhook {
    #[serde(rename = "*remote")]
    #[schemars(flatten)]
    remote: Remote,
    /// It is `POST`, `PUT`, `PATCH`, `DELETE` or `GET`.
    #[serde_inline_default("POST".into())]
    method: String,
    /// One request, with its reply, may take this long.
    #[serde_inline_default(Period::seconds(30))]
    timeout: Period,
    /// Each request is signed with this `whsec_…`, or with each of a list during a rotation.
    #[serde(default)]
    secret: SigningKeys,
    /// With it, each body is a list of up to this many entries.
    batch: Option<Count<1000>>,
}

/// Each key is kept in base64.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(with = "String", extend("type" = ["string", "array"], "items" = {"type": "string"}))]
struct SigningKeys(Vec<Secret>);

impl TryFrom<Node> for SigningKeys {
    type Error = String;

    fn try_from(node: Node) -> Result<Self, String> {
        let wrong = "must be whsec_ and then base64, as from `echo whsec_$(openssl rand -base64 32)`";
        let read = |node: Node| {
            let text = node.string()?;
            let text = text.trim().strip_prefix("whsec_").unwrap_or(text.trim()).trim_end_matches('=');
            let key = STANDARD_NO_PAD.decode(text).ok().filter(|key| !key.is_empty());
            Ok(Secret::new(STANDARD.encode(key.ok_or(wrong)?)))
        };
        node.require_items();
        let is_list = node.type_name == "array";
        let nodes = if is_list { node.children().into_values().collect() } else { vec![node] };
        nodes.into_iter().map(read).collect::<Result<_, _>>().map(Self)
    }
}

fn method_named(name: &str) -> Option<Method> {
    METHODS.into_iter().find(|method| method.as_str().eq_ignore_ascii_case(name))
}

#[async_trait]
impl SinkType for Webhook {
    fn validate(&self, sink: &Sink, Validation { table, .. }: &mut Validation<'_>) {
        let Remote { url, headers, .. } = &self.remote;
        self.remote.validate(table);
        if method_named(&self.method).is_none() {
            table.refuse("method", "must be POST, PUT, PATCH, DELETE or GET");
        }
        if url.host_str().is_some_and(|host| host.contains(['{', '}'])) {
            table.refuse("url", "may have placeholders in its path and its query, but not in its host");
        }
        let in_url = (format!("{}?{}", path_of(url), url.query().unwrap_or_default()), table.child("url"));
        let in_headers =
            headers.iter().map(|(name, text)| (text.expose().into(), table.child("headers").child(name)));
        for (text, node) in in_headers.chain([in_url]) {
            sink.warn_of_unknown_names(&text, &node);
            if self.batch.is_some() && sink.has_placeholder(&text) {
                node.warn(
                    "has a placeholder, which stays as it is written, since a `batch` has many entries",
                );
            }
        }
        if sink.processor.is_none()
            && sink.makes_messages()
            && sink.takes_tombstones()
            && sink.has_placeholder(&path_of(url))
        {
            table.child("erasures").warn("sends each tombstone to a record's own URL, where it may replace that record: give tombstones a sink of their own");
        }
        if self.batch.is_some() && sink.makes_messages() {
            table.refuse(
                "batch",
                "is for entries: records, contents and a processor's messages go one by one",
            );
        } else if self.batch.is_some() && sink.concurrency.0 > 1 {
            table.refuse("batch", "cannot go with `concurrency`");
        }
    }

    fn server(&self) -> Option<(&Remote, Duration)> {
        Some((&self.remote, *self.timeout))
    }

    async fn try_connection(&self) -> Result<String> {
        let url = Placeholders::fixed_start(&self.remote.url);
        let answer = Session::new(&self.remote, *self.timeout)?.try_request(Method::HEAD, &url).await?;
        Ok(format!("{answer}; no entry was posted"))
    }

    fn connection<'a>(&'a self, context: SinkContext<'a>, _: &[u8]) -> Result<BoxedConnection<'a>> {
        let max_batch = self.batch.map_or(1, |batch| batch.0);
        Ok(Box::new(WebhookSink {
            webhook: self,
            sink: context.sink,
            session: context.session.context("it has no session")?,
            batch_size: max_batch,
            max_batch,
            has_failed: context.monitor.state() == State::Retrying,
        }))
    }
}

struct WebhookSink<'a> {
    webhook: &'a Webhook,
    sink: &'a Sink,
    session: &'a Session<'a>,
    /// The size is halved while batches are refused, until the entry at fault goes alone.
    batch_size: usize,
    max_batch: usize,
    /// A list that gets a 500 is halved only if the run before this one failed too.
    has_failed: bool,
}

impl WebhookSink<'_> {
    /// Returns the id, the media type and the body of the request that carries `items`.
    fn message<'i>(&self, items: &'i [Outgoing]) -> Result<(String, &'i str, Bytes)> {
        let reads = &self.sink.reads;
        if let (None, [item]) = (self.webhook.batch, items) {
            let body = match item.made() {
                Some(message) => message.body.clone().unwrap_or_default(),
                None => item.encode(reads)?.into(),
            };
            return Ok((item.message_id().to_string(), item.media_type(reads), body));
        }
        // A receiver skips an id that it has seen, so only the very same entries may share one.
        let ids = items.iter().fold(Sha256::new(), |hash, item| hash.chain_update(item.message_id()));
        let bodies = items.iter().map(|item| item.encode(reads)).collect::<Result<Vec<_>>>()?;
        let media = match reads.format {
            Format::CloudEvents => "application/cloudevents-batch+json",
            format => format.media_type(),
        };
        let id = format!("batch_{:.32}", hex::encode(ids.finalize()));
        Ok((id, media, [b"[", &bodies.join(&b',')[..], b"]"].concat().into()))
    }

    /// Returns where and how a request goes that begins with this item. An error says why it cannot.
    fn head(&self, item: &Outgoing, media_type: &str) -> Result<(Method, Url, HeaderMap), String> {
        let (Webhook { remote, batch, method, .. }, made) = (self.webhook, item.made());
        let values = Placeholders { sink: self.sink, item };
        let as_written =
            || remote.headers.iter().map(|(name, text)| (name.clone(), text.expose().into())).collect();
        let (mut url, configured) = match batch {
            Some(_) => (remote.url.0.clone(), as_written()),
            None => (values.url(&remote.url)?, values.headers(&remote.headers)?),
        };
        if let Some(path) = made.and_then(|message| message.path.as_ref()) {
            url =
                below(&url, Server::Destination, path).map_err(|why| format!("its message's path {why}"))?;
        }
        let own = made.map_or(&[][..], |message| &message.headers);
        let is_taken = |name: &str| {
            RESERVED_HEADERS.iter().any(|start| name.to_ascii_lowercase().starts_with(start))
                || configured.iter().any(|(configured, _)| configured.eq_ignore_ascii_case(name))
        };
        if let Some((name, _)) = own.iter().find(|(name, _)| is_taken(name)) {
            return Err(format!(
                "its message has the header {}, which is not a processor's to set",
                brief(name)
            ));
        }
        let mut headers = HeaderMap::new();
        let all = configured.iter().chain(own).map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in all.chain([(CONTENT_TYPE.as_str(), media_type)]) {
            let name =
                HeaderName::try_from(name).map_err(|_| "its message has a header whose name is none")?;
            let value = HeaderValue::from_bytes(value.as_bytes())
                .map_err(|_| format!("its header {name} holds a control character"))?;
            headers.try_append(name, value).map_err(|_| "its message has too many headers")?;
        }
        let method = method_named(made.and_then(|message| message.method.as_ref()).unwrap_or(method));
        Ok((method.ok_or("its message's method is not POST, PUT, PATCH, DELETE or GET")?, url, headers))
    }

    fn signatures(&self, id: &str, time: i64, body: &[u8]) -> Result<String> {
        let mut signatures = Vec::new();
        for secret in &self.webhook.secret.0 {
            let mac = Hmac::<Sha256>::new_from_slice(&STANDARD.decode(secret.expose())?)?;
            let mac = mac.chain_update(format!("{id}.{time}.")).chain_update(body);
            signatures.push(format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes())));
        }
        Ok(signatures.join(" "))
    }
}

#[async_trait]
impl SinkConnection for WebhookSink<'_> {
    fn batch_size(&self) -> usize {
        self.batch_size
    }

    async fn deliver(&mut self, items: &[Outgoing], receipts: &mut Vec<Receipt>) -> Result<()> {
        let (id, media, body) = self.message(items)?;
        let (method, url, headers) = match self.head(&items[0], media) {
            Ok(head) => head,
            Err(why) => {
                receipts.push(Blame::unsendable(why));
                return Ok(());
            }
        };
        let time = jiff::Timestamp::now().as_second();
        let signatures = self.signatures(&id, time, &body)?;
        let request = |client: &reqwest::Client| {
            let request = client.request(method.clone(), url.clone()).headers(headers.clone());
            let request =
                request.header("webhook-id", &id).header("webhook-timestamp", time).body(body.clone());
            if signatures.is_empty() { request } else { request.header("webhook-signature", &signatures) }
        };
        let (blame, mut error) = match self.session.send_without_headers(request).await {
            Ok(response) if response.status().is_success() => {
                receipts.extend(items.iter().map(|_| Receipt::Delivered));
                self.batch_size = self.max_batch.min(self.batch_size + self.batch_size.div_ceil(4));
                let _ = tokio::time::timeout(READ_REPLY_FOR, Session::start_of_body(response)).await;
                return Ok(());
            }
            // Where each entry has a path of its own, these may be about the entry.
            Ok(response)
                if url != *self.webhook.remote.url
                    && matches!(response.status().as_u16(), 403..=405 | 410) =>
            {
                (Some(Blame::Unclear), self.session.refusal(response).await)
            }
            Ok(response) => (Blame::of_status(response.status()), self.session.refusal(response).await),
            Err(error) => (Blame::of_failure(&error, body.len()), error),
        };
        error.downcast_mut::<Confidential>().into_iter().for_each(|reason| reason.cut_at_quote_of(&body));
        match (blame, items.len()) {
            (Some(blame), 1) => receipts.push(blame.receipt(error)),
            (Some(blame), count)
                if blame != Blame::Destination || self.has_failed && !error.is::<RetryAfter>() =>
            {
                self.batch_size = count / 2
            }
            _ => return Err(error),
        }
        Ok(())
    }
}
