//! Pushes a route's entries to files, brokers and other servers.

mod address;
mod amqp;
mod broker;
mod config;
mod connector;
mod delivery;
mod fhir;
mod file;
mod kafka;
mod making;
mod nats;
mod placeholders;
mod webhook;

pub(crate) use address::below;
pub(crate) use config::Sink;
pub(crate) use delivery::{Ahead, park_next, run};
pub(crate) use making::process;

use crate::config::connectors;
use connector::SinkType;

connectors! {
    enum Destination: SinkType {
        File(file::JsonLines),
        Amqp(amqp::Amqp),
        Nats(nats::Nats),
        Kafka(kafka::Kafka),
        Webhook(webhook::Webhook),
        Fhir(fhir::Fhir),
    }
}
