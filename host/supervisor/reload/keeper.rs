//! Keeps a copy of each version of a plugin's file that comes to run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use tracing::warn;

use super::{PluginFiles, Resolution};
use crate::model::text::causes;
use crate::plugins::{Origin, Versions};

/// These versions of this file run.
type Running = (PathBuf, BTreeSet<String>);

pub(crate) struct Keeper {
    versions: Versions,
    /// The disk has been told this of each plugin.
    noted: BTreeMap<String, Running>,
}

impl Keeper {
    pub fn new(versions: Versions) -> Self {
        let last_good = versions.last_good().into_iter();
        let noted =
            last_good.filter_map(|(name, mut good)| Some((name, (good.pop()?.0.file, BTreeSet::new()))));
        Self { noted: noted.collect(), versions }
    }

    /// A failure is logged, and stops nothing.
    pub async fn keep(&mut self, resolution: &Resolution, found: &PluginFiles) {
        let Ok(found) = found else { return };
        let is_there =
            |name: &str, file: &PathBuf| matches!(found.get(name), Some(Origin::File(now, _)) if now == file);
        let removed = self.noted.extract_if(.., |name, (file, _)| !is_there(name, file));
        let mut changes = Vec::from_iter(removed.map(|(name, (file, _))| (name, (file, BTreeSet::new()))));
        for (name, running) in resolution.running_files() {
            if self.noted.insert(name.clone(), running.clone()).as_ref() != Some(&running) {
                changes.push((name, running));
            }
        }
        if changes.is_empty() {
            return;
        }
        let versions = self.versions.clone();
        let write = move || {
            for (name, (file, digests)) in changes {
                if let Err(error) = versions.note(&name, &file, &digests) {
                    warn!("plugin \"{name}\": its version cannot be kept: {}", causes(&error));
                }
            }
        };
        let _ = tokio::task::spawn_blocking(write).await;
    }
}
