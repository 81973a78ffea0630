//! Keeps the connections to a Kafka cluster, and what is known of its topics.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use rskafka::BackoffConfig;
use rskafka::client::error::{Error, ProtocolError};
use rskafka::client::partition::{Compression, PartitionClient, UnknownTopicHandling};
use rskafka::client::{Client, ClientBuilder, Credentials, SaslConfig};
use rskafka::record::Record;

use super::{Kafka, Mechanism, Sasl};
use crate::sinks::broker::tls;
use crate::sinks::connector::{Blame, Receipt};

/// The topics are listed again this often, which shows new partitions, and whether the cluster is still there.
const LIST_EVERY: Duration = Duration::from_secs(4);
/// The client waits this long in all for a new leader or a new topic. Then the sink says why it is stuck, and starts again.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(1);
/// A broker takes a little over 1 MiB at once, unless it is set otherwise.
const REQUEST_BYTES: usize = 512 * 1024;

pub(super) struct Cluster<'a> {
    kafka: &'a Kafka,
    client: Client,
    partition_counts: HashMap<String, i32>,
    listed_at: Instant,
    leaders: Mutex<HashMap<(String, i32), Arc<PartitionClient>>>,
}

impl Kafka {
    /// Puts the deadline on a call. The inner error is the cluster's own.
    async fn in_time<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<Result<T, Error>> {
        let late = |_| anyhow!("{} did not answer within {:?}", self.brokers.join(", "), *self.timeout);
        tokio::time::timeout(*self.timeout, call).await.map_err(late)
    }

    fn explain(&self, error: Error) -> anyhow::Error {
        let text = error.to_string();
        // The client wraps the cause in a line for each of its retries.
        let cause = text.rsplit("Source: ").next().unwrap_or_default();
        let why = match code_of(&error) {
            Some(code) => format!("the broker says: {code}"),
            None if cause.contains("SaslAuthenticationFailed") => {
                "the broker refuses the user name or the password".into()
            }
            None if cause.contains("UnsupportedSaslMechanism") => {
                "the broker does not take this `sasl.mechanism`".into()
            }
            None if cause.contains("Connection refused") || cause.contains("certificate") => cause.into(),
            None => format!("{cause}; if the broker is up, `tls` or `sasl` may not fit its listener"),
        };
        anyhow!("cannot use {}: {why}", self.brokers.join(", "))
    }
}

/// Finds the broker's own code for an error, also behind the client's retries.
fn code_of(error: &Error) -> Option<ProtocolError> {
    match error {
        Error::ServerError { protocol_error, .. } => Some(*protocol_error),
        Error::RetryFailed(rskafka::BackoffError::DeadlineExceded { source, .. }) => {
            code_of(source.downcast_ref()?)
        }
        _ => None,
    }
}

/// Returns `None` for an error that has nothing to do with the topic or the messages.
fn refusal(error: &Error, topic: &str) -> Option<Receipt> {
    let (blame, why) = match code_of(error)? {
        ProtocolError::MessageTooLarge | ProtocolError::RecordListTooLarge => {
            (Blame::Item, "takes no message this large")
        }
        ProtocolError::InvalidRecord | ProtocolError::CorruptMessage => {
            (Blame::Unclear, "finds the message invalid")
        }
        ProtocolError::UnknownTopicOrPartition => {
            (Blame::Destination, "does not exist, and the broker does not create it")
        }
        ProtocolError::TopicAuthorizationFailed => (Blame::Unclear, "is denied to this user"),
        ProtocolError::InvalidTopicException => (Blame::Unclear, "has a name that the broker refuses"),
        _ => return None,
    };
    Some(blame.receipt(anyhow!("the topic {topic} {why}")))
}

impl<'a> Cluster<'a> {
    pub async fn connect(kafka: &'a Kafka) -> Result<Self> {
        let back_off =
            BackoffConfig { base: 2.0, deadline: Some(LONGEST_BACK_OFF), ..BackoffConfig::default() };
        let mut builder =
            ClientBuilder::new(kafka.brokers.clone()).client_id("feedweir").backoff_config(back_off);
        if kafka.has_tls() {
            builder = builder.tls_config(tls(kafka.tls_ca.as_ref()).await?.into());
        }
        if let Some(Sasl { mechanism, username, password }) = &kafka.sasl {
            let credentials = Credentials::new(username.clone(), password.expose().into());
            builder = builder.sasl_config(match mechanism {
                Mechanism::Plain => SaslConfig::Plain(credentials),
                Mechanism::ScramSha256 => SaslConfig::ScramSha256(credentials),
                Mechanism::ScramSha512 => SaslConfig::ScramSha512(credentials),
            });
        }
        let client = kafka.in_time(builder.build()).await?.map_err(|error| kafka.explain(error))?;
        let (partition_counts, leaders) = Default::default();
        let mut cluster = Self { kafka, client, partition_counts, listed_at: Instant::now(), leaders };
        cluster.list().await.map(|()| cluster)
    }

