//! Connects to the broker, and declares the exchange and the queues. What exists is used as it is.

use anyhow::{Context, Result, anyhow};
use lapin::options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::tcp::OwnedTLSConfig;
use lapin::types::FieldTable;
use lapin::uri::AMQPUri;
use lapin::{Channel, Connection, ConnectionProperties, DefaultConnectionBuilder, ExchangeKind};

use super::{Amqp, ChannelClosed, Queue, explain};
use crate::model::Monitor;
use crate::sinks::broker::{Broker, own_roots};

/// Only the heartbeat ends a connection to a broker that has vanished. That takes two or three of them.
const HEARTBEAT_SECONDS: u16 = 15;

pub(super) async fn connect(broker: &Broker, user: &str) -> Result<Connection> {
    let mut uri: AMQPUri =
        broker.url.whole.expose().parse().map_err(|_| anyhow!("`url` is not an AMQP URL"))?;
    uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
    uri.query.connection_timeout.get_or_insert(u64::try_from(broker.timeout.as_millis())?);
    if uri.vhost.is_empty() {
        uri.vhost = "/".into();
    }
    let tls = OwnedTLSConfig { identity: None, cert_chain: own_roots(broker.tls_ca.as_ref()).await? };
    let properties = ConnectionProperties::default().with_connection_name(format!("feedweir {user}").into());
    let builder = DefaultConnectionBuilder::new()?.with_uri(uri).with_properties(properties);
    builder.with_tls_config(tls).connect().await.map_err(explain)
}

pub(super) async fn declare(
    connection: &Connection,
    Amqp { exchange, queues, .. }: &Amqp,
    monitor: &Monitor,
) -> Result<()> {
    if let Some(refusal) = declare_exchange(connection, exchange, false).await? {
        if !has_exchange(connection, exchange).await? {
            return Err(anyhow!(refusal)
                .context(format!("cannot declare \"{exchange}\" as a durable topic exchange")));
        } else if refusal.0.contains("'type'") {
            monitor.warn(&format!(
                "\"{exchange}\" is no topic exchange, so its bindings may not pick messages by their keys"
            ));
        }
    }
    for Queue { name, binding } in queues {
        if let Some(refusal) = declare_queue(connection, name, false).await?
            && declare_queue(connection, name, true).await?.is_some()
        {
            return Err(anyhow!(refusal).context(format!("cannot declare \"{name}\" as a durable queue")));
        }
        let bind = |channel: Channel| async move {
            let [name, exchange, binding] = [name, exchange, binding].map(|text| text.as_str().into());
            channel
                .queue_bind(name, exchange, binding, QueueBindOptions::default(), FieldTable::default())
                .await
        };
        if let Some(refusal) = refusal_of(connection, bind).await? {
            return Err(anyhow!(refusal).context(format!("cannot bind the queue \"{name}\"")));
        }
    }
    Ok(())
}

pub(super) async fn has_exchange(connection: &Connection, name: &str) -> Result<bool> {
    Ok(declare_exchange(connection, name, true).await?.is_none())
}

/// A `passive` declaration only asks whether the thing exists.
async fn declare_exchange(
    connection: &Connection,
    name: &str,
    passive: bool,
) -> Result<Option<ChannelClosed>> {
    let options = ExchangeDeclareOptions { durable: true, passive, ..Default::default() };
    let declare = |channel: Channel| async move {
        channel.exchange_declare(name.into(), ExchangeKind::Topic, options, FieldTable::default()).await
    };
    refusal_of(connection, declare).await
}

async fn declare_queue(connection: &Connection, name: &str, passive: bool) -> Result<Option<ChannelClosed>> {
    let options = QueueDeclareOptions { durable: true, passive, ..Default::default() };
    let declare = |channel: Channel| async move {
        channel.queue_declare(name.into(), options, FieldTable::default()).await.map(drop)
    };
    refusal_of(connection, declare).await
}

/// Makes a request on a channel of its own, since a refusal closes the channel.
async fn refusal_of<F: Future<Output = lapin::Result<()>>>(
    connection: &Connection,
    request: impl FnOnce(Channel) -> F,
) -> Result<Option<ChannelClosed>> {
    let channel = connection.create_channel().await.map_err(explain).context("cannot open a channel")?;
    match request(channel).await {
        Ok(()) => Ok(None),
        Err(error) => explain(error).downcast().map(Some),
    }
}
