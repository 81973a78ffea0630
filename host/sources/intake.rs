//! Records in the journal what a source has read.

use std::collections::HashSet;

use anyhow::Result;
use tokio::sync::watch;

use super::tombstones::Tombstones;
use crate::journal::{Journal, Packed, Retry, Write};
use crate::model::limits::BATCH_ITEMS;
use crate::model::{ERASED, Event, Monitor, Parking, Seq, Subscriber, ids};

/// Reads a parked item of the named source. The inner error is why it stays parked.
type ReadParked = fn(&[u8], &str) -> Result<Result<Vec<Event>, String>>;

/// Each row, feed entry or envelope that a source reads becomes one arrival.
pub(super) enum Arrival {
    Group(Vec<Event>),
    Unreadable(Parking),
}

/// Arrivals are numbered from 0 until the journal gives them their place.
#[derive(Default)]
pub(super) struct Arrivals {
    events: Vec<Event>,
    parkings: Vec<Parking>,
    packed: Option<Packed>,
}

impl Arrivals {
    /// Call it before the journal is locked, since it does the encoding.
    pub fn new(list: Vec<Arrival>) -> Result<Self> {
        let mut arrivals = Self::with_capacity(list.len());
        list.into_iter().for_each(|arrival| arrivals.push(arrival));
        arrivals.pack()
    }

    pub fn with_capacity(events: usize) -> Self {
        Self { events: Vec::with_capacity(events), ..Self::default() }
    }

    pub fn pack(mut self) -> Result<Self> {
        // A tombstone is not complete before it is published.
        let can_pack = !self.events.iter().any(Event::is_tombstone);
        self.packed = can_pack.then(|| Packed::of(self.events.iter())).transpose()?;
        Ok(self)
    }

    pub fn push(&mut self, arrival: Arrival) {
        match arrival {
            Arrival::Group(group) => group.into_iter().for_each(|event| self.push_event(event)),
            Arrival::Unreadable(parking) => {
                self.parkings.push(Parking { event: Seq(self.count() as i64), ..parking })
            }
        }
    }

    pub fn push_event(&mut self, mut event: Event) {
        (event.seq, self.packed) = (Seq(self.count() as i64), None);
        self.events.push(event);
    }

    fn count(&self) -> usize {
        self.events.len() + self.parkings.len()
    }
}

pub(crate) struct Intake<'a> {
    pub journal: &'a Journal,
    pub monitor: &'a Monitor,
    pub subscribers: &'a [Subscriber],
}

/// [`Intake::commit`] reports these errors and counts once their write is committed.
#[must_use]
pub(super) struct Recorded {
    errors: Vec<String>,
    arrived: usize,
    unrecorded: usize,
}

impl Intake<'_> {
    pub(super) async fn record(&self, write: &mut Write<'_>, arrivals: Arrivals) -> Result<Recorded> {
        let (stage, count) = (&self.monitor.stage, arrivals.count());
        let Arrivals { mut events, parkings, packed } = arrivals;
        let (mut errors, mut kept_out) = (Vec::new(), 0);
        if count == 0 {
            return Ok(Recorded { errors, arrived: 0, unrecorded: 0 });
        }
        let numbers = write.number_events(count).await?;
        events.iter_mut().for_each(|event| event.seq.0 += numbers.first.0);
        for parking in parkings {
            let (event, source) = (Seq(parking.event.0 + numbers.first.0), Some(stage.name.clone()));
            // A tombstone that could not be read is kept, so that its erasure is not lost.
            let is_tombstone = parking.about.action.as_deref() == Some(ERASED);
            if !is_tombstone && self.journal.stops_recording(parking.about.names(Some(&stage.name))) {
                kept_out += 1;
            } else {
                errors.push(parking.error.clone());
                write.park(stage, Parking { event, source, ..parking }).await?;
            }
        }

        let tombstones = Tombstones::address(self.journal, write, &mut events, self.subscribers).await?;
        let packed = if self.address_deletions(write, &mut events).await? { None } else { packed };
        let arrived = kept_out + events.len();
        let unrecorded = kept_out + write.append_events(&stage.name, numbers, events, packed).await?;
        tombstones.publish(write).await?;
        Ok(Recorded { errors, arrived, unrecorded })
    }

    /// Finds the routes that are owed the deletions of erased subjects' resources. Returns true if there are such deletions.
    async fn address_deletions(&self, write: &mut Write<'_>, events: &mut [Event]) -> Result<bool> {
        let (mut erased_here, mut deletions) = (HashSet::new(), Vec::new());
        for event in events.iter_mut() {
            if event.is_tombstone() {
                erased_here.insert(ids::fold(&event.uuid).into_owned());
            } else if event.is_deletion()
                && (erased_here.contains(&*ids::fold(event.names().owner()))
                    || self.journal.erased_at(event.names()).is_some())
            {
                deletions.push(event);
            }
        }
        let has_any = !deletions.is_empty();
        write.address_deletions(deletions).await.map(|()| has_any)
    }

    pub(super) async fn commit(&self, write: Write<'_>, recorded: Recorded) -> Result<()> {
        write.commit().await?;
        self.monitor.parked(&recorded.errors);
        self.monitor.add(|activity| &mut activity.recorded, recorded.arrived - recorded.unrecorded);
        self.monitor.add(|activity| &mut activity.unrecorded, recorded.unrecorded);
        Ok(())
    }

    /// Reads the next parked items again, if `signal` says that an admin wants some retried.
    pub(super) async fn retry_parked(
        &self,
        signal: &mut watch::Receiver<()>,
        read: ReadParked,
    ) -> Result<()> {
        let retries =
            if signal.borrow_and_update().has_changed() { self.retries().await? } else { Vec::new() };
        if retries.is_empty() {
            return Ok(());
        }
        signal.mark_changed();
        let groups =
            retries.iter().map(|retry| read(&retry.item, &self.monitor.stage.name)).collect::<Result<_>>()?;
        let mut write = self.journal.write().await?;
        let arrivals = Self::settle(&mut write, retries, groups).await?;
        let recorded = self.record(&mut write, arrivals).await?;
        self.commit(write, recorded).await
    }

    pub(super) async fn retries(&self) -> Result<Vec<Retry>> {
        self.journal.retries(&self.monitor.stage, BATCH_ITEMS).await
    }

    /// Saves the outcome of each retry, as given in `groups`, and returns the arrivals to record.
    pub(super) async fn settle(
        write: &mut Write<'_>,
        retries: Vec<Retry>,
        groups: Vec<Result<Vec<Event>, String>>,
    ) -> Result<Arrivals> {
        let mut arrivals = Vec::new();
        for (retry, group) in retries.into_iter().zip(groups) {
            write.settle_retry(retry.id, group.as_ref().err().cloned().map(Into::into)).await?;
            let late = |event| Event { late_from: Some(retry.event), ..event };
            arrivals.extend(group.map(|group| Arrival::Group(group.into_iter().map(late).collect())));
        }
        Arrivals::new(arrivals)
    }
}