    pub fn topic_count(&self) -> usize {
        self.partition_counts.len()
    }

    pub async fn check(&mut self) -> Result<()> {
        if self.listed_at.elapsed() > LIST_EVERY { self.list().await } else { Ok(()) }
    }

    async fn list(&mut self) -> Result<()> {
        let topics =
            self.kafka.in_time(self.client.list_topics()).await?.map_err(|own| self.kafka.explain(own))?;
        let counts = topics.into_iter().filter_map(|topic| Some((topic.name, topic.partitions.last()? + 1)));
        (self.partition_counts, self.listed_at) = (counts.collect(), Instant::now());
        Ok(())
    }

    /// Gives the partition, or the receipt for a topic that cannot be used.
    pub async fn partition_for(&mut self, topic: &str, key: &[u8]) -> Result<Result<i32, Receipt>> {
        if !self.partition_counts.contains_key(topic) {
            // Asking for a topic creates it, where the broker is set to do so.
            if let Err(error) = self.leader(&(topic.into(), 0)).await? {
                return refusal(&error, topic).map(Err).ok_or_else(|| self.kafka.explain(error));
            }
            self.list().await?;
        }
        let count = self
            .partition_counts
            .get(topic)
            .with_context(|| format!("the topic {topic} is not ready yet"))?;
        // Kafka's Java client picks so too, and so a key keeps its partition when feedweir takes over.
        Ok(Ok((murmur2::murmur2(key, murmur2::KAFKA_SEED).cast_signed() & i32::MAX) % count))
    }

    async fn leader(&self, partition: &(String, i32)) -> Result<Result<Arc<PartitionClient>, Error>> {
        if let Some(known) = self.leaders.lock().get(partition) {
            return Ok(Ok(known.clone()));
        }
        let found = self.client.partition_client(&partition.0, partition.1, UnknownTopicHandling::Retry);
        let found = self.kafka.in_time(found).await?.map(Arc::new);
        Ok(found.inspect(|leader| _ = self.leaders.lock().insert(partition.clone(), leader.clone())))
    }

    /// Sends one partition's records in their order, until one fails. Each comes with a number, which its receipt has too.
    pub async fn produce(
        &self,
        partition: (String, i32),
        records: Vec<(usize, Record)>,
    ) -> (Vec<(usize, Receipt)>, Result<()>) {
        let mut receipts = Vec::with_capacity(records.len());
        let result = self.try_produce(&partition, &records, &mut receipts).await;
        (receipts, result)
    }

    async fn try_produce(
        &self,
        partition: &(String, i32),
        mut records: &[(usize, Record)],
        receipts: &mut Vec<(usize, Receipt)>,
    ) -> Result<()> {
        let mut most = records.len();
        while !records.is_empty() {
            let mut bytes = 0;
            let fits = |(_, record): &&(usize, Record)| {
                bytes += record.approximate_size();
                bytes <= REQUEST_BYTES
            };
            let request = &records[..records.iter().take(most).take_while(fits).count().max(1)];
            let copies = request.iter().map(|(_, record)| record.clone()).collect();
            let answer = match self.leader(partition).await? {
                Ok(leader) => self.kafka.in_time(leader.produce(copies, Compression::NoCompression)).await?,
                Err(error) => Err(error),
            };
            match answer.map_err(|error| refusal(&error, &partition.0).ok_or(error)) {
                Ok(_) => receipts.extend(request.iter().map(|(number, _)| (*number, Receipt::Delivered))),
                Err(Err(error)) => return Err(self.kafka.explain(error)),
                Err(Ok(receipt)) if receipt.ends_attempt() => {
                    receipts.push((request[0].0, receipt));
                    return Ok(());
                }
                Err(Ok(receipt)) if request.len() == 1 => receipts.push((request[0].0, receipt)),
                Err(Ok(_)) => {
                    most = request.len() / 2;
                    continue;
                }
            }
            records = &records[request.len()..];
        }
        Ok(())
    }
}
