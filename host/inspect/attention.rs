//! Decides what in a status needs an admin's attention. `deploy/alerts.yaml` has the same rules for Prometheus.

use std::time::Duration;

use crate::config::period;
use crate::model::State;
use crate::model::status::{Activity, ClientStatus, StageStatus, Status};
use crate::model::text::{count, roughly};

const SILENT_AFTER: Duration = Duration::from_hours(24);
const STAGE_LAG: Duration = Duration::from_mins(15);

#[derive(Clone, Copy, Default, clap::Args)]
pub(crate) struct Limits {
    /// A client is silent after this long with no visit [default: 24h]
    #[arg(long, value_name = "D", value_parser = period)]
    silent: Option<Duration>,
    /// Something is behind if what waits for it is older than this [default: 15m; for a client, 24h]
    #[arg(long, value_name = "D", value_parser = period)]
    lag: Option<Duration>,
}

#[derive(serde::Serialize)]
pub(crate) struct Finding {
    pub kind: &'static str,
    pub name: String,
    pub problem: String,
}

fn not_running(Activity { state, error, .. }: &Activity) -> Option<String> {
    let error = error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    (!matches!(state, State::Running | State::Active)).then(|| format!("{state}{error}"))
}

fn behind(items: u64, age: Option<f64>, limit: Duration) -> Option<String> {
    let age = age.filter(|age| *age > limit.as_secs_f64())?;
    Some(format!("behind by {items}, of which the oldest has waited for {}", roughly(age)))
}

impl Limits {
    pub fn of_stage(self, stage: &StageStatus) -> Vec<String> {
        let parked = stage.parked.filter(|parked| *parked > 0);
        let parked = parked.map(|parked| format!("{} parked", count(parked, "item is", "items are")));
        let lag = behind(
            stage.lag.unwrap_or_default().unsigned_abs(),
            stage.lag_seconds,
            self.lag.unwrap_or(STAGE_LAG),
        );
        let loss = stage.activity.warning.clone().filter(|_| stage.needs_admin);
        let uncaptured = stage.activity.error.clone().filter(|_| stage.activity.lacks_triggers);
        [not_running(&stage.activity).or(uncaptured), parked, lag, loss].into_iter().flatten().collect()
    }

    pub fn is_silent(self, client: &ClientStatus) -> bool {
        client
            .silent_seconds
            .is_some_and(|silence| silence > self.silent.unwrap_or(SILENT_AFTER).as_secs_f64())
    }

    /// A clinic on a bad link is often some hours behind, which is no fault.
    pub fn is_behind(self, client: &ClientStatus) -> Option<String> {
        let limit = self.lag.unwrap_or(SILENT_AFTER.max(self.silent.unwrap_or_default()));
        behind(client.behind, client.lag_seconds, limit)
    }

    pub fn of_client(self, client: &ClientStatus) -> Vec<String> {
        let silence = client.silent_seconds.filter(|_| self.is_silent(client)).map(roughly);
        let since = if client.last_seen.is_some() { "" } else { ", since it was added" };
        let silence = silence.map(|silence| format!("silent for {silence}{since}"));
        [silence, self.is_behind(client), client.warning.clone()].into_iter().flatten().collect()
    }

    /// Says in one word how a client of feeds or readers is doing.
    pub fn state_of(self, client: &ClientStatus) -> &'static str {
        match client.last_seen {
            _ if self.is_silent(client) => "silent",
            _ if self.is_behind(client).is_some() => "behind",
            Some(_) => "active",
            None => "new",
        }
    }

    /// Gives one finding for each thing that is stuck, parked, held, silent or behind.
    pub fn findings(self, status: &Status) -> Vec<Finding> {
        let config =
            status.config.error.iter().map(|error| format!("the last good one stays in force: {error}"));
        let mut all = vec![("config", "", Vec::from_iter(config.chain(status.config.of_missing_sites())))];
        let of_journal = status.journal.activity.warning.clone().filter(|_| status.journal.needs_admin);
        all.push((
            "journal",
            "",
            not_running(&status.journal.activity)
                .into_iter()
                .chain(of_journal)
                .chain(status.of_orphans())
                .collect(),
        ));
        all.push((
            "backup",
            "",
            Vec::from_iter(status.backup.as_ref().and_then(|backup| backup.error.clone())),
        ));
        let nodes = status.nodes.iter().flatten();
        all.extend(nodes.map(|(name, node)| ("node", name.as_str(), Vec::from_iter(node.error.clone()))));
        all.extend(
            status
                .plugins
                .iter()
                .map(|(name, plugin)| ("plugin", name.as_str(), Vec::from_iter(plugin.error.clone()))),
        );
        all.extend(
            status
                .all_stages()
                .map(|(kind, name, stage)| (kind.as_str(), name.as_str(), self.of_stage(stage))),
        );
        all.extend(
            status
                .clients
                .iter()
                .map(|(name, client)| (client.kind(), name.as_str(), self.of_client(client))),
        );
        let found = all.into_iter().filter(|(.., problems)| !problems.is_empty());
        found
            .map(|(kind, name, problems)| Finding {
                kind,
                name: name.into(),
                problem: problems.join("; ").replace('\n', "; "),
            })
            .collect()
    }
}
