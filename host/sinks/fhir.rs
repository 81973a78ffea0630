//! Copies the FHIR resource that an entry links to from one server to another.

mod copier;
mod record;
mod resource;
mod server;
mod state;

use std::time::{Duration, Instant};

use anyhow::Result;
use uuid::Uuid;

use super::outlet::{Doubtful, Outlet, Verdict};
use crate::config::{Fhir, Reader};
use crate::journal::{Journal, Outgoing};
use crate::model::text::causes;
use crate::model::{Entry, Monitor};
use copier::{Copier, Outcome};
use record::Record;
use server::Refusal;

/// How far it looks for an entry that succeeds, to tell a refusal of one record from one of all.
const LOOK_AHEAD: usize = 256;
/// The cursor is saved between attempts.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(1);

pub(super) struct FhirSink<'a> {
    fhir: &'a Fhir,
    reads: &'a Reader,
    journal: &'a Journal,
    monitor: &'a Monitor,
    copier: Copier<'a>,
}

impl<'a> FhirSink<'a> {
    pub fn new(
        fhir: &'a Fhir,
        reads: &'a Reader,
        journal: &'a Journal,
        monitor: &'a Monitor,
    ) -> Result<Self> {
        Ok(Self { fhir, reads, journal, monitor, copier: Copier::new(fhir, journal)? })
    }

    async fn copy(&mut self, item: &Outgoing) -> Result<Outcome> {
        let Outgoing::Entry(entry) = item else { return Ok(Outcome::Skipped) };
        let link = entry.body.links.iter().find(|link| link.name == self.fhir.link);
        // A parent blanks an entry by putting the nil UUID in its links.
        let is_blank = entry.body.uuid.parse() == Ok(Uuid::nil());
        match link.filter(|_| !is_blank).map(|link| Record::find(&self.fhir.from.url, &link.href)) {
            None => Ok(Outcome::Skipped),
            Some(Err(why)) => Ok(Outcome::Refused(format!("its link \"{}\" {why}", self.fhir.link))),
            Some(Ok(record)) => self.copier.copy(entry, &record).await,
        }
    }
}

impl Outlet for FhirSink<'_> {
    async fn prepare(&mut self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn stride(&self) -> usize {
        LOOK_AHEAD
    }

    async fn deliver(&mut self, items: &[Outgoing], verdicts: &mut Vec<Verdict>) -> Result<()> {
        // The verdicts from a refusal on stand only once a later record has been written.
        let (mut doubt, mut waiting, begun) = (None, Vec::new(), Instant::now());
        for item in items {
            if self.journal.withholds_any(&self.reads.route, std::slice::from_ref(item)).await? {
                break;
            }
            let (verdict, counter) = match self.copy(item).await {
                Ok(Outcome::Written) => {
                    doubt = None;
                    (Verdict::Delivered, Some("copied"))
                }
                Ok(Outcome::Unchanged) => (Verdict::Delivered, Some("unchanged")),
                Ok(Outcome::Skipped) => (Verdict::Delivered, Some("skipped")),
                Ok(Outcome::Missing) => (Verdict::Delivered, Some("missing")),
                Ok(Outcome::Refused(why)) => (Verdict::Refused(why), None),
                Err(error) => {
                    match error.downcast_ref() {
                        Some(Refusal::OfRecord(_)) => {}
                        Some(Refusal::Unclear(_)) => {
                            _ = doubt.get_or_insert_with(|| Doubtful(causes(&error)))
                        }
                        None => return Err(error),
                    }
                    (Verdict::Later(causes(&error)), None)
                }
            };
            waiting.push((verdict, counter));
            if doubt.is_none() {
                for (verdict, counter) in waiting.drain(..) {
                    counter.into_iter().for_each(|counter| self.monitor.add(counter, 1));
                    verdicts.push(verdict);
                }
                if begun.elapsed() > LONGEST_ATTEMPT {
                    break;
                }
            }
        }
        doubt.map_or(Ok(()), |doubt| Err(doubt.into()))
    }

    /// A copy is of the record as it is now, whichever entry asks for it.
    fn minds_order(&self, late: &Entry) -> bool {
        copier::WITHDRAWALS.contains(&late.body.action.as_str())
    }
}
