//! Finds out whether a program has a file open for writing. Only Linux can tell, in two ways.
//!
//! `/proc` lists the open files of this user's processes. Of anyone else's, such as an admin's `scp`,
//! inotify reports each write and the closing.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

/// Setting a file's time looks like a write that is never closed, so a write counts for only this long.
const BELIEVED_FOR: Duration = Duration::from_secs(60);

pub(super) struct Writers {
    inotify: Option<OwnedFd>,
    /// Each watch is on a file or on its folder. The folder's sees a new file from its first write, and the
    /// file's works where only that is mounted.
    watches: HashMap<i32, PathBuf>,
    /// These files were written to at these times, and have not been closed since.
    unclosed: HashMap<PathBuf, Instant>,
}

impl Writers {
    pub fn new() -> Self {
        let inotify = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok();
        Self { inotify, watches: HashMap::new(), unclosed: HashMap::new() }
    }

    /// Takes in what has been reported, and goes on watching these files.
    pub fn watch(&mut self, files: &[PathBuf]) {
        let Some(inotify) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            let name = event.file_name().map(|name| std::ffi::OsStr::from_bytes(name.to_bytes()));
            match self.watches.get(&event.wd()).map(|path| name.map_or(path.clone(), |name| path.join(name)))
            {
                Some(file) if event.events().contains(ReadFlags::MODIFY) => {
                    _ = self.unclosed.insert(file, Instant::now())
                }
                Some(file) => _ = self.unclosed.remove(&file),
                None if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => self.unclosed.clear(),
                None => {}
            }
        }
        self.unclosed.retain(|_, written| written.elapsed() < BELIEVED_FOR);

        let changes = WatchFlags::MODIFY
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::MOVED_TO
            | WatchFlags::MOVED_FROM
            | WatchFlags::DELETE;
        let real: Vec<PathBuf> = files.iter().filter_map(|file| file.canonicalize().ok()).collect();
        // A folder stays watched while its file is gone for a moment.
        let folders = Vec::from_iter(self.watches.values().filter(|path| path.is_dir()).cloned());
        let paths =
            real.iter().flat_map(|file| file.ancestors().take(2)).chain(folders.iter().map(PathBuf::as_path));
        let watch = |path: &Path| Some((inotify::add_watch(inotify, path, changes).ok()?, path.to_owned()));
        let before = std::mem::replace(&mut self.watches, paths.filter_map(watch).collect());
        for gone in before.into_keys().filter(|watch| !self.watches.contains_key(watch)) {
            let _ = inotify::remove_watch(inotify, gone);
        }
    }

    /// Returns one of the files that a writer has open.
    pub fn find(&mut self, files: &[PathBuf]) -> Option<PathBuf> {
        self.watch(&super::notifier::outermost(files));
        let real: HashMap<PathBuf, &PathBuf> =
            files.iter().filter_map(|file| Some((file.canonicalize().ok()?, file))).collect();
        let reported = self.unclosed.keys().find_map(|file| real.get(file));
        reported.or_else(|| open_for_writing().find_map(|file| real.get(&file))).map(|file| (*file).clone())
    }
}

/// Lists the files that the processes which this one may look at have open for writing.
fn open_for_writing() -> impl Iterator<Item = PathBuf> {
    let list = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten();
    let processes =
        list("/proc".into()).filter(|entry| entry.file_name().as_bytes().iter().all(u8::is_ascii_digit));
    // A descriptor's link has the permissions with which its file was opened.
    let descriptors = processes.flat_map(move |process| list(process.path().join("fd")));
    let writable =
        descriptors.filter(|link| link.metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0));
    writable.filter_map(|link| link.path().read_link().ok())
}

#[cfg(test)]
#[path = "../../../tests/unit/writers.rs"]
mod tests;
