//! Deletes what is old and has been passed, a little at a time. SQLite uses the freed pages again.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;

use crate::journal::logs::encoding::decode;
use crate::journal::{Journal, JournalContext, sql};
use crate::model::limits::BATCH_BYTES;
use crate::model::{Entry, Seq};

/// A step ends at this many rows, or at [`BATCH_BYTES`], since every other writer waits for it.
const ROWS_PER_STEP: i64 = 256;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pruned {
    /// There may be more to prune.
    Partly,
    /// What is left is too young.
    Fully,
    /// The oldest item is old enough, but stays until every cursor has reached this number.
    HeldAt(Seq),
    /// The oldest page is old enough, but a site has not come past it.
    HeldBySite,
}

/// The readers and sinks have all `passed` this `seq`, and a site may need this `page` and the later ones.
pub(crate) struct Needed {
    pub passed: Seq,
    pub page: i64,
}

impl Journal {
    /// Lists every source that has events, whether or not the configuration still names it.
    pub async fn sources(&self) -> Result<Vec<String>> {
        let query = sql("select distinct name from cursors where kind = 'source'");
        query.fetch_all(self.readers()).await.reading()
    }

    /// Lists the route and the category of every Atom feed that has more than one page.
    pub async fn paged_feeds(&self) -> Result<Vec<(String, String)>> {
        sql("select route, category from last_pages where page > 1").fetch_all(self.readers()).await.reading()
    }

    pub async fn prune_events(&self, source: &str, before: Timestamp, passed: Seq) -> Result<Pruned> {
        let query = "select last_seq, recorded_at, cast(length(events) as bigint) from event_batches \
            where source = $1 order by last_seq limit $2";
        let oldest: Vec<(i64, i64, i64)> =
            sql(query).bind(source).bind(ROWS_PER_STEP).fetch_all(self.readers()).await.reading()?;
        let oldest = oldest.into_iter().map(|(last, at, bytes)| (last, Seq(last), at, bytes));
        let (through, pruned) = step(oldest, before, Needed { passed, page: i64::MAX });
        if let Some(through) = through {
            let mut write = self.write().await?;
            let delete = sql("delete from event_batches where source = $1 and last_seq <= $2");
            delete.bind(source).bind(through).execute(&mut write.db).await.writing()?;
            self.shared.event_cache.drop_through(Seq(through));
            write.commit().await?;
        }
        Ok(pruned)
    }

    /// Prunes whole pages. A page's age counts from the next one's first entry, since until then a
    /// client may be resting on it; so the last page always stays.
    pub async fn prune_entries(
        &self,
        route: &str,
        category: &str,
        before: Timestamp,
        needed: Needed,
    ) -> Result<Pruned> {
        let query = "select page, max(last_seq), min(published_at), cast(sum(length(entries)) as bigint) \
            from entry_chunks
             where route = $1 and category = $2 group by page order by page limit 17";
        let pages: Vec<(i64, i64, i64, i64)> =
            sql(query).bind(route).bind(category).fetch_all(self.readers()).await.reading()?;
        let with_next = pages.iter().zip(pages.iter().skip(1));
        let oldest = with_next.map(|(&(page, last, _, bytes), &(_, _, at, _))| (page, Seq(last), at, bytes));
        let (through, pruned) = step(oldest, before, needed);
        let Some(through) = through else { return Ok(pruned) };
        let mut write = self.write().await?;
        let delete =
            "delete from entry_chunks where route = $1 and category = $2 and page <= $3 returning entries";
        let delete = sql(delete).bind(route).bind(category).bind(through);
        let (mut groups, mut ids) = (BTreeMap::<Seq, i64>::new(), Vec::new());
        for row in delete.fetch_all::<Vec<u8>>(&mut write.db).await.writing()? {
            let Ok(entries) = decode::<Entry>(&row) else {
                write.note_partly_forgotten([route].into()).await?;
                continue;
            };
            ids.extend(
                entries.iter().filter(|entry| !entry.is_blank()).flat_map(|entry| self.ids().of_entry(entry)),
            );
            for group in entries.into_iter().filter_map(|entry| entry.group) {
                *groups.entry(group.last).or_default() += 1;
            }
        }
        write.note_published([(route.to_owned(), ids)], false).await?;
        self.shared.entry_cache.clear();
        for (last, count) in groups {
            for statement in [
                "delete from commits where route = $1 and last_seq = $2 and unpruned <= $3",
                "update commits set unpruned = unpruned - $3 where route = $1 and last_seq = $2",
            ] {
                sql(statement).bind(route).bind(last.0).bind(count).execute(&mut write.db).await.writing()?;
            }
        }
        write.commit().await.map(|()| pruned)
    }
}

/// Each candidate has its key, its last `seq`, its time and its bytes. Gives the last key to delete.
fn step(
    oldest: impl Iterator<Item = (i64, Seq, i64, i64)>,
    before: Timestamp,
    Needed { passed, page }: Needed,
) -> (Option<i64>, Pruned) {
    let (mut through, mut total) = (None, 0);
    for (key, last, at, bytes) in oldest {
        if at >= before.as_microsecond() {
            return (through, Pruned::Fully);
        } else if last > passed {
            return (through, Pruned::HeldAt(last));
        } else if key >= page {
            return (through, Pruned::HeldBySite);
        }
        (through, total) = (Some(key), total + bytes as usize);
        if total >= BATCH_BYTES {
            break;
        }
    }
    (through, if through.is_some() { Pruned::Partly } else { Pruned::Fully })
}
