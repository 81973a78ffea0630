//! Reads one category on from its marker.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::marker::{self, Marker};
use super::pages::{FetchedPage, Pages};
use super::{AtomSource, Start};
use crate::formats::atom::FEED_FILTER;
use crate::formats::atom_parser::PageEntry;
use crate::journal::{Cursor, CursorId};
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::text::brief;
use crate::model::{ERASURE, Seq};
use crate::sources::Intake;
use crate::sources::feed_entry::{ACTIONS, FeedEntry};
use crate::sources::intake::Arrival;

/// Over a slow link, what has been read is committed this often.
const LONGEST_TURN: Duration = Duration::from_secs(1);

pub(super) struct Category<'a> {
    source: &'a AtomSource,
    source_name: &'a str,
    name: Option<&'a str>,
    saved: Marker,
}

/// One turn's pages. They count even if the next one could not be read.
pub(super) struct Read {
    pub arrivals: Vec<Arrival>,
    marker: Marker,
    bytes: usize,
    has_more: Result<bool>,
}

impl<'a> Category<'a> {
    pub async fn load(source: &'a AtomSource, name: Option<&'a str>, intake: &Intake<'a>) -> Result<Self> {
        let stage = &intake.monitor.stage;
        let saved = intake.journal.cursor(CursorId::on_part(stage, &marker::part(name))).await?.read()?;
        Ok(Self { source, source_name: &stage.name, name, saved })
    }

    pub async fn read(&self, pages: &mut Pages<'_>) -> Read {
        let mut read =
            Read { arrivals: Vec::new(), marker: self.saved.clone(), bytes: 0, has_more: Ok(true) };
        let begun = Instant::now();
        while matches!(read.has_more, Ok(true))
            && read.arrivals.len() < BATCH_ITEMS
            && read.bytes < BATCH_BYTES
            && begun.elapsed() < LONGEST_TURN
        {
            read.has_more = self.step(pages, &mut read).await;
        }
        read
    }

    /// The inner result is the feed's: whether there is more. After the journal's error, the
    /// marker here may not be the one there.
    pub async fn commit(&mut self, read: Read, intake: &Intake<'_>) -> Result<Result<bool>> {
        if read.marker != self.saved {
            let (part, cursor) = (marker::part(self.name), Cursor::with(Seq::default(), &read.marker)?);
            let mut write = intake.journal.write().await?;
            let recorded = intake.record(&mut write, read.arrivals).await?;
            write.save_cursor(CursorId::on_part(&intake.monitor.stage, &part), &cursor).await?;
            write.commit().await?;
            intake.report(recorded);
            self.saved = read.marker;
        }
        Ok(read.has_more.with_context(|| self.to_string()))
    }

    /// One page. Gives whether there is more.
    async fn step(&self, pages: &mut Pages<'_>, read: &mut Read) -> Result<bool> {
        let marker = &mut read.marker;
        let Some(number) = marker.page else { return self.begin(pages, marker).await };
        let mut page = pages.get(self.name, Some(number)).await?.ok_or_else(|| self.lost(marker))?;
        if marker.goes_back && page.previous.is_some() {
            marker.page = page.previous;
            return Ok(true);
        }
        if let Some(id) = &marker.entry {
            // The last with that id: from the first, what lies between would come at every poll.
            let last =
                page.entries.iter().rposition(|entry| entry.id == *id).ok_or_else(|| self.lost(marker))?;
            page.entries.drain(..=last);
        }
        let FetchedPage { entries, next, bytes, .. } = page;
        (marker.goes_back, read.bytes) = (false, read.bytes + bytes);
        for entry in entries {
            marker.entry = Some(entry.id.clone());
            marker.since.take_if(|since| entry.time.is_none_or(|time| time >= *since));
            if marker.since.is_none() {
                read.arrivals.push(self.feed_entry(entry).arrival(self.source_name, None)?);
            }
        }
        if next.is_some() {
            (marker.page, marker.entry) = (next, None);
        }
        Ok(next.is_some())
    }

    async fn begin(&self, pages: &mut Pages<'_>, marker: &mut Marker) -> Result<bool> {
        let newest = match pages.get(self.name, None).await? {
            // Only another feedweir has this category.
            None if self.name == Some(ERASURE) => return Ok(false),
            newest => newest.context("the server has no such feed: check `url` and `categories`")?,
        };
        let from_newest = !marker.has_begun && self.source.start == Start::Newest;
        if newest.entries.is_empty() && newest.previous.is_none() {
            marker.has_begun = true;
            return Ok(false);
        }
        // FetchedPage 1 is the oldest unless it has been pruned, and that spares reading every page twice.
        let has_first = !from_newest && newest.number > 1 && pages.get(self.name, Some(1)).await?.is_some();
        marker.page = Some(if has_first { 1 } else { newest.number });
        marker.entry = newest.entries.last().filter(|_| from_newest).map(|entry| entry.id.clone());
        (marker.has_begun, marker.goes_back) = (true, !from_newest);
        Ok(true)
    }

    fn feed_entry(&self, PageEntry { id, title, terms, content, time, subject }: PageEntry) -> FeedEntry {
        let is_plain = |term: &&String| !ACTIONS.contains(&term.as_str()) && !term.starts_with(FEED_FILTER);
        let category =
            self.name.or(terms.iter().find(is_plain).map(String::as_str)).unwrap_or_default().to_owned();
        FeedEntry { id, category, title, terms, content, time: time.map(Into::into), subject }
    }

    fn lost(&self, marker: &Marker) -> anyhow::Error {
        let entry =
            marker.entry.as_ref().map(|id| format!("entry \"{}\" on ", brief(id))).unwrap_or_default();
        let (page, name) = (marker.page.unwrap_or_default(), self.source_name);
        anyhow!(
            "the feed no longer holds the marker, {entry}page {page}: it was restored, pruned or replaced, or `url` is wrong. \
             `feedweir seek source:{name} 0` reads it again from its oldest entry, and a time in place of 0 from then on"
        )
    }

    /// A source that reads one feed has no place to look for erasures.
    pub fn may_exist(&self) -> bool {
        !self.source.categories.is_empty()
    }
}

impl fmt::Display for Category<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name {
            Some(name) => write!(f, "category \"{}\"", brief(name)),
            None => f.write_str("the feed"),
        }
    }
}
