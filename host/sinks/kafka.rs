//! Publishes entries to Apache Kafka.

mod cluster;

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::future::join_all;
use indexmap::IndexMap;
use rskafka::record::Record;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;
use uuid::Uuid;

use super::Sink;
use super::connector::{Blame, BoxedConnection, Receipt, SinkConnection, SinkContext, SinkType};
use super::placeholders::Placeholders;
use crate::config::{FilePath, Period, Validation};
use crate::model::Secret;
use crate::model::limits::BATCH_ITEMS;
use crate::model::text::{brief, count};
use crate::publishing::{Format, Outgoing};
use cluster::Cluster;

const TOPIC_BYTES: usize = 249;

/// This publishes to Apache Kafka.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Kafka {
    /// Each is `"HOST:PORT"`. One that answers is enough.
    brokers: Vec<String>,
    /// Each message's topic is made from this template.
    #[serde_inline_default("feedweir.{category}".into())]
    topic: String,
    /// Each message's key is made from this template. `"{subject}"` falls back to the uuid.
    #[serde_inline_default("{subject}".into())]
    key: String,
    /// These headers go with each message, and may have placeholders. Their values are kept out of the log.
    #[serde(default)]
    headers: IndexMap<String, Secret>,
    /// If true, the connections use TLS. By default they do if there is a `tls_ca`.
    tls: Option<bool>,
    /// This PEM file has roots to trust for TLS, besides the system's.
    tls_ca: Option<FilePath>,
    sasl: Option<Sasl>,
    /// Connecting, and each confirmation, may take this long.
    #[serde_inline_default(Period::seconds(30))]
    timeout: Period,
}

/// They sign in by SASL.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
struct Sasl {
    mechanism: Mechanism,
    username: String,
    password: Secret,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
enum Mechanism {
    #[serde(rename = "PLAIN")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "SCRAM-SHA-512")]
    ScramSha512,
}

fn is_of_topic(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

/// Kafka's own topics start with two underscores.
fn is_topic(name: &str) -> bool {
    let is_reserved = name.starts_with("__") || matches!(name, "" | "." | "..");
    name.len() <= TOPIC_BYTES && !is_reserved && name.chars().all(is_of_topic)
}

impl Kafka {
    fn has_tls(&self) -> bool {
        self.tls.unwrap_or(self.tls_ca.is_some())
    }
}

#[async_trait]
impl SinkType for Kafka {
    fn validate(&self, sink: &Sink, Validation { table, .. }: &mut Validation<'_>) {
        table.child("brokers").require_items();
        let is_address = |text: &String| {
            let is_host = |host: &str| !host.is_empty() && !host.contains(['/', '@', ',', ' ']);
            text.rsplit_once(':').is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok())
        };
        if !self.brokers.iter().all(is_address) {
            table.refuse(
                "brokers",
                "must be like [\"one.example:9092\", \"two.example:9092\"], with no scheme or user",
            );
        }
        if !is_topic(&self.topic.replace(['{', '}'], "x")) {
            table.refuse(
                "topic",
                "may hold only letters, digits, dots, dashes, underscores and {placeholders}",
            );
        }
        sink.warn_of_unknown_names(&self.topic, &table.child("topic"));
        sink.warn_of_unknown_names(&self.key, &table.child("key"));
        for (name, text) in &self.headers {
            sink.warn_of_unknown_names(text.expose(), &table.child("headers").child(name));
        }
        let is_plain = self.sasl.as_ref().is_some_and(|sasl| sasl.mechanism == Mechanism::Plain);
        if self.tls_ca.is_some() && !self.has_tls() {
            table.refuse("tls_ca", "has no effect with `tls = false`");
        } else if is_plain && self.tls.is_none() && !self.has_tls() {
            table
                .child("sasl")
                .warn("sends the password in clear: write `tls = true`, or `tls = false` if you mean it");
        }
    }

    async fn try_connection(&self) -> Result<String> {
        let topics = Cluster::connect(self).await?.topic_count();
        Ok(format!("it signs in, and sees {}; no message was sent", count(topics, "topic", "topics")))
    }

    fn connection<'a>(&'a self, context: SinkContext<'a>, _: &[u8]) -> Result<BoxedConnection<'a>> {
        Ok(Box::new(KafkaSink {
            kafka: self,
            sink: context.sink,
            cluster: None,
            batch_size: 1,
            stored: HashSet::new(),
        }))
    }
}

struct KafkaSink<'a> {
    kafka: &'a Kafka,
    sink: &'a Sink,
    cluster: Option<Cluster<'a>>,
    /// The size starts at one and doubles, so that a broker which is in trouble or has a quota gets few repeats.
    batch_size: usize,
    /// These messages were stored although an earlier one, for another partition, was not.
    stored: HashSet<Uuid>,
}

