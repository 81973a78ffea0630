//! The stages fill in the status, and the API, the metrics, the console and the CLI show it.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::text::{count, first_few, roughly};
use super::{Role, Seq, StageKind, Time};

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct Status {
    pub version: String,
    pub config: ConfigStatus,
    pub journal: JournalStatus,
    pub sources: IndexMap<String, StageStatus>,
    pub routes: IndexMap<String, StageStatus>,
    pub plugins: BTreeMap<String, PluginStatus>,
    pub readers: IndexMap<String, StageStatus>,
    pub sinks: IndexMap<String, StageStatus>,
    /// A child has its sync with its parent here, and a parent one for each site that syncs.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub sync: IndexMap<String, StageStatus>,
    #[serde(default)]
    pub clients: IndexMap<String, ClientStatus>,
    /// It is there if the configuration has `[backup]`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupStatus>,
    /// Only a journal on PostgreSQL has nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<IndexMap<String, NodeStatus>>,
}

impl Status {
    /// Gives the stages in the order in which they are shown.
    pub fn all_stages(&self) -> impl Iterator<Item = (StageKind, &String, &StageStatus)> {
        let sections = self.sections().into_iter();
        sections.flat_map(|(kind, stages)| stages.iter().map(move |(name, stage)| (kind, name, stage)))
    }

    pub fn stage(&self, kind: StageKind, name: &str) -> Option<&StageStatus> {
        let (_, stages) = self.sections().into_iter().find(|(section, _)| *section == kind)?;
        stages.get(name)
    }

    /// Says so if stages that the configuration no longer has have left parked items.
    pub fn of_orphans(&self) -> Option<String> {
        let owned: u64 = self.all_stages().filter_map(|(.., stage)| stage.parked).sum();
        let orphans = self.journal.parked.checked_sub(owned).filter(|orphans| *orphans > 0)?;
        Some(format!(
            "{} parked for what the configuration no longer has",
            count(orphans, "item is", "items are")
        ))
    }

    fn sections(&self) -> [(StageKind, &IndexMap<String, StageStatus>); 5] {
        use StageKind::{Reader, Route, Sink, Source, Sync};
        let Self { sources, routes, readers, sinks, sync, .. } = self;
        [(Source, sources), (Route, routes), (Reader, readers), (Sink, sinks), (Sync, sync)]
    }
}

/// A stage is `retrying` after a failure, and on `standby` while this node lacks its lease.
/// A reader is always `active`, and so is a site's sync at its parent unless its last call failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum State {
    #[default]
    Starting,
    Running,
    Retrying,
    Paused,
    Standby,
    Active,
}

/// A file is `stale` while its last good version stays in force. The configuration is `loaded` or `stale`.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum LoadState {
    #[default]
    Loading,
    Loaded,
    Stale,
    Failed,
    Missing,
    Unused,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct ConfigStatus {
    pub state: LoadState,
    pub error: Option<String>,
    /// `config history` has the configuration in force under this number. It is absent if the history cannot be written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
    /// The configuration in force is valid, but an admin should mend these things.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The configuration no longer has these sites, though they were never retired.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_sites: Vec<String>,
}

impl ConfigStatus {
    pub fn of_missing_sites(&self) -> Option<String> {
        let (all, advice) = (
            &self.missing_sites,
            "put back their files and the line `include`, or run `feedweir site retire`",
        );
        (!all.is_empty()).then(|| {
            format!(
                "sites have gone from the configuration, and are not served ({}): {advice}",
                first_few(all, 5)
            )
        })
    }
}

/// A stage reports its own activity. The counts begin with the process, and most are left out while zero.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Activity {
    #[schema(required)]
    pub state: State,
    #[schema(required)]
    pub error: Option<String>,
    /// The last error stays after the stage has recovered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<LastError>,
    /// Something has happened that an admin should know.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// A source's `error` is of tables whose changes are not captured.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lacks_triggers: bool,
    /// A sink cannot get past the entry with this `seq`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stuck_at: Option<Seq>,
    /// So many attempts at that entry have failed. One that reached no server does not count.
    #[serde(skip_serializing_if = "is_zero")]
    pub attempts: u64,
    /// In a cluster, this node runs the stage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// In the journal's status, these routes keep old events from being pruned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events_held_by: Option<BTreeSet<String>>,
    /// In the journal's status, these readers, sinks and sites keep old entries from being pruned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entries_held_by: Option<BTreeSet<String>>,
    /// The stage has parked this many items.
    #[serde(skip_serializing_if = "is_zero")]
    pub parks: u64,
    /// A source has journalled this many events.
    #[serde(skip_serializing_if = "is_zero")]
    pub recorded: u64,
    /// Marks have kept this many of a source's events out.
    #[serde(skip_serializing_if = "is_zero")]
    pub unrecorded: u64,
    /// A sink's destination has confirmed this many entries.
    #[serde(skip_serializing_if = "is_zero")]
    pub delivered: u64,
    /// This many of an `amqp` sink's messages reached no queue.
    #[serde(skip_serializing_if = "is_zero")]
    pub unroutable: u64,
    /// A `fhir` sink has written this many records.
    #[serde(skip_serializing_if = "is_zero")]
    pub copied: u64,
    /// A `fhir` sink had nothing to write for this many entries.
    #[serde(skip_serializing_if = "is_zero")]
    pub unchanged: u64,
    /// This many of a sink's entries called for no message, or named no record for a `fhir` sink.
    #[serde(skip_serializing_if = "is_zero")]
    pub skipped: u64,
    /// This many of a sink's records were no longer there to be fetched.
    #[serde(skip_serializing_if = "is_zero")]
    pub missing: u64,
    /// A sync's peer has taken this many rows.
    #[serde(skip_serializing_if = "is_zero")]
    pub sent: u64,
    /// A sync has written or deleted this many rows here.
    #[serde(skip_serializing_if = "is_zero")]
    pub received: u64,
    /// A child and its parent had nothing more to send each other when they were last in touch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_step: Option<bool>,
    /// Of all the rows that a sync has ever carried, this many name a file, which it has not.
    #[serde(skip_serializing_if = "is_zero")]
    pub files: u64,
    /// These tables and columns are not synced.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// The other side had this many rows parked for this one, when it was last in touch with this node.
    #[serde(skip_serializing_if = "is_zero")]
    pub parked_at_peer: u64,
    /// A route has published this many entries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub published: Option<u64>,
    /// A route's filters have dropped this many events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped: Option<u64>,
    /// This many of a route's events of each kind had no enabled feed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unrouted: Option<BTreeMap<String, u64>>,
    /// A route or a sink has made this use of its plugins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugins: Option<BTreeMap<String, Usage>>,
    /// A SQL source last found its outbox empty at this time.
    #[serde(skip)]
    pub found_empty_at: Option<std::time::Instant>,
}

