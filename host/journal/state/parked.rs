//! Keeps the items that were set aside, until an admin has them retried or discarded.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::journal::db::row::{FromRow, Row, Value};
use crate::journal::db::sql::Sql;
use crate::journal::logs::checked;
use crate::journal::{Journal, JournalContext, Signal, Write, sql};
use crate::model::limits::BATCH_BYTES;
use crate::model::text::cut;
use crate::model::{About, Fault, Names, Parking, PassedOver, Seq, StageId, StageKind, Time, Trace, ids};

/// Errors are cut to this length, since a plugin's can be of any length.
const ERROR_BYTES: usize = 2000;
/// The waits between timed retries grow with the item's age, from the first to the longest.
const FIRST_WAIT_MICROS: i64 = 1_000_000;
const LONGEST_WAIT_MICROS: i64 = 15 * 60 * FIRST_WAIT_MICROS;

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct Parked {
    pub id: i64,
    /// The stage that parked the item is a `source`, a `route`, a `sink` or a `sync`.
    pub stage: String,
    pub name: String,
    pub error: String,
    #[serde(flatten)]
    pub trace: Trace,
    pub parked_at: Time,
    pub attempts: i64,
    /// The item is waiting for its stage to try it again.
    pub retrying: bool,
    /// The item will be tried again at this time, without being asked for.
    pub retry_at: Option<Time>,
    /// A mark covers the item, so its error and its content are not shown.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withheld: bool,
    #[serde(flatten)]
    pub about: About,
    #[serde(skip)]
    source: Option<String>,
    /// A sink's item has this `seq` on its route.
    #[serde(skip)]
    pub entry: Option<Seq>,
    /// The item stems from the event with this `seq`.
    #[serde(default)]
    pub event: Seq,
}

/// Holds what is needed to decide whether a parked item is erased or withheld.
pub(in crate::journal) struct StoredItem {
    pub id: i64,
    pub event: Seq,
    pub route: Option<String>,
    pub item: Vec<u8>,
    source: Option<String>,
    about: About,
}

impl StoredItem {
    pub const SELECT: &str = "select id, event, route, item, source, uuid, subject from parked";

    pub fn names(&self) -> Names<'_> {
        self.about.names(self.source.as_deref())
    }
}

/// Holds a parked item that is to be tried again.
pub(crate) struct Retry {
    pub id: i64,
    pub event: Seq,
    pub item: Vec<u8>,
}

/// Selects the parked items that match every field that is given.
#[derive(Default)]
pub(crate) struct Selection {
    pub id: Option<i64>,
    pub stage: Option<StageKind>,
    pub name: Option<String>,
    pub event: Option<Seq>,
    /// The item must have this id as its uuid or as its subject.
    pub about: Option<String>,
}

impl Selection {
    pub fn one(id: i64) -> Self {
        Self { id: Some(id), ..Self::default() }
    }

    fn query(&self, start: &'static str) -> Sql<'_> {
        self.narrow(sql(start))
    }

    fn narrow<'a>(&'a self, start: Sql<'a>) -> Sql<'a> {
        let is_uuid = self.about.as_deref().is_some_and(ids::is_uuid);
        let about = if is_uuid { "? in (lower(uuid), lower(subject))" } else { "? in (uuid, subject)" };
        let tests = [
            ("id = ?", self.id.map(Value::from)),
            ("stage_kind = ?", self.stage.map(|stage| stage.as_str().into())),
            ("stage_name = ?", self.name.as_ref().map(Value::from)),
            ("event = ?", self.event.map(|event| event.0.into())),
            (about, self.about.as_deref().map(|id| ids::fold(id).into_owned().into())),
        ];
        let given = tests.into_iter().filter_map(|(test, value)| Some((test, value?)));
        let all = start.then(" where true");
        given.fold(all, |query, (test, value)| query.then(" and ").then(test).bind(value))
    }
}

fn stored(trace: &Trace) -> serde_json::Result<Option<String>> {
    (*trace != Trace::default()).then(|| serde_json::to_string(trace)).transpose()
}

impl Write<'_> {
    pub async fn park(&mut self, stage: &StageId, parking: Parking) -> Result<()> {
        self.park_with_retry(stage, parking, false).await
    }

