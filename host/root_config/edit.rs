//! Is the one way in which a command or the console changes the configuration's files. Comments, order and `${NAME}`
//! stay as they are.

use std::collections::{BTreeSet, HashSet};
use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::Access;
use toml_edit::DocumentMut;

use super::history::{Deed, History, folder_of, text_on_disk};
use super::{Config, Reading};
use crate::config::{Drafts, Problems, clean_text};
use crate::model::text::causes;

/// The router often runs as another user than the admin, and a new file holds no secret unless the edit says so.
const NEW_FILE_MODE: u32 = 0o644;
const NEW_FOLDER_MODE: u32 = 0o755;
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// The files are written in their order, so one that another names must come first.
#[derive(Clone, Default)]
pub(crate) struct Edit {
    pub files: Vec<FileEdit>,
    /// New files may hold secrets, and so get the owner and the mode of this one.
    pub private_like: Option<PathBuf>,
}

/// A file that is not there has no text.
#[derive(Clone)]
pub(crate) struct FileEdit {
    pub path: PathBuf,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Edit {
    /// Gives a file exactly this text, or deletes it.
    pub fn set_text(&mut self, path: &Path, after: Option<String>) -> Result<()> {
        self.add(path, text_on_disk(path)?, after)
    }

    /// Changes a file's text, and keeps its line ends. A file that is not there is taken for an empty one.
    pub fn change_text(
        &mut self,
        path: &Path,
        change: impl FnOnce(&str) -> Result<Option<String>>,
    ) -> Result<()> {
        let before = text_on_disk(path)?;
        let clean = before.as_deref().map(clean_text).transpose();
        let clean = clean.map_err(|why| anyhow!("{} {why}", path.display()))?;
        let saved_alike = |text: String| {
            let old = before.as_deref().unwrap_or_default();
            let start = if old.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { "" };
            start.to_owned() + &if old.contains("\r\n") { text.replace('\n', "\r\n") } else { text }
        };
        let after = change(clean.as_deref().unwrap_or_default())?.map(saved_alike);
        self.add(path, before, after)
    }

    /// If no table is left in the file, it is deleted.
    pub fn change_toml(
        &mut self,
        path: &Path,
        change: impl FnOnce(&mut DocumentMut) -> Result<()>,
    ) -> Result<()> {
        self.change_text(path, |text| {
            // The parser's error would quote a line, which may hold a secret.
            let mut document: DocumentMut =
                text.parse().ok().with_context(|| format!("{} is not valid TOML", path.display()))?;
            change(&mut document)?;
            let is_empty =
                |item: &toml_edit::Item| item.as_table_like().is_some_and(|table| table.is_empty());
            Ok((!document.iter().all(|(_, item)| is_empty(item))).then(|| document.to_string()))
        })
    }

    fn add(&mut self, path: &Path, before: Option<String>, after: Option<String>) -> Result<()> {
        if before != after {
            self.files.push(FileEdit { path: std::path::absolute(path)?, before, after });
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|file| &*file.path)
    }

    /// Reads the configuration of the `main` file as it would be.
    pub fn reading(&self, main: &Path) -> Reading {
        let drafts = self.files.iter().map(|file| (file.path.clone(), file.after.clone()));
        Reading::with_drafts(main, Drafts::from_iter(drafts))
    }

    /// Gives the configuration as it would be, unless the edit adds a problem. Those that it has already do not count, nor
    /// does a variable that is not set: an admin's shell seldom holds the secrets that the router's does.
    pub fn validate(&self, main: &Path) -> Result<Config> {
        let Reading { config, problems, .. } = self.reading(main);
        let Some(config) = config else { return Err(problems.into()) };
        let mut problems = problems.0;
        if !problems.is_empty() {
            let known: HashSet<String> =
                Reading::of(main).problems.0.into_iter().map(|problem| problem.message).collect();
            problems.retain(|problem| !known.contains(&problem.message) && !problem.is_of_environment());
        }
        if problems.is_empty() { Ok(config) } else { Err(Problems(problems).into()) }
    }

    pub fn require_unchanged(&self) -> Result<()> {
        for FileEdit { path, before, .. } in &self.files {
            let change =
                if before.is_none() { "exists already" } else { "has changed since it was read: try again" };
            ensure!(text_on_disk(path)? == *before, "{} {change}", path.display());
        }
        Ok(())
    }

    /// Validates the edit, and then makes it. It is refused if a file has changed meanwhile. A running router sees all of it or
    /// nothing. Gives the number of the new version, or says why the history lacks it.
    pub fn apply(&self, main: &Path, deed: Deed) -> Result<Result<u64, String>> {
        let folder = folder_of(main)?;
        let others_wait = File::open(&folder).and_then(|folder| folder.lock().map(|()| folder));
        let _lock = others_wait.with_context(|| format!("cannot lock {}", folder.display()))?;
        self.require_unchanged()?;
        let config = self.validate(main)?;
        let history = History::new(main, &config.journal)?;
        let own = self.files.iter().map(|file| file.path.clone());
        let paths = BTreeSet::from_iter(config.files.iter().cloned().chain(own));
        // What was changed by hand, and that no router has seen, must not be taken for a part of this change.
        let seen = history.record(&paths, Deed::by_hand());
        self.write()?;
        let recorded = seen.and_then(|_| history.record(&paths, deed));
        Ok(recorded.map(|latest| latest.version).map_err(|error| causes(&error)))
    }

    /// If one file cannot be written, those before it are put back.
    fn write(&self) -> Result<()> {
        let put = |path: &Path, text: &Option<String>| match text {
            Some(text) => replace(path, text, self.private_like.as_deref())
                .with_context(|| format!("cannot write {}", path.display())),
            None => remove(path).with_context(|| format!("cannot delete {}", path.display())),
        };
        for (done, file) in self.files.iter().enumerate() {
            put(&file.path, &file.after).inspect_err(|_| {
                self.files[..done].iter().rev().for_each(|file| drop(put(&file.path, &file.before)));
            })?;
        }
        Ok(())
    }
}

/// Says whether this process cannot put a file in this place, or its owner has said that no one should.
pub(crate) fn is_read_only(path: &Path) -> bool {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let is_locked = |path: &Path| {
        path.metadata().is_ok_and(|own| {
            own.permissions().readonly() || rustix::fs::access(path, Access::WRITE_OK).is_err()
        })
    };
    is_locked(&path) || path.ancestors().skip(1).find(|folder| folder.exists()).is_some_and(is_locked)
}

fn replace(path: &Path, text: &str, private_like: Option<&Path>) -> std::io::Result<()> {
    // A link stays a link.
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder = path.with_file_name("");
    if !folder.exists() {
        std::fs::create_dir_all(&folder)?;
        std::fs::set_permissions(&folder, Permissions::from_mode(NEW_FOLDER_MODE))?;
        give_like(&File::open(&folder)?, &folder.join("..").metadata()?);
    }
    let mut new =
        tempfile::NamedTempFile::new_in(&folder).map_err(|error| std::io::Error::from(error.kind()))?;
    let old = path.metadata().ok().or(private_like.map(Path::metadata).transpose()?);
    give_like(new.as_file(), &old.clone().map_or_else(|| folder.metadata(), Ok)?);
    new.as_file()
        .set_permissions(old.map_or(Permissions::from_mode(NEW_FILE_MODE), |old| old.permissions()))?;
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(&path)?;
    File::open(folder)?.sync_all()
}

/// Gives a new file the owner of another, so that what root writes stays the router's to change.
pub(super) fn give_like(new: &File, other: &std::fs::Metadata) {
    // Only root may give a file away, and anyone else who may write here can own it.
    let _ =
        fchown(new, Some(other.uid()), Some(other.gid())).or_else(|_| fchown(new, None, Some(other.gid())));
}

fn remove(path: &Path) -> std::io::Result<()> {
    std::fs::remove_file(path)?;
    File::open(path.with_file_name(""))?.sync_all()
}
