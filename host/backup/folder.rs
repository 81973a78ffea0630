//! Knows what lies where in the backup's folder. A later release must be able to restore from it.

use std::fs::{DirBuilder, File};
use std::io::{Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub(super) const JOURNAL: &str = "journal.db";
pub(super) const FILES: &str = "files.tar.zst";
pub(super) const VERSIONS: &str = "versions.tar.zst";
pub(super) const MANIFEST: &str = "backup.json";
/// A backup has this name until it is whole.
pub(super) const UNFINISHED: &str = "unfinished";

#[derive(Clone, PartialEq)]
pub(crate) struct Folder(pub PathBuf);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// This is the id that the journal shares with all its backups.
    pub journal: String,
    pub made_at: Timestamp,
    pub version: String,
    /// Each of the backup's files comes with its SHA-256.
    pub sha256: std::collections::BTreeMap<String, String>,
}

#[derive(Clone)]
pub(crate) struct Kept {
    /// Backups are numbered, since the clock may go back.
    pub number: u64,
    pub path: PathBuf,
    /// A damaged backup may have none.
    pub manifest: Option<Manifest>,
}

impl Kept {
    pub fn at(path: PathBuf, number: u64) -> Self {
        let manifest =
            std::fs::read(path.join(MANIFEST)).ok().and_then(|json| serde_json::from_slice(&json).ok());
        Self { number, path, manifest }
    }

    pub fn verify(&self) -> Result<&Manifest> {
        let manifest = self.manifest.as_ref().with_context(|| format!("its {MANIFEST} cannot be read"))?;
        for name in [JOURNAL, FILES, VERSIONS] {
            let found =
                sha256(&self.path.join(name)).with_context(|| format!("its {name} cannot be read"))?;
            ensure!(manifest.sha256.get(name) == Some(&found), "its {name} has changed since it was written");
        }
        Ok(manifest)
    }
}

impl Folder {
    /// The newest comes first.
    pub fn backups(&self) -> Result<Vec<Kept>> {
        let mut all = Vec::new();
        for file in
            self.0.read_dir().with_context(|| format!("cannot read the folder {}", self.0.display()))?
        {
            let file = file?;
            let name = file.file_name();
            let number =
                name.to_str().and_then(|name| name.strip_prefix("backup-")?.split_once('-')?.0.parse().ok());
            all.extend(number.map(|number| Kept::at(file.path(), number)));
        }
        all.sort_by_key(|kept| std::cmp::Reverse(kept.number));
        Ok(all)
    }

    pub(super) fn name_for(number: u64, at: Timestamp) -> String {
        format!("backup-{number:06}-{}", at.strftime("%Y-%m-%dT%H%M%SZ"))
    }

    /// This has what has happened to a journal between its backups, and since.
    pub fn log_of(&self, journal: &str) -> PathBuf {
        self.0.join(format!("log-{journal}"))
    }
}

pub(super) fn sha256(file: &Path) -> std::io::Result<String> {
    let (mut file, mut hash, mut buffer) = (File::open(file)?, Sha256::new(), vec![0; 1 << 20]);
    while let count @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..count]);
    }
    Ok(hex::encode(hash.finalize()))
}

/// Makes a folder that only its owner can look into, unless it is there. It makes none above it.
pub(super) fn private_folder(path: &Path) -> std::io::Result<()> {
    if path.is_dir() { Ok(()) } else { DirBuilder::new().mode(0o700).create(path) }
}

/// Replaces a file in one step, with one that only its owner can read.
pub(super) fn write_private(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let folder = path.with_file_name("");
    let write = || {
        let mut new =
            tempfile::NamedTempFile::new_in(&folder).map_err(|error| std::io::Error::from(error.kind()))?;
        fill(new.as_file_mut())?;
        new.as_file_mut().flush()?;
        new.as_file().sync_all()?;
        new.persist(path)?;
        anyhow::Ok(File::open(&folder)?.sync_all()?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