    /// Parks an item. With `is_timed`, it is tried again after a wait, without an admin's request.
    pub async fn park_with_retry(&mut self, stage: &StageId, parking: Parking, is_timed: bool) -> Result<()> {
        let Parking { event, source, entry, error, trace, about, item } = parking;
        let (route, entry) = entry.map(|(route, seq)| (route, seq.0)).unzip();
        // An erasure may have been recorded since the item was read.
        if self.journal.suppressions().erased.has_parked(
            about.names(source.as_deref()),
            event,
            route.as_deref(),
            &item,
        ) {
            return Ok(());
        }
        let error = cut(&error, ERROR_BYTES).into_owned();
        let retry_at = is_timed.then_some(self.now_micros + FIRST_WAIT_MICROS);
        let insert = "insert into parked (stage_kind, stage_name, parked_at, error, kind, action, uuid, \
            subject, item, event, retry_at, source, route, entry, trace, checksum)
             values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)";
        let insert =
            sql(insert).bind(stage.kind.as_str()).bind(&stage.name).bind(self.now_micros).bind(error);
        let insert = insert.bind(about.kind).bind(about.action).bind(about.uuid).bind(about.subject);
        let checksum = checked::checksum(&item);
        let insert = insert.bind(item).bind(event.0).bind(retry_at).bind(source).bind(route).bind(entry);
        insert.bind(stored(&trace)?).bind(checksum).execute(&mut self.db).await.writing().map(drop)
    }

    /// Ends a retry: the item is gone if it worked, and stays with its new error if not.
    pub async fn settle_retry(&mut self, id: i64, error: Option<Fault>) -> Result<()> {
        let update = "update parked set retry = 0, retry_at = null, attempts = attempts + 1, error = $2, \
            trace = $3 where id = $1";
        let query = match error {
            None => sql("delete from parked where id = $1").bind(id),
            Some(Fault { sentence, trace }) => {
                sql(update).bind(id).bind(cut(&sentence, ERROR_BYTES).into_owned()).bind(stored(&trace)?)
            }
        };
        let found = query.execute(&mut self.db).await.writing()?;
        // What an admin has discarded must not go out after all.
        ensure!(found == 1, "parked item {id} was discarded or erased while it was being retried");
        Ok(())
    }

    /// Schedules the next timed retry of an item that is still parked.
    pub async fn retry_later(&mut self, id: i64) -> Result<()> {
        let query = "update parked set retry_at = $2 + case when $2 - parked_at > $4 then $4 \
            when $2 - parked_at < $3 then $3
            else $2 - parked_at end where id = $1";
        let query =
            sql(query).bind(id).bind(self.now_micros).bind(FIRST_WAIT_MICROS).bind(LONGEST_WAIT_MICROS);
        query.execute(&mut self.db).await.writing().map(drop)
    }
}

impl Journal {
    /// Requests a stage's timed retries that are due. Returns the wait until the next one is due.
    pub async fn request_due_retries(&self, stage: &StageId) -> Result<Option<Duration>> {
        let query = "select min(retry_at) from parked \
            where stage_kind = $1 and stage_name = $2 and retry_at is not null";
        let query = sql(query).bind(stage.kind.as_str()).bind(&stage.name);
        let Some::<i64>(next) = query.fetch_one(self.readers()).await.reading()? else { return Ok(None) };
        let wait = u64::try_from(next - Timestamp::now().as_microsecond()).unwrap_or_default();
        if wait == 0 {
            let mut write = self.write().await?;
            let query = "update parked set retry = 1, retry_at = null \
                where stage_kind = $1 and stage_name = $2 and retry_at <= $3";
            let query =
                sql(query).bind(stage.kind.as_str()).bind(&stage.name).bind(write.now_micros.max(next));
            query.execute(&mut write.db).await.writing()?;
            write.signals.push(Signal::Retries);
            write.commit().await?;
        }
        Ok(Some(Duration::from_micros(wait)))
    }

    /// Lists the selected items, oldest first.
    pub async fn parked(&self, selection: &Selection, after_id: i64, limit: u32) -> Result<Vec<Parked>> {
        let query = selection.query(
            "select id, stage_kind, stage_name, error, parked_at, attempts, retry, retry_at, kind, action, \
            uuid, subject, source, entry, trace, event
             from parked",
        );
        let query = query.then(" and id > ? order by id limit ?").bind(after_id).bind(limit);
        let mut items: Vec<Parked> = query.fetch_all(self.readers()).await.reading()?;
        self.refresh_suppressions().await?;
        let suppressions = self.suppressions();
        let is_marked =
            |item: &&mut Parked| suppressions.marked.covers(item.about.names(item.source.as_deref()));
        items.iter_mut().filter(is_marked).for_each(Parked::withhold);
        Ok(items)
    }

    /// Returns an item with the JSON that was set aside, or without it if a mark covers any part of it.
    pub async fn parked_whole(&self, id: i64) -> Result<Option<(Parked, Option<Vec<u8>>)>> {
        let found = self.parked_item(id).await?.zip(self.parked(&Selection::one(id), 0, 1).await?.pop());
        Ok(found.map(|(item, mut parked)| {
            if self
                .suppressions()
                .marked
                .covers_group(parked.source.as_deref(), &Vec::from_iter(ids::uuids_in(&item)))
            {
                parked.withhold();
            }
            let item = (!parked.withheld).then_some(item);
            (parked, item)
        }))
    }

