//! Backs up the journal and the files, and brings them back.
//!
//! The backup's folder has a folder for each backup, the newest archive of the files, and a log of all that a restore
//! must not undo. Everything here that touches it runs on threads that may block, since its disk may hang.

mod catch_up;
mod config;
mod files;
mod folder;
mod log;
mod make;
mod markers;
mod owner;
mod restore;

pub(crate) use catch_up::{catch_up, write_decisions};
pub(crate) use config::BackupConfig;
pub(crate) use files::Files;
pub(crate) use folder::{Folder, Kept};
pub(crate) use log::{Log, read_position};
pub(crate) use make::{Made, make, open_folder};
pub(crate) use owner::release;
pub(crate) use restore::{Restored, restore};

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
