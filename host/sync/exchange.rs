//! Takes one side's turn: it settles what it offered, writes what it is offered, and picks what to offer next.
//!
//! Parent and child run the same code. Each half of a turn is one transaction in the application's database, which
//! holds the rows, their agreements and the turn's `state`, so nothing need be kept in memory between turns.

mod access;
mod events;
mod guard;
mod offer;
mod parking;
mod receive;
mod references;
mod settle;
mod state;
mod tasks;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};

pub(super) use access::{Filters, Reach, Seen};
pub(super) use events::{Interest, is_news};
pub(super) use parking::ParkedItem;
pub(super) use state::{Look, PeerState, Task, Why};

use super::agreement::{Arrival, Numbers, arrival};
use super::config::{OnConflict, OnErasure};
use super::ledger::PEERS;
use super::rows::{Catalogue, Db, RowKey};
use super::wire::{Greeting, Message};
use crate::config::Engine;
use crate::journal::{Cursor, CursorId, Journal, RETIRED_PEER};
use crate::model::Monitor;

/// A child that another has displaced is refused until that one has taken no turn for this long.
const OTHER_CHILD_MILLIS: i64 = 600_000;

#[derive(Debug, thiserror::Error)]
#[error(
    "another child has synced as this site within the last ten minutes: give each clinic a site of its own"
)]
pub(super) struct TwoChildren;

pub(super) enum Side {
    Parent(Box<Filters>),
    Child(OnConflict, OnErasure),
}

/// This is one side's dealings with one peer. After an error it is dropped with its connection, which undoes the rest.
pub(super) struct Peer {
    pub db: Db,
    pub journal: Journal,
    pub monitor: Monitor,
    pub side: Side,
    pub theirs: Arc<Greeting>,
    pub state: PeerState,
    /// The ledger knows the peer by this name.
    name: String,
    /// What is known of these patients holds until the next write.
    patients: HashMap<RowKey, access::Patient>,
    parking: parking::Changes,
}

/// A site and a parent may have the same name.
pub(super) fn ledger_name(is_site: bool, name: &str) -> String {
    format!("{}:{name}", if is_site { "site" } else { "parent" })
}

pub(super) fn now_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

impl Peer {
    pub fn new(db: Db, journal: &Journal, monitor: &Monitor, side: Side, theirs: Arc<Greeting>) -> Self {
        let name = ledger_name(matches!(side, Side::Parent(_)), &monitor.stage.name);
        let (journal, monitor, (state, patients, parking)) =
            (journal.clone(), monitor.clone(), Default::default());
        Self { db, journal, monitor, side, theirs, state, name, patients, parking }
    }

    pub fn is_parent(&self) -> bool {
        matches!(self.side, Side::Parent(_))
    }

    pub fn catalogue(&self) -> Arc<Catalogue> {
        self.db.catalogue.clone()
    }

    pub fn table_name(&self, row: &RowKey) -> String {
        self.db.catalogue.tables[row.table].shape.name.clone()
    }

    /// Gives the row that a peer, or a stored look, names, if its table travels between the two.
    pub fn row(&self, table: &str, key: &str) -> Option<RowKey> {
        let place = self.db.catalogue.place_of(table).filter(|_| self.theirs.tables.contains_key(table))?;
        Some(RowKey::new(place, key))
    }

    pub fn person(&self, key: &str) -> RowKey {
        RowKey::new(self.db.catalogue.people, key)
    }

    pub fn forget_patients(&mut self) {
        self.patients.clear();
    }

    /// Reads the state, and with `lock` begins a transaction in which no one else changes it.
    pub async fn load(&mut self, lock: bool) -> Result<()> {
        let name = self.db.literal(&self.name);
        let query = format!("select state from {PEERS} where peer = {name}");
        if lock {
            if self.db.sql.texts(&query.replacen("state", "1", 1)).await?.is_empty() {
                let (ignore, on_conflict) = if self.db.sql.engine == Engine::MySql {
                    ("ignore", "")
                } else {
                    ("", "on conflict do nothing")
                };
                let insert = format!(
                    "insert {ignore} into {PEERS} (peer, state) values ({name}, '{{}}') {on_conflict}"
                );
                self.db.sql.execute(&insert).await?;
            }
            self.db.sql.execute("begin").await?;
        }
        let stored = self.db.sql.text(&format!("{query} {}", if lock { "for update" } else { "" })).await?;
        self.state = serde_json::from_str(stored.as_deref().unwrap_or("{}"))
            .with_context(|| format!("the state of \"{}\" in {PEERS} cannot be read", self.name))?;
        self.patients.clear();
        Ok(())
    }

    /// The journal commits first, so it is never behind the database unless it has been restored.
    pub async fn commit(&mut self, is_stamped: bool) -> Result<()> {
        self.state.stamp += i64::from(is_stamped);
        let [name, state] =
            [&self.name, &serde_json::to_string(&self.state)?].map(|text| self.db.literal(text));
        self.db.sql.execute(&format!("update {PEERS} set state = {state} where peer = {name}")).await?;
        let cursor = is_stamped.then(|| Cursor::with(self.state.events, &self.state.stamp)).transpose()?;
        self.save_to_journal(cursor).await?;
        self.db.sql.execute("commit").await.map(drop)
    }

