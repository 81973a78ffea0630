//! Keeps the disclosures, and finds an id's.
//!
//! They are appended to a log. Once that has grown, its ids are sorted into buckets, one row each, and so make
//! a span of the index. A search reads one small row of each span, and nothing is written in random order.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::ControlFlow;

use anyhow::Result;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::journal::db::{row::values, sql::insert_all};
use crate::journal::logs::checked::{self, BUCKETS};
use crate::journal::{Connection, Fact, Journal, JournalContext, Write, sql};
use crate::model::{Disclosure, IdHash, Recipient};

/// No route can have the name of this log, whose head numbers the rows of `disclosure_log`.
const LOG: &str = "#disclosed";
/// A span closes at either of these. Sorting it takes several times its size in memory.
const ROWS_PER_SPAN: i64 = 4096;
const BYTES_PER_SPAN: i64 = 512 * 1024;
/// A span's [`Header`] lies in this bucket.
const HEADER: i64 = -1;
const MICROS: i64 = 1_000_000;

#[derive(Serialize, Deserialize)]
struct Header {
    start_seconds: i64,
    /// Each comes with [`Disclosure::is_sure`].
    recipients: Vec<(Recipient, bool)>,
}

#[derive(Serialize, Deserialize)]
struct Posting {
    /// The bucket is the hash's lowest byte, and these are the others.
    hash: [u8; 6],
    recipient: usize,
    seconds_after_start: u64,
}

/// One entry or row with this id went to the recipient.
pub(crate) struct Hit {
    pub id: IdHash,
    pub recipient: Recipient,
    pub at_seconds: i64,
    pub is_sure: bool,
}

fn split(IdHash(hash): IdHash) -> (usize, [u8; 6]) {
    let [bucket, rest @ .., _] = hash.to_le_bytes();
    (bucket.into(), rest)
}

impl Write<'_> {
    pub async fn add_disclosures(&mut self, all: &[Disclosure]) -> Result<()> {
        let Some(newest) = all.iter().map(|disclosure| disclosure.at).max() else { return Ok(()) };
        let (id, _) = self.advance(LOG, 1).await?;
        let insert = sql("insert into disclosure_log (id, newest_at, disclosures) values ($1, $2, $3)");
        insert.bind(id.0).bind(newest).bind(checked::encode(&all)?).defer(&mut self.db).await.writing()
    }

    /// Remembers that these routes have published these ids, before their entries go. Unless they `are_erased`, a later
    /// tombstone depends on that.
    pub(in crate::journal) async fn note_published(
        &mut self,
        by_route: impl IntoIterator<Item = (String, Vec<IdHash>)>,
        are_erased: bool,
    ) -> Result<()> {
        let at = self.now_micros;
        let note = |(route, mut ids): (String, Vec<IdHash>)| {
            ids.sort_unstable();
            ids.dedup();
            (!ids.is_empty()).then(|| Disclosure {
                recipient: Recipient::nobody(&route),
                at,
                is_sure: !are_erased,
                ids,
            })
        };
        let notes = Vec::from_iter(by_route.into_iter().filter_map(note));
        self.add_disclosures(&notes).await
    }

    pub(in crate::journal) async fn note_partly_forgotten(&mut self, routes: BTreeSet<&str>) -> Result<()> {
        let rows = routes.into_iter().map(|route| values![route]).collect();
        insert_all(&mut self.db, "partly_forgotten (route)", rows, " on conflict do nothing").await.writing()
    }
}

