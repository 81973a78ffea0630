//! Appends to the entry logs of any number of routes, with a few statements for all of them.

use std::collections::HashMap;

use anyhow::Result;

use super::layout::{Layout, NewEntries};
use super::pages::LastPage;
use crate::journal::cache::heads::LogEnd;
use crate::journal::cache::tail::{Items, Run};
use crate::journal::db::row::{Value, values};
use crate::journal::db::sql::insert_all;
use crate::journal::{JournalContext, Signal, Write, sql};
use crate::model::Seq;

/// One query names at most this many routes, and as many categories.
const NAMES_PER_QUERY: usize = 1000;

#[derive(Default)]
struct Rows {
    heads: Vec<Vec<Value<'static>>>,
    pages: Vec<Vec<Value<'static>>>,
    chunks: Vec<Vec<Value<'static>>>,
    groups: Vec<Vec<Value<'static>>>,
}

impl Write<'_> {
    /// Numbers the entries, and puts each on the last page of its category. No route may come twice.
    pub async fn publish(&mut self, mut all: Vec<NewEntries>) -> Result<()> {
        all.retain(|new| !new.entries.is_empty());
        // Rows in the order of their keys touch each page of an index once.
        all.sort_unstable_by(|one, other| one.route.cmp(&other.route));
        let heads = self.heads(&all).await?;
        let erasures = self.journal.suppressions().erased.count();
        for (new, (head, _)) in all.iter_mut().zip(&heads) {
            new.layout.take_if(|layout| (layout.after, layout.erasures) != (*head, erasures));
        }
        let pages = self.last_pages(all.iter().filter(|new| new.layout.is_none())).await?;

        let mut rows = Rows::default();
        for (mut new, (head, written_at)) in all.into_iter().zip(heads) {
            let page = |category: &String| pages.get(&new.route)?.get(category).copied();
            let layout = match new.layout.take() {
                Some(layout) => layout,
                None => {
                    let pages = new.by_category.keys().map(page).map(Option::unwrap_or_default).collect();
                    new.lay_out(self.journal, head, pages)?
                }
            };
            self.add(new, layout, written_at.max(self.now_micros), &mut rows);
        }
        rows.insert(self).await
    }

    /// Gives the `seq` that each route goes on from, with the time at which that was written.
    async fn heads(&mut self, all: &[NewEntries]) -> Result<Vec<(Seq, i64)>> {
        let known: Vec<_> = all.iter().map(|new| self.known_head(&new.route)).collect();
        let unknown = all.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(new, _)| &new.route);
        let mut read = HashMap::new();
        for routes in Vec::from_iter(unknown).chunks(NAMES_PER_QUERY) {
            let query = sql("select log, last_seq, written_at from heads where log in ");
            let rows: Vec<(String, i64, i64)> =
                query.list(routes.iter().copied()).fetch_all(&mut self.db).await.writing()?;
            read.extend(rows.into_iter().map(|(route, last, time)| (route, (Seq(last), time))));
        }
        let mut cache = self.journal.shared.head_cache.lock();
        read.iter().for_each(|(route, (last, _))| cache.forget_unless_at(route, *last));
        let head = |(new, known): (&NewEntries, Option<_>)| known.or_else(|| read.get(&new.route).copied());
        let in_epoch = |(last, time): (Seq, i64)| (last.max(self.epoch), time);
        Ok(all.iter().zip(known).map(head).map(Option::unwrap_or_default).map(in_epoch).collect())
    }

    /// Reads the last pages by route and category. A feed that has no entry yet is left out.
    async fn last_pages(
        &mut self,
        of: impl Iterator<Item = &NewEntries>,
    ) -> Result<HashMap<String, HashMap<String, LastPage>>> {
        let feeds = of.flat_map(|new| new.by_category.keys().map(|category| (&new.route, category)));
        let mut found: HashMap<String, HashMap<_, _>> = HashMap::new();
        for feeds in Vec::from_iter(feeds).chunks(NAMES_PER_QUERY) {
            let (routes, categories): (indexmap::IndexSet<_>, indexmap::IndexSet<_>) =
                feeds.iter().copied().unzip();
            let query = "select route, category, page, entries_left, bytes_left, original_page, entries from last_pages \
                where route in ";
            let query = sql(query).list(routes).then(" and category in ").list(categories);
            for (route, category, number, entries_left, bytes_left, original_page, count) in
                query.fetch_all(&mut self.db).await.writing()?
            {
                let page = LastPage { number, entries_left, bytes_left, original_page, count };
                found.entry(route).or_default().insert(category, page);
            }
        }
        Ok(found)
    }

    fn add(&mut self, new: NewEntries, layout: Layout, time: i64, rows: &mut Rows) {
        let NewEntries { route, entries, by_category, .. } = new;
        let Layout { after, mut chunks, groups, pages, bytes, .. } = layout;
        let last = Seq(after.0 + entries.len() as i64);
        chunks.iter_mut().for_each(|row| row.push(time.into()));
        rows.chunks.extend(chunks);
        rows.groups.extend(groups);
        rows.heads.push(values![route.clone(), last.0, time]);
        let pages: HashMap<String, LastPage> = by_category.into_keys().zip(pages).collect();
        for (category, &LastPage { number, entries_left, bytes_left, original_page, count }) in &pages {
            rows.pages.push(values![
                route.clone(),
                category.clone(),
                number,
                entries_left,
                bytes_left,
                original_page,
                count
            ]);
        }
        let signal = Signal::Entries(route.clone());
        if self.journal.shared.signals.is_watched(&signal) {
            let items = Items::new(entries.into());
            self.entries_to_cache.push(Run {
                writer: route.clone(),
                first: after.next(),
                last,
                bytes,
                items,
            });
        }
        self.signals.push(signal);
        self.head_cache.advance(route, LogEnd { last, written_at: time, pages });
    }
}

impl Rows {
    async fn insert(self, write: &mut Write<'_>) -> Result<()> {
        let chunks = "entry_chunks \
            (route, first_seq, last_seq, category, page, oldest_event, newest_event, feed_count, entries, published_at)";
        let groups =
            "commits (route, first_seq, last_seq, domain, event, unpruned, ids, envelope, label, checksum)";
        let heads = "heads (log, last_seq, written_at)";
        let new_head =
            " on conflict (log) do update set last_seq = excluded.last_seq, written_at = excluded.written_at";
        let pages = "last_pages (route, category, page, entries_left, bytes_left, original_page, entries)";
        let new_page = " on conflict (route, category) do update set page = excluded.page, \
            entries_left = excluded.entries_left, bytes_left = excluded.bytes_left, original_page = excluded.original_page, \
            entries = excluded.entries";
        for (into, rows, end) in [
            (heads, self.heads, new_head),
            (pages, self.pages, new_page),
            (groups, self.groups, ""),
            (chunks, self.chunks, ""),
        ] {
            insert_all(&mut write.db, into, rows, end).await.writing()?;
        }
        Ok(())
    }
}