impl KafkaSink<'_> {
    /// Returns an item's topic and record. An error says why it has none.
    fn record(&self, item: &Outgoing, body: Vec<u8>) -> Result<(String, Record), String> {
        let (Kafka { topic, key, headers, .. }, made) = (self.kafka, item.made());
        let values = Placeholders { sink: self.sink, item };
        let in_topic = |value: &str| Some(value.replace(|c| !is_of_topic(c), "_"));
        let topic = values.fill(topic, in_topic).map_err(|why| format!("{why} in `topic`"))?;
        if !is_topic(&topic) {
            return Err(format!("\"{}\" cannot be its topic", brief(&topic)));
        }
        let key = match made.and_then(|message| message.key.clone()) {
            Some(own) => own,
            None if values.value("subject").is_none() && key == "{subject}" => {
                values.value("uuid").unwrap_or_default().into()
            }
            None => values.fill(key, |value| Some(value.into())).map_err(|why| format!("{why} in `key`"))?,
        };
        // A content's consumers were written for another producer, and get no media type unless it is asked for.
        let is_bare = self.sink.reads.format == Format::Content && self.sink.content_type.is_none();
        let media_type =
            (!is_bare).then(|| ("content-type".into(), item.media_type(&self.sink.reads).into()));
        let usual = media_type.into_iter().chain([("id".into(), item.message_id().to_string())]);
        let own = made.into_iter().flat_map(|message| message.headers.clone());
        let headers =
            usual.chain(own).chain(values.headers(headers)?).map(|(name, value)| (name, value.into_bytes()));
        let value = made.is_none_or(|message| message.body.is_some()).then_some(body);
        // The event's own time would have the broker's retention delete a backlog as it arrives.
        let timestamp =
            rskafka::chrono::DateTime::from_timestamp_millis(jiff::Timestamp::now().as_millisecond());
        let (key, timestamp) = (Some(key.into_bytes()), timestamp.unwrap_or_default());
        Ok((topic, Record { key, value, headers: headers.collect(), timestamp }))
    }
}

#[async_trait]
impl SinkConnection for KafkaSink<'_> {
    async fn connect(&mut self) -> Result<()> {
        match &mut self.cluster {
            Some(cluster) => cluster.check().await,
            None => Cluster::connect(self.kafka).await.map(|cluster| self.cluster = Some(cluster)),
        }
    }

    fn batch_size(&self) -> usize {
        self.batch_size
    }

    /// Each partition has one request under way, and all of its messages are stored before any later one is sent.
    async fn deliver(&mut self, items: &[Outgoing], receipts: &mut Vec<Receipt>) -> Result<()> {
        let mut answers = Vec::from_iter(items.iter().map(|_| None));
        let mut by_partition: BTreeMap<(String, i32), Vec<(usize, Record)>> = BTreeMap::new();
        for (place, item) in items.iter().enumerate() {
            let made = self.record(item, item.encode(&self.sink.reads)?);
            let cluster = self.cluster.as_mut().context("it is not connected")?;
            answers[place] = match made {
                _ if self.stored.contains(&item.message_id()) => Some(Receipt::Delivered),
                Err(why) => Some(Blame::unsendable(why)),
                Ok((topic, record)) => {
                    match cluster.partition_for(&topic, record.key.as_deref().unwrap_or_default()).await? {
                        Ok(partition) => {
                            by_partition.entry((topic, partition)).or_default().push((place, record));
                            None
                        }
                        Err(refusal) => {
                            answers[place] = Some(refusal);
                            break;
                        }
                    }
                }
            };
        }
        let cluster = self.cluster.as_ref().context("it is not connected")?;
        let sent = Vec::from_iter(
            by_partition.into_iter().map(|(partition, records)| cluster.produce(partition, records)),
        );
        let mut result = Ok(());
        for (own_answers, own_result) in join_all(sent).await {
            own_answers.into_iter().for_each(|(place, answer)| answers[place] = Some(answer));
            result = result.and(own_result);
        }
        let mut is_in_turn = true;
        for (item, answer) in items.iter().zip(answers) {
            match answer {
                Some(answer) if is_in_turn => {
                    self.stored.remove(&item.message_id());
                    is_in_turn = !answer.ends_attempt();
                    receipts.push(answer);
                }
                Some(Receipt::Delivered) => _ = self.stored.insert(item.message_id()),
                _ => is_in_turn = false,
            }
        }
        self.batch_size = if is_in_turn { BATCH_ITEMS.min(self.batch_size * 2) } else { 1 };
        result
    }
}