/// Visits each disclosure of these ids, in no particular order. Returns false if some rows are damaged.
pub(in crate::journal) async fn search(
    db: &mut Connection,
    ids: &HashSet<IdHash>,
    mut visit: impl FnMut(Hit),
) -> Result<bool> {
    let (mut is_whole, mut first_in_log) = (true, i64::MAX);
    let mut by_bucket = vec![HashMap::new(); BUCKETS];
    ids.iter()
        .map(|id| (split(*id), *id))
        .for_each(|((bucket, rest), id)| _ = by_bucket[bucket].insert(rest, id));
    let in_log = |(row, bytes): (i64, Vec<u8>)| {
        first_in_log = first_in_log.min(row);
        let all = checked::decode::<Vec<Disclosure>>(&bytes).inspect_err(|_| is_whole = false);
        for Disclosure { recipient, at, is_sure, ids: own } in all.into_iter().flatten() {
            let wanted = own.into_iter().filter(|id| !by_bucket[split(*id).0].is_empty() && ids.contains(id));
            wanted.for_each(|id| {
                visit(Hit { id, recipient: recipient.clone(), at_seconds: at / MICROS, is_sure })
            });
        }
        ControlFlow::Continue(())
    };
    sql("select id, disclosures from disclosure_log").each(&mut *db, in_log).await.reading()?;

    let mut by_span: HashMap<i64, Vec<(IdHash, Posting)>> = HashMap::new();
    for (bucket, wanted) in (0i64..).zip(&by_bucket).filter(|(_, wanted)| !wanted.is_empty()) {
        let in_span = |(span, bytes): (i64, Vec<u8>)| {
            let all = checked::decode::<Vec<Posting>>(&bytes).inspect_err(|_| is_whole = false);
            for (id, posting) in
                all.into_iter().flatten().filter_map(|own| Some((*wanted.get(&own.hash)?, own)))
            {
                by_span.entry(span).or_default().push((id, posting));
            }
            ControlFlow::Continue(())
        };
        // A later span was made after the log was read, and repeats it.
        let query = sql("select span, postings from disclosure_index where bucket = $1 and span < $2");
        query.bind(bucket).bind(first_in_log).each(&mut *db, in_span).await.reading()?;
    }
    for (span, postings) in by_span {
        let query = sql("select postings from disclosure_index where bucket = $1 and span = $2");
        let bytes: Option<Vec<u8>> =
            query.bind(HEADER).bind(span).fetch_optional(&mut *db).await.reading()?;
        let header =
            bytes.and_then(|bytes| checked::decode::<Header>(&bytes).inspect_err(|_| is_whole = false).ok());
        let Some(Header { start_seconds, recipients }) = header else { continue };
        for (id, Posting { recipient, seconds_after_start, .. }) in postings {
            let at_seconds = start_seconds + seconds_after_start.cast_signed();
            let hit = |(recipient, is_sure)| Hit { id, recipient, at_seconds, is_sure };
            recipients.get(recipient).cloned().map(hit).into_iter().for_each(&mut visit);
        }
    }
    Ok(is_whole && Fact::LostDisclosures.read::<bool>(db).await?.is_none())
}

impl Journal {
    /// Visits each disclosure of these ids that has been made so far, on any node. Returns false if some are damaged.
    pub async fn visit_disclosures(&self, ids: &HashSet<IdHash>, visit: impl FnMut(Hit)) -> Result<bool> {
        self.settle_disclosures().await?;
        let mut borrowed = self.readers().borrow().await.reading()?;
        search(borrowed.db(), ids, visit).await.inspect(|_| borrowed.is_clean = true)
    }

    /// Makes a span of the oldest part of the log, if that is large enough. Returns true if it was.
    pub async fn index_disclosures(&self) -> Result<bool> {
        let sizes =
            sql("select id, cast(length(disclosures) as bigint) from disclosure_log order by id limit $1");
        let sizes: Vec<(i64, i64)> = sizes.bind(ROWS_PER_SPAN).fetch_all(self.readers()).await.reading()?;
        let mut bytes = 0;
        let is_full = |(count, (_, size)): &(i64, &(i64, i64))| {
            bytes += size;
            *count == ROWS_PER_SPAN || bytes >= BYTES_PER_SPAN
        };
        let Some((_, &(span, _))) = (1..).zip(&sizes).find(is_full) else { return Ok(false) };
        let query = sql("select disclosures from disclosure_log where id <= $1").bind(span);
        let rows: Vec<Vec<u8>> = query.fetch_all(self.readers()).await.reading()?;
        let Span { newest_at, buckets, has_gaps } =
            tokio::task::spawn_blocking(move || sort_into_buckets(&rows)).await??;

        let mut write = self.write().await?;
        sql("delete from disclosure_log where id <= $1").bind(span).defer(&mut write.db).await.writing()?;
        let rows =
            buckets.into_iter().map(|(bucket, bytes)| values![bucket, span, newest_at, bytes]).collect();
        if has_gaps {
            write.save_fact(Fact::LostDisclosures, Some(&true)).await?;
        }
        let into = "disclosure_index (bucket, span, newest_at, postings)";
        insert_all(&mut write.db, into, rows, "").await.writing()?;
        write.commit().await.map(|()| true)
    }

