//! Follows `event_records`, and works out the id, page and time that each row has in its feed.

mod holes;
mod table;

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;
use tokio_util::sync::CancellationToken;

use super::connector::{SourceConnection, SourceType, Tried};
use super::feed_entry::FeedEntry;
use super::intake::{Arrivals, Intake};
use super::sql::DatabaseAccess;
use super::sql::pace::Pace;
use crate::formats::xml::illegal_char;
use crate::journal::{Cursor, CursorId, Signal};
use crate::model::{Original, Seq, hash};
use holes::HoleWatch;
use table::{Chunking, ROWS, Record, Table};

/// This follows Bahmni's or OpenMRS's `event_records`, and changes nothing there.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct EventRecords {
    #[serde(rename = "*db")]
    #[schemars(flatten)]
    db: DatabaseAccess,
    /// This table, or `"schema.table"`, is read.
    #[serde_inline_default("event_records".into())]
    table: String,
}

/// The state is kept with the cursor, so its serialised form is part of the journal's format.
#[derive(Default, Serialize, Deserialize)]
struct FollowState {
    /// The last row that was read had this id and this hash.
    last: Option<(i64, i64)>,
    /// Rows up to this id were there at the start.
    history_ends: Option<i64>,
    /// Each category, in lower case, has had this many rows.
    ranks: BTreeMap<String, i64>,
    /// Journal format 1 keeps each run of missing ids here, as its first and its last id. They move to the
    /// journal's table of holes at the start.
    holes: Vec<(i64, i64)>,
}

struct Follower<'a> {
    intake: &'a Intake<'a>,
    table: Table<'a>,
    chunking: Chunking,
    state: FollowState,
    holes: HoleWatch<'a>,
}

#[async_trait]
impl SourceType for EventRecords {
    fn is_feed(&self) -> bool {
        true
    }

    async fn try_connection(&self, _: &str) -> Result<Tried> {
        let mut table = Table::open(self).await?;
        table.read("id is not null", true).await?;
        table.chunking().await?;
        Ok(format!("this user may read \"{}\"", self.table).into())
    }

    async fn connect<'a>(&'a self, intake: &'a Intake<'a>) -> Result<Box<dyn SourceConnection + 'a>> {
        let mut table = Table::open(self).await?;
        let cursor = intake.journal.cursor(CursorId::on_events(&intake.monitor.stage)).await?;
        let mut state: FollowState = cursor.read()?;
        if state.history_ends.is_none() {
            let newest = table.read("id is not null", true).await?;
            state.history_ends = Some(newest.first().map_or(0, |record| record.id));
        }
        if !state.holes.is_empty() {
            let (stage, mut write) = (&intake.monitor.stage, intake.journal.write().await?);
            write
                .add_holes(&stage.name, &Vec::from_iter(state.holes.drain(..).map(holes::found_now)))
                .await?;
            write.save_cursor(CursorId::on_events(stage), &Cursor::with(Seq::default(), &state)?).await?;
            write.commit().await?;
        }
        let chunking = table.chunking().await?;
        Ok(Box::new(Follower { intake, table, chunking, state, holes: HoleWatch::new(intake) }))
    }
}

#[async_trait]
impl SourceConnection for Follower<'_> {
    /// Each commit stands on its own, so a stop need not wait for anything.
    async fn run(mut self: Box<Self>, stop: &CancellationToken) -> Result<()> {
        stop.run_until_cancelled(self.follow()).await.unwrap_or(Ok(()))
    }
}

