//! Collects the disclosures that this process makes, and writes them twice a second.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::repeats::{Repeats, Served};
use super::reservations::{Reservations, Span};
use super::spare::Spare;
use crate::journal::{Change, Fact, Journal, JournalContext, Write, sql};
use crate::model::{Disclosure, IdHash, Recipient, Seq};

const WRITE_EVERY: Duration = Duration::from_millis(500);
/// With this many ids unwritten, nothing more goes out before they are. As many may wait for the backup's folder.
const MOST_UNWRITTEN: usize = 1 << 20;

#[derive(Default)]
pub(in crate::journal) struct Recorder {
    state: Mutex<State>,
    /// Only one write is under way at a time.
    writing: tokio::sync::Mutex<()>,
    has_news: Notify,
    has_copies: Notify,
    pages: RandomState,
}

#[derive(Default)]
struct State {
    unwritten: Unwritten,
    /// While there is a backup's folder, these wait for its log.
    copies: Option<Unwritten>,
    reservations: Reservations,
    /// The journal may have a reservation of this process.
    has_row: bool,
    /// The lock file has these reservations. With `is_inherited`, some are a crashed process's.
    spare: Spare,
    is_inherited: bool,
    repeats: Repeats,
    /// Each disclosure is later than the one before, so a time tells which of them a backup has.
    last_at: i64,
}

#[derive(Default)]
struct Unwritten {
    all: Vec<Disclosure>,
    ids: usize,
}

impl Unwritten {
    fn push(&mut self, disclosure: Disclosure) {
        self.ids += disclosure.ids.len();
        self.all.push(disclosure);
    }
}

/// While this lasts, the entries in its span may go to its recipient.
pub(crate) struct Reservation<'a> {
    journal: &'a Journal,
    to: &'a Recipient,
    span: Span,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.journal.shared.recorder.state.lock().reservations.end(self.to, self.span);
    }
}

struct Flush {
    disclosures: Arc<Vec<Disclosure>>,
    reserved: Vec<(Recipient, Span)>,
    inherited: Option<Spare>,
}

impl Journal {
    /// Must come before entries with these numbers go out, and last until [`Self::disclose`] is told of them.
    pub async fn reserve<'a>(&'a self, to: &'a Recipient, all: &[Seq]) -> Result<Option<Reservation<'a>>> {
        let (Some(span), recorder) = (Span::around(all.iter().copied()), &self.shared.recorder) else {
            return Ok(None);
        };
        let is_granted = move |state: &State, to: &Recipient, now| {
            state.reservations.is_granted(to, span, now) && state.unwritten.ids < MOST_UNWRITTEN
        };
        recorder.state.lock().reservations.begin(to, span, all.len(), Instant::now());
        let reservation = Reservation { journal: self, to, span };
        if !is_granted(&recorder.state.lock(), to, Instant::now()) {
            recorder.has_news.notify_one();
            let (own, begun) = (to.clone(), Instant::now());
            let written = self.write_disclosures(move |state| !is_granted(state, &own, Instant::now())).await;
            // The lock file may have granted what the journal could not.
            if !is_granted(&recorder.state.lock(), to, begun) {
                written.context("nothing goes out that cannot be recorded as disclosed")?;
            }
        }
        Ok(Some(reservation))
    }

    pub fn disclose(&self, to: &Recipient, ids: Vec<IdHash>, is_sure: bool) {
        let recorder = &self.shared.recorder;
        let mut state = recorder.state.lock();
        if !ids.is_empty() {
            state.last_at = Timestamp::now().as_microsecond().max(state.last_at + 1);
            let disclosure = Disclosure { recipient: to.clone(), at: state.last_at, is_sure, ids };
            if let Some(copies) = state.copies.as_mut().filter(|copies| copies.ids < MOST_UNWRITTEN) {
                copies.push(disclosure.clone());
                recorder.has_copies.notify_one();
            }
            state.unwritten.push(disclosure);
            recorder.has_news.notify_one();
        }
    }

