//! Takes what is erased, and so far only hidden, out of the journal's files.
//!
//! Rows are overwritten with padding to their old length. SQLite then changes them where they lie;
//! a row that shrank could have its neighbours moved, which leaves stale copies of them behind.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::ControlFlow;

use aho_corasick::AhoCorasick;
use anyhow::{Result, ensure};
use serde::Serialize;

use super::erasure::searcher;
use super::suppressions::Suppressions;
use crate::journal::logs::entries::{CHUNK_SPAN, decode};
use crate::journal::logs::groups::read_ids;
use crate::journal::{Journal, JournalContext, sql};
use crate::model::limits::BATCH_BYTES;
use crate::model::{Event, Seq, retain_groups};

/// One read takes this many rows, so that no reader stays open for long.
const ROWS_PER_READ: i64 = 512;
/// An erasure is listed for this long after its scrub: far longer than a node holds an event it has read.
const KEPT_MICROSECONDS: i64 = 24 * 3600 * 1_000_000;
const SMALL_TABLES: [&str; 5] = ["parked", "marks", "remembered", "backfills", "copies"];

/// Each row has its `rowid` and its JSON.
type Rows = Vec<(i64, Vec<u8>)>;

struct Scrub<'a> {
    journal: &'a Journal,
    /// Only the erasures that this pass carries out are here.
    suppressions: Suppressions,
    searcher: AhoCorasick,
    /// The marks on these erased resources are deleted too, since they would go on naming them.
    marked: HashSet<String>,
}

impl Journal {
    pub async fn pending_erasures(&self) -> Result<i64> {
        let query = sql("select count(distinct id) from erasures where scrubbed_at is null");
        query.fetch_one(self.readers()).await.reading()
    }

    /// Carries out all pending erasures in one pass, which may be cut off at any point. Returns their number.
    pub async fn scrub(&self) -> Result<usize> {
        let query = sql("select id, event from erasures where scrubbed_at is null order by event");
        let pending: Vec<(String, i64)> = query.fetch_all(self.readers()).await.reading()?;
        if pending.is_empty() {
            return Ok(0);
        }
        let erasures: HashMap<String, Seq> =
            pending.iter().map(|(id, event)| (id.clone(), Seq(*event))).collect();
        self.refresh_suppressions().await?;
        let (count, searcher) = (erasures.len(), searcher(erasures.keys().map(String::as_str))?);
        let suppressions = Suppressions { erasures, ..Suppressions::default() };
        let mut scrub = Scrub { journal: self, suppressions, searcher, marked: HashSet::new() };
        scrub.groups().await?;
        scrub.table("entry_chunks", "entries", |scrub, json| scrub.entries(json, None)).await?;
        scrub.table("event_batches", "events", Scrub::events).await?;
        self.shared.event_cache.clear();
        self.shared.entry_cache.clear();
        scrub.rebuild_small_tables().await?;
        self.drop_old_versions().await?;

        let mut write = self.write().await?;
        for (id, event) in &pending {
            let update = sql("update erasures set scrubbed_at = $3 where id = $1 and event = $2");
            update.bind(id).bind(*event).bind(write.now_micros).execute(&mut write.db).await.writing()?;
        }
        let forget = sql("delete from erasures where scrubbed_at < $1");
        forget.bind(write.now_micros - KEPT_MICROSECONDS).execute(&mut write.db).await.writing()?;
        write.commit().await.map(|()| count)
    }

    /// SQLite keeps a row's old versions until its write-ahead log is emptied, and PostgreSQL until a vacuum.
    async fn drop_old_versions(&self) -> Result<()> {
        let mut db = self.shared.options.connect().await.writing()?;
        if self.is_shared() {
            db.allow_long_calls(true);
            let vacuum = format!("vacuum event_batches, entry_chunks, commits, {}", SMALL_TABLES.join(", "));
            db.script(&vacuum).await.writing()?;
        } else {
            let _other_writers_wait = self.shared.writer.lock().await;
            let is_busy: i64 = sql("pragma wal_checkpoint(truncate)").fetch_one(&mut db).await.writing()?;
            ensure!(
                is_busy == 0,
                "erased data is still in the journal's write-ahead log, because something is reading it"
            );
        }
        db.close().await.writing()
    }
}

