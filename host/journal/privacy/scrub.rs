//! Takes what is erased, and so far only hidden, out of the journal's files.
//!
//! Rows are overwritten with padding to their old length. SQLite then changes them where they lie;
//! a row that shrank could have its neighbours moved, which leaves stale copies of them behind.

use std::collections::HashMap;

use anyhow::Result;

use super::erased::{ErasedIds, Erasure};
use super::owed_deletions::OwedDeletions;
use super::reach::{Reach, ReachCount};
use crate::journal::logs::encoding::{DamagedBatch, decode, encode_in_place_of};
use crate::journal::logs::entries::CHUNK_SPAN;
use crate::journal::logs::groups::read_ids;
use crate::journal::logs::scan::{ENTRY_CHUNKS, EVENT_BATCHES, FoundRow, GROUPS, Scan, Searcher, Table};
use crate::journal::{Journal, JournalContext, Write, sql};
use crate::model::ids::{fold, is_same};
use crate::model::{Entry, Event, IdHash, Marking, Names, Seq, Variant, retain_groups};

/// An erasure is listed for this long after its scrub: far longer than a node holds an event it has read.
const KEPT_MICROSECONDS: i64 = 24 * 3600 * 1_000_000;
const SMALL_TABLES: [&str; 6] = ["parked", "marks", "lifted_marks", "remembered", "backfills", "copies"];
/// The writers wait while SQLite's log is emptied, so that waits this long at most for a reader.
const WAIT_FOR_READERS_MILLIS: u32 = 100;

/// The rows of these erased ids are overwritten. Their old versions may still be there.
pub(crate) struct Scrubbed {
    /// Each id comes with the place of its last tombstone, and with what it touched. The oldest is first.
    pub reaches: Vec<(Seq, Reach)>,
    erasures: Vec<(String, i64)>,
}

struct Scrub<'a> {
    journal: &'a Journal,
    /// Only the erasures that this pass carries out are here.
    erased: &'a ErasedIds,
    searcher: &'a Searcher,
    /// The keys are folded ids.
    reaches: HashMap<String, ReachCount>,
    /// These marks covered erased resources, and would go on naming them.
    marks: Vec<Marking>,
    /// Sync remembers that the marks on these ids were lifted. Each is true if it has turned out to be an erased resource's.
    lifted: HashMap<String, bool>,
    /// Each route had published these ids in the entries that the next write overwrites.
    published: HashMap<String, Vec<IdHash>>,
    deletions: OwedDeletions,
}

impl Journal {
    pub async fn pending_erasures(&self) -> Result<i64> {
        let query = sql("select count(distinct id) from erasures where scrubbed_at is null");
        query.fetch_one(self.readers()).await.reading()
    }

    /// Overwrites all that is erased in one pass, which may be cut off at any point. The erasures stay
    /// pending until [`Self::finish_scrub`]. It returns `None` if there are none.
    pub async fn scrub(&self) -> Result<Option<Scrubbed>> {
        let query = sql("select id, event from erasures where scrubbed_at is null");
        let erasures: Vec<(String, i64)> = query.fetch_all(self.readers()).await.reading()?;
        if erasures.is_empty() {
            return Ok(None);
        }
        self.settle_disclosures().await?;
        let mut borrowed = self.readers().borrow().await.reading()?;
        let erased = &ErasedIds::load(borrowed.db(), "scrubbed_at is null").await?;
        borrowed.is_clean = true;
        drop(borrowed);
        self.refresh_suppressions().await?;
        let searcher = &Searcher::new(erased.ids())?;
        let lifted: Vec<String> =
            sql("select id from lifted_marks").fetch_all(self.readers()).await.reading()?;
        let lifted = lifted.into_iter().map(|id| (id, false)).collect();
        let (reaches, marks, published, deletions) = Default::default();
        let mut scrub =
            Scrub { journal: self, erased, searcher, reaches, marks, lifted, published, deletions };
        scrub.groups().await?;
        scrub.table(ENTRY_CHUNKS, |scrub, row| scrub.entries(&row.log, &row.bytes, None)).await?;
        scrub.table(EVENT_BATCHES, |scrub, row| scrub.events(&row.bytes)).await?;
        self.shared.event_cache.clear();
        self.shared.entry_cache.clear();
        scrub.rebuild_small_tables().await?;

        let reach = |id: &str| {
            let place = erased.on(id).iter().map(|Erasure { before, .. }| *before).max().unwrap_or_default();
            (place, scrub.reaches.remove(id).unwrap_or_default().finish(true))
        };
        let mut reaches: Vec<(Seq, Reach)> = erased.ids().map(reach).collect();
        reaches.sort_by_key(|(place, _)| *place);
        Ok(Some(Scrubbed { reaches, erasures }))
    }