    /// Begins a transaction, in which it starts a comparison if the journal and the database are not of one moment.
    pub async fn begin(&mut self) -> Result<()> {
        let stage = self.monitor.stage.clone();
        let mut cursor = self.journal.cursor(CursorId::on_events(&stage)).await?;
        if cursor.state == RETIRED_PEER {
            self.db.forget_peer(&self.name).await?;
            cursor = Cursor::default();
            self.journal.save_cursor(CursorId::on_events(&stage), &cursor).await?;
        }
        self.load(true).await?;
        let (stamp, own): (i64, _) = (cursor.read()?, self.state.stamp);
        let epoch = self.journal.epoch().await?;
        let is_restored = std::mem::replace(&mut self.state.epoch, epoch) != epoch;
        if own == 0 && stamp <= 1 {
            (self.state.events, self.state.lifts) =
                (self.journal.event_head().await?, self.journal.last_lift().await?);
        } else if is_restored || stamp != own && (stamp != own + 1 || self.has_lost_events().await?) {
            (self.state.stamp, self.state.events, self.state.lifts) = (stamp.max(own), cursor.seq, 0);
            self.start_comparison(
                "the journal and the database are not of the same moment, as after a restore",
            );
            self.state.asks_comparison = true;
            self.commit(true).await?;
            self.load(true).await?;
        }
        Ok(())
    }

    /// The journal keeps the events beyond its own cursor, which is ahead if the database's commit has failed.
    async fn has_lost_events(&self) -> Result<bool> {
        let next = self.journal.next_kept_event(self.state.events).await?;
        Ok(next.is_none_or(|(first, _)| first > self.state.events.next()))
    }

    /// Gives the last message again, without its offers. It must not be given offers later, since it may have arrived.
    pub async fn resume(&mut self) -> Result<Message> {
        self.begin().await?;
        let is_first = self.state.sent.id == 0;
        if is_first {
            self.state.sent.id = new_id();
        }
        // A new stamp shows that the journal has events which an older copy of it lacks.
        let head = self.journal.event_head().await?;
        if is_first || std::mem::replace(&mut self.state.stamped_head, head) != head {
            self.commit(true).await?;
        } else {
            self.db.sql.execute("commit").await?;
        }
        Ok(self.state.message())
    }

    /// Takes a message. It returns false for one that was taken before, whose answer is then [`PeerState::message`].
    pub async fn take(&mut self, mut message: Message) -> Result<bool> {
        self.begin().await?;
        match arrival(self.state.sent, message.numbers) {
            Arrival::Repeat => return self.db.sql.execute("commit").await.map(|_| false),
            Arrival::Next => {
                self.state.asks_comparison &= !self.state.has_asked_comparison;
                if message.compare {
                    self.start_comparison("the other side has asked for that, as it does after a restore");
                }
            }
            Arrival::Stranger if self.is_second_child(message.numbers) => return Err(TwoChildren.into()),
            Arrival::Stranger => {
                self.state.displaced = self.state.sent;
                self.start_comparison("one side has been restored or replaced");
                self.state.asks_comparison = true;
                (message.answers, message.offers) = Default::default();
            }
        }
        self.state.has_asked_comparison = self.state.asks_comparison;
        self.state.recheck.clear();
        if message.offers.is_empty() && !message.more {
            self.state.attempts.clear();
        }
        self.settle(message.answers).await?;
        self.state.answers = self.receive(message.offers).await?;
        self.recheck(message.recheck, false).await?;
        self.state.sent = Numbers { id: new_id(), answers_id: message.numbers.id };
        (self.state.parked_there, self.state.taken_at) = (message.parked, now_millis());
        if !message.counters.is_empty() {
            let [name, counters] =
                [&self.name, &serde_json::to_string(&message.counters)?].map(|text| self.db.literal(text));
            self.db
                .sql
                .execute(&format!("update {PEERS} set counters = {counters} where peer = {name}"))
                .await?;
        }
        self.commit(self.state.stamp == 0).await.map(|()| true)
    }

    /// After a restore, no one goes on with the exchange that it has broken off. Another child does.
    fn is_second_child(&self, came: Numbers) -> bool {
        let PeerState { displaced, taken_at, .. } = self.state;
        let goes_on = displaced.id != 0 && arrival(displaced, came) != Arrival::Stranger;
        self.is_parent() && goes_on && now_millis() - taken_at < OTHER_CHILD_MILLIS
    }

    /// Has the next turn look at some rows, for an admin.
    pub async fn add_work(&mut self, looks: Vec<Look>) -> Result<()> {
        self.load(true).await?;
        self.state.looks.extend(looks);
        self.commit(false).await?;
        self.journal.wake_stages().await
    }
}

/// An id fits the numbers of any JSON parser, and is never 0, which stands for no message.
fn new_id() -> i64 {
    rand::random_range(1..1 << 53)
}
