//! Reads the configuration and lists the plugin folders whenever they change. It has a thread of
//! its own, so that a mount that hangs holds up nothing else.
//!
//! A notification only says when to look. A change counts once two looks agree, so that a file is
//! not read while it is being written.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::Notifier;
use crate::config::Problems;
use crate::model::FileStamp;
use crate::model::text::causes;
use crate::plugins::{self, Origin};
use crate::root_config::{Config, Reading};

/// The two looks that must agree are this far apart.
const SETTLE: Duration = Duration::from_millis(125);

/// A listing holds the plugins by name, or the reason why a folder cannot be listed.
pub(crate) type PluginFiles = Result<BTreeMap<String, Origin>, String>;

pub(crate) fn find_plugins(dirs: &[PathBuf]) -> PluginFiles {
    plugins::find(dirs).map_err(|error| causes(&error))
}

#[derive(Clone)]
pub(crate) struct OnDisk {
    pub config: Result<Arc<Config>, Problems>,
    /// There is a listing for the `plugin_dirs` of the configuration in force, and of the one on disk.
    pub plugins: BTreeMap<Vec<PathBuf>, PluginFiles>,
}

/// The thread ends when the watcher is dropped.
pub(crate) struct Watcher {
    pub on_disk: watch::Receiver<OnDisk>,
    /// The supervisor says here which plugin folders the configuration in force has.
    pub dirs_in_force: watch::Sender<Vec<PathBuf>>,
}

impl Watcher {
    /// Reads the files for the first time, which blocks. It fails if the configuration is not valid.
    pub fn start(file: &Path) -> anyhow::Result<Self> {
        let reading = Reading::of(file);
        // A file that has no stamp yet is read once more, since it may have changed while it was read.
        let stamps_as_read = reading.files.iter().map(|path| (path.clone(), None)).collect();
        let config = Arc::new(reading.valid()?);
        let (dirs_in_force, dirs) = watch::channel(config.plugin_dirs.clone());
        let settled = OnDisk { config: Ok(config), plugins: BTreeMap::new() };
        let (last_stamps, last_plugins) = Default::default();
        let mut scanner = Scanner {
            file: file.to_owned(),
            dirs_in_force: dirs,
            settled,
            stamps_as_read,
            last_stamps,
            last_plugins,
        };
        scanner.look_at_plugins();
        let (publish, on_disk) = watch::channel(scanner.settled.clone());
        std::thread::Builder::new().name("watcher".into()).spawn(move || scanner.run(&publish))?;
        Ok(Self { on_disk, dirs_in_force })
    }
}

type Stamps = BTreeMap<PathBuf, Option<FileStamp>>;

struct Scanner {
    file: PathBuf,
    dirs_in_force: watch::Receiver<Vec<PathBuf>>,
    settled: OnDisk,
    /// The configuration came from these files, which had these stamps before it was read.
    stamps_as_read: Stamps,
    /// The last look saw these, whether or not they had settled.
    last_stamps: Stamps,
    last_plugins: BTreeMap<Vec<PathBuf>, PluginFiles>,
}

impl Scanner {
    fn run(mut self, publish: &watch::Sender<OnDisk>) {
        let mut notifier = Notifier::new();
        while !publish.is_closed() {
            let mut is_unsettled = false;
            notifier.wait(&self.paths(), || {
                is_unsettled = self.look(publish);
                is_unsettled
            });
            // Something has ended the wait, so this is the first of the two looks that must agree.
            if !is_unsettled {
                self.look(publish);
            }
            std::thread::sleep(SETTLE);
        }
    }

    fn paths(&self) -> Vec<PathBuf> {
        let origins = self.last_plugins.values().flatten().flat_map(BTreeMap::values);
        let files =
            origins.filter_map(|origin| if let Origin::File(path, _) = origin { Some(path) } else { None });
        self.stamps_as_read.keys().chain(self.last_plugins.keys().flatten()).chain(files).cloned().collect()
    }

    /// Publishes what has settled. It returns true if anything is changing or has just changed.
    fn look(&mut self, publish: &watch::Sender<OnDisk>) -> bool {
        let has_new_config = self.look_at_config();
        let has_changed = self.look_at_plugins() || has_new_config;
        if has_changed {
            publish.send_replace(self.settled.clone());
        }
        has_changed || self.last_stamps != self.stamps_as_read || self.last_plugins != self.settled.plugins
    }

    /// Returns true if the configuration was read again.
    fn look_at_config(&mut self) -> bool {
        let now: Stamps =
            self.stamps_as_read.keys().map(|path| (path.clone(), FileStamp::of(path).ok())).collect();
        let has_changed = now == self.last_stamps && now != self.stamps_as_read;
        if has_changed {
            let reading = Reading::of(&self.file);
            self.stamps_as_read =
                reading.files.iter().map(|path| (path.clone(), now.get(path).copied().flatten())).collect();
            self.settled.config = reading.valid().map(Arc::new);
        }
        self.last_stamps = now;
        has_changed
    }

    /// Returns true if the settled plugins have changed.
    fn look_at_plugins(&mut self) -> bool {
        let on_disk = self.settled.config.iter().map(|config| config.plugin_dirs.clone());
        let wanted: BTreeSet<_> = on_disk.chain([self.dirs_in_force.borrow().clone()]).collect();
        let now = BTreeMap::from_iter(wanted.into_iter().map(|dirs| (dirs.clone(), find_plugins(&dirs))));
        let settle_each = |(dirs, now): (&Vec<PathBuf>, &PluginFiles)| {
            let [last, settled] =
                [&self.last_plugins, &self.settled.plugins].map(|all| all.get(dirs).unwrap_or(now));
            (dirs.clone(), settle(now, last, settled))
        };
        let settled = now.iter().map(settle_each).collect();
        self.last_plugins = now;
        std::mem::replace(&mut self.settled.plugins, settled) != self.settled.plugins
    }
}

/// Plugins settle file by file, so that one that takes minutes to copy holds up no other.
fn settle(now: &PluginFiles, last: &PluginFiles, settled: &PluginFiles) -> PluginFiles {
    let (Ok(now), Ok(last), Ok(settled)) = (now, last, settled) else {
        return if now == last { now } else { settled }.clone();
    };
    let choose = |name: &String| {
        let origin = if now.get(name) == last.get(name) { now } else { settled }.get(name)?;
        Some((name.clone(), origin.clone()))
    };
    Ok(now.keys().chain(settled.keys()).filter_map(choose).collect())
}
