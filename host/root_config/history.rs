//! Keeps the versions of the configuration's files, however they were changed.
//!
//! They lie beside the journal, in files of their own, so that a configuration which no router will start with can be put back.
//! `latest` has every file's text, and each version the files that it changed. All are JSON, packed by zstd. They hold the
//! secrets that the files do, so only their owner can read them. Whoever writes here holds the lock on the configuration's folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::edit::give_like;
use crate::config::{Document, Node};
use crate::journal::JournalConfig;
use crate::model::limits::{CONFIG_FILE_BYTES, CONFIG_VERSIONS};

const LATEST: &str = "latest";
const SUFFIX: &str = ".json.zst";

#[derive(Clone)]
pub(crate) struct History {
    pub folder: PathBuf,
    /// Files are named from this folder, which has the main one, so that it can be moved.
    base: PathBuf,
}

/// A deed says who made a version, and how.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Deed {
    /// This is a client's name, or one in brackets as in the audit.
    pub by: String,
    pub action: String,
    pub target: String,
    /// The admin has seen what becomes of these routes, so nothing that the files lack holds them.
    pub decided: BTreeSet<String>,
    /// This file of a site that is being retired has gone already, and no revert may bring it back.
    #[serde(skip)]
    pub retired_file: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Version {
    pub number: u64,
    pub at: Timestamp,
    pub deed: Deed,
    /// There is none if nothing is known of what came before.
    pub changes: Option<BTreeMap<String, FileChange>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FileChange {
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Latest {
    pub version: u64,
    /// Commands have decided these routes since the last edit by hand. A router may have been stopped through several.
    pub decided: BTreeSet<String>,
    /// A file that was ever a part of the configuration is here for as long as it exists.
    pub texts: BTreeMap<String, String>,
}

impl Deed {
    pub fn new(by: &str, action: &str, target: &str) -> Self {
        Self { by: by.into(), action: action.into(), target: target.into(), ..Self::default() }
    }

    pub fn by_hand() -> Self {
        Self::new("(files)", "edit", "")
    }

    pub fn is_by_hand(&self) -> bool {
        self.by == Self::by_hand().by
    }

    pub fn deciding(self, routes: impl IntoIterator<Item = String>) -> Self {
        Self { decided: routes.into_iter().collect(), ..self }
    }
}

/// Gives the folder of the main file.
pub(crate) fn folder_of(main: &Path) -> Result<PathBuf> {
    Ok(std::path::absolute(main)?.with_file_name(""))
}

/// Reads a file as it is saved, however broken.
pub(super) fn text_on_disk(path: &Path) -> Result<Option<String>> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(CONFIG_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
        Ok(_) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
    }
}

impl History {
    pub fn new(main: &Path, journal: &JournalConfig) -> Result<Self> {
        // Two configurations may share a folder.
        let folder = journal.history_dir().join(main.file_name().unwrap_or_default());
        Ok(Self { folder, base: folder_of(main)? })
    }

    /// Finds the history by what can be made out of a main file, which may be broken or gone.
    pub fn of(main: &Path) -> Result<Self> {
        let table = Node::parse_what_is_valid(&Document::open(main)).child("journal");
        let mut journal: JournalConfig = table.read().unwrap_or_default();
        journal.validate(&table);
        Self::new(main, &journal)
    }

    pub fn name_of(&self, path: &Path) -> String {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        path.strip_prefix(&self.base).unwrap_or(&path).to_string_lossy().into_owned()
    }

    pub fn path_of(&self, name: &str) -> PathBuf {
        self.base.join(name)
    }

    /// Lists the numbers of the kept versions.
    pub fn numbers(&self) -> Result<BTreeSet<u64>> {
        let number = |file: std::fs::DirEntry| file.file_name().to_str()?.strip_suffix(SUFFIX)?.parse().ok();
        match self.folder.read_dir() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeSet::new()),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", self.folder.display())),
            Ok(files) => Ok(files.flatten().filter_map(number).collect()),
        }
    }

    pub fn version(&self, number: u64) -> Result<Version> {
        self.read(&number.to_string())
    }

    /// Everything here is its owner's alone, and that is the router's user.
    pub fn private_file(&self) -> PathBuf {
        self.file(LATEST)
    }

    pub fn latest(&self) -> Result<Latest> {
        self.read(LATEST)
    }

    /// Reads the files that the latest version has, and these others, as they are on disk.
    pub fn texts_now<'a>(
        &self,
        latest: &Latest,
        others: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<BTreeMap<String, String>> {
        let others = others.into_iter().filter(|path| path.is_file()).map(|path| self.name_of(path));
        let mut texts = BTreeMap::new();
        for name in BTreeSet::from_iter(latest.texts.keys().cloned().chain(others)) {
            texts.extend(text_on_disk(&self.path_of(&name))?.map(|text| (name, text)));
        }
        Ok(texts)
    }

    /// Adds a version, unless the files are as in the latest.
    pub fn record<'a>(&self, files: impl IntoIterator<Item = &'a PathBuf>, deed: Deed) -> Result<Latest> {
        let known = self.latest().ok();
        let texts = self.texts_now(known.as_ref().unwrap_or(&Latest::default()), files)?;
        self.record_texts(known, texts, deed)
    }

    /// With no `known` version, or a damaged one, the history starts again behind the numbers that it has.
    pub fn record_texts(
        &self,
        known: Option<Latest>,
        texts: BTreeMap<String, String>,
        deed: Deed,
    ) -> Result<Latest> {
        let earlier = known.iter().filter(|_| !deed.is_by_hand()).flat_map(|known| &known.decided);
        let decided = earlier.chain(&deed.decided).cloned().collect();
        let (number, mut changes) = match known {
            Some(known) if known.texts == texts && deed.retired_file.is_none() => return Ok(known),
            Some(known) => (known.version + 1, Some(changes_between(&known.texts, &texts))),
            None => (self.numbers()?.last().map_or(1, |last| last + 1), None),
        };
        if let Some((changes, file)) = changes.as_mut().zip(deed.retired_file.as_ref()) {
            changes.entry(self.name_of(file)).or_insert(FileChange { before: None, after: None });
        }
        let latest = Latest { version: number, decided, texts };
        // After a crash between these two, the next version takes the same number.
        self.write(&number.to_string(), &Version { number, at: Timestamp::now(), deed, changes })?;
        self.write(LATEST, &latest)?;
        let too_old = number.checked_sub(CONFIG_VERSIONS);
        too_old.inspect(|number| drop(std::fs::remove_file(self.file(&number.to_string()))));
        Ok(latest)
    }

    fn file(&self, stem: &str) -> PathBuf {
        self.folder.join(format!("{stem}{SUFFIX}"))
    }

    fn read<T: DeserializeOwned>(&self, stem: &str) -> Result<T> {
        let file = self.file(stem);
        let read = || {
            anyhow::Ok(
                serde_json::from_slice(&zstd::decode_all(File::open(&file)?)?)
                    .ok()
                    .context("it is damaged")?,
            )
        };
        read().with_context(|| format!("cannot read {}", file.display()))
    }

    fn write(&self, stem: &str, value: &impl Serialize) -> Result<()> {
        let file = self.file(stem);
        let write = || {
            let missing = Vec::from_iter(self.folder.ancestors().take_while(|folder| !folder.exists()));
            for folder in missing.into_iter().rev() {
                std::fs::DirBuilder::new().mode(0o700).create(folder)?;
                give_like(&File::open(folder)?, &folder.join("..").metadata()?);
            }
            let new = tempfile::NamedTempFile::new_in(&self.folder)?;
            give_like(new.as_file(), &self.folder.metadata()?);
            let mut packer = zstd::Encoder::new(new.as_file(), 1)?;
            packer.include_checksum(true)?;
            std::io::Write::write_all(&mut packer, &serde_json::to_vec(value)?)?;
            packer.finish()?.sync_all()?;
            anyhow::Ok(new.persist(&file).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", file.display()))
    }
}

pub(crate) fn changes_between(
    before: &BTreeMap<String, String>,
    after: &BTreeMap<String, String>,
) -> BTreeMap<String, FileChange> {
    let changed = before.keys().chain(after.keys()).filter(|name| before.get(*name) != after.get(*name));
    let change =
        |name: &String| FileChange { before: before.get(name).cloned(), after: after.get(name).cloned() };
    changed.map(|name| (name.clone(), change(name))).collect()
}
