//! Keeps the last versions of each plugin's file that a router has run.
//!
//! Each plugin has a folder, with a file `DIGEST.wasm` for each version and a list of them in `history.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::plugins::{Origin, digest};

const MOST_VERSIONS: usize = 10;
const HISTORY: &str = "history.json";

#[derive(Clone)]
pub(crate) struct Versions(pub PathBuf);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeptVersion {
    pub digest: String,
    /// The router read it from this file.
    pub file: PathBuf,
    pub first_run: Timestamp,
    pub last_started: Timestamp,
    /// That version ran until this one was released.
    pub replaced: Option<String>,
    /// It was the last to run, and its file has not been removed since.
    pub is_last_good: bool,
}

impl Versions {
    /// Lists a plugin's versions, beginning with the one that was started last.
    pub fn of(&self, plugin: &str) -> Result<Vec<KeptVersion>> {
        let file = self.0.join(plugin).join(HISTORY);
        match std::fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", file.display())),
            Ok(json) => Ok(serde_json::from_slice(&json).unwrap_or_else(|_| self.by_their_files(plugin))),
        }
    }

    /// Stands in for a list that is damaged.
    fn by_their_files(&self, plugin: &str) -> Vec<KeptVersion> {
        let version = |copy: std::fs::DirEntry| {
            let digest = copy.file_name().to_str()?.strip_suffix(".wasm")?.to_owned();
            let time = copy.metadata().ok()?.modified().ok()?.try_into().ok()?;
            let (file, replaced) = Default::default();
            Some(KeptVersion {
                digest,
                file,
                first_run: time,
                last_started: time,
                replaced,
                is_last_good: false,
            })
        };
        let mut all = Vec::from_iter(
            self.0.join(plugin).read_dir().into_iter().flatten().flatten().filter_map(version),
        );
        all.sort_by_key(|version| std::cmp::Reverse(version.first_run));
        all
    }

    /// Returns the versions that ran when the router last did, each with its copy.
    pub fn last_good(&self) -> BTreeMap<String, Vec<(KeptVersion, PathBuf)>> {
        let of_plugin = |(name, all): (String, Vec<KeptVersion>)| {
            let good = all.into_iter().filter(|version| version.is_last_good);
            let good = good.map(|version| (version.clone(), self.file(&name, &version.digest))).collect();
            (name, good)
        };
        self.all().into_iter().map(of_plugin).collect()
    }

    /// Lists every plugin that has versions. One whose list cannot be read has none.
    pub fn all(&self) -> BTreeMap<String, Vec<KeptVersion>> {
        let folders = self.0.read_dir().into_iter().flatten().flatten();
        let names = folders.filter_map(|folder| folder.file_name().into_string().ok());
        names.filter_map(|name| Some((name.clone(), self.of(&name).ok()?))).collect()
    }

    pub fn file(&self, plugin: &str, digest: &str) -> PathBuf {
        self.0.join(plugin).join(format!("{digest}.wasm"))
    }

    pub fn read(&self, plugin: &str, wanted: &str) -> Result<Vec<u8>> {
        let file = self.file(plugin, wanted);
        let wasm = Origin::file(&file).read().with_context(|| format!("the kept file {}", file.display()))?;
        ensure!(digest(&wasm) == wanted, "the kept file {} is damaged", file.display());
        Ok(wasm.into_owned())
    }

    /// Notes that these versions of a file run, and no other. With none, the file has been removed.
    pub fn note(&self, plugin: &str, file: &Path, running: &BTreeSet<String>) -> Result<()> {
        let before = self.of(plugin)?;
        let (mut all, now) = (before.clone(), Timestamp::now());
        for version in running {
            let place = all.iter().position(|known| known.digest == *version);
            let is_kept = self.file(plugin, version).exists();
            if is_kept && place.is_some_and(|place| all[place].is_last_good && all[place].file == file) {
                continue;
            } else if !is_kept {
                let wasm = Origin::file(file).read()?;
                if digest(&wasm) != *version {
                    // It has been replaced already.
                    continue;
                }
                replace_file(&self.file(plugin, version), &wasm)?;
            }
            let known = place.map(|place| all.remove(place));
            let (first_run, replaced) = match known {
                // A rollback leaves the line of releases as it is.
                Some(known) if all.first().is_none_or(|last| last.first_run > known.first_run) => {
                    (known.first_run, known.replaced)
                }
                known => {
                    (known.map_or(now, |known| known.first_run), all.first().map(|last| last.digest.clone()))
                }
            };
            let (digest, file) = (version.clone(), file.to_owned());
            all.insert(
                0,
                KeptVersion { digest, file, first_run, last_started: now, replaced, is_last_good: true },
            );
        }
        all.iter_mut().for_each(|version| version.is_last_good = running.contains(&version.digest));
        all.sort_by_key(|version| !version.is_last_good);
        let too_old = all.split_off(all.len().min(MOST_VERSIONS));
        if all != before {
            replace_file(&self.0.join(plugin).join(HISTORY), &serde_json::to_vec_pretty(&all)?)?;
        }
        too_old.iter().for_each(|version| drop(std::fs::remove_file(self.file(plugin, &version.digest))));
        Ok(())
    }
}

/// Replaces a file in one step, so that a router that watches the folder never sees a part of it.
pub(crate) fn replace_file(file: &Path, bytes: &[u8]) -> Result<()> {
    let dir = file.parent().unwrap_or(Path::new("."));
    let write = || -> Result<()> {
        std::fs::create_dir_all(dir)?;
        let mut hidden =
            tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o644)).tempfile_in(dir)?;
        hidden.write_all(bytes)?;
        hidden.as_file().sync_all()?;
        Ok(hidden.persist(file).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}
