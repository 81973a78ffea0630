//! Copies the FHIR resource that an entry links to from one server to another.

mod copier;
mod record;
mod resource;
mod server;
mod state;

use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;
use uuid::Uuid;

use super::Sink;
use super::connector::{AmbiguousRefusal, BoxedConnection, Receipt, SinkConnection, SinkContext, SinkType};
use crate::config::{Period, Remote, Validation};
use crate::model::text::causes;
use crate::model::{Entry, hash};
use crate::publishing::{Format, Outgoing};
use copier::{Copier, Outcome};
use record::Record;
use server::{Refusal, Server};

/// The sink looks this far for an entry that succeeds, to tell a refusal of one record from one of all.
const LOOK_AHEAD: usize = 256;
/// An attempt is kept short because the cursor is saved only between attempts.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(1);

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
        let Outgoing::Entry(entry) = item else { return Ok(Outcome::Skipped) };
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
        LOOK_AHEAD
    }

    async fn deliver(&mut self, items: &[Outgoing], receipts: &mut Vec<Receipt>) -> Result<()> {
        let SinkContext { reads, journal, monitor } = self.context;
        // After an ambiguous refusal, receipts are held back until a later record has been written.
        let (mut ambiguous, mut waiting, begun) = (None, Vec::new(), Instant::now());
        for item in items {
            if reads.withholds_any(journal, std::slice::from_ref(item)).await? {
                break;
            }
            let outcome = match self.copy(item).await {
                Ok(outcome) => outcome,
                Err(error) if error.is::<Refusal>() => {
                    if let Some(Refusal::Unclear(_)) = error.downcast_ref() {
                        ambiguous.get_or_insert_with(|| AmbiguousRefusal(causes(&error)));
                    }
                    Outcome::Later(causes(&error))
                }
                Err(error) => return Err(error),
            };
            ambiguous.take_if(|_| matches!(outcome, Outcome::Written));
            waiting.push(outcome);
            if ambiguous.is_none() {
                receipts.extend(waiting.drain(..).map(|outcome| outcome.receipt(monitor)));
                if begun.elapsed() > LONGEST_ATTEMPT {
                    break;
                }
            }
        }
        ambiguous.map_or(Ok(()), |ambiguous| Err(ambiguous.into()))
    }

    /// A copy is of the record as it is now, whichever entry asks for it.
    fn needs_newest_last(&self, late: &Entry) -> bool {
        copier::WITHDRAWALS.contains(&late.body.action.as_str())
    }
}
