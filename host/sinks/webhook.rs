//! POSTs to another server, signed by Standard Webhooks.

use std::time::Duration;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use hmac::{Hmac, Mac};
use reqwest::header;
use sha2::{Digest, Sha256};

use super::outlet::{Outlet, Verdict};
use crate::config::{Format, Reader, Webhook};
use crate::journal::Outgoing;
use crate::model::text::causes;
use crate::wire::remote::{SMALL_REPLY, Session, refuses_one_request};

/// A reply that says yes is read only so that its connection can be used again.
const READ_REPLY_FOR: Duration = Duration::from_millis(250);

pub(super) struct WebhookSink<'a> {
    webhook: &'a Webhook,
    reads: &'a Reader,
    session: Session<'a>,
    /// Halved while batches are refused, until the entry at fault goes alone.
    stride: usize,
}

impl<'a> WebhookSink<'a> {
    pub fn new(webhook: &'a Webhook, reads: &'a Reader) -> Result<Self> {
        Ok(Self {
            webhook,
            reads,
            session: Session::new(&webhook.remote)?,
            stride: webhook.batch.unwrap_or(1),
        })
    }

    /// Its id, its media type and its body.
    fn message(&self, items: &[Outgoing]) -> Result<(String, &'static str, Vec<u8>)> {
        let format = self.reads.format;
        if let (None, [item]) = (self.webhook.batch, items) {
            return Ok((item.id().to_string(), format.media_type(), item.encode(self.reads)?));
        }
        // A receiver skips an id that it has seen, so only the very same entries may share one.
        let ids = items.iter().fold(Sha256::new(), |hash, item| hash.chain_update(item.id()));
        let bodies = items.iter().map(|item| item.encode(self.reads)).collect::<Result<Vec<_>>>()?;
        let media = if format == Format::CloudEvents {
            "application/cloudevents-batch+json"
        } else {
            format.media_type()
        };
        Ok((
            format!("batch_{:.32}", hex::encode(ids.finalize())),
            media,
            [b"[", &bodies.join(&b',')[..], b"]"].concat(),
        ))
    }

    fn signatures(&self, id: &str, time: i64, body: &[u8]) -> Result<String> {
        let mut signatures = Vec::new();
        for secret in &self.webhook.secrets {
            let mac = Hmac::<Sha256>::new_from_slice(&STANDARD.decode(secret.expose())?)?;
            let mac = mac.chain_update(format!("{id}.{time}.")).chain_update(body);
            signatures.push(format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes())));
        }
        Ok(signatures.join(" "))
    }
}

impl Outlet for WebhookSink<'_> {
    async fn prepare(&mut self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn stride(&self) -> usize {
        self.stride
    }

    async fn deliver(&mut self, items: &[Outgoing], verdicts: &mut Vec<Verdict>) -> Result<()> {
        let (id, media, body) = self.message(items)?;
        let time = jiff::Timestamp::now().as_second();
        let (signatures, body) = (self.signatures(&id, time, &body)?, Bytes::from(body));
        let post = |client: &reqwest::Client| {
            let post = client.post(self.webhook.remote.url.clone()).header(header::CONTENT_TYPE, media);
            let post = post.header("webhook-id", &id).header("webhook-timestamp", time).body(body.clone());
            if signatures.is_empty() { post } else { post.header("webhook-signature", &signatures) }
        };
        let response = self.session.send(post).await?;
        let status = response.status();
        if status.is_success() {
            verdicts.extend(items.iter().map(|_| Verdict::Delivered));
            self.stride = self.webhook.batch.unwrap_or(1).min(self.stride + self.stride.div_ceil(4));
            let _ = tokio::time::timeout(READ_REPLY_FOR, self.session.body(response, SMALL_REPLY)).await;
            return Ok(());
        }
        let refusal = self.session.refusal(response).await;
        match items.len() {
            _ if !refuses_one_request(status) => return Err(refusal),
            1 => verdicts.push(Verdict::Refused(causes(&refusal))),
            count => self.stride = count / 2,
        }
        Ok(())
    }
}
