//! Publishes entries to NATS JetStream.

mod setup;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use async_nats::Client;
use async_nats::connection::State;
use async_nats::jetstream::context::{
    ContextBuilder, GetStreamErrorKind, PublishAckFuture, PublishError, PublishErrorKind,
};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{Config, DiscardPolicy};
use async_nats::jetstream::{self, Context, ErrorCode};
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;
use uuid::Uuid;

use super::Sink;
use super::broker::key::{self, KeyTemplate};
use super::broker::{Broker, sendable_start};
use super::connector::{Blame, BoxedConnection, Receipt, SinkConnection, SinkContext, SinkType};
use crate::config::{FilePath, Period, Size, Validation};
use crate::model::limits::MIB;
use crate::model::{Message, Secret};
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
    /// This `.creds` file, or this file with an NKey's seed alone, signs in.
    credentials: Option<FilePath>,
    /// This seed of a user's NKey, which starts with `SU`, signs in.
    nkey: Option<Secret>,
    /// A stream that feedweir creates holds this much. While it is full, the sink waits.
    #[serde_inline_default(Size(1024 * MIB))]
    max_bytes: Size,
    /// A stream that feedweir creates keeps each message for this long.
    #[serde_inline_default(Period::seconds(7 * 86_400))]
    max_age: Period,
}

#[async_trait]
impl SinkType for Nats {
    fn validate(&self, sink: &Sink, validation: &mut Validation<'_>) {
        let claim = format!("stream {} {} {}", self.broker.url.server, self.stream, sink.reads.route);
        let other = validation.claim(claim);
        let table = &validation.table;
        self.broker.validate(table, "nats", "tls");
        if self.nkey.is_some() && self.credentials.is_some() {
            table.refuse("nkey", "cannot go with `credentials`");
        } else if self.nkey.as_ref().is_some_and(|seed| setup::key_pair(seed.expose()).is_none()) {
            table.refuse("nkey", "must be the seed of a user's NKey, which starts with SU");
        }
        if !self.stream.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            table.refuse("stream", "may hold only letters, digits, dashes and underscores");
        } else if self.subject.wildcard() == ">" {
            table.refuse("subject", "must start with a fixed word, as in \"feedweir.{category}\"");
        } else if let Some(other) = other {
            let why = "and would drop one sink's messages as repeats of the other's";
            table.refuse("stream", format!("also gets this route from sink \"{other}\", {why}"));
        }
    }

    async fn try_connection(&self) -> Result<String> {
        let look = async {
            let context =
                ContextBuilder::new().timeout(*self.broker.timeout).build(setup::connect(self).await?.0);
            match context.get_stream(&self.stream).await {
                Ok(_) => Ok("it signs in, and the stream exists".into()),
                Err(error) => match error.kind() {
                    GetStreamErrorKind::JetStream(why) if why.error_code() == ErrorCode::STREAM_NOT_FOUND => {
                        Ok("it signs in, and the stream is yet to be created".into())
                    }
                    _ => Err(anyhow!("cannot look at the stream \"{}\": {error}", self.stream)),
                },
            }
        };
        self.broker.connecting(look).await
    }

    fn connection<'a>(&'a self, context: SinkContext<'a>, _: &[u8]) -> Result<BoxedConnection<'a>> {
        Ok(Box::new(NatsSink {
            nats: self,
            reads: context.reads,
            open: None,
            batch_size: 1,
            unconfirmed: IN_FLIGHT,
            renamed: 0,
        }))
    }
}

impl Nats {
    /// A processor's subject stays within the configured one, and its headers cannot steer JetStream.
    fn unsendable(&self, Message { key, headers, media_type, .. }: &Message) -> Option<String> {
        let wildcard = self.subject.wildcard();
        let is_name = |name: &str| {
            name.parse::<reqwest::header::HeaderName>().is_ok_and(|name| !name.as_str().starts_with("nats-"))
        };
        let mut values = headers.iter().map(|(_, value)| value).chain(media_type);
        if key.as_ref().is_some_and(|key| !key::is_plain(key) || !key::matches(&wildcard, key)) {
            Some(format!("its message's key is no subject within {wildcard}"))
        } else if !headers.iter().all(|(name, _)| is_name(name))
            || values.any(|own| own.contains(char::is_control))
        {
            Some("its message has a header that is not valid, or is NATS's own".into())
        } else {
            None
        }
    }
}

struct NatsSink<'a> {
    nats: &'a Nats,
    reads: &'a Reader,
    open: Option<OpenStream>,
    /// The size doubles while chains of messages are stored whole, and falls back to where one broke.
    batch_size: usize,
    /// Up to this many of the next messages may have been sent before, in this run or an earlier one.
    unconfirmed: usize,
    /// This many of the next messages get a new id in place of their own.
    renamed: usize,
}

struct OpenStream {
    client: Client,
    context: Context,
    stream: Config,
    denied: setup::Denied,
}

/// The server's answer to one message means this.
enum Answer {
    Receipt(Receipt),
    /// The message before it is not the stream's last, so it was not stored, and is sent again.
    ChainBroken,
    /// A replicated stream holds on to the id of a message that it did not store, for its whole duplicate window.
    IdIsTaken,
}

