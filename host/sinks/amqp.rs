//! RabbitMQ, or any other broker of AMQP 0-9-1 with publisher confirms.

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use lapin::options::{
    BasicPublishOptions, ConfirmSelectOptions, ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions,
};
use lapin::tcp::OwnedTLSConfig;
use lapin::types::FieldTable;
use lapin::uri::AMQPUri;
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, DefaultConnectionBuilder,
    ErrorKind, ExchangeKind,
};

use super::key;
use super::outlet::{Outlet, Verdict};
use crate::config::{Amqp, Reader};
use crate::journal::Outgoing;
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::{Monitor, State};
use crate::wire::ferroehr;

/// In seconds. It is what ends a connection that the broker had blocked before it vanished.
const HEARTBEAT: u16 = 30;
const PERSISTENT: u8 = 2;

pub(super) struct AmqpSink<'a> {
    amqp: &'a Amqp,
    reads: &'a Reader,
    monitor: &'a Monitor,
    open: Option<(Connection, Channel)>,
    /// It starts at one and doubles. So a full queue is not flooded with repeats, and a message
    /// over which the broker closes the channel is soon sent alone.
    stride: usize,
}

struct Message {
    key: String,
    id: String,
    body: Vec<u8>,
    /// Whether its item has no further messages.
    is_last: bool,
}

impl<'a> AmqpSink<'a> {
    pub fn new(amqp: &'a Amqp, reads: &'a Reader, monitor: &'a Monitor) -> Self {
        Self { amqp, reads, monitor, open: None, stride: 1 }
    }

