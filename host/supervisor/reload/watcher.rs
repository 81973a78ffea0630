//! Reads the configuration whenever it changes. It has a thread of its own, and the plugin folders have
//! another, so that a mount that hangs holds up nothing else.
//!
//! A notification only says when to look. A change counts once two looks agree and no writer has the
//! file open, so that a file is not read while it is being written.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::notifier::{Notifier, outermost};
use super::plugin_folders::{Listings, PluginFolders};
use super::recorder::{Recorded, Recorder};
use super::writers::Writers;
use crate::config::{Place, Problems};
use crate::model::FileStamp;
use crate::root_config::{Config, History, Reading};

/// The two looks that must agree are this far apart.
pub(super) const SETTLE: Duration = Duration::from_millis(100);
/// Two writes that are this far apart give a file different stamps.
const CLOCK_TICK: Duration = Duration::from_millis(20);
/// At start-up there is no last good configuration, so a writer that does nothing is waited for only so long.
const WAIT_FOR_IDLE_WRITER: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct OnDisk {
    pub config: Result<Arc<Config>, Problems>,
    /// The configuration is refused because of what is left of these routes, which it does not have.
    pub undefined_routes: BTreeSet<String>,
    /// One of the configuration's files was last seen to change at this time.
    pub changed_at: Instant,
    pub recorded: Recorded,
}

/// The threads end when the watcher is dropped.
pub(crate) struct Watcher {
    pub on_disk: watch::Receiver<OnDisk>,
    /// There is a listing for the `plugin_dirs` of the configuration in force, and of the one on disk.
    pub plugins: watch::Receiver<Listings>,
    /// The supervisor says here which plugin folders the configuration in force has.
    pub dirs_in_force: watch::Sender<Vec<PathBuf>>,
    pub history: History,
}

impl Watcher {
    /// Reads the files for the first time, which blocks. It fails if the configuration is not valid.
    pub fn start(file: &Path) -> anyhow::Result<Self> {
        let mut writers = Writers::new();
        wait_for_writer(file, &mut writers);
        let reading = Reading::of(file);
        // A file that has no stamp yet is read once more, since it may have changed while it was read.
        let stamps_as_read = reading.files.iter().map(|path| (path.clone(), None)).collect();
        let config = Arc::new(reading.valid()?);
        let (dirs_in_force, dirs) = watch::channel(config.plugin_dirs.clone());
        let (plugin_folders, plugins) = PluginFolders::start(dirs)?;
        let mut recorder = Recorder::new(file, &config)?;
        let recorded = recorder.look(&config.files).map(|look| recorder.record(look)).unwrap_or_default();
        let (history, changed_at) = (recorder.history.clone(), Instant::now());
        let first = OnDisk { config: Ok(config), undefined_routes: BTreeSet::new(), changed_at, recorded };
        let (publish, on_disk) = watch::channel(first);
        let (file, last_stamps) = (file.to_owned(), Stamps::new());
        let scanner = Scanner {
            file,
            publish,
            plugin_folders,
            writers,
            recorder,
            stamps_as_read,
            last_stamps,
            early: None,
        };
        std::thread::Builder::new().name("watcher".into()).spawn(move || scanner.run())?;
        Ok(Self { on_disk, plugins, dirs_in_force, history })
    }
}

fn wait_for_writer(file: &Path, writers: &mut Writers) {
    let files = [file.to_owned()];
    if writers.find(&files).is_some() {
        tracing::warn!("{} is open in a program that writes it, and is waited for", file.display());
        let (mut stamp, mut changed_at) = (FileStamp::of(file).ok(), Instant::now());
        while writers.find(&files).is_some() && changed_at.elapsed() < WAIT_FOR_IDLE_WRITER {
            std::thread::sleep(SETTLE);
            if std::mem::replace(&mut stamp, FileStamp::of(file).ok()) != stamp {
                changed_at = Instant::now();
            }
        }
    }
}

type Stamps = BTreeMap<PathBuf, Option<FileStamp>>;

struct Scanner {
    file: PathBuf,
    publish: watch::Sender<OnDisk>,
    plugin_folders: PluginFolders,
    writers: Writers,
    recorder: Recorder,
    /// The configuration came from these files, which had these stamps before it was read.
    stamps_as_read: Stamps,
    /// The last look saw these, whether or not they had settled.
    last_stamps: Stamps,
    /// The files were read after that look, while they had yet to settle, and count if they do.
    early: Option<Reading>,
}