impl Scrub<'_> {
    /// Scrubs the erased groups. An entry goes with its group even where it does not name the subject itself.
    async fn groups(&mut self) -> Result<()> {
        let mut from = 0;
        while let Some((rows, next)) = self.find("commits", "ids", from).await? {
            from = next;
            let mut write = self.journal.write().await?;
            for (rowid, json) in rows {
                let query = sql("select route, first_seq, last_seq, event from commits where rowid = $1");
                let (route, first, last, event): (String, i64, i64, i64) =
                    query.bind(rowid).fetch_one(&mut write.db).await.reading()?;
                let ids = read_ids(&json).unwrap_or_default();
                if !self.suppressions.is_erased(ids.iter().map(String::as_str), Seq(event)) {
                    continue;
                }
                let query = "select rowid, entries from entry_chunks \
                    where route = $1 and first_seq > $2 and first_seq <= $3";
                let query = sql(query).bind(&route).bind(first - CHUNK_SPAN).bind(last);
                let chunks: Vec<(i64, Vec<u8>)> = query.fetch_all(&mut write.db).await.reading()?;
                for (rowid, json) in chunks {
                    if let Some(json) = self.entries(&json, Some(Seq(last)))? {
                        let update = sql("update entry_chunks set entries = $1 where rowid = $2");
                        update.bind(json).bind(rowid).execute(&mut write.db).await.writing()?;
                    }
                }
                let query = sql("select cast(length(envelope) as bigint) from commits where rowid = $1");
                let length: i64 = query.bind(rowid).fetch_one(&mut write.db).await.reading()?;
                let blank = sql("update commits set ids = $2, envelope = $3 where rowid = $1").bind(rowid);
                let blank = blank.bind(vec![0; json.len()]).bind(vec![0; usize::try_from(length)?]);
                blank.execute(&mut write.db).await.writing()?;
            }
            write.commit().await?;
        }
        Ok(())
    }

    async fn table(
        &mut self,
        table: &str,
        column: &str,
        clean: impl Fn(&mut Self, &[u8]) -> Result<Option<Vec<u8>>>,
    ) -> Result<()> {
        let mut from = 0;
        while let Some((rows, next)) = self.find(table, column, from).await? {
            from = next;
            let mut cleaned = Vec::new();
            for (rowid, json) in rows {
                cleaned.extend(clean(self, &json)?.map(|json| (rowid, json)));
            }
            let mut write = self.journal.write().await?;
            for (rowid, json) in cleaned {
                let update = sql(format!("update {table} set {column} = $1 where rowid = $2"));
                update.bind(json).bind(rowid).execute(&mut write.db).await.writing()?;
            }
            write.commit().await?;
        }
        Ok(())
    }

    /// Returns the next rows that may hold one of the ids, and where to go on, or `None` at the table's end.
    async fn find(&self, table: &str, column: &str, mut from: i64) -> Result<Option<(Rows, i64)>> {
        let text = format!(
            "select rowid, {column} from {table} where rowid > $1 order by rowid limit {ROWS_PER_READ}"
        );
        loop {
            let (mut found, mut bytes, mut count) = (Vec::new(), 0, 0);
            let query = sql(text.clone()).bind(from);
            let search = |(rowid, json): (i64, Vec<u8>)| {
                (from, count) = (rowid, count + 1);
                if self.searcher.is_match(&json) {
                    bytes += json.len();
                    found.push((rowid, json));
                }
                if bytes < BATCH_BYTES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            query.each(self.journal.readers(), search).await.reading()?;
            if !found.is_empty() || count < ROWS_PER_READ {
                return Ok((!found.is_empty()).then_some((found, from)));
            }
        }
    }

    fn entries(&mut self, json: &[u8], group: Option<Seq>) -> Result<Option<Vec<u8>>> {
        let (mut entries, mut changed) = (decode(json)?, false);
        for entry in entries.iter_mut().filter(|entry| !entry.is_blank()) {
            let is_erased = self.suppressions.is_entry_erased(entry);
            if is_erased {
                self.collect_marks_on(&entry.body.uuid);
            }
            if is_erased || entry.group.is_some_and(|in_group| Some(in_group.last) == group) {
                entry.blank();
                changed = true;
            }
        }
        changed.then(|| padded(&entries, json.len())).transpose()
    }

    fn events(&mut self, json: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut events: Vec<Event> = serde_json::from_slice(json).reading()?;
        let count = events.len();
        let is_erased = |event: &&Event| self.suppressions.is_group_erased(std::slice::from_ref(event));
        let erased: BTreeSet<&String> = events.iter().filter(is_erased).map(|event| &event.uuid).collect();
        erased.into_iter().for_each(|uuid| self.collect_marks_on(uuid));
        retain_groups(&mut events, |group| !self.suppressions.is_group_erased(group));
        (events.len() < count).then(|| padded(&events, json.len())).transpose()
    }

    /// A mark on the subject itself stays: it is meant for whatever comes later, too.
    fn collect_marks_on(&mut self, uuid: &str) {
        let is_subject = self.suppressions.erasures.contains_key(uuid);
        if !is_subject && self.journal.suppressions().marks.contains_key(uuid) {
            self.marked.insert(uuid.to_owned());
        }
    }

    /// Rows come and go in the small tables, so their pages hold stale copies. In SQLite, emptying a table
    /// zeroes its pages.
    async fn rebuild_small_tables(&self) -> Result<()> {
        let mut write = self.journal.write().await?;
        for id in &self.marked {
            sql("delete from marks where id = $1").bind(id).execute(&mut write.db).await.writing()?;
        }
        write.announce_suppressions().await?;
        for table in SMALL_TABLES.into_iter().filter(|_| !self.journal.is_shared()) {
            let rebuild = format!(
                "create table rebuilding as select * from {table}; delete from {table};
                 insert into {table} select * from rebuilding; drop table rebuilding"
            );
            write.db.script(&rebuild).await.writing()?;
        }
        let suppressions = &self.journal.shared.suppressions;
        write.commit_then(|| suppressions.write().marks.retain(|id, _| !self.marked.contains(id))).await
    }
}

fn padded(items: &impl Serialize, length: usize) -> Result<Vec<u8>> {
    let mut json = serde_json::to_vec(items)?;
    ensure!(json.len() <= length, "a scrubbed row is longer than it was");
    json.resize(length, b' ');
    Ok(json)
}
