//! What a node tells the others of itself, and what `status` makes of that.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::journal::Node;
use crate::model::status::{Activity, NodeStatus};
use crate::model::{State, hash};
use crate::root_config::Config;
use crate::supervisor::Snapshot;

/// Nodes of different versions read each other's during an upgrade.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    /// The names of the leases that it has a use for.
    pub can_run: BTreeSet<String>,
    /// By `kind:name`.
    pub stages: BTreeMap<String, Activity>,
    /// Of its version, each table of its configuration, and each plugin in use.
    digests: BTreeMap<String, String>,
}

impl Report {
    pub fn of(snapshot: &Snapshot) -> Self {
        let stages = snapshot.monitors.iter().map(|(id, monitor)| (id.in_full(), monitor.activity()));
        let stages = stages.filter(|(_, status)| status.state != State::Standby).collect();
        let mut digests = snapshot.digests.get_or_init(|| digests(&snapshot.config)).clone();
        for (name, plugin) in snapshot.plugins.iter().filter(|(_, plugin)| !plugin.used_by.is_empty()) {
            digests.extend(plugin.digest.clone().map(|digest| (format!("plugin \"{name}\""), digest)));
        }
        Self { can_run: snapshot.can_run.clone(), stages, digests }
    }

    pub fn read(node: &Node) -> Self {
        serde_json::from_str(&node.report).unwrap_or_default()
    }
}

/// Secrets do not print, and so do not count. Nor does the configuration's folder.
fn digests(config: &Config) -> BTreeMap<String, String> {
    fn tables<'a, T: Debug>(section: &str, items: &'a IndexMap<String, T>) -> Vec<(String, &'a dyn Debug)> {
        items.iter().map(|(name, item)| (format!("[{section}.{name}]"), item as _)).collect()
    }
    let Config { dir, sources, routes, plugins, readers, sinks, clients, sandbox, journal, .. } = config;
    let (version, retention) =
        (env!("CARGO_PKG_VERSION"), (&journal.event_retention, &journal.entry_retention));
    let all = [
        vec![
            ("the version".into(), &version as _),
            ("[sandbox]".into(), sandbox as _),
            ("[journal]".into(), &retention as _),
        ],
        tables("sources", sources),
        tables("routes", routes),
        tables("plugins", plugins),
        tables("readers", readers),
        tables("sinks", sinks),
        tables("clients", clients),
    ];
    let dir = format!("\"{}/", dir.display().to_string().trim_end_matches(['.', '/']));
    let digest = |item: &dyn Debug| format!("{:x}", hash(&[&format!("{item:?}").replace(&dir, "\"")]));
    all.into_iter().flatten().map(|(name, item)| (name, digest(item))).collect()
}

/// The member `nodes` of the status. Each is compared with the node that is asked.
pub(crate) fn describe_nodes(
    nodes: &[Node],
    reports: &[Report],
    own: &Report,
    instance: &str,
) -> IndexMap<String, NodeStatus> {
    let mut described = IndexMap::new();
    for (node, report) in nodes.iter().zip(reports) {
        let is_own = node.instance == instance;
        let keys: BTreeSet<&String> = own.digests.keys().chain(report.digests.keys()).collect();
        let differs: Vec<String> = keys
            .into_iter()
            .filter(|key| !is_own && own.digests.get(*key) != report.digests.get(*key))
            .cloned()
            .collect();
        let error = (!differs.is_empty())
            .then(|| format!("it differs from the node that answers in {}", differs.join(", ")));
        let holds = node.leases.keys().map(|name| name.trim_end_matches(':').into()).collect();
        let is_taken = described.contains_key(&node.name);
        described.insert(
            if is_taken { format!("{} ({:.8})", node.name, node.instance) } else { node.name.clone() },
            NodeStatus { state: State::Running, error, answers: is_own, holds, differs },
        );
    }
    described
}
