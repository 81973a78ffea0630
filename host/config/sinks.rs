use std::path::PathBuf;

use indexmap::IndexMap;

use super::readers::{Format, Outlets, Reader};
use super::table::Table;
use super::values::{FromToml, Value};
use super::{Amqp, Fhir, Journal, Nats, Webhook};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sink {
    pub reads: Reader,
    pub destination: Destination,
    /// In a cluster, the one node that may run it.
    pub node: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Destination {
    File(PathBuf),
    Amqp(Amqp),
    Nats(Nats),
    Webhook(Box<Webhook>),
    Fhir(Box<Fhir>),
}

#[derive(Clone, Copy)]
enum Type {
    File,
    Amqp,
    Nats,
    Webhook,
    Fhir,
}

impl FromToml for Type {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        value.one_of(&[
            ("file", Self::File),
            ("amqp", Self::Amqp),
            ("nats", Self::Nats),
            ("webhook", Self::Webhook),
            ("fhir", Self::Fhir),
        ])
    }
}

pub(super) fn read_all(
    root: &mut Table<'_>,
    outlets: &Outlets<'_>,
    journal: &Journal,
) -> IndexMap<String, Sink> {
    let mut files = IndexMap::<_, _>::from_iter(
        journal.database.file().map(|file| (file.clone(), "the journal".to_owned())),
    );
    let mut streams = IndexMap::new();
    root.each("sinks", |name, mut table| {
        let reads = outlets.read(&mut table, Format::FOR_SINKS);
        let node = table.get("node");
        let destination = match table.need("type") {
            Some(Type::File) => {
                let path: PathBuf = table.need("path")?;
                if let Some(other) = files.insert(path.clone(), format!("sink \"{name}\"")) {
                    return table.refuse("path", format!("is already the file of {other}"));
                }
                if node.is_none() && journal.database.file().is_none() {
                    return table.refuse(
                        "node",
                        "is missing: on a PostgreSQL journal, a file sink names the node that has its file",
                    );
                }
                Destination::File(path)
            }
            Some(Type::Amqp) => {
                Destination::Amqp(Amqp::read(&mut table, reads.as_ref().map(|reads| reads.format))?)
            }
            Some(Type::Nats) => {
                let nats = Nats::read(&mut table)?;
                let into = (nats.broker.server.clone(), nats.stream.clone(), reads.as_ref()?.route.clone());
                if let Some(other) = streams.insert(into, name.to_owned()) {
                    let why = "and would drop one sink's messages as repeats of the other's";
                    return table
                        .refuse("stream", format!("also gets this route from sink \"{other}\", {why}"));
                }
                Destination::Nats(nats)
            }
            Some(Type::Fhir) => {
                let fhir = Fhir::read(&mut table)?;
                if reads.as_ref()?.format != Format::Json {
                    return table.refuse("format", "has no use in a sink that copies records");
                }
                Destination::Fhir(fhir.into())
            }
            Some(Type::Webhook) => Destination::Webhook(Webhook::read(&mut table)?.into()),
            None => {
                table.allow_other_keys();
                return None;
            }
        };
        Some(Sink { reads: reads?, destination, node })
    })
}
