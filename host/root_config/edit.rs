//! Changes one file of the configuration for a command. Comments, order and `${NAME}` stay as they are.

use std::collections::HashSet;
use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use toml_edit::DocumentMut;

use super::{Config, Reading};
use crate::config::{DraftFile, Problems, read_text};

/// The router often runs as another user than the admin, and a new file holds no secret.
const NEW_FILE_MODE: u32 = 0o644;
const NEW_FOLDER_MODE: u32 = 0o755;

pub(crate) struct Edit {
    path: PathBuf,
    /// The file had this text when it was read, if it was there.
    before: Option<String>,
    /// If no table is left in it, the file is deleted.
    pub document: DocumentMut,
}

impl Edit {
    /// A file that is not there is taken for an empty one.
    pub fn open(path: &Path) -> Result<Self> {
        let before = text_of(path)?;
        // The parser's error would quote a line, which may hold a secret.
        let document = before.as_deref().unwrap_or_default().parse().ok();
        let document = document.with_context(|| format!("{} is not valid TOML", path.display()))?;
        Ok(Self { path: std::path::absolute(path)?, before, document })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_new_file(&self) -> bool {
        self.before.is_none()
    }

    fn text(&self) -> Option<String> {
        let is_empty = |item: &toml_edit::Item| item.as_table_like().is_some_and(|table| table.is_empty());
        (!self.document.iter().all(|(_, item)| is_empty(item))).then(|| self.document.to_string())
    }

    /// Gives the configuration of the `main` file as it would be, unless the edit adds a problem. Those that
    /// it has already do not count: an admin's shell seldom holds the secrets that the router's does.
    pub fn validate(&self, main: &Path) -> Result<Config> {
        let draft = DraftFile { path: self.path.clone(), text: self.text() };
        let Reading { config, problems, .. } = Reading::with_draft(main, draft);
        let Some(config) = config else { return Err(problems.into()) };
        let mut problems = problems.0;
        if !problems.is_empty() {
            let known: HashSet<String> =
                Reading::of(main).problems.0.into_iter().map(|problem| problem.message).collect();
            problems.retain(|problem| !known.contains(&problem.message));
        }
        if problems.is_empty() { Ok(config) } else { Err(Problems(problems).into()) }
    }

    /// Validates the edit, and then makes it in one step. It is refused if the file has changed meanwhile.
    pub fn apply(self, main: &Path) -> Result<()> {
        let folder = std::path::absolute(main)?.with_file_name("");
        let other_commands_wait = File::open(&folder).and_then(|folder| folder.lock().map(|()| folder));
        let _lock = other_commands_wait.with_context(|| format!("cannot lock {}", folder.display()))?;
        self.validate(main)?;
        let shown = self.path.display();
        let change =
            if self.is_new_file() { "exists already" } else { "has changed since it was read: try again" };
        ensure!(text_of(&self.path)? == self.before, "{shown} {change}");
        match self.text() {
            Some(text) => replace(&self.path, &text).with_context(|| format!("cannot write {shown}")),
            None => remove(&self.path).with_context(|| format!("cannot delete {shown}")),
        }
    }
}

fn text_of(path: &Path) -> Result<Option<String>> {
    let text = path.symlink_metadata().is_ok().then(|| read_text(path)).transpose();
    text.map_err(|why| anyhow!("{} {why}", path.display()))
}

fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    // A link stays a link.
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder = path.with_file_name("");
    if !folder.exists() {
        std::fs::create_dir_all(&folder)?;
        std::fs::set_permissions(&folder, Permissions::from_mode(NEW_FOLDER_MODE))?;
    }
    let mut new =
        tempfile::NamedTempFile::new_in(&folder).map_err(|error| std::io::Error::from(error.kind()))?;
    let old = path.metadata().ok();
    if let Some(old) = &old {
        // Only root may give a file away, and anyone else who may write here can own it.
        let _ = fchown(new.as_file(), Some(old.uid()), Some(old.gid()))
            .or_else(|_| fchown(new.as_file(), None, Some(old.gid())));
    }
    new.as_file()
        .set_permissions(old.map_or(Permissions::from_mode(NEW_FILE_MODE), |old| old.permissions()))?;
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(&path)?;
    File::open(folder)?.sync_all()
}

fn remove(path: &Path) -> std::io::Result<()> {
    std::fs::remove_file(path)?;
    File::open(path.with_file_name(""))?.sync_all()
}
