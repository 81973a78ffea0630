//! POSTs entries to another server, signed as Standard Webhooks describes.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Method, header};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;
use sha2::{Digest, Sha256};

use super::Sink;
use super::connector::{Blame, BoxedConnection, Receipt, SinkConnection, SinkContext, SinkType};
use crate::client::session::Session;
use crate::config::{Count, Node, Period, Remote, Validation};
use crate::model::{RetryAfter, Secret, State};
use crate::publishing::{Format, Outgoing, Reader};

/// The body of a successful reply is read only so that its connection can be used again.
const READ_REPLY_FOR: Duration = Duration::from_millis(250);

/// This POSTs to another server.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Webhook {
    #[serde(rename = "*remote")]
    #[schemars(flatten)]
    remote: Remote,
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

#[async_trait]
impl SinkType for Webhook {
    fn validate(&self, _: &Sink, validation: &mut Validation<'_>) {
        self.remote.validate(&validation.table);
    }

    async fn try_connection(&self) -> Result<String> {
        let answer =
            Session::new(&self.remote, *self.timeout)?.try_request(Method::HEAD, &self.remote.url).await?;
        Ok(format!("{answer}; no entry was posted"))
    }

    fn connection<'a>(&'a self, context: SinkContext<'a>, _: &[u8]) -> Result<BoxedConnection<'a>> {
        let session = Session::new(&self.remote, *self.timeout)?;
        let (reads, max_batch) = (context.reads, self.batch.map_or(1, |batch| batch.0));
        let has_failed = context.monitor.activity().state == State::Retrying;
        Ok(Box::new(WebhookSink {
            webhook: self,
            reads,
            session,
            batch_size: max_batch,
            max_batch,
            has_failed,
        }))
    }
}

struct WebhookSink<'a> {
    webhook: &'a Webhook,
    reads: &'a Reader,
    session: Session<'a>,
    /// The size is halved while batches are refused, until the entry at fault goes alone.
    batch_size: usize,
    max_batch: usize,
    /// A list that gets a 500 is halved only if the run before this one failed too.
    has_failed: bool,
}

impl WebhookSink<'_> {
    /// Returns the id, the media type and the body of the request that carries `items`.
    fn message(&self, items: &[Outgoing]) -> Result<(String, &'static str, Vec<u8>)> {
        let format = self.reads.format;
        if let (None, [item]) = (self.webhook.batch, items) {
            return Ok((item.message_id().to_string(), format.media_type(), item.encode(self.reads)?));
        }
        // A receiver skips an id that it has seen, so only the very same entries may share one.
        let ids = items.iter().fold(Sha256::new(), |hash, item| hash.chain_update(item.message_id()));
        let bodies = items.iter().map(|item| item.encode(self.reads)).collect::<Result<Vec<_>>>()?;
        let media = match format {
            Format::CloudEvents => "application/cloudevents-batch+json",
            _ => format.media_type(),
        };
        let id = format!("batch_{:.32}", hex::encode(ids.finalize()));
        Ok((id, media, [b"[", &bodies.join(&b',')[..], b"]"].concat()))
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
        let time = jiff::Timestamp::now().as_second();
        let (signatures, body) = (self.signatures(&id, time, &body)?, Bytes::from(body));
        let post = |client: &reqwest::Client| {
            let post = client.post(self.webhook.remote.url.0.clone()).header(header::CONTENT_TYPE, media);
            let post = post.header("webhook-id", &id).header("webhook-timestamp", time).body(body.clone());
            if signatures.is_empty() { post } else { post.header("webhook-signature", &signatures) }
        };
        let (blame, error) = match self.session.send(post).await {
            Ok(response) if response.status().is_success() => {
                receipts.extend(items.iter().map(|_| Receipt::Delivered));
                self.batch_size = self.max_batch.min(self.batch_size + self.batch_size.div_ceil(4));
                let _ = tokio::time::timeout(READ_REPLY_FOR, Session::start_of_body(response)).await;
                return Ok(());
            }
            Ok(response) => (Blame::of_status(response.status()), self.session.refusal(response).await),
            Err(error) => (Blame::of_failure(&error, body.len()), error),
        };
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
