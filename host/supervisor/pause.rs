//! Pauses and resumes a stage for an admin. Resuming also ends a route's hold.

use std::time::Duration;

use anyhow::Result;
use axum::http::StatusCode;
use tokio::time::{Instant, sleep, timeout_at};

use super::cluster::{Report, lease_name};
use super::{Command, Handle, Supervisor, find_plugins};
use crate::formats::problem::Problem;
use crate::journal::LEASE_DURATION;
use crate::model::{StageId, StageKind, State};
use crate::root_config::Config;

const ASK_NODES_EVERY: Duration = Duration::from_millis(30);
/// Resuming a held route waits this long for an edit to come into force, and looks this often.
const WAIT_FOR_RELOAD: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Switch {
    Pause,
    Resume,
    /// The admin also accepts the held route as it is in force, which is how the files have it.
    EndHold,
}

impl Handle {
    /// When a pause returns, the stage has stopped.
    pub async fn set_paused(&self, stage: StageId, paused: bool) -> Result<(), Problem> {
        let name = stage.in_full();
        let switch = if paused { Switch::Pause } else { self.way_to_resume(&stage).await? };
        self.ask(|done| Command::Switch(stage, switch, done)).await??;
        // A node that does not report the pause within two leases is dead.
        let deadline = Instant::now() + 2 * LEASE_DURATION;
        let still_runs =
            |report: Report| report.stages.get(&name).is_some_and(|stage| stage.state != State::Paused);
        while paused
            && Instant::now() < deadline
            && self.journal.nodes().await?.iter().map(Report::read).any(still_runs)
        {
            sleep(ASK_NODES_EVERY).await;
        }
        Ok(())
    }

    /// An admin who has just put a filter back must not release the route that is still without it.
    async fn way_to_resume(&self, stage: &StageId) -> Result<Switch, Problem> {
        let deadline = Instant::now() + WAIT_FOR_RELOAD;
        loop {
            let (now, file, name) = (self.snapshot(), self.file.clone(), stage.name.clone());
            if stage.kind != StageKind::Route || !now.held.contains(&name) {
                return Ok(Switch::Resume);
            }
            let is_in_force = tokio::task::spawn_blocking(move || {
                now.config_error.is_none()
                    && Config::load(&file).is_ok_and(|on_disk| !now.config.is_changing(&name, &on_disk))
                    && find_plugins(&now.config.plugin_dirs) == now.plugin_files
            });
            if let Ok(Ok(true)) = timeout_at(deadline, is_in_force).await {
                return Ok(Switch::EndHold);
            } else if Instant::now() >= deadline {
                let problems =
                    self.snapshot().config_error.as_ref().map(|problems| problems.lines().join("; "));
                let why = problems.unwrap_or_else(|| "they are still being read or compiled".into());
                let why = format!("{stage} stays held, because the files on disk are not in force: {why}");
                return Err(Problem::new(StatusCode::CONFLICT, why));
            }
            sleep(LOOK_EVERY).await;
        }
    }
}

impl Supervisor {
    pub(super) async fn switch(&mut self, id: StageId, switch: Switch) -> Result<()> {
        self.journal.set_paused(&id, switch == Switch::Pause).await?;
        if switch == Switch::Pause {
            self.paused.insert(id);
        } else {
            let was_paused = self.paused.remove(&id);
            // Whoever ends a pause of their own may not have seen the hold behind it.
            let is_held = self.snapshot.borrow().held.contains(&id.name);
            if id.kind == StageKind::Route && (!is_held || switch == Switch::EndHold && !was_paused) {
                self.newcomers.remove(&id.name);
                self.holds.accept(&self.config, &self.plugin_files, &id.name);
                self.holds.save(&self.journal).await?;
            }
            // The stage may have paused itself, or be waiting to try again: a fresh start ends both.
            if !was_paused && self.journal.is_shared() {
                let mut write = self.journal.write().await?;
                write.revoke(&lease_name(&self.config, &id)).await?;
                write.commit().await?;
            }
            if let Some(stage) = self.stages.get_mut(&id) {
                stage.restart(async {}).await;
            }
        }
        self.reconcile().await;
        Ok(())
    }
}