    /// Records what is about to go out and has no `seq`, such as synced rows.
    pub async fn disclose_at_once(&self, to: &Recipient, ids: Vec<IdHash>) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        self.disclose(to, ids, true);
        self.flush_disclosures().await
    }

    /// Records the items of a reply, but for those that the recipient was served when it last asked for this `page`.
    /// Both lists are in the order of their numbers.
    pub async fn disclose_reply<T, I: IntoIterator<Item = IdHash>>(
        &self,
        (to, page): (&Recipient, impl Hash),
        items: &[(Seq, T)],
        withheld: &[Seq],
        ids_of: impl Fn(&T) -> I,
    ) -> Result<()> {
        let Recorder { state, pages, .. } = &self.shared.recorder;
        let Some(span) = Span::around(items.iter().map(|(seq, _)| *seq)) else { return Ok(()) };
        let page = pages.hash_one((to, page));
        let new: Vec<&(Seq, T)> = {
            let mut state = state.lock();
            let before = state.repeats.get(page);
            items.iter().filter(|(seq, _)| !before.is_some_and(|before| before.has(*seq))).collect()
        };
        let _reservation = self.reserve(to, &Vec::from_iter(new.iter().map(|(seq, _)| *seq))).await?;
        let mut ids = Vec::with_capacity(2 * new.len());
        new.into_iter().for_each(|(_, item)| ids.extend(ids_of(item)));
        self.disclose(to, ids, true);
        state.lock().repeats.insert(page, Served { span, withheld: withheld.into() });
        Ok(())
    }

    /// Notes an attempt that may have failed, and says whether the same entry's was noted a short while ago.
    pub fn was_tried_lately(&self, to: &Recipient, seq: Seq) -> bool {
        let Recorder { state, pages, .. } = &self.shared.recorder;
        let (attempt, repeats) = (pages.hash_one((to, seq)), &mut state.lock().repeats);
        let was_tried = repeats.get(attempt).is_some();
        repeats.insert(attempt, Served { span: Span { first: seq, last: seq }, withheld: Box::default() });
        was_tried
    }

    /// A route's name that is used again has other entries under the same numbers.
    pub(in crate::journal) fn forget_served_pages(&self) {
        self.shared.recorder.state.lock().repeats = Repeats::default();
    }

    /// Writes what has been disclosed so far.
    pub async fn flush_disclosures(&self) -> Result<()> {
        self.write_disclosures(|state| !state.unwritten.all.is_empty()).await
    }

    /// Writes what is left when nothing more will go out, so that the stop is not taken for a crash.
    pub async fn end_disclosures(&self) -> Result<()> {
        self.write_disclosures(|state| {
            state.reservations.move_on(Instant::now() + Duration::from_hours(1));
            state.has_row || !state.unwritten.all.is_empty()
        })
        .await
    }

    /// It never returns. The stages report a journal that is down.
    pub async fn keep_recording_disclosures(&self) {
        let recorder = &self.shared.recorder;
        loop {
            recorder.has_news.notified().await;
            tokio::time::sleep(WRITE_EVERY).await;
            let written = self.write_disclosures(|state| {
                state.reservations.move_on(Instant::now());
                state.has_row || !state.unwritten.all.is_empty()
            });
            if written.await.is_err() || recorder.state.lock().has_row {
                recorder.has_news.notify_one();
            }
        }
    }

    /// The write has a task of its own: if it were cancelled, what it has taken could be lost.
    async fn write_disclosures(
        &self,
        is_due: impl FnOnce(&mut State) -> bool + Send + 'static,
    ) -> Result<()> {
        let journal = Self { shared: self.shared.clone(), lease: None, term: None };
        let write = async move {
            let Recorder { state, writing, .. } = &journal.shared.recorder;
            let (_turn, begun) = (writing.lock().await, Instant::now());
            let (disclosures, reserved, spare, inherited) = {
                let mut state = state.lock();
                if !is_due(&mut state) && !state.is_inherited {
                    return Ok(());
                }
                state.has_row = true;
                let disclosures = Arc::new(std::mem::take(&mut state.unwritten).all);
                let inherited = state.is_inherited.then(|| state.spare.clone());
                (disclosures, state.reservations.request(), state.spare.clone(), inherited)
            };
            let flush = Flush { disclosures: disclosures.clone(), reserved: reserved.clone(), inherited };
            let written = journal.commit(flush).await;
            let needs_spare = written.is_err() || !spare.spans.is_empty();
            let spare = if written.is_ok() { Spare::default() } else { spare.with(&reserved) };
            let has_spare = needs_spare && journal.write_spare(&spare).await.is_ok();
            let mut state = state.lock();
            if written.is_ok() || has_spare {
                state.reservations.grant(&reserved, begun);
                state.spare = spare;
            }
            if written.is_ok() {
                (state.has_row, state.is_inherited) =
                    (!reserved.is_empty() || !state.reservations.is_empty(), false);
            } else {
                disclosures.iter().for_each(|disclosure| state.unwritten.push(disclosure.clone()));
            }
            written
        };
        self.shared.threads.spawn(write).await?
    }

    /// Starts or stops collecting for [`Self::disclosures_to_copy`].
    pub fn copy_disclosures(&self, is_wanted: bool) {
        let copies = &mut self.shared.recorder.state.lock().copies;
        *copies = is_wanted.then(|| copies.take().unwrap_or_default());
    }

    pub async fn wait_for_disclosures_to_copy(&self) {
        self.shared.recorder.has_copies.notified().await;
    }

    /// Takes the disclosures that the backup's folder has yet to get, and says whether there was room for all.
    pub fn disclosures_to_copy(&self) -> (Vec<Disclosure>, bool) {
        let copies =
            self.shared.recorder.state.lock().copies.as_mut().map(std::mem::take).unwrap_or_default();
        (copies.all, copies.ids < MOST_UNWRITTEN)
    }

    /// Takes over from the last process. A clock that was set back must not make new disclosures look like those that a backup has.
    pub(in crate::journal) async fn resume_disclosures(&self) -> Result<()> {
        let through = self.fact(Fact::DisclosedThrough).await?.unwrap_or_default();
        let spare = self.read_spare();
        if spare.is_err() {
            self.save_fact(Fact::LostDisclosures, Some(&true)).await?;
            self.write_spare(&Spare::default()).await?;
        }
        let (spare, mut state) = (spare.unwrap_or_default(), self.shared.recorder.state.lock());
        (state.last_at, state.is_inherited, state.spare) = (through, !spare.spans.is_empty(), spare);
        Ok(())
    }
}