    /// Returns false, and leaves the erasures pending, while a reader keeps the old rows from being dropped.
    pub async fn finish_scrub(&self, scrubbed: &Scrubbed) -> Result<bool> {
        if !self.drop_old_versions().await? {
            return Ok(false);
        }
        let mut write = self.write().await?;
        for (id, event) in &scrubbed.erasures {
            let update = sql("update erasures set scrubbed_at = $3 where id = $1 and event = $2");
            update.bind(id).bind(*event).bind(write.now_micros).execute(&mut write.db).await.writing()?;
        }
        let forget = sql("delete from erasures where scrubbed_at < $1");
        forget.bind(write.now_micros - KEPT_MICROSECONDS).execute(&mut write.db).await.writing()?;
        write.commit().await.map(|()| true)
    }

    /// SQLite keeps a row's old versions until its write-ahead log is emptied, and PostgreSQL until a vacuum.
    async fn drop_old_versions(&self) -> Result<bool> {
        let mut db = self.shared.options.connect().await.writing()?;
        let is_done = if self.is_shared() {
            db.allow_long_calls(true);
            let vacuum = format!("vacuum event_batches, entry_chunks, commits, {}", SMALL_TABLES.join(", "));
            db.script(&vacuum).await.writing().map(|_| true)?
        } else {
            // A passive checkpoint does most of the copying, and holds up no one.
            let prepare =
                format!("pragma busy_timeout = {WAIT_FOR_READERS_MILLIS}; pragma wal_checkpoint(passive)");
            db.script(&prepare).await.writing()?;
            let _other_writers_wait = self.shared.writer.lock().await;
            sql("pragma wal_checkpoint(truncate)").fetch_one::<i64>(&mut db).await.writing()? == 0
        };
        db.close().await.writing().map(|()| is_done)
    }
}

