//! Keeps what `plugin test` has compiled, so that a router of the same user need not compile it again.
//!
//! The cache holds native code, so it stays out of the plugin's folder, which may come from someone else.
//! Each digest has a whole cache of its own, since wasmtime does not tell which of its files is for which plugin.

use std::io;
use std::path::{Path, PathBuf};

const MOST_PLUGINS: usize = 20;

fn folder() -> Option<PathBuf> {
    let in_home = || Some(std::env::home_dir()?.join(".cache"));
    let base = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(in_home)?;
    Some(base.join("feedweir/compiled"))
}

/// Returns the cache for one version of a plugin, and makes room for it.
pub(crate) fn user_cache(digest: &str) -> Option<PathBuf> {
    let (folder, mut others) = (folder()?, Vec::new());
    for other in folder.read_dir().into_iter().flatten().flatten().filter(|own| own.file_name() != digest) {
        others.push((other.metadata().and_then(|own| own.modified()).ok(), other.path()));
    }
    others.sort();
    others.iter().rev().skip(MOST_PLUGINS - 1).for_each(|(_, old)| drop(std::fs::remove_dir_all(old)));
    Some(folder.join(digest))
}

/// Copies what the user's cache has for this digest, if anything, into another cache.
pub(super) fn take_over(digest: &str, cache: &Path) {
    // Without the copy, the plugin is compiled.
    let _ = folder().map(|folder| copy_new(&folder.join(digest), cache));
}

fn copy_new(from: &Path, to: &Path) -> io::Result<()> {
    for file in from.read_dir()? {
        let file = file?;
        let copy = to.join(file.file_name());
        if file.file_type()?.is_dir() {
            std::fs::create_dir_all(&copy)?;
            copy_new(&file.path(), &copy)?;
        } else if !copy.exists() {
            let hidden = tempfile::NamedTempFile::new_in(to)?;
            std::fs::copy(file.path(), &hidden)?;
            hidden.persist(copy)?;
        }
    }
    Ok(())
}
