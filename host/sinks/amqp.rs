//! Publishes entries to RabbitMQ, or to any other broker of AMQP 0-9-1 with publisher confirms.

mod setup;

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::protocol::AMQPErrorKind;
use lapin::types::AMQPValue;
use lapin::{BasicProperties, Channel, Confirmation, Connection, ErrorKind};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Sink;
use super::broker::key::{self, KEY_BYTES, KeyTemplate};
use super::broker::{Broker, sendable_start};
use super::connector::{Blame, BoxedConnection, Receipt, SinkConnection, SinkContext, SinkType};
use crate::config::Validation;
use crate::formats::ferroehr;
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::{self, Monitor, State};
use crate::publishing::{Format, Outgoing, Reader};

const PERSISTENT: u8 = 2;

/// This publishes to RabbitMQ, at `amqp://` or `amqps://`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Amqp {
    #[serde(rename = "*broker")]
    #[schemars(flatten)]
    broker: Broker,
    /// It is declared as a durable topic exchange, unless it exists.
    exchange: String,
    /// Each of these is declared as a durable queue unless it exists, and is bound to the exchange.
    #[serde(default)]
    queues: Vec<Queue>,
    /// It is by default `{category}.{action}`, and in format `ferroehr` `{kind}.{change_type}.{template_id}`.
    routing_key: Option<KeyTemplate>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
struct Queue {
    name: String,
    binding: String,
}

#[async_trait]
impl SinkType for Amqp {
    fn validate(&self, _: &Sink, Validation { table, .. }: &mut Validation<'_>) {
        self.broker.validate(table, "amqp", "amqps");
        let check_length = |key: &str, name: &str| {
            if name.len() > KEY_BYTES {
                table.refuse(key, format!("may have {KEY_BYTES} bytes"));
            }
        };
        for Queue { name, binding } in &self.queues {
            check_length("queues.name", name);
            check_length("queues.binding", binding);
        }
        check_length("exchange", &self.exchange);
    }

    async fn try_connection(&self) -> Result<String> {
        let look = async {
            let connection = setup::connect(&self.broker, "check").await?;
            let exists = setup::has_exchange(&connection, &self.exchange).await?;
            connection.close(200, "checked".into()).await.map_err(explain)?;
            Ok(format!(
                "it signs in, and the exchange {}",
                if exists { "exists" } else { "is yet to be declared" }
            ))
        };
        self.broker.connecting(look).await
    }

    fn connection<'a>(&'a self, context: SinkContext<'a>, _: &[u8]) -> Result<BoxedConnection<'a>> {
        let SinkContext { reads, monitor, .. } = context;
        let usual = match reads.format {
            Format::FerroEhr => "{kind}.{change_type}.{template_id}",
            _ => "{category}.{action}",
        };
        let routing_key = self.routing_key.clone().unwrap_or_else(|| KeyTemplate::parse(usual));
        Ok(Box::new(AmqpSink { amqp: self, routing_key, reads, monitor, open: None, batch_size: 1 }))
    }
}

struct AmqpSink<'a> {
    routing_key: KeyTemplate,
    amqp: &'a Amqp,
    reads: &'a Reader,
    monitor: &'a Monitor,
    open: Option<(Connection, Channel)>,
    /// The size starts at one and doubles. So a full queue is not flooded with repeats, and a message
    /// over which the broker closes the channel is soon sent alone.
    batch_size: usize,
}

struct Message {
    key: String,
    body: Vec<u8>,
    properties: BasicProperties,
    ends_item: bool,
}

