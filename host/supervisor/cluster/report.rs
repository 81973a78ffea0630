//! Makes the report that a node gives the others, and describes the nodes for `status`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::journal::Node;
use crate::model::status::{Activity, NodeStatus};
use crate::model::{State, hash, ids};
use crate::root_config::Config;
use crate::supervisor::Snapshot;

/// Nodes of different versions read each other's reports during an upgrade.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    /// The node has a use for the leases of these names.
    pub can_run: BTreeSet<String>,
    /// The keys have the form `kind:name`.
    pub stages: BTreeMap<String, Activity>,
    /// The digests cover the node's version, each table of its configuration, and each plugin in use.
    digests: BTreeMap<String, String>,
}

impl Report {
    pub fn of(snapshot: &Snapshot) -> Self {
        let stages =
            snapshot.monitors.iter().map(|(id, monitor)| (id.in_full(), without_old_ids(monitor.activity())));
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

/// A past error stays in the report for long, and so would keep an id in the journal after its erasure.
fn without_old_ids(mut activity: Activity) -> Activity {
    if let Some(last) = &mut activity.last_error {
        last.error = ids::uuids_in(last.error.as_bytes())
            .fold(last.error.clone(), |text, id| text.replace(id, "[an id]"));
    }
    activity
}

/// Secrets do not print, and so do not count. Nor does the configuration's folder.
fn digests(config: &Config) -> BTreeMap<String, String> {
    fn tables<'a, T: Debug>(section: &str, items: &'a IndexMap<String, T>) -> Vec<(String, &'a dyn Debug)> {
        items.iter().map(|(name, item)| (format!("[{section}.{name}]"), item as _)).collect()
    }
    let Config { dir, sources, routes, plugins, readers, sinks, sync, clients, sandbox, journal, .. } =
        config;
    let version = env!("CARGO_PKG_VERSION");
    let retention = (&journal.event_retention, &journal.entry_retention, &journal.disclosure_retention);
    let all = [
        vec![
            ("the version".into(), &version as _),
            ("[sandbox]".into(), sandbox as _),
            ("[backup]".into(), &config.backup as _),
            ("[journal]".into(), &retention as _),
        ],
        tables("sources", sources),
        tables("routes", routes),
        tables("plugins", plugins),
        tables("readers", readers),
        tables("sinks", sinks),
        tables("sync", sync),
        tables("clients", clients),
    ];
    let dir = format!("\"{}/", dir.display().to_string().trim_end_matches(['.', '/']));
    let digest = |item: &dyn Debug| format!("{:x}", hash(&[&format!("{item:?}").replace(&dir, "\"")]));
    all.into_iter().flatten().map(|(name, item)| (name, digest(item))).collect()
}

/// Makes the member `nodes` of the status. Each node is compared with the node that is asked.
pub(crate) fn describe_nodes(
    nodes: &[Node],
    reports: &[Report],
    local: &Report,
    instance: &str,
) -> IndexMap<String, NodeStatus> {
    let mut described = IndexMap::new();
    for (node, report) in nodes.iter().zip(reports) {
        let answers = node.instance == instance;
        let keys: BTreeSet<&String> = local.digests.keys().chain(report.digests.keys()).collect();
        let is_different = |key: &String| !answers && local.digests.get(key) != report.digests.get(key);
        let differs: Vec<String> = keys.into_iter().filter(|key| is_different(key)).cloned().collect();
        let error = (!differs.is_empty())
            .then(|| format!("it differs from the node that answers in {}", differs.join(", ")));
        let holds = node.leases.keys().map(|name| name.trim_end_matches(':').into()).collect();
        let is_taken = described.contains_key(&node.name);
        let name = if is_taken { format!("{} ({:.8})", node.name, node.instance) } else { node.name.clone() };
        described.insert(name, NodeStatus { state: State::Running, error, answers, holds, differs });
    }
    described
}
