//! Copies the FHIR resource that an entry links to from one server to another.

mod copier;
mod record;
mod resource;
mod server;
mod state;

use anyhow::Result;
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;
use uuid::Uuid;

use super::Sink;
use super::connector::{BoxedConnection, Receipt, Refusal, SinkConnection, SinkContext, SinkType};
use crate::config::{Period, Remote, Validation};
use crate::model::hash;
use crate::publishing::{Format, Outgoing};
use copier::{Copier, Outcome};
use record::Record;
use server::{Refused, Server};

/// This copies the FHIR resource that an entry links to, from one server to another.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Fhir {
    /// The records are read from this server.
    from: FhirServer,
    /// The records are written to this server.
    to: FhirServer,
    /// The entry's link of this name leads to the resource.
    #[serde_inline_default("fhir".into())]
    link: String,
    /// This is what happens to a record that has changed on both servers.
    #[serde_inline_default(OnConflict::Park)]
    on_conflict: OnConflict,
}

#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
struct FhirServer {
    #[serde(rename = "*remote")]
    #[schemars(flatten)]
    remote: Remote,
    /// One request, with its reply, may take this long.
    #[serde_inline_default(Period::seconds(60))]
    timeout: Period,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum OnConflict {
    Park,
    Overwrite,
}

#[async_trait]
impl SinkType for Fhir {
    fn validate(&self, sink: &Sink, Validation { table, .. }: &mut Validation<'_>) {
        self.from.remote.validate(&table.child("from"));
        self.to.remote.validate(&table.child("to"));
        if self.servers()[0] == self.servers()[1] {
            table.refuse("to", "is the same server as `from`");
        } else if sink.reads.format != Format::Json {
            table.refuse("format", "has no use in a sink that copies records");
        }
    }

    /// The sinks of both directions take turns on a record, which they can do only in one process.
    fn shared_lease(&self) -> Option<String> {
        Some(format!("fhir:{:x}", hash(&[&self.pair()])))
    }

    async fn try_connection(&self) -> Result<String> {
        let from = Server::new(&self.from, "from")?.try_connection().await?;
        let to = Server::new(&self.to, "to")?.try_connection().await?;
        Ok(format!("{from}, and {to}; no record was read or written"))
    }

    fn connection<'a>(&'a self, context: SinkContext<'a>, _: &[u8]) -> Result<BoxedConnection<'a>> {
        let (from, to) = (Server::new(&self.from, "from")?, Server::new(&self.to, "to")?);
        Ok(Box::new(FhirSink { fhir: self, context, copier: Copier::new(self, context.journal, from, to) }))
    }
}

impl Fhir {
    /// Names the two servers. A sink for the other direction has the same name for them.
    fn pair(&self) -> String {
        let mut servers = self.servers();
        servers.sort_unstable();
        servers.join(" ")
    }

    /// Returns the places of `from` and of `to` in the pair.
    fn sides(&self) -> [usize; 2] {
        let [from, to] = self.servers();
        if from < to { [0, 1] } else { [1, 0] }
    }

    /// Returns the URLs of `from` and `to`. A query may hold a secret, and is left out.
    fn servers(&self) -> [&str; 2] {
        [&self.from.remote, &self.to.remote]
            .map(|remote| remote.url[..url::Position::AfterPath].trim_end_matches('/'))
    }
}

struct FhirSink<'a> {
    fhir: &'a Fhir,
    context: SinkContext<'a>,
    copier: Copier<'a, Server<'a>>,
}

impl FhirSink<'_> {
    async fn copy(&mut self, item: &Outgoing) -> Result<Outcome> {
        let Some(entry) = item.entry() else { return Ok(Outcome::Skipped) };
        let link = entry.body.links.iter().find(|link| link.name == self.fhir.link);
        // A parent blanks an entry by putting the nil UUID in its links.
        let is_blank = entry.body.uuid.parse() == Ok(Uuid::nil());
        match link.filter(|_| !is_blank).map(|link| Record::find(&self.fhir.from.remote.url, &link.href)) {
            None => Ok(Outcome::Skipped),
            Some(Err(why)) => Ok(Outcome::Refused(format!("its link \"{}\" {why}", self.fhir.link))),
            Some(Ok(record)) => self.copier.copy(entry, &record).await,
        }
    }
}

#[async_trait]
impl SinkConnection for FhirSink<'_> {
    fn batch_size(&self) -> usize {
        1
    }

    async fn deliver(&mut self, items: &[Outgoing], receipts: &mut Vec<Receipt>) -> Result<()> {
        let receipt = match self.copy(&items[0]).await {
            Ok(outcome) => outcome.receipt(self.context.monitor),
            // The record may be refused only until one that it refers to has arrived.
            Err(error) => match error.downcast_ref() {
                Some(&Refused { blame, .. }) => Receipt::Refused(Refusal { error, blame, is_timed: true }),
                None => return Err(error),
            },
        };
        receipts.push(receipt);
        Ok(())
    }

    /// A copy is of the record as it is now, and the copier knows which entries are out of date.
    fn needs_newest_last(&self) -> bool {
        false
    }
}
