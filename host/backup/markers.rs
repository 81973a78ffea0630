//! Writes the SQL that points the markers of ICT4H's Atom clients at the last entry that a restored journal has.

use anyhow::Result;

use crate::formats::atom::ID_PREFIX;
use crate::journal::Journal;
use crate::model::template::encode;

/// Gives a statement for each feed of these routes. It runs on MySQL and on PostgreSQL.
///
/// An entry's id is a UUID of version 7, which sorts by time. So a statement moves only a marker that is ahead, and one
/// that is behind loses nothing.
pub(super) async fn statements(journal: &Journal, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for (route, category) in journal.feeds().await?.into_iter().filter(|(route, _)| is_wanted(route)) {
        let Some(page) = journal.page(&route, &category, None).await? else { continue };
        // A feed that was taken over is read again from its source, and gets the same ids.
        let Some((last, _)) = page.entries.last().filter(|(last, _)| last.original.is_none()) else {
            continue;
        };
        let (id, number) = (format!("{ID_PREFIX}{}", last.id), page.number);
        // Names and encoded categories hold no quote.
        let feed = format!("/{route}/ws/atomfeed/{}", encode(&category));
        let end = format!("{feed}/recent").to_lowercase();
        all.push(format!(
            "-- {feed}/{number}\n\
             update markers set last_read_entry_id = '{id}',\n  \
             feed_uri_for_last_read_entry = concat(substr(feed_uri, 1, length(feed_uri) - 6), '{number}')\n\
             where substr(lower(feed_uri), length(feed_uri) - {}) = '{end}'\n  \
             and last_read_entry_id like '{ID_PREFIX}________-____-7%' and last_read_entry_id > '{id}';",
            end.len() - 1
        ));
    }
    Ok(all)
}
