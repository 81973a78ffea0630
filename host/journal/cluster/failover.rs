//! Notices that another PostgreSQL server, or another database, has taken the journal's place.
//!
//! It may lack the last commits, while the stages' cursors and the caches are still ahead. Each new
//! connection says which server it has reached, and a new answer begins a new term. The stages of the
//! old term can write no more, and start again from what the journal has now.

use std::collections::HashMap;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::journal::{Connection, Fact, Journal, JournalContext, NewEpoch, Write, sql};
use crate::model::Seq;

/// A restart changes this text too, which does no harm.
pub(crate) const SERVER_IDENTITY: &str = "select concat_ws(' ', extract(epoch from pg_postmaster_start_time()),
    (select oid from pg_database where datname = current_database()), to_regnamespace('feedweir_journal')::oid)";

/// This changes with a failover and with any restore that PostgreSQL's own tools make, but not with a restart.
const LINEAGE: &str = "select concat_ws(' ', (select system_identifier from pg_control_system()),
    substr(pg_walfile_name(pg_current_wal_lsn()), 1, 8),
    (select oid from pg_database where datname = current_database()), to_regnamespace('feedweir_journal')::oid)";
/// Another node that has begun an epoch this lately has met with the same loss.
const SAME_LOSS_MICROS: i64 = 60_000_000;

#[derive(Debug, thiserror::Error)]
#[error("the journal's server has been restarted or replaced")]
pub(crate) struct ServerChanged;

#[derive(Default)]
pub(crate) struct Terms {
    current: watch::Sender<u64>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    identity: Option<String>,
    /// The caches and `committed` belong to this term.
    term: u64,
    /// This process has brought each log up to this number.
    committed: HashMap<String, Seq>,
    /// The server has yet to be compared with the one that the journal was last seen on.
    doubts_server: bool,
    /// The journal lacks commits of this process, which went up to this number.
    lost_through: Option<Seq>,
}

impl Terms {
    /// Takes in a new connection's answer to [`SERVER_IDENTITY`], before anything else uses the connection.
    pub fn observe(&self, identity: String) {
        let mut known = self.known.lock();
        if known.identity.replace(identity.clone()).is_some_and(|before| before != identity) {
            self.current.send_modify(|term| *term += 1);
        }
    }

    pub fn doubt_server(&self) {
        self.known.lock().doubts_server = true;
    }

    pub fn doubts_server(&self) -> bool {
        self.known.lock().doubts_server
    }

    pub fn trust_server(&self) {
        let mut known = self.known.lock();
        (known.doubts_server, known.lost_through) = (false, None);
    }

    pub fn forget_commits(&self) {
        self.known.lock().committed.retain(|log, _| log == crate::journal::EVENT_LOG);
    }

    pub fn note_commit<'a>(&self, heads: impl Iterator<Item = (&'a String, Seq)>) {
        self.known.lock().committed.extend(heads.map(|(log, head)| (log.clone(), head)));
    }
}

impl Journal {
    pub(in crate::journal) fn term(&self) -> u64 {
        *self.shared.terms.current.borrow()
    }

    /// Returns a journal for a stage that starts now. A commit of the lease's earlier holder, or one of
    /// its own whose reply was lost, may still be under way; afterwards it has landed, or never will.
    pub async fn for_new_run(&self) -> Result<Self> {
        self.commit(()).await?;
        Ok(Self { term: Some(self.entered_term()), ..self.clone() })
    }

    pub(in crate::journal) fn entered_term(&self) -> u64 {
        self.shared.terms.known.lock().term
    }

    /// Says whether two stages started in the same term.
    pub fn shares_term_with(&self, other: &Self) -> bool {
        self.term == other.term
    }

    /// Returns once the term in which the stage started is over.
    pub async fn server_changed(&self) -> ServerChanged {
        let mut terms = self.shared.terms.current.subscribe();
        let _ = terms.wait_for(|term| self.term.is_some_and(|own| own != *term)).await;
        ServerChanged
    }

    /// Forgets what is remembered of an earlier term. Only the writer calls it.
    pub(in crate::journal) async fn enter_term(&self, db: &mut Connection) -> Result<()> {
        let term = self.term();
        if self.entered_term() != term {
            let heads: Vec<(String, i64)> =
                sql("select log, last_seq from heads").fetch_all(db).await.reading()?;
            let heads: HashMap<String, i64> = heads.into_iter().collect();
            self.shared.event_cache.clear();
            self.shared.entry_cache.clear();
            *self.shared.head_cache.lock() = Default::default();
            let mut known = self.shared.terms.known.lock();
            (known.term, known.doubts_server) = (term, true);
            let is_lost =
                |(log, committed): &(String, Seq)| heads.get(log).is_none_or(|head| *head < committed.0);
            let lost = known.committed.drain().filter(is_lost).map(|(_, committed)| committed).max();
            known.lost_through = known.lost_through.max(lost);
        }
        Ok(())
    }

    pub(in crate::journal) fn ensure_own_term(&self) -> Result<()> {
        anyhow::ensure!(self.term.is_none_or(|own| own == self.entered_term()), ServerChanged);
        Ok(())
    }
}

impl Write<'_> {
    /// Begins an epoch if the journal has lost commits, or may have.
    pub(in crate::journal) async fn check_server(&mut self) -> Result<()> {
        // Some hosted servers lack these functions.
        let now = match self.db.script(&format!("savepoint lineage; {LINEAGE}")).await {
            Ok(row) => row.map(|row| row.get::<String>(0)).transpose().reading()?,
            Err(_) => self.db.script("rollback to lineage").await.map(|_| None).reading()?,
        };
        let before: Option<String> = Fact::Server.read(&mut self.db).await?;
        let lost = self.journal.shared.terms.known.lock().lost_through;
        let query =
            sql("select count(*) from epochs where began_at > $1").bind(self.now_micros - SAME_LOSS_MICROS);
        let is_in_hand = before == now && query.fetch_one::<i64>(&mut self.db).await.reading()? > 0;
        match lost {
            Some(reached) if !is_in_hand || reached > self.epoch => {
                self.note_put_back("it lacks what a running node had committed", reached, true).await?
            }
            None if before.is_some() && before != now => {
                let cause = "PostgreSQL has failed over, or was restored or upgraded";
                tracing::warn!("{cause}, so a new epoch begins");
                self.begin_epoch(NewEpoch { cause, reached: Seq(0), is_at_once: true }).await?;
            }
            _ => {}
        }
        if before != now {
            self.save_fact(Fact::Server, now.as_ref()).await?;
            self.save_fact(Fact::WasShared, Some(&true)).await?;
        }
        Ok(())
    }
}
