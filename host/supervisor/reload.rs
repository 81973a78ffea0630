//! Follows the configuration and the plugins on disk.

mod catalog;
mod counts;
mod jobs;
mod keeper;
mod notifier;
mod plugin_folders;
mod recorder;
mod watcher;
#[cfg(target_os = "linux")]
mod writers;

/// Other systems cannot tell whether a file is being written.
#[cfg(not(target_os = "linux"))]
mod writers {
    use std::path::PathBuf;

    pub(super) struct Writers;

    impl Writers {
        pub fn new() -> Self {
            Self
        }

        pub fn watch(&mut self, _: &[PathBuf]) {}

        pub fn find(&mut self, _: &[PathBuf]) -> Option<PathBuf> {
            None
        }
    }
}

pub(crate) use catalog::{Catalog, Readiness, Resolution};
pub(super) use counts::Reloads;
pub(super) use keeper::Keeper;
pub(crate) use notifier::Notifier;
pub(crate) use plugin_folders::{PluginFiles, find_plugins};
pub(super) use recorder::Recorded;
pub(crate) use watcher::Watcher;
