//! Publishes entries to NATS JetStream.

use anyhow::{Context as _, Result, anyhow};
use async_nats::connection::State;
use async_nats::jetstream::context::{ContextBuilder, PublishAckFuture, PublishError, PublishErrorKind};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{Config, DiscardPolicy};
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{Auth, AuthError, Client, ConnectErrorKind, ConnectOptions};
use async_trait::async_trait;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;
use url::Url;

use super::Sink;
use super::broker::Broker;
use super::broker::key::{self, KeyTemplate};
use super::connector::{BoxedConnection, Receipt, SinkConnection, SinkContext, SinkType};
use crate::config::Validation;
use crate::publishing::{Outgoing, Reader};

/// This stays well below what a server queues for one stream before it starts to drop messages.
const IN_FLIGHT: usize = 2048;

const DEFAULT_SUBJECT: &str = "feedweir.{category}.{action}";

/// This publishes to NATS JetStream, at `nats://` or `tls://`.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Nats {
    #[serde(rename = "*broker")]
    #[schemars(flatten)]
    broker: Broker,
    /// This stream is created if there is none of its name.
    #[serde_inline_default("feedweir".into())]
    stream: String,
    /// Each message's subject is made from this template, which starts with a fixed word.
    #[serde_inline_default(KeyTemplate::parse(DEFAULT_SUBJECT))]
    #[schemars(extend("default" = DEFAULT_SUBJECT))]
    subject: KeyTemplate,
}

impl SinkType for Nats {
    fn validate(&self, sink: &Sink, validation: &mut Validation<'_>) {
        let claim = format!("stream {} {} {}", self.broker.url.server, self.stream, sink.reads.route);
        let other = validation.claim(claim);
        let table = &validation.table;
        self.broker.validate(table, "nats", "tls");
        if !self.stream.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            table.refuse("stream", "may hold only letters, digits, dashes and underscores");
        } else if self.subject.wildcard() == ">" {
            table.refuse("subject", "must start with a fixed word, as in \"feedweir.{category}\"");
        } else if let Some(other) = other {
            let why = "and would drop one sink's messages as repeats of the other's";
            table.refuse("stream", format!("also gets this route from sink \"{other}\", {why}"));
        }
    }

    fn connection<'a>(&'a self, context: SinkContext<'a>, _: &[u8]) -> Result<BoxedConnection<'a>> {
        Ok(Box::new(NatsSink { nats: self, reads: context.reads, open: None }))
    }
}

struct NatsSink<'a> {
    nats: &'a Nats,
    reads: &'a Reader,
    open: Option<OpenStream>,
}

struct OpenStream {
    client: Client,
    context: Context,
    stream: Config,
}

impl NatsSink<'_> {
    async fn open(&self) -> Result<OpenStream> {
        let Nats { broker, stream, subject } = self.nats;
        let url = Url::parse(broker.url.whole.expose())?;
        // The client would reconnect by itself and go on in mid-batch, past the messages that were
        // lost. It has no setting against that, but it cannot without credentials.
        let auth = Mutex::new(Some(credentials(&url)));
        let lost = || AuthError::new("the connection was lost");
        let auth_once = move |_| std::future::ready(auth.lock().take().ok_or_else(lost));
        let mut options = ConnectOptions::with_auth_callback(auth_once).max_reconnects(1);
        options = options.ignore_discovered_servers().name("feedweir").connection_timeout(*broker.timeout);
        if let Some(roots) = &broker.tls_ca {
            options = options.add_root_certificates(roots.to_path_buf());
        }
        let client = options.connect(&broker.url.server).await.map_err(|error| match error.kind() {
            ConnectErrorKind::AuthorizationViolation => anyhow!("the server refuses the credentials"),
            _ => anyhow!("{error}"),
        })?;
        let builder = ContextBuilder::new().timeout(*broker.timeout).max_ack_inflight(2 * IN_FLIGHT);
        let context = builder.build(client.clone());
        let wanted = Config { name: stream.clone(), subjects: vec![subject.wildcard()], ..Config::default() };
        let found = context.get_or_create_stream(wanted).await.map_err(|error| {
            anyhow!("cannot create the stream \"{stream}\" for {}: {error}", subject.wildcard())
        })?;
        Ok(OpenStream { client, context, stream: found.cached_info().config.clone() })
    }
}

#[async_trait]
impl SinkConnection for NatsSink<'_> {
    async fn connect(&mut self) -> Result<()> {
        if !self.open.as_ref().is_some_and(|open| open.client.connection_state() == State::Connected) {
            self.open = Some(self.nats.broker.connecting(self.open()).await?);
        }
        Ok(())
    }

    /// A stream that turns new messages away when it is full could take a later one of a batch
    /// after it has refused an earlier one.
    fn batch_size(&self) -> usize {
        let discards_new = self.open.as_ref().is_some_and(|open| open.stream.discard == DiscardPolicy::New);
        if discards_new { 1 } else { IN_FLIGHT }
    }

    async fn deliver(&mut self, items: &[Outgoing], receipts: &mut Vec<Receipt>) -> Result<()> {
        let OpenStream { context, stream, .. } = self.open.as_ref().context("it is not connected")?;
        let mut sent: Vec<(String, Result<PublishAckFuture, PublishError>)> = Vec::with_capacity(items.len());
        for item in items {
            let subject = key::fill(&self.nats.subject, |name| item.value(name));
            let message = PublishMessage::build().payload(item.encode(self.reads)?.into());
            let message = message.message_id(item.id().to_string()).expected_stream(&stream.name);
            let message = message.header("Content-Type", self.reads.format.media_type());
            let ack = context.send_publish(subject.clone(), message).await;
            let has_failed = ack.is_err();
            sent.push((subject, ack));
            if has_failed {
                break;
            }
        }
        for (subject, ack) in sent {
            let Err(error) = async { ack?.await }.await else {
                receipts.push(Receipt::Delivered);
                continue;
            };
            let server_error =
                std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<jetstream::Error>());
            let why = match (error.kind(), server_error.map(jetstream::Error::error_code)) {
                (PublishErrorKind::MaxPayloadExceeded, _)
                | (_, Some(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM)) => {
                    receipts.push(Receipt::Refused(error.to_string()));
                    continue;
                }
                (PublishErrorKind::StreamNotFound, _) | (_, Some(ErrorCode::STREAM_NOT_MATCH)) => {
                    let known = format!("its subjects are {}", stream.subjects.join(", "));
                    anyhow!("the stream \"{}\" does not take the subject {subject}; {known}", stream.name)
                }
                (PublishErrorKind::BrokenPipe, _) => anyhow!("the connection is closed"),
                (PublishErrorKind::TimedOut, _) => {
                    anyhow!("the server did not confirm within {:?}", *self.nats.broker.timeout)
                }
                _ => anyhow!("{error}"),
            };
            return Err(why.context(format!("cannot publish to {}", self.nats.broker.url.server)));
        }
        Ok(())
    }
}

/// A user with no password is a token, as in NATS's own clients.
fn credentials(url: &Url) -> Auth {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (mut auth, user) = (Auth::new(), Some(decode(url.username())).filter(|user| !user.is_empty()));
    match url.password() {
        Some(password) => (auth.username, auth.password) = (user, Some(decode(password))),
        None => auth.token = user,
    }
    auth
}
