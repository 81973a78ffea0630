//! Notices an Atom client that has read more than the journal has, as after a restore by hand.

use anyhow::Result;
use axum::http::HeaderMap;
use jiff::{SignedDuration, Timestamp};

use crate::formats::atom::MARKER_HEADER;
use crate::journal::{Epoch, Journal};
use crate::model::text::brief;

/// A clinic may be offline for this long, and then still ask for a page that a restore has lost.
const AWAY_AT_MOST: SignedDuration = SignedDuration::from_hours(90 * 24);

/// The tag follows the page as it is served, so a mark or an erasure changes it. It is weak, since the page
/// has the same one packed or plain. It begins with the epoch and the page's last `seq`.
pub(super) fn entity_tag(text: &str, epoch: i64, last: i64) -> String {
    format!("W/\"{epoch:x}.{last:x}.{:x}-{:08x}\"", text.len(), crc32fast::hash(text.as_bytes()))
}

fn place_in(tag: &str) -> Option<(i64, i64)> {
    let mut parts = tag.trim_matches('"').split('.').map(|part| i64::from_str_radix(part, 16).ok());
    parts.next()?.zip(parts.next()?)
}

pub(super) struct Visit<'a> {
    pub journal: &'a Journal,
    pub client: &'a str,
    pub route: &'a str,
    pub category: &'a str,
}

impl Visit<'_> {
    fn feed(&self) -> String {
        format!("the feed \"{}\" of route \"{}\"", brief(self.category), self.route)
    }

    /// The client has sent these `tags` and `headers`, for a page that is in this epoch and ends at this `seq`.
    pub async fn note_if_ahead(
        &self,
        tags: &[&str],
        headers: &HeaderMap,
        (epoch, last): (i64, i64),
    ) -> Result<()> {
        let Self { journal, client, route, .. } = *self;
        let is_later = |(own, seq): &(i64, i64)| *own == epoch && *seq > last.max(epoch);
        if let Some((_, seq)) = tags.iter().filter_map(|tag| place_in(tag)).find(is_later)
            && seq > journal.entry_head(route).await?.0
        {
            journal.note_doubt(&format!(
                "client \"{client}\" has been served an entry {seq} that {} lacks",
                self.feed()
            ));
        }
        let marker = headers.get(MARKER_HEADER).and_then(|marker| marker.to_str().ok()?.split_once(' '));
        if marker.is_some_and(|(own, _)| own.parse() == Ok(epoch)) {
            journal
                .note_doubt(&format!("client \"{client}\" is stuck at an entry that {} lacks", self.feed()));
        }
        Ok(())
    }

    /// After a known restore, such a request is to be expected.
    pub async fn note_if_beyond_the_end(&self, number: i64) -> Result<()> {
        let Self { journal, client, route, category } = *self;
        let is_lately = |epoch: &Epoch| Timestamp::now().duration_since(epoch.began_at) < AWAY_AT_MOST;
        if !journal.epochs().await?.iter().any(is_lately)
            && let Ok(Some(last)) = journal.page(route, category, None).await
            && number > last.number
        {
            let (feed, last) = (self.feed(), last.number);
            journal.note_doubt(&format!(
                "client \"{client}\" asks for page {number} of {feed}, which ends at page {last}"
            ));
        }
        Ok(())
    }
}
