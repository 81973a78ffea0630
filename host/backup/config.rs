//! Reads the table `[backup]` of the configuration.

use crate::config::{Count, FilePath, Period};

/// feedweir backs up its journal, its configuration and its plugins by itself.
#[serde_inline_default::serde_inline_default]
#[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
pub(crate) struct BackupConfig {
    /// The backups go into this folder, which belongs on another disk.
    pub dir: FilePath,
    /// A backup is made this often.
    #[serde_inline_default(Period::seconds(6 * 3600))]
    pub every: Period,
    /// This many backups are kept.
    #[serde_inline_default(Count(14))]
    pub keep: Count<10_000>,
}
