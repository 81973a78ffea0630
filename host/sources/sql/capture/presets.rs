//! Embeds the presets of capture rules and lookups.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{Document, Node};

/// These hold OpenMRS's queues, logs and settings, and no records. A `*` at the end stands for any text.
const INTERNAL_TO_OPENMRS: [&str; 15] = [
    "global_property",
    "hl7_*",
    "liquibase*",
    "notification_*",
    "person_merge_log",
    "report_object",
    "report_schema_xml",
    "scheduler_*",
    "serialized_object",
    // The Atomfeed module has these, as a server and as a client.
    "chunking_history",
    "event_records*",
    "failed_event_retry_log",
    "failed_events",
    "markers",
    // The Sync module has these.
    "sync_*",
];

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Preset {
    // Its triggers are installed in places, so its rules never change.
    Openmrs,
    OpenmrsAll,
}

impl Preset {
    pub fn tables(self) -> Option<Node> {
        let (text, base) = match self {
            Self::Openmrs => (include_str!("../../../../config/openmrs.capture.toml"), None),
            Self::OpenmrsAll => {
                (include_str!("../../../../config/openmrs-all.capture.toml"), Some(Self::Openmrs))
            }
        };
        let tables = Node::parse(&Document::new("the preset".as_ref(), Some(text.into())))?;
        base.and_then(Self::tables).inspect(|base| tables.inherit(base));
        Some(tables)
    }

    pub fn is_internal(self, table: &str) -> bool {
        let patterns = match self {
            Self::Openmrs | Self::OpenmrsAll => INTERNAL_TO_OPENMRS,
        };
        let table = table.to_ascii_lowercase();
        patterns
            .iter()
            .any(|name| name.strip_suffix('*').map_or(table == *name, |start| table.starts_with(start)))
    }
}
