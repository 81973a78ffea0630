//! Takes rows, from the outbox or from a backfill, through the lookups and into the journal.

use std::collections::HashSet;

use anyhow::Result;

use super::SqlSource;
use super::capture::lookups::{Learned, Lookups, set};
use super::capture::moves::{Departure, Resend, tell_former_routes};
use super::capture::rules::PART_OF;
use super::capture::schema::Schema;
use super::capture::variants::Twins;
use super::connection::Connection;
use super::layout::Layout;
use super::outbox::Outbox;
use super::row::{ParkedRow, Row};
use crate::journal::{Remembered, Write};
use crate::model::{Event, ids};
use crate::sources::intake::{Arrival, Arrivals, Intake};

/// The bundled filter `catchment` lets an event with this attribute through to every site.
const SHARED: &str = "shared-metadata";

/// A row with this error raises nothing: it was a part of a record that has gone, whose own DELETED says so.
const PART_OF_NOTHING: &str = "its record has gone";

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
    resends: Vec<Resend>,
    /// These records have moved to another subject with the one that they are a part of.
    parts: Vec<Event>,
    calls_for_recheck: bool,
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
        let mut events = self.read(layout, rows);
        let learned = self.complete(db, &mut events, is_filling).await?;
        Ok((rows.iter().zip(events).map(|(row, event)| row.complete(layout, event)).collect(), learned))
    }

    fn read(&self, layout: &Layout, rows: &[&Row]) -> Vec<Result<Event, String>> {
        rows.iter().map(|row| row.event(layout, self.name(), &self.source.db.time_zone)).collect()
    }

    /// Adds to the events what their rules and the lookups give them.
    pub async fn complete(
        &self,
        db: &mut Connection,
        events: &mut Vec<Result<Event, String>>,
        is_filling: bool,
    ) -> Result<Learned<'a>> {
        let (rules, journal) = (self.schema.tables.iter().map(|table| table.rule), self.intake.journal);
        let shared: HashSet<&str> =
            rules.filter(|rule| rule.metadata).map(|rule| rule.kind.as_str()).collect();
        for event in events
            .iter_mut()
            .flatten()
            .filter(|event| shared.contains(event.kind.as_str()) && !event.is_tombstone())
        {
            set(event, SHARED, "true");
        }
        let mut twins = if self.schema.tables.is_empty() { Twins::default() } else { Twins::add_to(events) };
        let (source, pinned) = (self.name(), std::mem::take(&mut twins.pinned));
        let learned = Lookups { all: &self.schema.lookups, journal, source, is_filling, pinned }
            .apply(db, events)
            .await?;
        twins.fold_into(events, |twin| !journal.stops_recording(twin.names()));
        Ok(learned)
    }

    /// Does for a source with no lookups what [`Self::prepare`] does, and needs no connection.
    pub fn prepare_plainly(&self, layout: &Layout, rows: &[&Row]) -> Prepared<'a> {
        let event =
            |row: &&Row| row.complete(layout, row.event(layout, self.name(), &self.source.db.time_zone));
        Prepared { events: rows.iter().map(event).collect(), changes: Changes::default() }
    }

    pub async fn prepare(&self, db: &mut Connection, layout: &Layout, rows: &[&Row]) -> Result<Prepared<'a>> {
        let mut events = self.read(layout, rows);
        let departures = Vec::from_iter(events.iter().flatten().filter_map(Departure::of));
        let Learned { answers, mut moved, calls_for_recheck } = self.complete(db, &mut events, false).await?;
        // After its tombstone, a subject's record would count as new data.
        let erased = Vec::from_iter(events.iter().flatten().filter(|event| event.is_tombstone()));
        let is_erased = |id: &str| erased.iter().any(|tombstone| ids::is_same(id, &tombstone.uuid));
        moved.retain(|subject, _| !is_erased(subject));
        let mut changes = Changes { answers, calls_for_recheck, ..Changes::default() };
        if !departures.is_empty() {
            changes.parts = self.parts_of(db, layout, &departures).await?;
            changes.parts.retain(|part| !part.names().ids().any(is_erased));
        }
        if !moved.is_empty() {
            tell_former_routes(&mut events, &moved);
            changes.resends = self.resends(db, layout, moved).await?;
        }
        let is_part = |event: &Event| event.attributes.iter().any(|(name, _)| name.starts_with(PART_OF));
        // The uuid that a lookup would have remembered has gone with the erasure.
        let is_purged =
            |event: &Event| event.is_deletion() && self.intake.journal.erased_at(event.names()).is_some();
        let events = rows.iter().zip(events).map(|(row, event)| match event {
            Ok(event) if event.uuid.is_empty() && (is_part(&event) || is_purged(&event)) => {
                Err(PART_OF_NOTHING.into())
            }
            event => row.complete(layout, event),
        });
        Ok(Prepared { events: events.collect(), changes })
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
                Err(error) if error == PART_OF_NOTHING => {}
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
        for Resend { subject, notice, former } in changes.resends {
            if !self.intake.journal.stops_recording(notice.names()) {
                write.resend(self.name(), Some(subject), former).await?;
                arrivals.push_event(notice);
            }
        }
        changes.parts.into_iter().for_each(|part| arrivals.push_event(part));
        if changes.calls_for_recheck {
            write.resend(self.name(), None, None).await?;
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
