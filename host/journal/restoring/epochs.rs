//! Begins a new epoch when the journal has gone back to an earlier state.
//!
//! No one knows how far the lost numbers went. So an epoch's number is taken from the clock, and every log goes on
//! above it. Each feed notes its last page of that moment, from which a child goes on.

use anyhow::Result;
use jiff::Timestamp;

use crate::journal::{EVENT_LOG, Fact, Journal, JournalContext, Signal, Write, sql};
use crate::model::{FeedEpoch, Seq};

/// No route can have the name of this log, whose head is the number of the current epoch.
pub(in crate::journal) const EPOCH_LOG: &str = "#epoch";
/// An epoch's number counts the microseconds since 2026 began. No log gains an item in less than one.
const CLOCK_START_MICROS: i64 = 1_767_225_600_000_000;
/// Where the clock is wrong, an epoch lies this far above the highest number that is known.
const BLIND_STEP: i64 = 1_000_000_000_000;

pub(crate) struct NewEpoch<'a> {
    /// This sentence is for `status`.
    pub cause: &'a str,
    /// Something outside the journal has seen it reach this number.
    pub reached: Seq,
    /// Nothing has been published since the journal went back, so each feed ends where its clients must go on.
    pub is_at_once: bool,
}

pub(crate) struct Epoch {
    pub number: Seq,
    pub began_at: Timestamp,
    pub cause: String,
    /// The disclosures after this time, in microseconds, may be in the backup's folder alone.
    pub disclosed_through: Option<i64>,
}

impl Write<'_> {
    pub async fn begin_epoch(
        &mut self,
        NewEpoch { cause, reached, is_at_once }: NewEpoch<'_>,
    ) -> Result<Seq> {
        let highest = sql("select coalesce(max(last_seq), 0) from heads where log not like '#%' or log = $1");
        let highest = reached.0.max(highest.bind(EPOCH_LOG).fetch_one(&mut self.db).await.reading()?);
        let by_clock = (self.now_micros - CLOCK_START_MICROS) / 1000 * 1000;
        let number = if by_clock > highest { by_clock } else { (highest / BLIND_STEP + 2) * BLIND_STEP };
        let disclosed: i64 = Fact::DisclosedThrough.read(&mut self.db).await?.unwrap_or_default();
        let insert =
            sql("insert into epochs (number, began_at, cause, disclosed_through) values ($1, $2, $3, $4)");
        insert
            .bind(number)
            .bind(self.now_micros)
            .bind(cause)
            .bind(disclosed)
            .execute(&mut self.db)
            .await
            .writing()?;
        let upsert = "insert into heads (log, last_seq, written_at) values ($1, $2, $3) \
            on conflict (log) do update set last_seq = $2";
        sql(upsert)
            .bind(EPOCH_LOG)
            .bind(number)
            .bind(self.now_micros)
            .execute(&mut self.db)
            .await
            .writing()?;
        if is_at_once {
            let note = sql("update last_pages set epochs = epochs || $1 || cast(page as text) || ' '");
            note.bind(format!("{number}:")).execute(&mut self.db).await.writing()?;
        }
        self.next_decision_id().await?;
        self.epoch = Seq(number);
        self.signals.push(Signal::Decisions);
        Ok(self.epoch)
    }
}

impl Journal {
    pub async fn begin_epoch(&self, epoch: NewEpoch<'_>) -> Result<Seq> {
        let mut write = self.write().await?;
        let number = write.begin_epoch(epoch).await?;
        write.commit().await.map(|()| number)
    }

    /// Gives the number of the current epoch, which is 0 until the first restore.
    pub async fn epoch(&self) -> Result<Seq> {
        self.entry_head(EPOCH_LOG).await
    }

    /// The oldest comes first.
    pub async fn epochs(&self) -> Result<Vec<Epoch>> {
        let query = sql("select number, began_at, cause, disclosed_through from epochs order by number");
        let epoch = |(number, at, cause, disclosed_through)| {
            Ok(Epoch {
                number: Seq(number),
                began_at: Timestamp::from_microsecond(at)?,
                cause,
                disclosed_through,
            })
        };
        query.fetch_all(self.readers()).await.reading()?.into_iter().map(epoch).collect()
    }

    /// Notes that an epoch's lost disclosures are back. If they `are_lost` for good, so is the knowledge of which
    /// subjects each route has had.
    pub async fn settle_epoch(&self, number: Seq, are_lost: bool) -> Result<()> {
        let mut write = self.write().await?;
        let update = sql("update epochs set disclosed_through = null where number = $1").bind(number.0);
        update.execute(&mut write.db).await.writing()?;
        if are_lost {
            let forget = "insert into partly_forgotten (route) select distinct name from cursors where kind = 'route' \
                on conflict do nothing";
            sql(forget).execute(&mut write.db).await.writing()?;
            write.save_fact(Fact::UnloggedRestore, Some(&true)).await?;
        }
        write.commit().await
    }

    /// Counts a log's numbers after `after` and up to `head`, without those that the epochs have left out.
    /// The event log has no `route`.
    pub async fn count_between(
        &self,
        route: Option<&str>,
        after: Seq,
        head: Seq,
        epochs: &[Epoch],
    ) -> Result<i64> {
        let (mut count, mut counted_to) = (0, after.0);
        for Seq(number) in
            epochs.iter().map(|epoch| epoch.number).filter(|number| (after..head).contains(number))
        {
            count += (self.last_kept(route, Seq(number)).await?.0 - counted_to).max(0);
            counted_to = number;
        }
        Ok(count + head.0 - counted_to)
    }

    /// Gives the last number up to `through` that a log has used, as far as that is kept.
    pub async fn last_kept(&self, route: Option<&str>, through: Seq) -> Result<Seq> {
        let of_events = "select max(last_seq) from event_batches where last_seq <= $1";
        // The chunks of a route's categories interleave, so the last to begin need not be the last to end.
        let of_entries = "select max(last_seq) from (select last_seq from entry_chunks \
            where first_seq <= $1 and route = $2 order by first_seq desc limit 256) newest";
        let query =
            route.map_or(sql(of_events).bind(through.0), |route| sql(of_entries).bind(through.0).bind(route));
        let last: Option<i64> = query.fetch_one(self.readers()).await.reading()?;
        Ok(through.min(Seq(last.unwrap_or_default())))
    }

    /// Says when the journal last recorded an event.
    pub async fn last_event_at(&self) -> Result<Option<Timestamp>> {
        let query = sql("select written_at from heads where log = $1").bind(EVENT_LOG);
        Ok(query
            .fetch_optional(self.readers())
            .await
            .reading()?
            .map(Timestamp::from_microsecond)
            .transpose()?)
    }
}

/// Joins the numbers of `all` epochs with the pages that one feed has `noted`. Both are lists with spaces between.
pub(in crate::journal) fn of_feed(all: &str, noted: &str) -> Vec<FeedEpoch> {
    let page_of = |number: &str| {
        noted.split(' ').find_map(|note| note.strip_prefix(number)?.strip_prefix(':')?.parse().ok())
    };
    let epoch =
        |number: &str| Some(FeedEpoch { number: number.parse().ok()?, page: page_of(number), entries: None });
    let mut epochs = Vec::from_iter(all.split(' ').filter_map(epoch));
    epochs.sort_by_key(|epoch| epoch.number);
    epochs
}