    async fn parked_item(&self, id: i64) -> Result<Option<Vec<u8>>> {
        let query = sql("select item, checksum from parked where id = $1").bind(id);
        let Some((item, checksum)) = query.fetch_optional::<(Vec<u8>, _)>(self.readers()).await.reading()?
        else {
            return Ok(None);
        };
        let whole = checked::verify(&item, checksum).inspect_err(|_| self.note_damage());
        whole.with_context(|| {
            format!("parked item {id} is damaged (`feedweir parked discard {id}` deletes it)")
        })?;
        Ok(Some(item))
    }

    /// Counts each stage's parked items, and those of them that wait for a retry.
    pub async fn parked_counts(&self) -> Result<BTreeMap<StageId, (i64, i64)>> {
        let query = "select stage_kind, stage_name, count(*), cast(sum(retry) as bigint) from parked \
            group by stage_kind, stage_name";
        let rows: Vec<(String, String, i64, i64)> = sql(query).fetch_all(self.readers()).await.reading()?;
        let counts = rows.iter().filter_map(|(kind, name, all, retrying)| {
            Some((StageKind::parse(kind)?.named(name), (*all, *retrying)))
        });
        Ok(counts.collect())
    }

    /// Asks the items' stages to try them again, and returns the number of items.
    pub async fn request_retry(&self, selection: &Selection) -> Result<u64> {
        self.change_parked(None, selection.query("update parked set retry = 1")).await
    }

    pub async fn discard(&self, selection: &Selection) -> Result<u64> {
        let note = "insert into passed_over (kind, name, log, first_seq, last_seq, reason, passed_at)
            select stage_kind, stage_name, coalesce(route, ''), coalesce(entry, event), coalesce(entry, event), ?, ?
            from parked";
        let note = sql(note).bind(PassedOver::Discarded.as_str()).bind(Timestamp::now().as_microsecond());
        self.change_parked(Some(selection.narrow(note)), selection.query("delete from parked")).await
    }

    async fn change_parked(&self, first: Option<Sql<'_>>, statement: Sql<'_>) -> Result<u64> {
        let mut write = self.write().await?;
        write.db.allow_long_calls(true);
        if let Some(first) = first {
            first.execute(&mut write.db).await.writing()?;
        }
        let changed = statement.execute(&mut write.db).await.writing()?;
        write.signals.push(Signal::Retries);
        write.commit().await.map(|()| changed)
    }

    /// Returns the next batch that a stage is to try again, oldest first.
    pub async fn retries(&self, stage: &StageId, limit: usize) -> Result<Vec<Retry>> {
        let query = "select id, event, cast(length(item) as bigint) from parked \
            where stage_kind = $1 and stage_name = $2 and retry = 1
             order by id limit $3";
        let query = sql(query).bind(stage.kind.as_str()).bind(&stage.name).bind(i64::try_from(limit)?);
        let sizes: Vec<(i64, i64, i64)> = query.fetch_all(self.readers()).await.reading()?;
        let (mut retries, mut bytes) = (Vec::new(), 0);
        for (id, event, size) in sizes {
            retries.extend(self.parked_item(id).await?.map(|item| Retry { id, event: Seq(event), item }));
            bytes += size as usize;
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        Ok(retries)
    }
}

impl Parked {
    pub fn names(&self) -> Names<'_> {
        self.about.names(self.source.as_deref())
    }
}

impl FromRow for Parked {
    fn from_row(row: &Row) -> sqlx::Result<Self> {
        let time = |micros| Time::from(Timestamp::from_microsecond(micros).unwrap_or_default());
        let about =
            About { kind: row.get(8)?, action: row.get(9)?, uuid: row.get(10)?, subject: row.get(11)? };
        Ok(Self {
            id: row.get(0)?,
            stage: row.get(1)?,
            name: row.get(2)?,
            error: row.get(3)?,
            trace: row
                .get::<Option<String>>(14)?
                .and_then(|json| serde_json::from_str(&json).ok())
                .unwrap_or_default(),
            parked_at: time(row.get(4)?),
            attempts: row.get(5)?,
            retrying: row.get::<i64>(6)? == 1,
            retry_at: row.get::<Option<i64>>(7)?.map(time),
            withheld: false,
            about,
            source: row.get(12)?,
            entry: row.get::<Option<i64>>(13)?.map(Seq),
            event: Seq(row.get(15)?),
        })
    }
}

impl Parked {
    /// A plugin's or a server's error may quote what the item holds.
    fn withhold(&mut self) {
        (self.withheld, self.error) = (true, "it is withheld by a mark, and so is its error".into());
        self.trace.stack.clear();
    }
}

impl FromRow for StoredItem {
    fn from_row(row: &Row) -> sqlx::Result<Self> {
        let about = About { uuid: row.get(5)?, subject: row.get(6)?, ..About::default() };
        let (id, event) = (row.get(0)?, Seq(row.get(1)?));
        Ok(Self { id, event, route: row.get(2)?, item: row.get(3)?, source: row.get(4)?, about })
    }
}
