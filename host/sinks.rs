//! Pushes a route's entries to files, brokers and other servers.

mod amqp;
mod broker;
mod connector;
mod delivery;
mod fhir;
mod file;
mod look_ahead;
mod nats;
mod park;
mod progress;
mod retry;
mod webhook;

pub(crate) use delivery::run;
pub(crate) use park::park_next;

use crate::config::connectors;
use crate::publishing::Reader;
use connector::SinkType;

connectors! {
    enum Destination: SinkType {
        File(file::JsonLines),
        Amqp(amqp::Amqp),
        Nats(nats::Nats),
        Webhook(webhook::Webhook),
        Fhir(fhir::Fhir),
    }
}

/// A sink delivers one route's entries, in order.
#[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
pub(crate) struct Sink {
    #[serde(rename = "*reads")]
    #[schemars(flatten)]
    pub reads: Reader,
    /// In a cluster, only this node may run the sink. A `file` sink on a PostgreSQL journal needs it.
    pub node: Option<String>,
    #[serde(rename = "*destination")]
    #[schemars(flatten)]
    pub destination: Destination,
}
