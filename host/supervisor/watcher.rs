//! Notices changes to the configuration and the plugin folders.
//!
//! It looks rather than listens. A few `stat` calls cost next to nothing, and work alike for a file
//! that is written in place or renamed over, a swapped link, a new folder and a network mount.
//! A change counts once two looks agree, so a file is not read while it is being written.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config::{Config, Problems, Reading};
use crate::model::FileStamp;
use crate::model::text::causes;
use crate::plugins::{self, Origin};

pub(crate) type Found = Result<BTreeMap<String, Origin>, String>;

pub(crate) struct Watcher {
    file: PathBuf,
    config: Result<Arc<Config>, Problems>,
    /// The files that the configuration came from, as they were before it was read.
    read: Vec<(PathBuf, Option<FileStamp>)>,
    last_look: Vec<Option<FileStamp>>,
    /// Of the configuration in force, and of the one on disk.
    folders: Vec<Folders>,
}

struct Folders {
    dirs: Vec<PathBuf>,
    last_look: Found,
    settled: Found,
}

impl Watcher {
    pub fn new(file: &Path) -> Self {
        let config = Err(Problems::default());
        let mut watcher = Self {
            file: file.to_owned(),
            config,
            read: Vec::new(),
            last_look: Vec::new(),
            folders: Vec::new(),
        };
        watcher.read_config();
        watcher
    }

    /// As it is on disk.
    pub fn config(&self) -> &Result<Arc<Config>, Problems> {
        &self.config
    }

    pub fn plugins(&mut self, config: &Config) -> &Found {
        let index =
            self.folders.iter().position(|folders| folders.dirs == config.plugin_dirs).unwrap_or_else(|| {
                let found = Self::find(&config.plugin_dirs);
                self.folders.push(Folders {
                    dirs: config.plugin_dirs.clone(),
                    last_look: found.clone(),
                    settled: found,
                });
                self.folders.len() - 1
            });
        &self.folders[index].settled
    }

    pub fn find(dirs: &[PathBuf]) -> Found {
        plugins::find(dirs).map_err(|error| causes(&error))
    }

    /// Whether anything has changed.
    pub fn look(&mut self, in_force: &Config) -> bool {
        let now: Vec<_> = self.read.iter().map(|(path, _)| FileStamp::of(path).ok()).collect();
        let mut changed = now == self.last_look && !now.iter().eq(self.read.iter().map(|(_, stamp)| stamp));
        self.last_look = now;
        if changed {
            self.read_config();
        }
        let on_disk = self.config.as_deref().unwrap_or(in_force);
        self.folders
            .retain(|folders| folders.dirs == in_force.plugin_dirs || folders.dirs == on_disk.plugin_dirs);
        for folders in &mut self.folders {
            changed |= folders.look();
        }
        changed
    }

    fn read_config(&mut self) {
        let before: BTreeMap<PathBuf, _> =
            self.read.drain(..).map(|(path, _)| path).zip(self.last_look.drain(..)).collect();
        let mut reading = Reading::of(&self.file);
        // A file that is new to the list has no earlier stamp, so it is read once more.
        let stamped = |path: PathBuf| (before.get(&path).copied().flatten(), path);
        self.read = reading.files.drain(..).map(stamped).map(|(stamp, path)| (path, stamp)).collect();
        self.config = reading.valid().map(Arc::new);
    }
}

impl Folders {
    fn look(&mut self) -> bool {
        let now = Watcher::find(&self.dirs);
        let settled = match (&now, &self.last_look, &self.settled) {
            _ if now == self.last_look => now.clone(),
            // File by file, so that one that takes minutes to copy holds up no other.
            (Ok(now), Ok(last), Ok(settled)) => {
                let choose = |name: &String| {
                    let origin =
                        if now.get(name) == last.get(name) { now.get(name) } else { settled.get(name) };
                    Some((name.clone(), origin?.clone()))
                };
                Ok(now.keys().chain(settled.keys()).filter_map(choose).collect())
            }
            _ => self.settled.clone(),
        };
        self.last_look = now;
        std::mem::replace(&mut self.settled, settled) != self.settled
    }
}
