//! Reads the table `[journal]` of the configuration.

use std::path::PathBuf;

use crate::config::{Database, Node, Period};

const DEFAULT_FILE: &str = "feedweir.db";

/// The journal is feedweir's own database. A change takes a restart.
#[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub(crate) struct JournalConfig {
    /// It starts with `sqlite://`, where an absolute path has a third slash, or with `postgres://`,
    /// where a cluster can share it.
    #[serde(rename = "url")]
    #[schemars(extend("default" = format!("sqlite://{DEFAULT_FILE}")))]
    pub database: Database,
    /// Events are kept for this long.
    pub event_retention: Period,
    /// Entries are kept for this long, and without it for good.
    pub entry_retention: Option<Period>,
    /// Disclosures and the audit are kept for this long.
    pub disclosure_retention: Period,
    /// Compiled plugins are kept here: beside the journal's file, where feedweir can write, or else
    /// beside the configuration.
    #[serde(skip)]
    pub cache_dir: PathBuf,
}

impl Default for JournalConfig {
    fn default() -> Self {
        let (database, week) = (Database::Sqlite(DEFAULT_FILE.into()), Period::seconds(7 * 24 * 3600));
        let disclosure_retention = Period::seconds(6 * 365 * 24 * 3600);
        Self {
            database,
            event_retention: week,
            entry_retention: None,
            disclosure_retention,
            cache_dir: PathBuf::new(),
        }
    }
}

impl JournalConfig {
    /// The versions of plugins that have run are kept here.
    pub fn versions_dir(&self) -> PathBuf {
        self.cache_dir.with_file_name("feedweir-versions")
    }

    /// The versions of the configuration are kept here.
    pub fn history_dir(&self) -> PathBuf {
        self.cache_dir.with_file_name("feedweir-history")
    }

    /// Checks the URL, and makes the paths absolute.
    pub fn validate(&mut self, table: &Node) {
        self.cache_dir = table.document.resolve("feedweir-cache");
        match &mut self.database {
            Database::MySql(_) => table.refuse("url", "must start with sqlite:// or postgres://"),
            Database::Postgres(_) => {}
            Database::Sqlite(file) => {
                *file = table.document.resolve(&file);
                self.cache_dir = file.with_file_name("feedweir-cache");
            }
        }
    }
}
