//! Keeps two copies of one journal from sharing the backup's folder, as after a restore that was only a trial.
//!
//! Each restore gives the journal a new token. The folder names the token of the journal that it belongs to, and the
//! process that last used it.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use super::folder::{private_folder, write_private};
use super::{Folder, blocking};
use crate::journal::{Fact, Journal};

const FILE: &str = "owner.json";
const RENEW_AFTER: SignedDuration = SignedDuration::from_secs(30);
const GONE_AFTER: SignedDuration = SignedDuration::from_secs(90);

#[derive(Serialize, Deserialize)]
struct Owner {
    token: String,
    host: String,
    /// There is none once the process has stopped.
    pid: Option<u32>,
    seen_at: Timestamp,
}

fn this_host() -> String {
    whoami::hostname().unwrap_or_default()
}

impl Owner {
    fn read(log: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(log.join(FILE)).ok()?).ok()
    }

    fn write(log: &Path, token: String, pid: Option<u32>) -> Result<()> {
        private_folder(log)
            .map_err(|error| anyhow::anyhow!("cannot make the folder {}: {error}", log.display()))?;
        let json = serde_json::to_vec(&Self { token, host: this_host(), pid, seen_at: Timestamp::now() })?;
        write_private(&log.join(FILE), |file| Ok(file.write_all(&json)?))
    }

    fn age(&self) -> SignedDuration {
        Timestamp::now().duration_since(self.seen_at).abs()
    }

    fn is_another_that_runs(&self) -> bool {
        let is_there = |pid: u32| {
            let pid = Some(pid)
                .filter(|pid| *pid != std::process::id())
                .and_then(|pid| Pid::from_raw(pid.cast_signed()));
            pid.is_some_and(|pid| test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
        };
        self.pid.is_some_and(|pid| self.age() < GONE_AFTER && (self.host != this_host() || is_there(pid)))
    }
}

/// The newest comes last. A journal that was never restored has the empty one.
async fn tokens(journal: &Journal) -> Result<Vec<String>> {
    Ok(journal.fact(Fact::FolderTokens).await?.unwrap_or_else(|| vec![String::new()]))
}

/// Refuses a folder that another copy of the journal has, and otherwise notes that this process has it.
pub(super) async fn claim(journal: &Journal, folder: &Folder) -> Result<()> {
    let (log, mut tokens, is_cluster) =
        (folder.log_of(&journal.key().journal_id()), tokens(journal).await?, journal.is_shared());
    blocking(move || {
        let (owner, pid) = (Owner::read(&log), Some(std::process::id()));
        if let Some(owner) = &owner {
            let is_fellow_node = is_cluster && tokens.last() == Some(&owner.token);
            if !tokens.contains(&owner.token) || owner.is_another_that_runs() && !is_fellow_node {
                bail!(
                    "the folder belongs to another copy of this journal, last seen on {} at {:.0}. Give a trial a folder of its own. \
                     If this is the real one and the other has stopped for good, delete {}",
                    owner.host,
                    owner.seen_at,
                    log.join(FILE).display()
                );
            }
        }
        let is_current = |own: Owner| tokens.last() == Some(&own.token) && own.age() < RENEW_AFTER && (own.pid == pid || is_cluster && own.pid.is_some());
        if owner.is_some_and(is_current) { Ok(()) } else { Owner::write(&log, tokens.pop().unwrap_or_default(), pid) }
    })
    .await
}

/// Notes that this process stops, so that one on another machine need not wait.
pub(crate) fn release(journal: &str, folder: &Folder) -> Result<()> {
    let log = folder.log_of(journal);
    let own =
        Owner::read(&log).filter(|owner| owner.pid == Some(std::process::id()) && owner.host == this_host());
    own.map_or(Ok(()), |owner| Owner::write(&log, owner.token, None))
}

/// Gives a restored journal a token of its own. Returns true if a router still runs on one of the folders: the restore is
/// then a trial, and gets none of them.
pub(super) async fn succeed(journal: &Journal, folders: &[Folder]) -> Result<bool> {
    let id = journal.key().journal_id();
    let owners = Vec::from_iter(folders.iter().filter_map(|folder| Owner::read(&folder.log_of(&id))));
    let is_trial = owners.iter().any(Owner::is_another_that_runs);
    let mut all = if is_trial { Vec::new() } else { tokens(journal).await? };
    all.extend(owners.into_iter().filter(|_| !is_trial).map(|owner| owner.token));
    all.push(format!("{:016x}", rand::random::<u64>()));
    journal.save_fact(Fact::FolderTokens, Some(&all)).await.map(|()| is_trial)
}
