//! Waits for the system to say that something in some folders has changed.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

/// A wait ends after this anyway: some mounts give no notifications, and a system may have no watches left.
const SLOW_POLL: Duration = Duration::from_secs(1);

pub(crate) struct Notifier {
    watcher: Option<RecommendedWatcher>,
    /// The sender is kept so that the channel stays open with no watcher.
    channel: (SyncSender<()>, Receiver<()>),
}

impl Notifier {
    pub fn new() -> Self {
        let (wake, notifications) = sync_channel(1);
        let channel = (wake.clone(), notifications);
        let changes = Config::default().with_event_kinds(EventKindMask::CORE);
        let watcher = RecommendedWatcher::new(move |_| _ = wake.try_send(()), changes);
        let unavailable = |error| tracing::warn!("files are only looked at every {SLOW_POLL:?}: {error}");
        Self { watcher: watcher.map_err(unavailable).ok(), channel }
    }

    /// Another thread can end a wait with this.
    pub(super) fn waker(&self) -> SyncSender<()> {
        self.channel.0.clone()
    }

    /// Returns when one of `paths` may have changed. `has_changed` is asked once the watches are set,
    /// so that no change falls between the two.
    ///
    /// The watches end with the wait. A folder may be replaced by another, and the journal's file
    /// often lies beside the configuration, where each commit would be one more notification.
    pub fn wait(&mut self, paths: &[PathBuf], has_changed: impl FnOnce() -> bool) {
        let folders: BTreeSet<PathBuf> = paths.iter().flat_map(|path| folders_around(path)).collect();
        let (_, notifications) = &self.channel;
        notifications.try_iter().for_each(drop);
        for folder in &folders {
            if let Some(Err(error)) =
                self.watcher.as_mut().map(|watcher| watcher.watch(folder, RecursiveMode::NonRecursive))
            {
                tracing::debug!("{folder:?} is only looked at every {SLOW_POLL:?}: {error}");
            }
        }
        if !has_changed() {
            _ = notifications.recv_timeout(SLOW_POLL);
        }
        folders.iter().for_each(|folder| _ = self.watcher.as_mut().map(|watcher| watcher.unwatch(folder)));
    }
}

/// Leaves out each file whose folder is among the paths, so that a thousand sites take one watch.
pub(super) fn outermost<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
    let all: HashSet<&Path> = paths.into_iter().map(PathBuf::as_path).collect();
    let is_covered = |path: &Path| path.parent().is_some_and(|folder| all.contains(folder));
    all.iter().filter(|path| !is_covered(path)).map(PathBuf::from).collect()
}

/// A path changes in the nearest folder above it that exists, in the folder of any link on its way,
/// in the folder of the file that it leads to and, if it is a folder, within itself.
fn folders_around(path: &Path) -> Vec<PathBuf> {
    let path = std::path::absolute(path).unwrap_or_default();
    let links = path.ancestors().filter(|part| part.is_symlink()).filter_map(Path::parent);
    let nearest = path.ancestors().skip(1).find(|folder| folder.is_dir());
    let real = links.chain(nearest).chain([&*path]).filter_map(|part| part.canonicalize().ok());
    real.filter_map(|real| if real.is_dir() { Some(real) } else { real.parent().map(Path::to_owned) })
        .collect()
}

#[cfg(test)]
#[path = "../../../tests/unit/notifier.rs"]
mod tests;
