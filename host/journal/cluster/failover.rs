//! Notices that another PostgreSQL server, or another database, has taken the journal's place.
//!
//! It may lack the last commits, while the stages' cursors and the caches are still ahead. Each new
//! connection says which server it has reached, and a new answer begins a new term. The stages of the
//! old term can write no more, and start again from what the journal has now.

use std::collections::HashMap;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::journal::{Connection, Journal, JournalContext, sql};
use crate::model::Seq;

/// A restart changes this text too, which does no harm.
pub(crate) const SERVER_IDENTITY: &str = "select concat_ws(' ', extract(epoch from pg_postmaster_start_time()),
    (select oid from pg_database where datname = current_database()), to_regnamespace('feedweir_journal')::oid)";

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
    loss: Option<String>,
}

impl Terms {
    /// Takes in a new connection's answer to [`SERVER_IDENTITY`], before anything else uses the connection.
    pub fn observe(&self, identity: String) {
        let mut known = self.known.lock();
        if known.identity.replace(identity.clone()).is_some_and(|before| before != identity) {
            self.current.send_modify(|term| *term += 1);
        }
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

    /// Says when the journal was last found to lack what this process had committed.
    pub fn loss(&self) -> Option<String> {
        self.shared.terms.known.lock().loss.clone()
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
            known.term = term;
            if known
                .committed
                .drain()
                .any(|(log, committed)| heads.get(&log).is_none_or(|head| *head < committed.0))
            {
                let loss = "the journal has gone back to an earlier state, as after a failover to a replica that was behind. \
                    Its last events, marks and erasures are lost: go on as after a restore";
                tracing::error!("{loss}");
                known.loss = Some(format!("{:.0}: {loss}", jiff::Timestamp::now()));
            }
        }
        anyhow::ensure!(self.term.is_none_or(|own| own == term), ServerChanged);
        Ok(())
    }
}
