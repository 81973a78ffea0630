//! Lists the plugin folders whenever they change, on a thread of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel};
use std::time::Duration;

use tokio::sync::watch;

use super::Notifier;
use super::watcher::SETTLE;
use crate::model::text::causes;
use crate::plugins::{self, Origin};

/// A new configuration waits this long for its folders, which may hang or be in the middle of a long copy.
const CATCH_UP_WITHIN: Duration = Duration::from_secs(1);

/// A listing holds the plugins by name, or the reason why a folder cannot be listed.
pub(crate) type PluginFiles = Result<BTreeMap<String, Origin>, String>;
/// Each value of `plugin_dirs` has its listing.
pub(super) type Listings = BTreeMap<Vec<PathBuf>, PluginFiles>;

pub(crate) fn find_plugins(dirs: &[PathBuf]) -> PluginFiles {
    plugins::find(dirs).map_err(|error| causes(&error))
}

/// A request names the folders of the configuration on disk. Its sender is dropped once they have settled.
type Request = (Vec<PathBuf>, Sender<()>);

pub(super) struct PluginFolders {
    requests: Sender<Request>,
    wake: SyncSender<()>,
}

impl PluginFolders {
    /// Lists the folders for the first time, which blocks.
    pub fn start(
        dirs_in_force: watch::Receiver<Vec<PathBuf>>,
    ) -> std::io::Result<(Self, watch::Receiver<Listings>)> {
        let ((publish, listings), (requests, incoming)) = (watch::channel(Listings::new()), channel());
        let (dirs_on_disk, notifier) = (dirs_in_force.borrow().clone(), Notifier::new());
        let mut scanner = Scanner {
            publish,
            incoming,
            waiting: Vec::new(),
            dirs_in_force,
            dirs_on_disk,
            last: Listings::new(),
        };
        scanner.look();
        let wake = notifier.waker();
        std::thread::Builder::new().name("plugin-folders".into()).spawn(move || scanner.run(notifier))?;
        Ok((Self { requests, wake }, listings))
    }

    /// Waits for an up-to-date listing, so that a configuration never gets ahead of a plugin that came before it.
    pub fn catch_up(&self, dirs: &[PathBuf]) {
        let (done, settled) = channel();
        let _ = self.requests.send((dirs.to_owned(), done));
        let _ = self.wake.try_send(());
        let _ = settled.recv_timeout(CATCH_UP_WITHIN);
    }
}

struct Scanner {
    publish: watch::Sender<Listings>,
    incoming: Receiver<Request>,
    waiting: Vec<Sender<()>>,
    dirs_in_force: watch::Receiver<Vec<PathBuf>>,
    dirs_on_disk: Vec<PathBuf>,
    /// The last look saw this, whether or not it had settled.
    last: Listings,
}

impl Scanner {
    fn run(mut self, mut notifier: Notifier) {
        while !self.publish.is_closed() {
            let mut is_unsettled = false;
            notifier.wait(&self.paths(), || {
                is_unsettled = self.look();
                is_unsettled
            });
            // Something has ended the wait, so this is the first of the two looks that must agree.
            if is_unsettled || self.look() {
                std::thread::sleep(SETTLE);
            } else if let Ok(request) = self.incoming.recv_timeout(SETTLE) {
                self.accept(request);
            }
        }
    }

    fn accept(&mut self, (dirs, done): Request) {
        self.dirs_on_disk = dirs;
        self.waiting.push(done);
    }

    fn paths(&self) -> Vec<PathBuf> {
        let origins = self.last.values().flatten().flat_map(BTreeMap::values);
        let files =
            origins.filter_map(|origin| if let Origin::File(path, _) = origin { Some(path) } else { None });
        self.last.keys().flatten().chain(files).cloned().collect()
    }

    /// Publishes what has settled. It returns true if anything has not.
    fn look(&mut self) -> bool {
        while let Ok(request) = self.incoming.try_recv() {
            self.accept(request);
        }
        let wanted = BTreeSet::from([self.dirs_on_disk.clone(), self.dirs_in_force.borrow().clone()]);
        let now = Listings::from_iter(wanted.into_iter().map(|dirs| (dirs.clone(), find_plugins(&dirs))));
        self.publish.send_if_modified(|published| {
            let settle_each = |(dirs, now): (&Vec<PathBuf>, &PluginFiles)| {
                let [last, settled] = [&self.last, &*published].map(|all| all.get(dirs).unwrap_or(now));
                (dirs.clone(), settle(now, last, settled))
            };
            let settled = now.iter().map(settle_each).collect();
            std::mem::replace(published, settled) != *published
        });
        self.last = now;
        let is_unsettled = self.last != *self.publish.borrow();
        self.waiting.retain(|_| is_unsettled);
        is_unsettled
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