#[async_trait]
impl Change for Flush {
    async fn apply(self: Box<Self>, write: &mut Write<'_>) -> Result<()> {
        write.add_disclosures(&self.disclosures).await?;
        if let Some(newest) = self.disclosures.iter().map(|disclosure| disclosure.at).max() {
            write.save_fact(Fact::DisclosedThrough, Some(&newest)).await?;
        }
        let instance = write.journal.instance();
        if let Some(Spare { renewed_at, spans }) = &self.inherited {
            let insert = sql(
                "insert into reservations (instance, renewed_at, spans) values ($1, $2, $3) on conflict do nothing",
            );
            let insert = insert.bind(format!("before {instance}")).bind(*renewed_at);
            insert
                .bind(serde_json::to_string(&Vec::from_iter(spans))?)
                .defer(&mut write.db)
                .await
                .writing()?;
        }
        let upsert = "insert into reservations (instance, renewed_at, spans) values ($1, $2, $3) \
            on conflict (instance) do update set renewed_at = $2, spans = $3";
        let statement = match self.reserved.is_empty() {
            true => sql("delete from reservations where instance = $1").bind(instance),
            false => {
                sql(upsert).bind(instance).bind(write.now_micros).bind(serde_json::to_string(&self.reserved)?)
            }
        };
        statement.defer(&mut write.db).await.writing()
    }
}
