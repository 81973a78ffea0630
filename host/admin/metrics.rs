//! Prometheus's metrics. Every label is a name from the configuration or of a plugin's file, so no
//! event can add a series.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TEXT_FORMAT, TextEncoder};
use serde_json::Value;

use super::App;
use super::auth::Caller;
use crate::config::Scope;
use crate::model::StageKind;
use crate::model::status::members;
use crate::supervisor::Snapshot;
use crate::wire::problem::Problem;

/// Well within a scrape's default of ten seconds. Without the journal, the rest is still served.
const PATIENCE: Duration = Duration::from_secs(4);
const STATES: [&str; 5] = ["starting", "running", "retrying", "paused", "standby"];

/// Prometheus's metrics. Needs the scope `metrics`.
#[utoipa::path(
    get,
    path = "/metrics",
    responses((status = OK, description = "The metrics", body = String, content_type = "text/plain"))
)]
pub(super) async fn metrics(State(app): State<App>, caller: Caller) -> Result<impl IntoResponse, Problem> {
    caller.require(&Scope::Metrics)?;
    let status = tokio::time::timeout(PATIENCE, app.supervisor.status()).await.ok().and_then(Result::ok);
    Ok(([(header::CONTENT_TYPE, TEXT_FORMAT)], render(&app.supervisor.snapshot(), status.as_ref())?))
}

fn render(snapshot: &Snapshot, status: Option<&Value>) -> Result<String> {
    let mut sheet = Sheet::default();
    sheet.gauge("info", "The version.", [("version", env!("CARGO_PKG_VERSION"))], 1.0)?;
    sheet.gauge("journal_up", "Whether the journal can be read.", [], status.is_some().into())?;
    let is_stale = snapshot.config_error.is_some();
    sheet.gauge("config_stale", "Whether the configuration on disk was refused.", [], is_stale.into())?;
    sheet.counter(
        "config_reloads",
        "Changes of the configuration.",
        [],
        snapshot.reloads.of_config as f64,
    )?;
    of_stages(&mut sheet, snapshot)?;
    for (name, plugin) in &snapshot.plugins {
        let labels = [("plugin", name.as_str())];
        sheet.gauge(
            "plugin_failed",
            "Whether its newest version cannot be used.",
            labels,
            plugin.error.is_some().into(),
        )?;
        let reloads = snapshot.reloads.of_plugins.get(name).map_or(0, |(count, _)| *count);
        sheet.counter("plugin_reloads", "New versions that were loaded.", labels, reloads as f64)?;
    }
    status.map(|status| of_journal(&mut sheet, status)).transpose()?;
    Ok(TextEncoder::new().encode_to_string(&sheet.registry.gather())?)
}

/// This node's own work, so that a cluster's adds up.
fn of_stages(sheet: &mut Sheet, snapshot: &Snapshot) -> Result<()> {
    for (id, monitor) in &snapshot.monitors {
        let (status, name, stage) = (monitor.status(), id.name.as_str(), id.kind.word());
        for state in STATES {
            let labels = [("stage", stage), ("name", name), ("state", state)];
            sheet.gauge(
                "stage_state",
                "1 for the state that a stage is in on this node.",
                labels,
                (status["state"] == state).into(),
            )?;
        }
        let counters: &[_] = match id.kind {
            StageKind::Source => &[
                ("recorded", "Events that were journalled."),
                ("unrecorded", "Events that a mark kept out."),
            ],
            StageKind::Route => &[
                ("published", "Entries that were published."),
                ("dropped", "Events that a filter dropped."),
                ("unrouted", "Events with no enabled feed."),
            ],
            StageKind::Sink => &[
                ("delivered", "Entries that were confirmed."),
                ("unroutable", "Messages that reached no queue."),
            ],
            StageKind::Reader | StageKind::Upkeep => continue,
        };
        for (key, help) in counters {
            let by_kind: f64 = members(&status, key).map(|(_, count)| number(count)).sum();
            sheet.counter(
                &format!("{stage}_{key}"),
                help,
                [(stage, name)],
                number(&status[key]) + by_kind,
            )?;
        }
        sheet.counter(
            "parks",
            "Items that were parked.",
            [("stage", stage), ("name", name)],
            number(&status["parks"]),
        )?;
        for (plugin, used) in members(&status, "plugins") {
            let labels = [("route", name), ("plugin", plugin)];
            sheet.counter("plugin_calls", "Calls of a plugin.", labels, number(&used["calls"]))?;
            sheet.counter(
                "plugin_seconds",
                "Time in calls of a plugin.",
                labels,
                number(&used["seconds"]),
            )?;
        }
    }
    Ok(())
}

/// The same on every node.
fn of_journal(sheet: &mut Sheet, status: &Value) -> Result<()> {
    let figures = [
        ("lag", "lag_items", "Events that a route, or entries that a reader or a sink, has yet to take."),
        ("lag_seconds", "lag_seconds", "The age of the oldest of those."),
        ("parked", "parked_items", "Items that are parked now."),
    ];
    for stage in ["source", "route", "reader", "sink"] {
        for (name, own) in members(status, &format!("{stage}s")) {
            for (key, metric, help) in figures.iter().filter(|(key, ..)| own[key].is_number()) {
                sheet.gauge(metric, help, [("stage", stage), ("name", name)], number(&own[key]))?;
            }
        }
    }
    let journal = &status["journal"];
    sheet.gauge(
        "journal_size_bytes",
        "The space that the journal takes up.",
        [],
        number(&journal["bytes"]),
    )?;
    sheet.gauge(
        "pending_erasures",
        "Erased ids that are hidden and not yet scrubbed.",
        [],
        number(&journal["pending_erasures"]),
    )?;
    sheet.gauge("nodes", "Living nodes on this journal.", [], members(status, "nodes").count().max(1) as f64)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_default()
}

/// One scrape's metrics. Each is declared by its first sample.
#[derive(Default)]
struct Sheet {
    registry: Registry,
    gauges: HashMap<String, GaugeVec>,
    counters: HashMap<String, CounterVec>,
}

impl Sheet {
    fn gauge<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [(&str, &str); N],
        value: f64,
    ) -> Result<()> {
        if !self.gauges.contains_key(name) {
            let gauge =
                GaugeVec::new(Opts::new(format!("feedweir_{name}"), help), &labels.map(|(name, _)| name))?;
            self.registry.register(Box::new(gauge.clone()))?;
            self.gauges.insert(name.to_owned(), gauge);
        }
        self.gauges[name].get_metric_with_label_values(&labels.map(|(_, value)| value))?.set(value);
        Ok(())
    }

    fn counter<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [(&str, &str); N],
        value: f64,
    ) -> Result<()> {
        if !self.counters.contains_key(name) {
            let counter = CounterVec::new(
                Opts::new(format!("feedweir_{name}_total"), help),
                &labels.map(|(name, _)| name),
            )?;
            self.registry.register(Box::new(counter.clone()))?;
            self.counters.insert(name.to_owned(), counter);
        }
        self.counters[name].get_metric_with_label_values(&labels.map(|(_, value)| value))?.inc_by(value);
        Ok(())
    }
}