impl Follower<'_> {
    async fn follow(&mut self) -> Result<()> {
        let (intake, mut pace) = (self.intake, Pace::new());
        let mut retries = intake.journal.watch(Signal::Retries);
        loop {
            intake.retry_parked(&mut retries, FeedEntry::read_parked).await?;
            if self.step().await? {
                pace.note_rows();
            }
            intake.monitor.running();
            pace.pause().await;
        }
    }

    /// Returns true if there were new rows.
    async fn step(&mut self) -> Result<bool> {
        let mut records = match self.state.last {
            None => self.table.read("id is not null", false).await?,
            Some((id, known)) => {
                let mut records = self.table.read(&format!("id >= {id}"), false).await?;
                if records.first().is_none_or(|first| first.hash() != known) {
                    return self.go_back(id).await.map(|()| true);
                }
                records.split_off(1)
            }
        };
        records.splice(..0, self.holes.late_rows(&mut self.table).await?);
        if records.is_empty() {
            return Ok(false);
        }
        self.record(records).await.map(|()| true)
    }

    async fn record(&mut self, records: Vec<Record>) -> Result<()> {
        let (journal, stage) = (self.intake.journal, &self.intake.monitor.stage);
        let (mut hashes, mut placed, mut new_holes, mut late) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let known =
            journal.seen_hashes(&stage.name, &records.iter().map(Record::hash).collect::<Vec<_>>()).await?;
        for record in records {
            match self.state.last {
                Some((last, _)) if record.id <= last => late.push(record.id),
                last => {
                    let history_ends = self.state.history_ends.unwrap_or_default();
                    new_holes.extend(holes::between(last.map_or(0, |(id, _)| id), record.id, history_ends));
                    self.state.last = Some((record.id, record.hash()));
                }
            }
            if !known.contains(&record.hash()) {
                let category = record.entry.category.to_lowercase();
                let rank = self.state.ranks.entry(category.clone()).or_default();
                *rank += 1;
                let page = self.chunking.page(*rank);
                hashes.push(record.hash());
                placed.push((hash(&[&category, &page.to_string(), &record.entry.id]), page, record));
            }
        }
        let on_pages: Vec<i64> = placed.iter().map(|(on_page, ..)| *on_page).collect();
        let mut taken: HashSet<i64> = journal.seen_hashes(&stage.name, &on_pages).await?;
        let mut arrivals = Vec::new();
        for (on_page, page, Record { id, published, entry }) in placed {
            // With an id twice on a page, a client would replay what lies between at every poll.
            let is_usable =
                taken.insert(on_page) && !entry.id.is_empty() && illegal_char(&entry.id).is_none();
            let entry_id = if is_usable { entry.id.clone() } else { uuid::Uuid::now_v7().to_string() };
            let published = published.filter(|_| Some(id) <= self.state.history_ends);
            arrivals.push(entry.arrival(&stage.name, Some(Original { id: entry_id, page, published }))?);
        }
        let arrivals = Arrivals::new(arrivals)?;
        let mut write = journal.write().await?;
        let recorded = self.intake.record(&mut write, arrivals).await?;
        write.add_holes(&stage.name, &new_holes).await?;
        for id in late {
            write.fill_hole(&stage.name, id).await?;
        }
        write.remember_hashes(&stage.name, &[hashes, on_pages].concat()).await?;
        write.save_cursor(CursorId::on_events(stage), &Cursor::with(Seq::default(), &self.state)?).await?;
        self.intake.commit(write, recorded).await
    }

    /// Finds the newest row that the journal has, and goes on from there.
    async fn go_back(&mut self, from: i64) -> Result<()> {
        let (journal, monitor) = (self.intake.journal, self.intake.monitor);
        let mut before = from;
        self.state.last = loop {
            let records = self.table.read(&format!("id < {before}"), true).await?;
            let hashes: Vec<i64> = records.iter().map(Record::hash).collect();
            let known = journal.seen_hashes(&monitor.stage.name, &hashes).await?;
            match (records.iter().find(|record| known.contains(&record.hash())), records.last()) {
                (None, Some(oldest)) if records.len() == ROWS => before = oldest.id,
                (found, _) => break found.map(|record| (record.id, record.hash())),
            }
        };
        let last = self.state.last.map_or(0, |(id, _)| id);
        self.state.history_ends = self.state.history_ends.min(Some(last));
        let mut write = journal.write().await?;
        write.forget_holes(&monitor.stage.name, last, i64::MAX).await?;
        write
            .save_cursor(CursorId::on_events(&monitor.stage), &Cursor::with(Seq::default(), &self.state)?)
            .await?;
        write.commit().await?;
        monitor.warn(&format!(
            "row {from} is gone or has changed: the database was restored, or rows were deleted. The rows after {last} are taken as new"
        ));
        Ok(())
    }
}
