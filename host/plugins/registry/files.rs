//! Finds out which plugins there are, without reading them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::model::FileStamp;
use crate::model::limits::{MIB, PLUGIN_FILE_BYTES};
use crate::plugins::Bundled;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Origin {
    Bundled(Bundled),
    /// A file has no stamp if it cannot be reached, like a link to nowhere.
    File(PathBuf, Option<FileStamp>),
}

/// Lists the plugins by name. A file shadows a bundled plugin, and an earlier folder a later one.
///
/// A folder that cannot be read is an error, since it may hold a filter that shadows a bundled one.
pub(crate) fn find(dirs: &[PathBuf]) -> Result<BTreeMap<String, Origin>> {
    let mut found: BTreeMap<_, _> =
        Bundled::ALL.map(|plugin| (plugin.name.to_owned(), Origin::Bundled(plugin))).into();
    for dir in dirs.iter().rev() {
        let files = match std::fs::read_dir(dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            listing => listing.and_then(Iterator::collect::<Result<Vec<_>, _>>),
        };
        let mut files = files.with_context(|| format!("cannot read the plugin folder {}", dir.display()))?;
        // Of two names that differ only in the suffix's case, the small letters win.
        files.sort_by_key(std::fs::DirEntry::file_name);
        for path in files.iter().map(std::fs::DirEntry::path) {
            found.extend(name_of_file(&path).map(|name| (name.to_owned(), Origin::file(&path))));
        }
    }
    Ok(found)
}

/// Gives the plugin's name for a file `NAME.wasm`. Copying tools and editors hide their unfinished files behind a dot.
pub(crate) fn name_of_file(file: &Path) -> Option<&str> {
    let (name, suffix) = file.file_name()?.to_str()?.rsplit_once('.')?;
    (suffix.eq_ignore_ascii_case("wasm") && !name.is_empty() && !name.starts_with('.')).then_some(name)
}

/// Returns the SHA-256 of a plugin's file, in hex.
pub(crate) fn digest(wasm: &[u8]) -> String {
    hex::encode(Sha256::digest(wasm))
}

impl Origin {
    pub fn file(path: &Path) -> Self {
        Self::File(path.to_owned(), FileStamp::of(path).ok())
    }

    pub fn read(&self) -> Result<Cow<'static, [u8]>> {
        let path = match self {
            Self::Bundled(bundled) => return Ok(bundled.wasm.into()),
            Self::File(path, _) => path,
        };
        let limit = PLUGIN_FILE_BYTES as u64;
        let metadata = path.metadata().context("it cannot be read")?;
        ensure!(metadata.is_file(), "it is not a file");
        ensure!(metadata.len() <= limit, "it is larger than the limit of {} MiB", PLUGIN_FILE_BYTES / MIB);
        let mut wasm = Vec::with_capacity(usize::try_from(metadata.len())?);
        let read = std::fs::File::open(path).and_then(|file| file.take(limit).read_to_end(&mut wasm));
        read.context("it cannot be read")?;
        Ok(wasm.into())
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Bundled(_) => f.write_str("bundled"),
            Self::File(path, _) => path.display().fmt(f),
        }
    }
}