impl Activity {
    /// Adds each on a line of its own.
    pub fn add_warnings(&mut self, more: impl IntoIterator<Item = String>) {
        self.warning =
            more.into_iter().chain(self.warning.take()).reduce(|all, next| format!("{all}\n{next}"));
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct LastError {
    pub at: Time,
    pub error: String,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct Usage {
    pub calls: u64,
    pub seconds: f64,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        *self = Self { calls: self.calls + more.calls, seconds: self.seconds + more.seconds };
    }
}

/// The status of a source, a route, a reader or a sink joins its activity with what the journal knows of it.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct StageStatus {
    #[serde(flatten)]
    pub activity: Activity,
    /// This many items are parked now. A reader parks none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parked: Option<u64>,
    /// This many of the parked items wait for the stage to try them again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retrying: Option<u64>,
    /// A SQL source's outbox has this many rows, or about as many above 10,000. It is absent if they cannot be counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<u64>,
    /// A source has this many backfills to finish. A route has 1 while it waits for one of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backfills: Option<u64>,
    /// A reader or a sink takes this route's entries, or a site syncs by it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    /// A route has passed the events up to here, and a reader or a sink the entries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Seq>,
    /// This many events or entries lie beyond the cursor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<i64>,
    /// The oldest event or entry beyond the cursor is this old.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_seconds: Option<f64>,
    /// A route's last entry has this `seq`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entries: Option<u64>,
    /// A route uses the selectors of these filters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selectors: Option<Vec<String>>,
    /// The `warning` will not pass by itself. A route's is of events that it may lose or leak.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_admin: bool,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct ClientStatus {
    /// The client and the route of its name are a site.
    pub site: bool,
    /// Its last request that was answered came at this time.
    #[schema(required)]
    pub last_seen: Option<Time>,
    /// A client of feeds or readers has not been seen for this long, or else has been configured for this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silent_seconds: Option<f64>,
    /// It has not been served this many entries of the categories that it reads, or of all if it has read none.
    #[schema(required)]
    pub behind: u64,
    /// The oldest of those is this old.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_seconds: Option<f64>,
    /// A token that was replaced still works, because the new one has not been used.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rotating: bool,
    /// It asks for categories that its route does not publish, or has no token that works.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

impl ClientStatus {
    pub fn kind(&self) -> &'static str {
        if self.site { "site" } else { "client" }
    }

    pub fn last_visit(&self) -> String {
        let silence = self.silent_seconds.filter(|_| self.last_seen.is_some());
        silence.map_or("never".into(), |silence| format!("{} ago", roughly(silence)))
    }
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct JournalStatus {
    /// The journal's activity is that of erasing and pruning.
    #[serde(flatten)]
    pub activity: Activity,
    /// The last event has this `seq`.
    pub events: u64,
    pub parked: u64,
    /// This many erased ids are hidden, and not yet scrubbed.
    pub pending_erasures: u64,
    pub bytes: u64,
    /// A journal has an epoch once it has been restored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epoch: Option<EpochStatus>,
    /// The `warning` will not pass by itself: the journal is damaged, or was put back by hand.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_admin: bool,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct EpochStatus {
    /// Every `seq` since lies above this number.
    pub number: Seq,
    pub began_at: Time,
    pub cause: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct BackupStatus {
    /// It is `starting` until there is a backup, and `retrying` while one fails or is overdue, or the log cannot be written.
    pub state: State,
    #[schema(required)]
    pub error: Option<String>,
    pub dir: String,
    /// The newest backup has the journal as it was at this time.
    #[schema(required)]
    pub last: Option<Time>,
    #[schema(required)]
    pub age_seconds: Option<f64>,
    /// The folder has this many backups.
    pub kept: usize,
    /// This node is making one now.
    pub under_way: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct PluginStatus {
    pub state: LoadState,
    pub error: Option<String>,
    pub module: String,
    pub origin: Option<String>,
    pub kinds: Vec<Role>,
    pub digest: Option<String>,
    pub used_by: BTreeSet<String>,
    #[serde(skip)]
    pub is_file: bool,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct NodeStatus {
    pub state: State,
    pub error: Option<String>,
    /// Only the node that gave this status has `true` here.
    pub answers: bool,
    /// The node holds these leases.
    pub holds: Vec<String>,
    /// The node differs from the one that answers in these tables and plugins.
    pub differs: Vec<String>,
}
