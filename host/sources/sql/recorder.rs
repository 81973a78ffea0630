//! Takes rows, from the outbox or from a backfill, through the lookups and into the journal.

use anyhow::Result;

use super::SqlSource;
use super::capture::lookups::{self, Learned, Lookups};
use super::capture::schema::Schema;
use super::capture::walk::own_records;
use super::connection::Connection;
use super::layout::Layout;
use super::outbox::Outbox;
use super::row::{ParkedRow, Row};
use crate::journal::{Remembered, Write};
use crate::model::{Event, ids};
use crate::sources::intake::{Arrival, Arrivals, Intake};

pub(crate) struct Recorder<'a> {
    pub source: &'a SqlSource,
    pub intake: &'a Intake<'a>,
    pub schema: &'a Schema<'a>,
}

pub(crate) struct Prepared<'a> {
    /// Each row has its event here, or the reason why it is parked.
    pub events: Vec<Result<Event, String>>,
    pub changes: Changes<'a>,
}

/// These changes follow from the lookups' answers, and are committed with the events.
#[derive(Default)]
pub(crate) struct Changes<'a> {
    answers: Vec<(&'a str, String, Remembered)>,
    /// Each subject that is to be resent has an UPDATED event for its own record here.
    moved: Vec<Event>,
}

impl<'a> Recorder<'a> {
    pub fn name(&self) -> &'a str {
        &self.intake.monitor.stage.name
    }

    pub async fn look_up(
        &self,
        db: &mut Connection,
        layout: &Layout,
        rows: &[&Row],
        is_filling: bool,
    ) -> Result<(Vec<Result<Event, String>>, Learned<'a>)> {
        let source = self.name();
        let mut events: Vec<_> =
            rows.iter().map(|row| row.event(layout, source, &self.source.db.time_zone)).collect();
        let lookups = Lookups { all: &self.schema.lookups, journal: self.intake.journal, source, is_filling };
        let learned = lookups.apply(db, &mut events).await?;
        Ok((rows.iter().zip(events).map(|(row, event)| row.complete(layout, event)).collect(), learned))
    }

    /// Does for a source with no lookups what [`Self::prepare`] does, and needs no connection.
    pub fn prepare_plainly(&self, layout: &Layout, rows: &[&Row]) -> Prepared<'a> {
        let event =
            |row: &&Row| row.complete(layout, row.event(layout, self.name(), &self.source.db.time_zone));
        Prepared { events: rows.iter().map(event).collect(), changes: Changes::default() }
    }

    pub async fn prepare(&self, db: &mut Connection, layout: &Layout, rows: &[&Row]) -> Result<Prepared<'a>> {
        let (events, Learned { answers, moved: mut previous }) =
            self.look_up(db, layout, rows, false).await?;
        // After its tombstone, a subject's record would count as new data.
        for tombstone in events.iter().flatten().filter(|event| event.is_tombstone()) {
            previous.retain(|subject, _| !ids::is_same(subject, &tombstone.uuid));
        }
        let mut moved = Vec::new();
        if !previous.is_empty() {
            let subjects: Vec<&str> = previous.keys().map(String::as_str).collect();
            let records = own_records(db, layout, &self.schema.tables, &subjects).await?;
            let rows: Vec<&Row> =
                subjects.iter().filter_map(|subject| records.get(*subject)).map(|(_, row)| row).collect();
            let resends = |name: &str| {
                self.schema.lookups.iter().any(|checked| checked.name == name && checked.lookup.resend)
            };
            // These answers are not kept: if the subject has moved again, that change has a row of its own.
            for mut event in self.look_up(db, layout, &rows, false).await?.0.into_iter().flatten() {
                let subject = event.subject.get_or_insert_with(|| event.uuid.clone()).clone();
                let current = answers.iter().filter(|(.., known)| known.subject.as_ref() == Some(&subject));
                let current =
                    current.filter(|(name, ..)| resends(name)).flat_map(|(.., known)| &known.answer);
                for (name, value) in current.chain(previous.get(&subject).into_iter().flatten()) {
                    lookups::set(&mut event, name, value);
                }
                moved.push(event);
            }
        }
        Ok(Prepared { events, changes: Changes { answers, moved } })
    }

    pub fn arrivals<'r>(
        layout: &Layout,
        read: impl IntoIterator<Item = (&'r Row, Result<Event, String>)>,
    ) -> Result<Arrivals> {
        let read = read.into_iter();
        let mut arrivals = Arrivals::with_capacity(read.size_hint().0);
        for (row, event) in read {
            match event {
                Ok(event) => arrivals.push_event(event),
                Err(error) => arrivals.push(Arrival::Unreadable(row.parking(layout, error)?)),
            }
        }
        arrivals.pack()
    }

    pub async fn commit(
        &self,
        mut write: Write<'_>,
        mut arrivals: Arrivals,
        changes: Changes<'_>,
    ) -> Result<()> {
        // The answers are written before the events, so that a tombstone among the events erases them too.
        write.remember_answers(self.name(), &changes.answers).await?;
        // A subject whose answers are not stored would seem to move again with each resend.
        for event in
            changes.moved.into_iter().filter(|event| !self.intake.journal.stops_recording(event.names()))
        {
            write.resend(self.name(), event.subject.as_ref().unwrap_or(&event.uuid)).await?;
            arrivals.push_event(event);
        }
        let recorded = self.intake.record(&mut write, arrivals).await?;
        self.intake.commit(write, recorded).await
    }

    /// Returns true if anything was retried.
    pub async fn retry_parked(&self, outbox: &mut Outbox) -> Result<bool> {
        let retries = self.intake.retries().await?;
        if retries.is_empty() {
            return Ok(false);
        }
        let mut rows = Vec::new();
        for retry in &retries {
            rows.push(serde_json::from_slice::<ParkedRow<'_>>(&retry.item)?.into_row(&outbox.layout));
        }
        let Prepared { events, changes } =
            self.prepare(&mut outbox.db, &outbox.layout, &rows.iter().collect::<Vec<_>>()).await?;
        let groups = events.into_iter().map(|event| event.map(|event| vec![event])).collect();
        let mut write = self.intake.journal.write().await?;
        let arrivals = Intake::settle(&mut write, retries, groups).await?;
        self.commit(write, arrivals, changes).await.map(|()| true)
    }
}
