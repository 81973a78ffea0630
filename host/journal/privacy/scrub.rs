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
use crate::journal::logs::entries::decode;
use crate::journal::logs::groups::read_ids;
use crate::journal::{Journal, JournalContext, sql};
use crate::model::limits::BATCH_BYTES;
use crate::model::{Event, Seq, retain_groups};

/// Rows to a read, so that no reader stays open for long.
const STEP: i64 = 512;
/// How long an erasure is listed after its scrub: far longer than a node holds an event that it has read.
const KEPT_MICROSECONDS: i64 = 24 * 3600 * 1_000_000;
const SMALL_TABLES: [&str; 5] = ["parked", "marks", "remembered", "backfills", "copies"];

/// Each has its `rowid` and its JSON.
type Rows = Vec<(i64, Vec<u8>)>;

struct Scrub<'a> {
    journal: &'a Journal,
    /// The erasures that this pass carries out.
    suppressions: Suppressions,
    searcher: AhoCorasick,
    /// Marks on the erased resources would go on naming them.
    marked: HashSet<String>,
}

impl Journal {
    pub async fn pending_erasures(&self) -> Result<i64> {
        sql("select count(distinct id) from erasures where scrubbed_at is null")
            .fetch_one(self.readers())
            .await
            .reading()
    }

    /// One pass over the journal for all pending erasures. It may be cut off at any point.
    pub async fn scrub(&self) -> Result<usize> {
        let pending: Vec<(String, i64)> =
            sql("select id, event from erasures where scrubbed_at is null order by event")
                .fetch_all(self.readers())
                .await
                .reading()?;
        if pending.is_empty() {
            return Ok(0);
        }
        let erasures: HashMap<String, Seq> =
            pending.iter().map(|(id, event)| (id.clone(), Seq(*event))).collect();
        self.refresh_suppressions().await?;
        let (count, searcher) = (erasures.len(), searcher(erasures.keys().map(String::as_str))?);
        let mut scrub = Scrub {
            journal: self,
            suppressions: Suppressions { erasures, ..Suppressions::default() },
            searcher,
            marked: HashSet::new(),
        };
        scrub.groups().await?;
        scrub.table("entry_chunks", "entries", |scrub, json| scrub.entries(json, None)).await?;
        scrub.table("event_batches", "events", Scrub::events).await?;
        self.shared.event_cache.clear();
        self.shared.entry_cache.clear();
        scrub.rebuild_small_tables().await?;
        self.drop_old_versions().await?;

        let mut write = self.write().await?;
        for (id, event) in &pending {
            sql("update erasures set scrubbed_at = $3 where id = $1 and event = $2")
                .bind(id)
                .bind(*event)
                .bind(write.now)
                .execute(&mut write.db)
                .await
                .writing()?;
        }
        let forget = sql("delete from erasures where scrubbed_at < $1").bind(write.now - KEPT_MICROSECONDS);
        forget.execute(&mut write.db).await.writing()?;
        write.commit().await.map(|()| count)
    }