impl Scanner {
    fn run(mut self) {
        let mut notifier = Notifier::new();
        while !self.publish.is_closed() {
            let (paths, mut is_unsettled) = (outermost(self.stamps_as_read.keys()), false);
            self.writers.watch(&paths);
            notifier.wait(&paths, || {
                is_unsettled = self.look();
                is_unsettled
            });
            // Something has ended the wait, so this is the first of the two looks that must agree.
            if !is_unsettled {
                self.look();
            }
            let mut looked_at = Instant::now();
            if self.last_stamps != self.stamps_as_read {
                std::thread::sleep(CLOCK_TICK);
                // That look often falls in the middle of a save. Then this one is the first, to save a whole wait.
                if !self.is_still() {
                    looked_at = Instant::now();
                    std::thread::sleep(CLOCK_TICK);
                }
                let has_stamps =
                    |reading: &Reading| reading.files.iter().all(|file| self.last_stamps.contains_key(file));
                self.early = Some(Reading::of(&self.file)).filter(has_stamps);
            }
            std::thread::sleep(SETTLE.saturating_sub(looked_at.elapsed()));
        }
    }

    fn stamps(&self) -> Stamps {
        self.stamps_as_read.keys().map(|path| (path.clone(), FileStamp::of(path).ok())).collect()
    }

    /// Takes the stamps again, and returns true if they are those of the last look.
    fn is_still(&mut self) -> bool {
        let now = self.stamps();
        let is_still = std::mem::replace(&mut self.last_stamps, now) == self.last_stamps;
        if !is_still && self.last_stamps != self.stamps_as_read {
            // The supervisor need not be woken for this.
            self.publish.send_if_modified(|on_disk| {
                on_disk.changed_at = Instant::now();
                false
            });
        }
        is_still
    }

    /// Publishes what has settled. It returns true if anything is changing or has just changed.
    fn look(&mut self) -> bool {
        let (is_still, early) = (self.is_still(), self.early.take());
        let has_changed = self.last_stamps != self.stamps_as_read;
        if has_changed && is_still {
            self.publish(early.unwrap_or_else(|| Reading::of(&self.file)), &self.last_stamps.clone());
        }
        has_changed
    }

    /// `before` has the stamps that the files had before they were read.
    fn publish(&mut self, mut reading: Reading, before: &Stamps) {
        // A file that is new to the configuration must settle as the others have.
        let unseen = Vec::from_iter(reading.files.iter().filter(|file| !before.contains_key(*file)));
        if !unseen.is_empty() {
            self.stamps_as_read.extend(unseen.into_iter().map(|file| (file.clone(), None)));
            return self.last_stamps = self.stamps();
        }
        let Some(look) = self.recorder.look(&reading.files) else { return };
        let being_written = self.writers.find(&reading.files);
        // A writer that has just closed a file was still at work on it when it was read.
        if self.stamps() != *before {
            return;
        }
        let (undefined_routes, config) = if let Some(path) = being_written {
            let why = "is still open in a program that writes it, and is read once that has closed it";
            (BTreeSet::new(), Err(Problems(vec![Place::of_file(&path).problem(why)])))
        } else {
            let stamp = |path: &PathBuf| (path.clone(), before.get(path).copied().flatten());
            self.stamps_as_read = reading.files.iter().map(stamp).collect();
            (std::mem::take(&mut reading.undefined_routes), reading.valid().map(Arc::new))
        };
        let recorded =
            config.is_ok().then_some(look).map(|look| self.recorder.record(look)).unwrap_or_default();
        if let Ok(config) = &config {
            self.plugin_folders.catch_up(&config.plugin_dirs);
        }
        self.publish.send_if_modified(|on_disk| {
            let is_same_error = config.is_err()
                && on_disk.config.as_ref().map_err(Problems::lines)
                    == config.as_ref().map_err(Problems::lines);
            (on_disk.config, on_disk.undefined_routes, on_disk.recorded) =
                (config, undefined_routes, recorded);
            !is_same_error
        });
    }
}
