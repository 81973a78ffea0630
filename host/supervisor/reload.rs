//! Follows the configuration and the plugins on disk.

mod catalog;
mod counts;
mod jobs;
mod notifier;
mod watcher;

pub(crate) use catalog::{Catalog, Readiness, Resolution};
pub(super) use counts::Reloads;
pub(crate) use notifier::Notifier;
pub(crate) use watcher::{PluginFiles, Watcher, find_plugins};