    async fn connect(&self) -> Result<(Connection, Channel)> {
        let Amqp { broker, exchange, queues, .. } = self.amqp;
        let mut uri: AMQPUri =
            broker.url.expose().parse().map_err(|_| anyhow!("`url` is not an AMQP URL"))?;
        uri.query.heartbeat.get_or_insert(HEARTBEAT);
        uri.query.connection_timeout.get_or_insert(u64::try_from(broker.timeout.as_millis())?);
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        let read = |path: &std::path::PathBuf| {
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let tls =
            OwnedTLSConfig { identity: None, cert_chain: broker.tls_ca.as_ref().map(read).transpose()? };
        let name = ConnectionProperties::default()
            .with_connection_name(format!("feedweir {}", self.monitor.stage).into());
        let builder =
            DefaultConnectionBuilder::new()?.with_uri(uri).with_properties(name).with_tls_config(tls);
        let connection = builder.connect().await.map_err(explain)?;
        let channel = connection.create_channel().await.map_err(explain)?;
        channel.confirm_select(ConfirmSelectOptions::default()).await.map_err(explain)?;

        let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
        let declared = channel.exchange_declare(
            exchange.as_str().into(),
            ExchangeKind::Topic,
            durable,
            FieldTable::default(),
        );
        declared
            .await
            .map_err(explain)
            .with_context(|| format!("cannot declare \"{exchange}\" as a durable topic exchange"))?;
        for (name, binding) in queues {
            let declare = async {
                let durable = QueueDeclareOptions { durable: true, ..Default::default() };
                channel.queue_declare(name.as_str().into(), durable, FieldTable::default()).await?;
                let [name, exchange, binding] = [name, exchange, binding].map(|text| text.as_str().into());
                channel
                    .queue_bind(name, exchange, binding, QueueBindOptions::default(), FieldTable::default())
                    .await
            };
            declare
                .await
                .map_err(explain)
                .with_context(|| format!("cannot declare \"{name}\" as a durable queue"))?;
        }
        Ok((connection, channel))
    }

    /// One at a time, since each of a commit's n messages holds all n versions.
    fn messages<'i>(&'i self, item: &'i Outgoing) -> Result<Box<dyn Iterator<Item = Message> + Send + 'i>> {
        let (template, id, body) = (&self.amqp.routing_key, item.id(), item.encode(self.reads)?);
        let Outgoing::Commit(commit) = item else {
            let key = key::fill(template, |name| item.value(name));
            return Ok(Box::new(std::iter::once(Message { key, id: id.to_string(), body, is_last: true })));
        };
        let versions = ferroehr::versions(&commit.envelope)?;
        let count = versions.len();
        Ok(Box::new(versions.into_iter().enumerate().map(move |(index, version)| Message {
            key: key::fill(template, |name| version.get(name).map(String::as_str)),
            id: format!("{id}.{index}"),
            body: ferroehr::with_version_index(&body, index),
            is_last: index + 1 == count,
        })))
    }

    async fn publish_all(&self, items: &[Outgoing], verdicts: &mut Vec<Verdict>) -> Result<()> {
        let (connection, channel) = self.open.as_ref().context("it is not connected")?;
        let (mut unconfirmed, mut bytes) = (FuturesOrdered::new(), 0);
        for item in items {
            for message in self.messages(item)? {
                bytes += message.body.len();
                unconfirmed.push_back(self.publish(channel, message));
                while bytes > BATCH_BYTES
                    && let Some(confirmed) = self.patiently(connection, unconfirmed.next()).await?
                {
                    bytes -= self.settle(confirmed?, verdicts)?;
                }
            }
        }
        while let Some(confirmed) = self.patiently(connection, unconfirmed.next()).await? {
            self.settle(confirmed?, verdicts)?;
        }
        Ok(())
    }

    async fn publish(&self, channel: &Channel, message: Message) -> Result<(Message, Confirmation)> {
        let properties = BasicProperties::default()
            .with_content_type(self.reads.format.media_type().into())
            .with_delivery_mode(PERSISTENT)
            .with_message_id(message.id.as_str().into());
        // Without it the broker would not say that no queue took the message.
        let mandatory = BasicPublishOptions { mandatory: true, ..Default::default() };
        let (exchange, key) = (self.amqp.exchange.as_str().into(), message.key.as_str().into());
        let sent = channel.basic_publish(exchange, key, mandatory, &message.body, properties).await;
        let confirmation = sent.map_err(explain)?.await.map_err(explain)?;
        Ok((message, confirmation))
    }

    /// Gives the bytes that are no longer in flight.
    fn settle(
        &self,
        (message, confirmation): (Message, Confirmation),
        verdicts: &mut Vec<Verdict>,
    ) -> Result<usize> {
        let Confirmation::Ack(returned) = confirmation else {
            bail!("the broker rejected a message: a queue for the key \"{}\" may be full", message.key);
        };
        self.monitor.add("unroutable", returned.iter().count());
        verdicts.extend(message.is_last.then_some(Verdict::Delivered));
        Ok(message.body.len())
    }

    /// The deadline does not run while the broker says that it blocks publishers: a new connection
    /// would be blocked too, and the old one could not even be closed.
    async fn patiently<T>(&self, connection: &Connection, call: impl Future<Output = T>) -> Result<T> {
        let (mut call, mut since, timeout) = (pin!(call), Instant::now(), self.amqp.broker.timeout);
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

impl Outlet for AmqpSink<'_> {
    async fn prepare(&mut self) -> Result<Vec<u8>> {
        if !self.open.as_ref().is_some_and(|(_, channel)| channel.status().connected()) {
            (self.open, self.stride) = (Some(self.amqp.broker.connecting(self.connect()).await?), 1);
        }
        Ok(Vec::new())
    }

    fn stride(&self) -> usize {
        self.stride
    }

    async fn deliver(&mut self, items: &[Outgoing], verdicts: &mut Vec<Verdict>) -> Result<()> {
        match self.publish_all(items, verdicts).await {
            Ok(()) => self.stride = BATCH_ITEMS.min(self.stride * 2),
            Err(error) if error.is::<TooLarge>() => {
                self.open = None;
                verdicts.extend((items.len() == 1).then(|| Verdict::Refused(error.to_string())));
            }
            Err(error) => return Err(error.context(format!("cannot publish to {}", self.amqp.broker.server))),
        }
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct TooLarge(String);

fn explain(error: lapin::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::ProtocolError(refusal) => match refusal.get_message().as_str() {
            said if said.contains("Login was refused") => {
                anyhow!("the broker refuses the user name or the password")
            }
            said if said.contains("message size") => TooLarge(said.to_owned()).into(),
            said => anyhow!("the broker says: {said}"),
        },
        ErrorKind::IOError(cause) => anyhow!("{cause}"),
        ErrorKind::InvalidChannelState(..) | ErrorKind::InvalidConnectionState(_) => {
            anyhow!("the connection is closed")
        }
        _ => anyhow!("{error}"),
    }
}
