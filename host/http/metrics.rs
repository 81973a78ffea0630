//! Serves Prometheus's metrics. Every label is a name from the configuration or of a plugin's file, so no
//! event can add a series.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{TEXT_FORMAT, TextEncoder};

use super::App;
use super::auth::Caller;
use crate::config::Scope;
use crate::formats::problem::Problem;
use crate::model::status::{Activity, ClientStatus, Status};
use crate::model::{StageKind, State as StageState};
use crate::supervisor::Snapshot;

/// The wait is well within a scrape's default of ten seconds. Without the journal, the rest is still served.
const STATUS_TIMEOUT: Duration = Duration::from_secs(4);

/// Serves Prometheus's metrics. The caller needs the scope `metrics`.
#[utoipa::path(get, path = "/metrics",
    responses((status = OK, description = "The metrics", body = String, content_type = "text/plain")))]
pub(super) async fn metrics(State(app): State<App>, caller: Caller) -> Result<impl IntoResponse, Problem> {
    caller.require(&Scope::Metrics)?;
    let status =
        tokio::time::timeout(STATUS_TIMEOUT, app.supervisor.status()).await.ok().and_then(Result::ok);
    Ok(([(header::CONTENT_TYPE, TEXT_FORMAT)], render(&app.supervisor.snapshot(), status.as_ref())?))
}

fn render(snapshot: &Snapshot, status: Option<&Status>) -> Result<String> {
    let (mut scrape, is_stale) = (Scrape::default(), snapshot.config_error.is_some());
    scrape.gauge("info", "The version.", &[("version", env!("CARGO_PKG_VERSION"))], 1);
    scrape.gauge("journal_up", "Whether the journal can be read.", &[], status.is_some());
    scrape.gauge("config_stale", "Whether the configuration on disk was refused.", &[], is_stale);
    scrape.counter("config_reloads", "Changes of the configuration.", &[], snapshot.reloads.of_config as f64);
    for (name, plugin) in &snapshot.plugins {
        let (labels, has_failed) = (&[("plugin", name.as_str())], plugin.error.is_some());
        let reloads = snapshot.reloads.of_plugins.get(name).map_or(0, |reloads| reloads.count);
        scrape.gauge("plugin_failed", "Whether its newest version cannot be used.", labels, has_failed);
        scrape.counter("plugin_reloads", "New versions that were loaded.", labels, reloads as f64);
    }
    snapshot.monitors.iter().for_each(|(id, monitor)| scrape.stage(id.kind, &id.name, &monitor.activity()));
    status.inspect(|status| scrape.journal(status));
    Ok(TextEncoder::new().encode_to_string(&Vec::from_iter(scrape.families.into_values()))?)
}

type Labels<'a> = &'a [(&'a str, &'a str)];

/// A scrape holds its metrics by name. Each is declared by its first sample.
#[derive(Default)]
struct Scrape {
    families: BTreeMap<String, MetricFamily>,
}

impl Scrape {
    /// Adds only this node's own work, so that the figures of a cluster's nodes add up.
    fn stage(&mut self, kind: StageKind, name: &str, activity: &Activity) {
        use StageState::{Paused, Retrying, Running, Standby, Starting};
        let stage = [("name", name), ("stage", kind.as_str())];
        for state in [Starting, Running, Retrying, Paused, Standby] {
            let (word, help) = (state.to_string(), "1 for the state that a stage is in on this node.");
            self.gauge("stage_state", help, &[stage[0], stage[1], ("state", &word)], activity.state == state);
        }
        let unrouted = activity.unrouted.iter().flat_map(BTreeMap::values).sum();
        let counters: &[_] = match kind {
            StageKind::Source => &[
                ("recorded", "Events that were journalled.", activity.recorded),
                ("unrecorded", "Events that a mark kept out.", activity.unrecorded),
            ],
            StageKind::Route => &[
                ("published", "Entries that were published.", activity.published.unwrap_or_default()),
                ("dropped", "Events that a filter dropped.", activity.dropped.unwrap_or_default()),
                ("unrouted", "Events with no enabled feed.", unrouted),
            ],
            StageKind::Sink => &[
                ("delivered", "Entries that were confirmed.", activity.delivered),
                ("unroutable", "Messages that reached no queue.", activity.unroutable),
            ],
            StageKind::Sync => &[
                ("sent", "Rows that the parent has taken.", activity.sent),
                ("received", "Rows that were written or deleted here.", activity.received),
            ],
            StageKind::Reader | StageKind::Refresh | StageKind::Upkeep => return,
        };
        for (what, help, count) in counters {
            self.counter(&format!("{kind}_{what}"), help, &[(kind.as_str(), name)], *count as f64);
        }
        self.counter("parks", "Items that were parked.", &stage, activity.parks as f64);
        for (plugin, usage) in activity.plugins.iter().flatten() {
            // A sink may have its route's name.
            let user = if kind == StageKind::Sink { &kind.named(name).in_full() } else { name };
            let labels = &[("plugin", plugin.as_str()), ("route", user)];
            self.counter("plugin_calls", "Calls of a plugin.", labels, usage.calls as f64);
            self.counter("plugin_seconds", "Time in calls of a plugin.", labels, usage.seconds);
        }
    }

