//! Says which sites may sync now, and adds both sides of sync to the status.

use std::collections::BTreeMap;

use anyhow::Result;
use axum::http::StatusCode;

use super::{Handle, Snapshot};
use crate::formats::problem::Problem;
use crate::journal::{CursorId, Cursors};
use crate::model::status::{Activity, StageStatus, Status};
use crate::model::text::{brief, count};
use crate::model::{Seq, StageId, StageKind, State};
use crate::routing::Plan;
use crate::sources::sql::SqlSource;

impl Snapshot {
    /// A route that is held, or whose new filter is still being compiled, must not let rows through either.
    pub fn is_serving(&self, route: &str) -> bool {
        let state = self.monitors.get(&StageKind::Route.named(route)).map(|monitor| monitor.state());
        self.running_routes.contains(route) && state != Some(State::Paused)
    }

    /// Gives the plan of a site's route, and the source whose rows it syncs.
    pub fn site_to_sync(&self, name: &str) -> Result<(&Plan, (&str, &SqlSource)), Problem> {
        let route = self.config.routes.get(name);
        let route =
            route.ok_or_else(|| Problem::not_found(format!("there is no site \"{}\"", brief(name))))?;
        let source = self
            .config
            .synced_source(route)
            .map_err(|why| Problem::new(StatusCode::CONFLICT, format!("the site's route {why}")))?;
        let waits =
            || Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the site's route is paused, or is starting");
        Ok((self.plans.get(name).filter(|_| self.is_serving(name)).ok_or_else(waits)?, source))
    }
}

impl Handle {
    /// The status has its sources and clients, and each child's stage with its activity.
    pub(super) async fn add_sync(
        &self,
        status: &mut Status,
        snapshot: &Snapshot,
        cursors: &Cursors,
        parked: &BTreeMap<StageId, (i64, i64)>,
        lags: &mut super::lags::Lags<'_>,
    ) -> Result<()> {
        let head = self.journal.event_head().await?;
        for site in snapshot.config.synced_sites() {
            let activity = self.synced_sites.activity(site);
            if activity.is_none()
                && cursors.get(CursorId::on_events(&StageKind::Sync.named(site))).state.is_empty()
            {
                continue;
            }
            let activity = activity.unwrap_or(Activity { state: State::Active, ..Activity::default() });
            let (all, retrying) = parked.get(&StageKind::Sync.named(site)).copied().unwrap_or_default();
            let (parked, retrying) = (Some(all.unsigned_abs()), Some(retrying.unsigned_abs()));
            status.sync.insert(
                site.clone(),
                StageStatus { activity, parked, retrying, route: Some(site.clone()), ..Default::default() },
            );
        }
        for (name, stage) in &mut status.sync {
            let cursor = cursors.get(CursorId::on_events(&StageKind::Sync.named(name)));
            let at: Seq = if cursor.state.is_empty() { head } else { cursor.seq.min(head) };
            lags.fill_in(stage, None, at, head).await?;
            let Activity { files, left_out, parked_at_peer, .. } = &stage.activity;
            let of_files = (*files > 0).then(|| {
                format!("{}, and files are not synced", count(*files, "row names a file", "rows name files"))
            });
            let of_columns = (!left_out.is_empty()).then(|| format!("not synced: {}", left_out.join("; ")));
            let peer = if stage.route.is_some() { "child" } else { "parent" };
            let of_peer = (*parked_at_peer > 0)
                .then(|| format!("{} parked at the {peer}", count(*parked_at_peer, "row is", "rows are")));
            stage.needs_admin = of_peer.is_some();
            stage.activity.add_warnings([of_peer, of_columns, of_files].into_iter().flatten());
            // Changes that wait in the outbox have not reached the sync yet.
            let source = snapshot.config.sync.get(name).and_then(|sync| status.sources.get(&sync.source));
            let is_drained = source.is_some_and(|source| {
                source.activity.state == State::Running
                    && source.waiting == Some(0)
                    && !source.activity.lacks_triggers
            });
            let is_running = stage.activity.state == State::Running;
            stage.activity.in_step =
                stage.activity.in_step.map(|was| was && is_running && is_drained && stage.lag == Some(0));
        }
        // A clinic on a bad link is often hours behind, which its client's limits allow for.
        for (name, client) in &snapshot.config.clients {
            let sites = client.scopes.iter().filter_map(|scope| status.sync.get(scope.sync()?));
            for (stage, own) in sites.zip(status.clients.get_mut(name)) {
                own.behind += stage.lag.unwrap_or_default().unsigned_abs();
                own.lag_seconds = own.lag_seconds.into_iter().chain(stage.lag_seconds).reduce(f64::max);
            }
        }
        status
            .sync
            .values_mut()
            .filter(|stage| stage.route.is_some())
            .for_each(|stage| (stage.lag, stage.lag_seconds) = (None, None));
        Ok(())
    }
}
