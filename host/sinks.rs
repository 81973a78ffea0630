//! The ways out on which feedweir pushes.

mod amqp;
mod delivery;
mod fhir;
mod file;
mod key;
mod nats;
mod outlet;
mod retry;
mod webhook;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use crate::config::{Destination, Sink};
use crate::journal::Journal;
use crate::model::Monitor;
use delivery::Delivery;

/// Delivers a route's entries in order, until it is stopped or something fails. The cursor moves
/// only once the destination has them, so it can always be run again.
pub(crate) async fn run(
    sink: &Sink,
    journal: &Journal,
    monitor: &Monitor,
    stop: &CancellationToken,
) -> Result<()> {
    let (reads, delivery) = (&sink.reads, Delivery::new(&sink.reads, journal, monitor, stop).await?);
    match &sink.destination {
        Destination::File(path) => {
            let outlet = file::FileSink::new(path, reads, delivery.state());
            delivery.run(outlet).await
        }
        Destination::Amqp(amqp) => delivery.run(amqp::AmqpSink::new(amqp, reads, monitor)).await,
        Destination::Fhir(fhir) => delivery.run(fhir::FhirSink::new(fhir, reads, journal, monitor)?).await,
        Destination::Nats(nats) => delivery.run(nats::NatsSink::new(nats, reads)).await,
        Destination::Webhook(webhook) => delivery.run(webhook::WebhookSink::new(webhook, reads)?).await,
    }
}
