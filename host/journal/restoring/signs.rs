//! Notices that the journal was put back by hand, or is damaged, and keeps what `status` is to say of that.

use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::decisions::DECISIONS_LOG;
use super::epochs::NewEpoch;
use crate::journal::{Fact, Journal, Write};
use crate::model::Seq;

/// A client that is ahead asks again and again, and one that only made a slip does not.
const DOUBT_LASTS: Duration = Duration::from_mins(10);
const DOUBTS_FOR_ADMIN: u32 = 5;
/// The lock file's text is padded to this length, so that one write replaces it.
pub(in crate::journal) const POSITION_BYTES: usize = 200;

/// A journal has come this far. Neither number ever goes back, in a new epoch either.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub journal: String,
    pub events: Seq,
    decisions: Seq,
    /// The last event was recorded at this time.
    pub last_event_at: Option<Timestamp>,
}

impl Position {
    /// Says whether the decision with this id had been made by then.
    pub fn has_decision(&self, id: i64) -> bool {
        self.decisions.0 >= id
    }

    pub fn is_beyond(&self, other: &Self) -> bool {
        self.events > other.events || self.decisions > other.decisions
    }
}

#[derive(Default)]
pub(in crate::journal) struct Signs {
    /// The last doubt came at this time, and was one of so many in a row.
    doubt: Mutex<Option<(Instant, u32, String)>>,
    damaged_at: Mutex<Option<Timestamp>>,
}

/// These sentences are for the journal's status.
#[derive(Default)]
pub(crate) struct Troubles {
    pub for_admin: Vec<String>,
    pub doubt: Option<String>,
}

impl Write<'_> {
    /// Begins an epoch for a journal that has turned out to be older than it was, as `sign` shows.
    pub async fn note_put_back(&mut self, sign: &str, reached: Seq, is_at_once: bool) -> Result<()> {
        self.begin_epoch(NewEpoch { cause: sign, reached, is_at_once }).await?;
        let text = format!(
            "{:.0}: the journal has gone back to an earlier state, as after a restore by hand or a failover: {sign}. \
             A new epoch has begun, but its last events are lost; and so are its last erasures and marks, unless [backup] has \
             them. Follow \"After a restore\" in the manual, and end this warning with `feedweir journal restored`",
            Timestamp::now()
        );
        tracing::error!("{text}");
        self.save_fact(Fact::PutBack, Some(&(text, true))).await
    }
}

impl Journal {
    pub async fn position(&self) -> Result<Position> {
        Ok(Position {
            journal: self.key().journal_id(),
            events: self.event_head().await?.max(self.epoch().await?),
            decisions: self.entry_head(DECISIONS_LOG).await?,
            last_event_at: self.last_event_at().await?,
        })
    }

    /// Notes the position in a SQLite journal's lock file, which stays when the journal is replaced.
    pub fn leave_position(&self, position: &Position) -> Result<()> {
        let text = format!("{:POSITION_BYTES$}", serde_json::to_string(position)?);
        Ok(self.shared.lock.iter().try_for_each(|file| file.write_all_at(text.as_bytes(), 0))?)
    }

    pub(in crate::journal) async fn compare_with_lock_file(&self) -> Result<()> {
        let mut text = [0; POSITION_BYTES];
        let read = self.shared.lock.as_ref().and_then(|file| file.read_exact_at(&mut text, 0).ok());
        let Some(was) = read.and_then(|()| serde_json::from_slice::<Position>(&text).ok()) else {
            return Ok(());
        };
        let now = self.position().await?;
        // A journal that was deleted has started afresh. One of format 1 gets a new id each time it is put back.
        let is_same = was.journal == now.journal || self.fact::<i64>(Fact::AccountedSince).await?.is_some();
        if is_same && was.is_beyond(&now) {
            let mut write = self.write().await?;
            write.note_put_back("its lock file has seen it further on", was.events, true).await?;
            write.commit().await?;
        }
        Ok(())
    }

    fn advice(sign: &str) -> String {
        format!(
            "{:.0}: the journal seems to have been put back by hand: {sign}. If so, erasures and marks may be undone, and \
             clients stuck: run `feedweir journal restored`, and follow \"After a restore\" in the manual",
            Timestamp::now()
        )
    }

    /// Takes note of something that has had entries which the journal lacks. A client's word begins no epoch.
    pub async fn note_ahead(&self, sign: &str) -> Result<()> {
        if self.fact::<(String, bool)>(Fact::PutBack).await?.is_none() {
            let text = Self::advice(sign);
            tracing::error!("{text}");
            self.save_fact(Fact::PutBack, Some(&(text, false))).await?;
        }
        Ok(())
    }

    pub async fn note_damaged_log(&self) -> Result<()> {
        let before = self
            .fact::<(String, bool)>(Fact::PutBack)
            .await?
            .map(|(text, _)| text + "\n")
            .unwrap_or_default();
        let text = "the backup's log is damaged, so the restore may have undone an erasure, a mark or a rotation: make the latest \
            ones again, and end this warning with `feedweir journal restored`";
        tracing::error!("{text}");
        self.save_fact(Fact::PutBack, Some(&(before + text, true))).await
    }

    /// Takes note of a request that is either ahead of the journal, or a slip.
    pub fn note_doubt(&self, sign: &str) {
        let mut doubt = self.shared.signs.doubt.lock();
        let before =
            doubt.take().filter(|(at, ..)| at.elapsed() < DOUBT_LASTS).map_or(0, |(_, count, _)| count);
        *doubt = Some((Instant::now(), before.saturating_add(1), Self::advice(sign)));
    }

    pub(in crate::journal) fn note_damage(&self) {
        self.shared.signs.damaged_at.lock().get_or_insert_with(Timestamp::now);
    }

    /// Ends the warnings, and begins an epoch unless one has begun for them. Returns true if it has begun one.
    pub async fn accept_restore(&self) -> Result<bool> {
        let mut write = self.write().await?;
        let has_epoch = Fact::PutBack
            .read::<(String, bool)>(&mut write.db)
            .await?
            .is_some_and(|(_, has_epoch)| has_epoch);
        if !has_epoch {
            let cause = "an admin has said that it was put back by hand";
            write.begin_epoch(NewEpoch { cause, reached: Seq(0), is_at_once: false }).await?;
        }
        write.save_fact(Fact::PutBack, None::<&()>).await?;
        write.commit().await?;
        self.shared.signs.doubt.lock().take();
        Ok(!has_epoch)
    }

    pub async fn troubles(&self) -> Result<Troubles> {
        let put_back = self.fact::<(String, bool)>(Fact::PutBack).await?.map(|(text, _)| text);
        let Signs { doubt, damaged_at } = &self.shared.signs;
        let damage = damaged_at
            .lock()
            .map(|at| format!("{at:.0}: a batch is damaged: `feedweir journal verify` finds all that are"));
        let doubt = doubt.lock().clone().filter(|(at, ..)| at.elapsed() < DOUBT_LASTS && put_back.is_none());
        let (lasting, doubt) = match doubt {
            Some((_, count, text)) if count >= DOUBTS_FOR_ADMIN => (Some(text), None),
            other => (None, other.map(|(.., text)| text)),
        };
        Ok(Troubles { for_admin: put_back.into_iter().chain(lasting).chain(damage).collect(), doubt })
    }
}