    /// Deletes some of the disclosures from before a time. Returns true if there may be more.
    pub async fn prune_disclosures(&self, before_micros: i64) -> Result<bool> {
        let query =
            "select span, postings from disclosure_index where bucket = $1 and newest_at < $2 limit 1";
        let query = sql(query).bind(HEADER).bind(before_micros);
        let span: Option<(i64, Vec<u8>)> = query.fetch_optional(self.readers()).await.reading()?;
        let query = sql("select disclosures from disclosure_log where newest_at < $1").bind(before_micros);
        let rows: Vec<Vec<u8>> = query.fetch_all(self.readers()).await.reading()?;
        if span.is_none() && rows.is_empty() {
            return Ok(false);
        }
        let in_log = rows.iter().flat_map(|row| checked::decode::<Vec<Disclosure>>(row)).flatten();
        let in_span =
            span.iter().flat_map(|(_, row)| checked::decode::<Header>(row)).flat_map(|own| own.recipients);
        let recipients = Vec::from_iter(in_log.map(|own| (own.recipient, own.is_sure)).chain(in_span));
        let mut write = self.write().await?;
        let unpublished = recipients.iter().filter(|(own, is_needed)| own.is_nobody() && *is_needed);
        write.note_partly_forgotten(unpublished.map(|(own, _)| own.route.as_str()).collect()).await?;
        let delete = sql("delete from disclosure_log where newest_at < $1").bind(before_micros);
        delete.defer(&mut write.db).await.writing()?;
        if let Some((span, _)) = span {
            let delete = sql("delete from disclosure_index where span = ? and bucket in ").bind(span);
            delete.list(HEADER..BUCKETS as i64).execute(&mut write.db).await.writing()?;
        }
        write.commit().await.map(|()| true)
    }
}

struct Span {
    newest_at: i64,
    /// Each bucket comes with its row.
    buckets: Vec<(i64, Vec<u8>)>,
    /// Some of the log's rows were damaged, and are lost.
    has_gaps: bool,
}

fn sort_into_buckets(rows: &[Vec<u8>]) -> Result<Span> {
    let readable = Vec::from_iter(rows.iter().flat_map(|row| checked::decode::<Vec<Disclosure>>(row)));
    let (has_gaps, all) = (readable.len() < rows.len(), Vec::from_iter(readable.into_iter().flatten()));
    let times = || all.iter().map(|disclosure| disclosure.at);
    let start_seconds = times().min().unwrap_or_default() / MICROS;
    let (mut recipients, mut buckets) = (IndexSet::new(), Vec::from_iter((0..BUCKETS).map(|_| Vec::new())));
    for Disclosure { recipient, at, is_sure, ids } in &all {
        let (recipient, _) = recipients.insert_full((recipient, *is_sure));
        let seconds_after_start = (at / MICROS - start_seconds).unsigned_abs();
        for (bucket, hash) in ids.iter().copied().map(split) {
            buckets[bucket].push(Posting { hash, recipient, seconds_after_start });
        }
    }
    let recipients =
        recipients.into_iter().map(|(recipient, is_sure)| (recipient.clone(), is_sure)).collect();
    let mut encoded = vec![(HEADER, checked::encode(&Header { start_seconds, recipients })?)];
    for (bucket, postings) in (0..).zip(buckets).filter(|(_, postings)| !postings.is_empty()) {
        encoded.push((bucket, checked::encode(&postings)?));
    }
    Ok(Span { newest_at: times().max().unwrap_or_default(), buckets: encoded, has_gaps })
}