    /// Adds what is the same on every node.
    fn journal(&mut self, status: &Status) {
        for (kind, name, stage) in status.all_stages() {
            let labels = &[("name", name.as_str()), ("stage", kind.as_str())];
            let help = "Events that a route, or entries that a reader or a sink, has yet to take.";
            stage.lag.inspect(|lag| self.gauge("lag_items", help, labels, *lag as f64));
            let help = "The age of the oldest of those.";
            stage.lag_seconds.inspect(|age| self.gauge("lag_seconds", help, labels, *age));
            let help = "Items that are parked now.";
            stage.parked.inspect(|count| self.gauge("parked_items", help, labels, *count as f64));
            let (help, labels) = ("Rows that wait in a source's outbox.", &[("source", name.as_str())]);
            stage.waiting.inspect(|rows| self.gauge("source_waiting_rows", help, labels, *rows as f64));
        }
        for (name, route) in &status.routes {
            let help = "1 if it may lose or leak events.";
            self.gauge("route_needs_admin", help, &[("route", name)], route.needs_admin);
        }
        status.clients.iter().for_each(|(name, client)| self.client(name, client));
        let (bytes, erasures) = (status.journal.bytes as f64, status.journal.pending_erasures as f64);
        let nodes = status.nodes.iter().flatten().count().max(1);
        self.gauge("journal_size_bytes", "The space that the journal takes up.", &[], bytes);
        self.gauge("pending_erasures", "Erased ids that are hidden and not yet scrubbed.", &[], erasures);
        let missing = status.config.missing_sites.len() as f64;
        self.gauge(
            "missing_sites",
            "Sites that have gone from the configuration and are not retired.",
            &[],
            missing,
        );
        let help = "1 if it is damaged, or was put back by hand.";
        self.gauge("journal_needs_admin", help, &[], status.journal.needs_admin);
        if let Some(backup) = &status.backup {
            self.gauge(
                "backup_failing",
                "1 if a backup has failed or is overdue, or its log cannot be written.",
                &[],
                backup.error.is_some(),
            );
            backup
                .age_seconds
                .inspect(|age| self.gauge("backup_age_seconds", "The age of the newest backup.", &[], *age));
        }
        self.gauge("nodes", "Living nodes on this journal.", &[], nodes as f64);
    }

    fn client(&mut self, name: &str, client: &ClientStatus) {
        let last_seen =
            client.last_seen.as_ref().and_then(|time| time.as_str().parse::<jiff::Timestamp>().ok());
        let if_it_reads = |value: f64| client.silent_seconds.map(|_| value);
        for (what, help, value) in [
            (
                "last_seen_timestamp_seconds",
                "The time of its last visit.",
                last_seen.map(|time| time.as_second() as f64),
            ),
            ("silent_seconds", "The time since that, or since it was added.", client.silent_seconds),
            ("behind_entries", "Entries that it has not been served.", if_it_reads(client.behind as f64)),
            ("lag_seconds", "The age of the oldest of those.", client.lag_seconds),
            (
                "needs_admin",
                "1 if it asks for what is not published, or has no token that works.",
                if_it_reads(client.warning.is_some().into()),
            ),
        ] {
            value.inspect(|value| self.gauge(&format!("client_{what}"), help, &[("client", name)], *value));
        }
    }

    fn gauge(&mut self, name: &str, help: &str, labels: Labels<'_>, value: impl Into<f64>) {
        let mut gauge = Gauge::default();
        gauge.set_value(value.into());
        self.sample(format!("feedweir_{name}"), help, MetricType::GAUGE, labels).set_gauge(gauge);
    }

    fn counter(&mut self, name: &str, help: &str, labels: Labels<'_>, value: f64) {
        let mut counter = Counter::default();
        counter.set_value(value);
        self.sample(format!("feedweir_{name}_total"), help, MetricType::COUNTER, labels).set_counter(counter);
    }

    fn sample(&mut self, name: String, help: &str, kind: MetricType, labels: Labels<'_>) -> &mut Metric {
        let family = self.families.entry(name.clone()).or_default();
        family.set_name(name);
        family.set_help(help.into());
        family.set_field_type(kind);
        let pair = |(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name((*name).into());
            pair.set_value((*value).into());
            pair
        };
        family.mut_metric().push_mut(Metric::from_label(labels.iter().map(pair).collect()))
    }
}
