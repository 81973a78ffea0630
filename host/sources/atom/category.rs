//! Reads one category of a feed, starting from its marker.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::marker::{self, Marker, Resumption};
use super::pages::{FetchedPage, Pages};
use super::{AtomSource, Start};
use crate::formats::atom::FEED_FILTER;
use crate::formats::atom_parser::PageEntry;
use crate::journal::{Cursor, CursorId};
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::text::brief;
use crate::model::{ERASURE, Seq};
use crate::sources::feed_entry::{ACTIONS, FeedEntry};
use crate::sources::intake::{Arrival, Arrivals, Intake};

/// Over a slow link, what has been read is committed this often.
const LONGEST_TURN: Duration = Duration::from_secs(1);

pub(super) struct Category<'a> {
    source: &'a AtomSource,
    source_name: &'a str,
    name: Option<&'a str>,
    saved: Marker,
}

/// A turn reads a few pages of one category. They are committed even if the next page could not be read.
pub(super) struct Turn {
    pub arrivals: Vec<Arrival>,
    marker: Marker,
    bytes: usize,
    has_more: Result<bool>,
}

impl<'a> Category<'a> {
    pub async fn load(source: &'a AtomSource, name: Option<&'a str>, intake: &Intake<'a>) -> Result<Self> {
        let stage = &intake.monitor.stage;
        let cursor = intake.journal.cursor(CursorId::on_part(stage, &marker::cursor_name(name))).await?;
        Ok(Self { source, source_name: &stage.name, name, saved: cursor.read()? })
    }

    pub async fn read(&self, pages: &mut Pages<'_>) -> Turn {
        let marker = self.saved.clone();
        let mut turn = Turn { arrivals: Vec::new(), marker, bytes: 0, has_more: Ok(true) };
        let begun = Instant::now();
        while matches!(turn.has_more, Ok(true))
            && turn.arrivals.len() < BATCH_ITEMS
            && turn.bytes < BATCH_BYTES
            && begun.elapsed() < LONGEST_TURN
        {
            turn.has_more = self.read_page(pages, &mut turn).await;
        }
        turn
    }

    /// The inner result says whether the feed has more, or why it could not be read. The outer error is
    /// the journal's, and after it the marker in memory may differ from the one in the journal.
    pub async fn commit(&mut self, turn: Turn, intake: &Intake<'_>) -> Result<Result<bool>> {
        if turn.marker != self.saved {
            let part = marker::cursor_name(self.name);
            let cursor = Cursor::with(Seq::default(), &turn.marker)?;
            let arrivals = Arrivals::new(turn.arrivals)?;
            let mut write = intake.journal.write().await?;
            let recorded = intake.record(&mut write, arrivals).await?;
            write.save_cursor(CursorId::on_part(&intake.monitor.stage, &part), &cursor).await?;
            intake.commit(write, recorded).await?;
            self.saved = turn.marker;
        }
        Ok(turn.has_more.with_context(|| self.to_string()))
    }

    /// Returns true if there is more to read.
    async fn read_page(&self, pages: &mut Pages<'_>, turn: &mut Turn) -> Result<bool> {
        let marker = &mut turn.marker;
        let Some(number) = marker.page else { return self.begin(pages, marker).await };
        let page = pages.get(self.name, Some(number)).await?;
        if self.goes_back_for_restore(pages, marker, page.as_ref()).await? {
            return Ok(true);
        }
        let mut page = page.ok_or_else(|| self.marker_lost(marker))?;
        if marker.goes_back && page.previous.is_some() {
            marker.page = page.previous;
            return Ok(true);
        }
        if let Some(id) = &marker.entry {
            // If an id occurs twice, resuming at the first would repeat what lies between at every poll.
            let last = page.entries.iter().rposition(|entry| entry.id == *id);
            if last.is_none() {
                pages.report_lost(self.name, number, marker.epoch, id).await;
            }
            page.entries.drain(..=last.ok_or_else(|| self.marker_lost(marker))?);
        }
        let FetchedPage { entries, next, bytes, .. } = page;
        marker.goes_back = false;
        turn.bytes += bytes;
        for entry in entries {
            marker.entry = Some(entry.id.clone());
            marker.since.take_if(|since| entry.time.is_none_or(|time| time >= *since));
            if marker.since.is_none() {
                turn.arrivals.push(self.feed_entry(entry).arrival(self.source_name, None)?);
            }
        }
        if next.is_some() {
            (marker.page, marker.entry) = (next, None);
        }
        Ok(next.is_some())
    }

    /// Moves a marker that a restore of the feed has left without its entry. Returns true if it is on another page now.
    async fn goes_back_for_restore(
        &self,
        pages: &mut Pages<'_>,
        marker: &mut Marker,
        page: Option<&FetchedPage>,
    ) -> Result<bool> {
        let epochs = match &page {
            Some(page) => page.epochs.clone(),
            None => pages.get(self.name, None).await?.map(|newest| newest.epochs).unwrap_or_default(),
        };
        let entries = page.as_ref().map_or(&[][..], |page| &page.entries);
        let resumption =
            marker.resumption(&epochs, entries.iter().any(|entry| Some(&entry.id) == marker.entry.as_ref()));
        let newest = epochs.last().map_or(0, |epoch| epoch.number);
        if matches!(resumption, Resumption::AfterEntries(_) | Resumption::FromOldest) {
            tracing::info!(
                "source \"{}\": the parent was restored, so {self} goes on from before its marker",
                self.source_name
            );
        }
        match resumption {
            Resumption::None => marker.epoch = if page.is_some() { newest } else { marker.epoch },
            // An entry that is not on that page makes the next step look for where the page ended.
            Resumption::AtPage(number) => (marker.page, marker.entry) = (Some(number), Some(String::new())),
            Resumption::AfterEntries(count) => {
                let last = entries[..count.min(entries.len())].last();
                (marker.entry, marker.epoch) = (last.map(|entry| entry.id.clone()), newest);
            }
            Resumption::FromOldest => {
                *marker = Marker { has_begun: true, epoch: newest, ..Marker::default() }
            }
        }
        Ok(matches!(resumption, Resumption::AtPage(_) | Resumption::FromOldest))
    }

    async fn begin(&self, pages: &mut Pages<'_>, marker: &mut Marker) -> Result<bool> {
        let newest = match pages.get(self.name, None).await? {
            // Only another feedweir has this category.
            None if self.name == Some(ERASURE) => return Ok(false),
            newest => newest.context("the server has no such feed: check `url` and `categories`")?,
        };
        marker.epoch = newest.epochs.last().map_or(0, |epoch| epoch.number);
        let from_newest = !marker.has_begun && self.source.start == Start::Newest;
        if newest.entries.is_empty() && newest.previous.is_none() {
            marker.has_begun = true;
            return Ok(false);
        }
        // Page 1 is the oldest unless it has been pruned. Starting there spares reading every page twice.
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

    fn marker_lost(&self, marker: &Marker) -> anyhow::Error {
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