    /// SQLite keeps them in its write-ahead log until that is emptied, and PostgreSQL until a vacuum.
    async fn drop_old_versions(&self) -> Result<()> {
        let mut db = self.shared.options.connect().await.writing()?;
        if self.is_shared() {
            db.allow_long_calls(true);
            db.script(&format!("vacuum event_batches, entry_chunks, commits, {}", SMALL_TABLES.join(", ")))
                .await
                .writing()?;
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
    /// An entry goes with its group even where it does not name the subject itself.
    async fn groups(&mut self) -> Result<()> {
        let mut from = 0;
        while let Some((rows, next)) = self.find("commits", "ids", from).await? {
            from = next;
            let mut write = self.journal.write().await?;
            for (rowid, json) in rows {
                let query =
                    sql("select route, first_seq, last_seq, event from commits where rowid = $1").bind(rowid);
                let (route, first, last, event): (String, i64, i64, i64) =
                    query.fetch_one(&mut write.db).await.reading()?;
                if !self.suppressions.erased(read_ids(&json).iter().flatten().map(String::as_str), Seq(event))
                {
                    continue;
                }
                let chunks = sql(
                    "select rowid, entries from entry_chunks where route = $1 and first_seq > $2 and first_seq <= $3",
                );
                let chunks =
                    chunks.bind(&route).bind(first - crate::journal::logs::entries::CHUNK_SPAN).bind(last);
                let chunks: Vec<(i64, Vec<u8>)> = chunks.fetch_all(&mut write.db).await.reading()?;
                for (rowid, json) in chunks {
                    if let Some(json) = self.entries(&json, Some(Seq(last)))? {
                        let update = sql("update entry_chunks set entries = $1 where rowid = $2")
                            .bind(json)
                            .bind(rowid);
                        update.execute(&mut write.db).await.writing()?;
                    }
                }
                let query =
                    sql("select cast(length(envelope) as bigint) from commits where rowid = $1").bind(rowid);
                let length = usize::try_from(query.fetch_one::<i64>(&mut write.db).await.reading()?)?;
                let blank = sql("update commits set ids = $2, envelope = $3 where rowid = $1");
                blank
                    .bind(rowid)
                    .bind(vec![0; json.len()])
                    .bind(vec![0; length])
                    .execute(&mut write.db)
                    .await
                    .writing()?;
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

    /// The next rows that may hold one of the ids, and where to go on; none at the table's end.
    async fn find(&self, table: &str, column: &str, mut from: i64) -> Result<Option<(Rows, i64)>> {
        let text =
            format!("select rowid, {column} from {table} where rowid > $1 order by rowid limit {STEP}");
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
            if !found.is_empty() || count < STEP {
                return Ok((!found.is_empty()).then_some((found, from)));
            }
        }
    }

    fn entries(&mut self, json: &[u8], group: Option<Seq>) -> Result<Option<Vec<u8>>> {
        let (mut entries, mut changed) = (decode(json)?, false);
        for entry in entries.iter_mut().filter(|entry| !entry.is_blank()) {
            if self.suppressions.erased_entry(entry) || entry.group.is_some_and(|own| Some(own.last) == group)
            {
                if self.suppressions.erased_entry(entry) {
                    self.note_resource(&entry.body.uuid);
                }
                entry.blank();
                changed = true;
            }
        }
        changed.then(|| padded(&entries, json.len())).transpose()
    }

    fn events(&mut self, json: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut events: Vec<Event> = serde_json::from_slice(json).reading()?;
        let count = events.len();
        let erased =
            events.iter().filter(|event| self.suppressions.erased_group(std::slice::from_ref(event)));
        erased
            .map(|event| &event.uuid)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .for_each(|uuid| self.note_resource(uuid));
        retain_groups(&mut events, |group| !self.suppressions.erased_group(group));
        (events.len() < count).then(|| padded(&events, json.len())).transpose()
    }

    /// A mark on the subject itself stays: it is meant for whatever comes later, too.
    fn note_resource(&mut self, uuid: &str) {
        if !self.suppressions.erasures.contains_key(uuid)
            && self.journal.shared.suppressions.read().marks.contains_key(uuid)
        {
            self.marked.insert(uuid.to_owned());
        }
    }

    /// Rows come and go in these, so their pages hold stale copies. In SQLite, emptying a table zeroes them.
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
        write
            .commit_then(|| {
                self.journal.shared.suppressions.write().marks.retain(|id, _| !self.marked.contains(id))
            })
            .await
    }
}

fn padded(items: &impl Serialize, length: usize) -> Result<Vec<u8>> {
    let mut json = serde_json::to_vec(items)?;
    ensure!(json.len() <= length, "a scrubbed row is longer than it was");
    json.resize(length, b' ');
    Ok(json)
}
