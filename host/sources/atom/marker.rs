use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::AtomSource;
use crate::journal::{Cursor, CursorId, Write};
use crate::model::{Seq, StageId};

/// How far a category has been read. Its serialised form is part of the journal's format.
///
/// It has a page's number and not its URL, so the server may move.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Marker {
    /// Whether the setting `start` has had its say.
    pub has_begun: bool,
    /// None until the feed has a page.
    pub page: Option<u64>,
    /// The last one read there.
    pub entry: Option<String>,
    /// It is still on its way back to the oldest page.
    pub goes_back: bool,
    /// After a seek: entries from before this time are passed over, until one is not.
    pub since: Option<Timestamp>,
}

/// None stands for a feed that has every category.
pub(super) fn categories(source: &AtomSource) -> impl Iterator<Item = Option<&str>> {
    let whole = source.categories.is_empty().then_some(None);
    source.categories.iter().map(|name| Some(name.as_str())).chain(whole)
}

/// The name of a category's cursor.
pub(super) fn part(category: Option<&str>) -> String {
    format!("atom:{}", category.unwrap_or_default().to_lowercase())
}

impl AtomSource {
    /// Has every category read again, from its oldest entry or from a time. The source must not be running.
    pub async fn rewind(
        &self,
        stage: &StageId,
        write: &mut Write<'_>,
        since: Option<Timestamp>,
    ) -> Result<()> {
        let marker = Cursor::with(Seq::default(), &Marker { has_begun: true, since, ..Marker::default() })?;
        for category in categories(self).chain([Some(crate::model::ERASURE)]) {
            write.save_cursor(CursorId::on_part(stage, &part(category)), &marker).await?;
        }
        Ok(())
    }
}
