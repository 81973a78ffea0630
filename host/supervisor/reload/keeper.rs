//! Keeps a copy of each version of a plugin's file that comes to run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use tracing::warn;

use super::{PluginFiles, Resolution};
use crate::model::text::causes;
use crate::plugins::{KeptVersion, Origin, Versions};

/// These versions of this file run.
type Running = (PathBuf, BTreeSet<String>);

pub(crate) struct Keeper {
    versions: Versions,
    /// The disk has been told this of each plugin.
    noted: BTreeMap<String, Running>,
}

impl Keeper {
    pub fn new(versions: Versions) -> Self {
        Self { versions, noted: BTreeMap::new() }
    }

    /// Returns the versions that ran when the router last did, each with its copy.
    pub fn last_good(&mut self) -> BTreeMap<String, Vec<(KeptVersion, PathBuf)>> {
        let mut found = BTreeMap::<String, Vec<_>>::new();
        for (name, all) in self.versions.all() {
            for version in all.into_iter().filter(|version| version.is_last_good) {
                self.noted.insert(name.clone(), (version.file.clone(), BTreeSet::new()));
                let copy = self.versions.file(&name, &version.digest);
                found.entry(name.clone()).or_default().push((version, copy));
            }
        }
        found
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