impl Scrub<'_> {
    /// Scrubs the erased groups. An entry goes with its group even where it does not name the subject itself.
    async fn groups(&mut self) -> Result<()> {
        let mut scan = Scan::new(self.journal, GROUPS, self.searcher);
        while let Some(rows) = scan.next().await? {
            if rows.is_empty() {
                continue;
            }
            let mut write = self.journal.write().await?;
            for FoundRow { rowid, log: route, bytes: json } in rows {
                let query =
                    sql("select first_seq, last_seq, event from commits where rowid = $1").bind(rowid);
                let found: Option<(i64, i64, i64)> = query.fetch_optional(&mut write.db).await.reading()?;
                let ids = read_ids(&json).unwrap_or_default();
                let is_erased = |(.., event): &(i64, i64, i64)| {
                    self.erased.has_any(ids.iter().map(String::as_str), Seq(*event))
                };
                let Some((first, last, _)) = found.filter(is_erased) else { continue };
                let query = "select rowid, entries from entry_chunks \
                    where route = $1 and first_seq > $2 and first_seq <= $3";
                let query = sql(query).bind(&route).bind(first - CHUNK_SPAN).bind(last);
                let chunks: Vec<(i64, Vec<u8>)> = query.fetch_all(&mut write.db).await.reading()?;
                for (rowid, row) in chunks {
                    let cleaned = self.entries(&route, &row, Some(Seq(last)));
                    if let Some(row) = self.or_zeros(cleaned, &row)? {
                        let update = sql("update entry_chunks set entries = $1 where rowid = $2");
                        update.bind(row).bind(rowid).execute(&mut write.db).await.writing()?;
                    }
                }
                let query = sql("select cast(length(envelope) as bigint) from commits where rowid = $1");
                let length: i64 = query.bind(rowid).fetch_one(&mut write.db).await.reading()?;
                let blank =
                    sql("update commits set ids = $2, envelope = $3, checksum = null where rowid = $1")
                        .bind(rowid);
                let blank = blank.bind(vec![0; json.len()]).bind(vec![0; usize::try_from(length)?]);
                blank.execute(&mut write.db).await.writing()?;
            }
            self.commit(write).await?;
        }
        Ok(())
    }

    /// No one can tell whose data a damaged batch holds, and none of it can be served. So all of it goes, and it
    /// stays damaged.
    fn or_zeros(&self, cleaned: Result<Option<Vec<u8>>>, row: &[u8]) -> Result<Option<Vec<u8>>> {
        match cleaned {
            Err(error) if error.is::<DamagedBatch>() => {
                self.journal.note_damage();
                Ok(row.iter().any(|byte| *byte != 0).then(|| vec![0; row.len()]))
            }
            cleaned => cleaned,
        }
    }

    /// What must outlast the overwritten rows is written with them.
    async fn commit(&mut self, mut write: Write<'_>) -> Result<()> {
        write.note_published(std::mem::take(&mut self.published), true).await?;
        self.deletions.record(&mut write).await?;
        write.commit().await
    }

    async fn table(
        &mut self,
        table: Table,
        clean: impl Fn(&mut Self, &FoundRow) -> Result<Option<Vec<u8>>>,
    ) -> Result<()> {
        let mut scan = Scan::new(self.journal, table, self.searcher);
        while let Some(rows) = scan.next().await? {
            let mut cleaned = Vec::new();
            for row in rows {
                let bytes = clean(self, &row);
                cleaned.extend(self.or_zeros(bytes, &row.bytes)?.map(|bytes| (row, bytes)));
            }
            if cleaned.is_empty() {
                continue;
            }
            let mut write = self.journal.write().await?;
            for (old, bytes) in cleaned {
                // A retired site's row may have gone meanwhile, and another have got its number.
                let Table { name, column, .. } = table;
                let update =
                    sql(format!("update {name} set {column} = $1 where rowid = $2 and {column} = $3"));
                update.bind(bytes).bind(old.rowid).bind(old.bytes).execute(&mut write.db).await.writing()?;
            }
            self.commit(write).await?;
        }
        Ok(())
    }

    fn entries(&mut self, route: &str, row: &[u8], group: Option<Seq>) -> Result<Option<Vec<u8>>> {
        let (mut entries, mut changed) = (decode::<Entry>(row)?, false);
        for entry in entries.iter_mut().filter(|entry| !entry.is_blank() && !entry.is_tombstone()) {
            let erased_id = self.erased.reaching(entry.names(), entry.event, Some(route));
            if let Some(id) = erased_id {
                self.reaches.entry(fold(id).into_owned()).or_default().add(entry.names());
                self.note_lifts_on(&entry.body.uuid);
            }
            let is_erased = erased_id.is_some();
            let is_in_group =
                entry.erased_subject.is_none() && entry.group.is_some_and(|own| Some(own.last) == group);
            if is_erased || is_in_group {
                self.published.entry(route.into()).or_default().extend(self.journal.ids().of_entry(entry));
                if is_erased {
                    self.journal.suppressions().erase(route, entry)
                } else {
                    entry.blank()
                }
                self.deletions.note_kept(route, entry);
                changed = true;
            }
        }
        changed.then(|| encode_in_place_of(entries, row.len())).transpose()
    }

    fn events(&mut self, row: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut events: Vec<Event> = decode(row)?;
        let (count, erased) = (events.len(), self.erased);
        for event in events.iter().filter(|event| erased.has_events(std::slice::from_ref(event))) {
            self.note_marks_on(event.names());
            self.note_lifts_on(&event.uuid);
            self.deletions.note_erased(event);
            let id = erased.reaching(event.names(), event.place(), None);
            id.into_iter().for_each(|id| {
                self.reaches.entry(fold(id).into_owned()).or_default().add_subject(event.names())
            });
        }
        retain_groups(&mut events, |group| !erased.has_events(group));
        let mut has_changed = events.len() < count;
        for event in events.iter_mut().filter(|event| !event.unless.is_empty()) {
            let (place, source) = (event.place(), Some(event.source.as_str()));
            let is_erased = |variant: &mut Variant| {
                let names = variant.subject.as_deref().map(|uuid| Names { source, subject: None, uuid });
                names.is_some_and(|names| erased.reaching(names, place, None).is_some())
            };
            has_changed |= event.unless.extract_if(.., is_erased).count() > 0;
        }
        has_changed.then(|| encode_in_place_of(events, row.len())).transpose()
    }

    fn note_lifts_on(&mut self, uuid: &str) {
        for id in [uuid, &fold(uuid)] {
            self.lifted.get_mut(id).into_iter().for_each(|is_erased| *is_erased = true);
        }
    }

    /// A mark on the subject itself stays: it is meant for whatever comes later, too. Only events are
    /// looked at, since a writer's entry may have another person as its resource.
    fn note_marks_on(&mut self, names: Names<'_>) {
        if self.erased.on(names.uuid).is_empty() {
            for marking in
                self.journal.marks_on(names.uuid).into_iter().filter(|marking| marking.covers(names))
            {
                let is_same_mark = |other: &Marking| {
                    is_same(&other.id, &marking.id)
                        && other.mark == marking.mark
                        && other.is_narrowed_like(&marking)
                };
                if !self.marks.iter().any(is_same_mark) {
                    self.marks.push(marking);
                }
            }
        }
    }

    /// Returns the marks that can only have been meant for erased resources. The mark on `7` may be
    /// there for patient 7, and must outlive the erasure of someone else's observation 7.
    async fn spent_marks(&self) -> Result<Vec<Marking>> {
        let mut spent = Vec::new();
        let is_number = |id: &str| id.bytes().all(|byte| byte.is_ascii_digit());
        for marking in
            self.marks.iter().filter(|marking| marking.subject.is_some() || !is_number(&marking.id))
        {
            if matches!(self.journal.reach(marking).await?, Reach { entries: 0, complete: true, .. }) {
                spent.push(marking.clone());
            }
        }
        Ok(spent)
    }

    /// Rows come and go in the small tables, so their pages hold stale copies. In SQLite, emptying a table
    /// zeroes its pages.
    async fn rebuild_small_tables(&self) -> Result<()> {
        let spent = self.spent_marks().await?;
        let mut write = self.journal.write().await?;
        write.delete_marks(&spent).await?;
        for (id, _) in self.lifted.iter().filter(|(_, is_erased)| **is_erased) {
            sql("delete from lifted_marks where id = $1").bind(id).execute(&mut write.db).await.writing()?;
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
        write
            .commit_then(|| spent.iter().for_each(|marking| suppressions.write().marked.remove(marking)))
            .await
    }
}
