use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::AtomSource;
use crate::journal::{Cursor, CursorId, Write};
use crate::model::{FeedEpoch, Seq, StageId};

/// A marker says how far a category has been read. Its serialised form is part of the journal's format.
///
/// It holds a page's number and not its URL, so the server may move.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Marker {
    /// Once this is true, the setting `start` no longer applies.
    pub has_begun: bool,
    /// The number is None until the feed has a page.
    pub page: Option<u64>,
    /// The entry with this id was the last to be read on that page.
    pub entry: Option<String>,
    /// While this is true, the client is still on its way back to the oldest page.
    pub goes_back: bool,
    /// After a seek, entries are skipped until the first one that is not older than this time.
    pub since: Option<Timestamp>,
    /// The feed was in this epoch when the marker was last found in it.
    #[serde(default)]
    pub epoch: i64,
}

/// This is what a marker must do to go on in a feed that may have been restored.
#[derive(Debug, PartialEq)]
pub(super) enum Resumption {
    /// The feed has not been restored, or not to before the marker.
    None,
    /// The marker goes back to this page, on which the feed ended when it was restored.
    AtPage(u64),
    /// The marker is on that page, where this many entries are from before.
    AfterEntries(usize),
    FromOldest,
}

impl Marker {
    /// `is_found` says whether the marker's page still has its entry.
    pub fn resumption(&self, epochs: &[FeedEpoch], is_found: bool) -> Resumption {
        // The feed has been restored from a backup that knows nothing of the marker's epoch.
        if !is_found && self.epoch != 0 && epochs.iter().all(|epoch| epoch.number != self.epoch) {
            return Resumption::FromOldest;
        }
        let later = || epochs.iter().filter(|epoch| epoch.number > self.epoch);
        let Some(first) = later().next().filter(|_| !is_found) else { return Resumption::None };
        match (first.page.filter(|_| later().all(|epoch| epoch.page.is_some())), self.page) {
            (None, _) => Resumption::FromOldest,
            (Some(page), Some(own)) if own > page => Resumption::AtPage(page),
            (Some(page), Some(own)) if own == page && self.entry.is_some() => {
                first.entries.map_or(Resumption::None, Resumption::AfterEntries)
            }
            _ => Resumption::None,
        }
    }
}

/// Lists the categories to read. None stands for a single feed that has every category.
pub(super) fn categories(source: &AtomSource) -> impl Iterator<Item = Option<&str>> {
    let whole = source.categories.is_empty().then_some(None);
    source.categories.iter().map(|name| Some(name.as_str())).chain(whole)
}

pub(super) fn cursor_name(category: Option<&str>) -> String {
    format!("atom:{}", category.unwrap_or_default().to_lowercase())
}

impl AtomSource {
    /// Moves every category's marker back to its oldest entry or to a time. The source must not be running.
    pub async fn rewind(
        &self,
        stage: &StageId,
        write: &mut Write<'_>,
        since: Option<Timestamp>,
    ) -> Result<()> {
        let marker = Cursor::with(Seq::default(), &Marker { has_begun: true, since, ..Marker::default() })?;
        for category in categories(self).chain([Some(crate::model::ERASURE)]) {
            write.save_cursor(CursorId::on_part(stage, &cursor_name(category)), &marker).await?;
        }
        Ok(())
    }
}