impl AmqpSink<'_> {
    async fn open(&self) -> Result<(Connection, Channel)> {
        let connection = setup::connect(&self.amqp.broker, &self.monitor.stage.to_string()).await?;
        setup::declare(&connection, self.amqp, self.monitor).await?;
        let channel = connection.create_channel().await.map_err(explain)?;
        channel.confirm_select(ConfirmSelectOptions::default()).await.map_err(explain)?;
        Ok((connection, channel))
    }

    /// Makes the messages one at a time, since each of a FerroEHR commit's n messages holds all n versions.
    fn messages<'i>(&'i self, item: &'i Outgoing) -> Result<Box<dyn Iterator<Item = Message> + Send + 'i>> {
        let (template, id, body) = (&self.routing_key, item.message_id(), item.encode(self.reads)?);
        let properties = BasicProperties::default()
            .with_content_type(item.media_type(self.reads).into())
            .with_delivery_mode(PERSISTENT);
        let Outgoing::Group(commit) = item else {
            let own = item.made().and_then(|message| message.key.clone());
            let key = own.unwrap_or_else(|| key::fill(template, |name| item.value(name)));
            let mut properties = properties.with_message_id(id.to_string().into());
            if let Some(message) = item.made().filter(|message| !message.headers.is_empty()) {
                let field = |(name, value): &(String, String)| {
                    (name.as_str().into(), AMQPValue::LongString(value.as_str().into()))
                };
                properties =
                    properties.with_headers(BTreeMap::from_iter(message.headers.iter().map(field)).into());
            }
            return Ok(Box::new(std::iter::once(Message { key, body, properties, ends_item: true })));
        };
        let versions = ferroehr::versions(&commit.envelope)?;
        let count = versions.len();
        Ok(Box::new(versions.into_iter().enumerate().map(move |(index, version)| Message {
            key: key::fill(template, |name| version.get(name).map(String::as_str)),
            properties: properties.clone().with_message_id(format!("{id}.{index}").into()),
            body: ferroehr::with_version_index(&body, index),
            ends_item: index + 1 == count,
        })))
    }

    async fn publish_all(&self, items: &[Outgoing], receipts: &mut Vec<Receipt>) -> Result<()> {
        let (connection, channel) = self.open.as_ref().context("it is not connected")?;
        let (mut unconfirmed, mut bytes) = (FuturesOrdered::new(), 0);
        for item in items {
            for message in self.messages(item)? {
                bytes += message.body.len();
                unconfirmed.push_back(self.publish(channel, message));
                while bytes > BATCH_BYTES
                    && let Some(confirmed) = self.with_deadline(connection, unconfirmed.next()).await?
                {
                    bytes -= self.settle(confirmed?, receipts)?;
                }
            }
        }
        while let Some(confirmed) = self.with_deadline(connection, unconfirmed.next()).await? {
            self.settle(confirmed?, receipts)?;
        }
        Ok(())
    }

    async fn publish(&self, channel: &Channel, message: Message) -> Result<(Message, Confirmation)> {
        // Without this flag the broker would not say that no queue took the message.
        let mandatory = BasicPublishOptions { mandatory: true, ..Default::default() };
        let (exchange, key) = (self.amqp.exchange.as_str().into(), message.key.as_str().into());
        let sent =
            channel.basic_publish(exchange, key, mandatory, &message.body, message.properties.clone()).await;
        let confirmation = sent.map_err(explain)?.await.map_err(explain)?;
        Ok((message, confirmation))
    }

    /// Takes the broker's answer to one message, and returns the bytes that are no longer in flight.
    fn settle(&self, answered: (Message, Confirmation), receipts: &mut Vec<Receipt>) -> Result<usize> {
        let (message, confirmation) = answered;
        let Confirmation::Ack(returned) = confirmation else {
            bail!("the broker rejected a message: a queue for the key \"{}\" may be full", message.key);
        };
        self.monitor.add(|activity| &mut activity.unroutable, returned.iter().count());
        receipts.extend(message.ends_item.then_some(Receipt::Delivered));
        Ok(message.body.len())
    }

    /// The deadline does not run while the broker says that it blocks publishers: a new connection
    /// would be blocked too, and the old one could not even be closed.
    async fn with_deadline<T>(&self, connection: &Connection, call: impl Future<Output = T>) -> Result<T> {
        let (mut call, mut since, timeout) = (pin!(call), Instant::now(), *self.amqp.broker.timeout);
        loop {
            if let Ok(result) = tokio::time::timeout(Duration::from_millis(250), &mut call).await {
                return Ok(result);
            } else if connection.status().blocked() {
                let why = "the broker blocks publishers: it is short of memory or disk space";
                self.monitor.set(State::Retrying, Some(why.into()));
                since = Instant::now();
            }
            ensure!(since.elapsed() < timeout, "the broker did not confirm within {timeout:?}");
        }
    }
}

#[async_trait]
impl SinkConnection for AmqpSink<'_> {
    async fn connect(&mut self) -> Result<()> {
        if !self.open.as_ref().is_some_and(|(_, channel)| channel.status().connected()) {
            (self.open, self.batch_size) = (Some(self.amqp.broker.connecting(self.open()).await?), 1);
        }
        Ok(())
    }

    fn batch_size(&self) -> usize {
        self.batch_size
    }

    async fn deliver(&mut self, items: &[Outgoing], receipts: &mut Vec<Receipt>) -> Result<()> {
        let Some(items) = sendable_start(items, receipts, unsendable) else { return Ok(()) };
        let server = &self.amqp.broker.url.server;
        match self.publish_all(items, receipts).await {
            Ok(()) => self.batch_size = BATCH_ITEMS.min(self.batch_size * 2),
            // The broker closes the channel over such a message. On the next one, messages go alone at first.
            Err(error) if error.is::<ChannelClosed>() => {
                self.open = None;
                let blame =
                    if error.to_string().contains("message size") { Blame::Item } else { Blame::Unclear };
                receipts.extend((items.len() == 1).then(|| blame.receipt(error)));
            }
            Err(error) => return Err(error.context(format!("cannot publish to {server}"))),
        }
        Ok(())
    }
}

/// AMQP has room for no longer names.
fn unsendable(message: &model::Message) -> Option<String> {
    let names = message.headers.iter().map(|(name, _)| name).chain(&message.key).chain(&message.media_type);
    let is_long = names.into_iter().any(|name| name.len() > KEY_BYTES);
    is_long
        .then(|| format!("its message's key, media type or a header's name has more than {KEY_BYTES} bytes"))
}

/// The broker has refused something, and the connection is still good.
#[derive(Debug, thiserror::Error)]
#[error("the broker says: {0}")]
struct ChannelClosed(String);

fn explain(error: lapin::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::ProtocolError(refusal) => match refusal.get_message().as_str() {
            text if text.contains("Login was refused") => {
                anyhow!("the broker refuses the user name or the password")
            }
            text if matches!(refusal.kind(), AMQPErrorKind::Soft(_)) => ChannelClosed(text.to_owned()).into(),
            text => anyhow!("the broker says: {text}"),
        },
        ErrorKind::IOError(cause) => anyhow!("{cause}"),
        ErrorKind::InvalidChannelState(..) | ErrorKind::InvalidConnectionState(_) => {
            anyhow!("the connection is closed")
        }
        _ => anyhow!("{error}"),
    }
}
