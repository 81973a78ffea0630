//! Defines the keys of a child's table `[sync.NAME]`.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use crate::config::{Engine, Node, Period, Remote};
use crate::sources::Source;
use crate::sources::sql::SqlSource;

/// A child syncs the rows of a source with its parent, whose `url` ends in the site's name.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct SyncConfig {
    #[serde(rename = "*remote")]
    #[schemars(flatten)]
    pub remote: Remote,
    /// The rows are those of this source.
    pub source: String,
    /// A row that has changed on both sides is parked, or else this side's version wins.
    #[serde_inline_default(OnConflict::Park)]
    pub on_conflict: OnConflict,
    /// When the parent erases a patient, an admin here decides, or else the patient's rows are deleted at once.
    #[serde_inline_default(OnErasure::Park)]
    pub on_erasure: OnErasure,
    /// One request, with its reply, may take this long. Batches shrink to fit a slow link.
    #[serde_inline_default(Period::seconds(120))]
    pub timeout: Period,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnConflict {
    Park,
    Parent,
    Child,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnErasure {
    Park,
    Purge,
}

impl SyncConfig {
    pub fn validate(&self, table: &Node, source: Option<&Source>) {
        self.remote.validate(table);
        table.child("source").defined("source", &self.source);
        if let Some(Err(why)) = source.map(syncable) {
            table.refuse("source", format!("names a source that {why}"));
        }
        let url = &self.remote.url;
        if url.path().trim_matches('/').is_empty() || url.path().contains("/ws/") || url.query().is_some() {
            table.refuse("url", "must end in the site's name, as in \"https://parent.example/ahero\"");
        }
    }
}

/// The error completes a sentence about the source.
pub(crate) fn syncable(source: &Source) -> Result<&SqlSource, &'static str> {
    let source = source.with_rules().ok_or("has no capture rules: give it preset = \"openmrs-all\"")?;
    if source.db.url.engine() == Engine::Sqlite {
        Err("is on SQLite, and sync needs MySQL, MariaDB or PostgreSQL")
    } else if source.capture.rules.contains_key("patient")
        && source.capture.rules["patient"].part_of.is_none()
    {
        Err("has the preset \"openmrs\", and sync needs \"openmrs-all\"")
    } else if !source.capture.rules.values().any(|rule| rule.is_of_subjects()) {
        Err("has no rule for its subjects, whose `subject` is its `uuid`")
    } else {
        Ok(source)
    }
}