impl NatsSink<'_> {
    async fn open(&self) -> Result<OpenStream> {
        let Nats { broker, stream, subject, max_bytes, max_age, .. } = self.nats;
        let (client, denied) = setup::connect(self.nats).await?;
        let builder = ContextBuilder::new().timeout(*broker.timeout).max_ack_inflight(2 * IN_FLIGHT);
        let context = builder.build(client.clone());
        let wanted = Config {
            name: stream.clone(),
            subjects: vec![subject.wildcard()],
            max_bytes: i64::try_from(max_bytes.0)?,
            max_age: max_age.0,
            // Dropping the oldest would lose what a slow consumer has not read.
            discard: DiscardPolicy::New,
            ..Config::default()
        };
        let found = context.get_or_create_stream(wanted).await.map_err(|error| {
            anyhow!("cannot create the stream \"{stream}\" for {}: {error}", subject.wildcard())
        })?;
        Ok(OpenStream { client, context, stream: found.cached_info().config.clone(), denied })
    }

    async fn answer(&self, subject: &str, sent: Result<PublishAckFuture, PublishError>) -> Result<Answer> {
        let OpenStream { stream, denied, .. } = self.open.as_ref().context("it is not connected")?;
        let refused = |blame: Blame, error| Ok(Answer::Receipt(blame.receipt(error)));
        let error = tokio::select! {
            biased;
            answer = async { sent?.await } => match answer {
                Ok(ack) if ack.sequence == 0 => return Ok(Answer::IdIsTaken),
                Ok(_) => return Ok(Answer::Receipt(Receipt::Delivered)),
                Err(error) => error,
            },
            () = denied.subject(subject) => return refused(Blame::Unclear, anyhow!("this user may not publish to {subject}")),
        };
        let cause =
            std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<jetstream::Error>());
        match (error.kind(), cause.map(jetstream::Error::error_code)) {
            (PublishErrorKind::WrongLastMessageId, _) => Ok(Answer::ChainBroken),
            (_, Some(ErrorCode::STREAM_DUPLICATE_MESSAGE_CONFLICT)) => Ok(Answer::IdIsTaken),
            (PublishErrorKind::MaxPayloadExceeded, _)
            | (_, Some(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM)) => {
                refused(Blame::Item, anyhow!("{error}"))
            }
            (PublishErrorKind::StreamNotFound, _) | (_, Some(ErrorCode::STREAM_NOT_MATCH)) => {
                let name = &stream.name;
                ensure!(
                    !stream.subjects.iter().any(|taken| key::matches(taken, subject)),
                    "the stream \"{name}\" does not answer"
                );
                let known = format!("its subjects are {}", stream.subjects.join(", "));
                refused(
                    Blame::Unclear,
                    anyhow!("the stream \"{name}\" does not take the subject {subject}; {known}"),
                )
            }
            (PublishErrorKind::BrokenPipe, _) => bail!("the connection is closed"),
            (PublishErrorKind::TimedOut, _) => {
                bail!("the server did not confirm within {:?}", *self.nats.broker.timeout)
            }
            _ => bail!("{error}"),
        }
    }
}

#[async_trait]
impl SinkConnection for NatsSink<'_> {
    async fn connect(&mut self) -> Result<()> {
        if !self.open.as_ref().is_some_and(|open| open.client.connection_state() == State::Connected) {
            (self.open, self.batch_size) = (Some(self.nats.broker.connecting(self.open()).await?), 1);
        }
        Ok(())
    }

    fn batch_size(&self) -> usize {
        self.batch_size
    }

    /// Each message but the first names the one before it, and is stored only right after that one. So
    /// none can overtake one that is lost, as when the stream's leader changes, or is turned away.
    async fn deliver(&mut self, items: &[Outgoing], receipts: &mut Vec<Receipt>) -> Result<()> {
        let Some(items) = sendable_start(items, receipts, |message| self.nats.unsendable(message)) else {
            return Ok(());
        };
        let OpenStream { context, stream, denied, .. } = self.open.as_ref().context("it is not connected")?;
        denied.forget();
        let (mut sent, mut previous) = (Vec::with_capacity(items.len()), None);
        self.unconfirmed = self.unconfirmed.max(items.len());
        for (index, item) in items.iter().enumerate() {
            let own = item.made().and_then(|message| message.key.clone());
            let subject = own.unwrap_or_else(|| key::fill(&self.nats.subject, |name| item.value(name)));
            let id = if index < self.renamed { Uuid::now_v7() } else { item.message_id() }.to_string();
            let message = PublishMessage::build().payload(item.encode(self.reads)?.into());
            let message = message.message_id(&id).expected_stream(&stream.name);
            let message =
                previous.replace(id).into_iter().fold(message, PublishMessage::expected_last_message_id);
            let message = message.header("Content-Type", item.media_type(self.reads));
            let own = item.made().into_iter().flat_map(|message| &message.headers);
            let message =
                own.fold(message, |message, (name, value)| message.header(name.as_str(), value.as_str()));
            let ack = context.send_publish(subject.clone(), message).await;
            let has_failed = ack.is_err();
            sent.push((subject, ack));
            if has_failed {
                break;
            }
        }
        let server = &self.nats.broker.url.server;
        for (subject, ack) in sent {
            match self.answer(&subject, ack).await.with_context(|| format!("cannot publish to {server}"))? {
                Answer::Receipt(Receipt::Delivered) => receipts.push(Receipt::Delivered),
                Answer::Receipt(refusal) => {
                    receipts.push(refusal);
                    break;
                }
                Answer::ChainBroken => break,
                Answer::IdIsTaken => {
                    // The first try may yet be stored. If those behind it were then dropped as repeats,
                    // the stream would end on an older change.
                    self.renamed = self.unconfirmed;
                    break;
                }
            }
        }
        self.unconfirmed = self.unconfirmed.saturating_sub(receipts.len());
        self.renamed = self.renamed.saturating_sub(receipts.len());
        let is_whole = receipts.len() == self.batch_size;
        if is_whole || receipts.len() < items.len() {
            self.batch_size =
                if is_whole { IN_FLIGHT.min(self.batch_size * 2) } else { receipts.len().max(1) };
        }
        Ok(())
    }
}
