//! Remembers for good, by its keyed hash, each id that was erased. The id itself is forgotten a day after its scrub.

use std::collections::HashMap;

use anyhow::Result;
use jiff::Timestamp;

use crate::journal::{Connection, Journal, JournalContext, Write, sql};
use crate::model::{Event, IdHash, Names, Time};

#[derive(Clone, Copy)]
struct Erased {
    at_micros: i64,
    /// The erasure was lost with the journal, and has been made again.
    is_restored: bool,
}

#[derive(Default)]
pub(crate) struct ErasedHashes {
    all: HashMap<IdHash, Erased>,
    /// The rows that were saved before this time have been read.
    read_until: i64,
}

impl ErasedHashes {
    pub async fn load_since(db: &mut Connection, since: i64) -> Result<Self> {
        let query =
            sql("select hash, erased_at, is_restored, saved_at from erased_hashes where saved_at >= $1");
        let rows: Vec<(i64, i64, i64, i64)> = query.bind(since).fetch_all(db).await.reading()?;
        let read_until = rows.iter().map(|(.., saved_at)| *saved_at).fold(since, i64::max);
        let erased =
            |(hash, at_micros, restored, _)| (IdHash(hash), Erased { at_micros, is_restored: restored != 0 });
        Ok(Self { all: rows.into_iter().map(erased).collect(), read_until })
    }

    pub fn read_until(&self) -> i64 {
        self.read_until
    }

    pub fn extend(&mut self, more: Self) {
        self.all.extend(more.all);
        self.read_until = self.read_until.max(more.read_until);
    }
}

impl Write<'_> {
    pub(super) async fn note_erased(&mut self, tombstone: &Event) -> Result<()> {
        let hash = self.journal.ids().of_id(Some(&tombstone.source), &tombstone.uuid);
        let erased = Erased {
            at_micros: self.replays.unwrap_or(self.now_micros),
            is_restored: self.replays.is_some(),
        };
        let upsert = "insert into erased_hashes (hash, erased_at, is_restored, saved_at) values ($1, $2, $3, $4) \
            on conflict (hash) do update set erased_at = $2, is_restored = $3, saved_at = $4";
        let upsert =
            sql(upsert).bind(hash.0).bind(erased.at_micros).bind(erased.is_restored).bind(self.now_micros);
        upsert.defer(&mut self.db).await.writing()?;
        self.journal.shared.suppressions.write().hashes.all.insert(hash, erased);
        Ok(())
    }
}

impl Journal {
    fn erasure_of(&self, names: Names<'_>) -> Option<Erased> {
        let suppressions = self.suppressions();
        let all = Some(&suppressions.hashes.all).filter(|all| !all.is_empty())?;
        self.ids().of_names(names).find_map(|hash| all.get(&hash).copied())
    }

    /// Says when the subject or the resource was last erased.
    pub fn erased_at(&self, names: Names<'_>) -> Option<Timestamp> {
        Timestamp::from_microsecond(self.erasure_of(names)?.at_micros).ok()
    }

    /// After a restore, a source that reads a feed brings again what an erasure had already come after.
    pub(in crate::journal) fn predates_restored_erasure(&self, event: &Event) -> bool {
        let erased = event.from_feed.as_ref().and_then(|_| self.erasure_of(event.names()));
        let at = erased
            .filter(|erased| erased.is_restored)
            .and_then(|own| Timestamp::from_microsecond(own.at_micros).ok());
        !event.is_tombstone() && at.is_some_and(|at| event.time.as_str() <= Time::from(at).as_str())
    }
}
