//! Brings in the files that the key `include` names, as more of the same configuration.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Drafts, Node};
use crate::model::limits::INCLUDED_FILES;
use crate::model::text::{brief, listed};

/// The commands that need no more than `[server]` or `[journal]` must find those in the main file.
const SECTIONS: [&str; 7] = ["plugins", "sources", "templates", "routes", "readers", "sinks", "clients"];
const WILDCARDS: [char; 3] = ['*', '?', '['];
/// Editors and other systems leave files whose names begin with a dot.
const NO_HIDDEN_FILES: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(with = "String")]
pub(crate) struct Include {
    folder: PathBuf,
    names: Pattern,
}

impl TryFrom<Node> for Include {
    type Error = String;

    fn try_from(node: Node) -> Result<Self, String> {
        let text = node.string()?;
        let (folder, names) = text.split_at(text.rfind('/').map_or(0, |slash| slash + 1));
        if folder.contains('*') || names.contains("**") {
            return Err("may have a * only in the files' name, as in \"sites/*.toml\"".into());
        } else if names.is_empty() || node.document.resolve(&text).is_dir() {
            let files = Path::new(node.written()).join("*.toml");
            return Err(format!("names a folder: write \"{}\"", brief(&files.to_string_lossy())));
        }
        let names = Pattern::new(names).map_err(|error| format!("is no pattern: {}", error.msg))?;
        Ok(Self { folder: node.document.resolve(".").join(folder), names })
    }
}

impl Include {
    /// Gives the file that would be included under this name, if the pattern leaves the name open.
    pub fn file_for(&self, name: &str) -> Option<PathBuf> {
        let (start, end) = self.names.as_str().split_once('*')?;
        Some(self.folder.join(format!("{start}{name}{end}"))).filter(|file| self.takes(file))
    }

    pub fn takes(&self, file: &Path) -> bool {
        let fits = |name: &std::ffi::OsStr| self.names.matches_with(&name.to_string_lossy(), NO_HIDDEN_FILES);
        file.parent() == Some(&self.folder) && file.file_name().is_some_and(fits)
    }

    /// A folder that is not there has no files. One that cannot be read may have any.
    fn files(&self, drafts: &Drafts) -> std::io::Result<BTreeSet<PathBuf>> {
        let mut files = match self.folder.read_dir() {
            Err(error) if error.kind() == ErrorKind::NotFound && !self.folder.is_symlink() => BTreeSet::new(),
            listing => listing?.map(|file| Ok(file?.path())).collect::<std::io::Result<_>>()?,
        };
        files.extend(drafts.keys().cloned());
        files.retain(|file| self.takes(file) && drafts.get(file) != Some(&None));
        Ok(files)
    }
}

impl Node {
    /// Adds the included files' tables to this root. Returns false if there are some that it cannot read.
    pub fn take_in_includes(&self) -> bool {
        let (document, mut files, mut is_whole) = (&self.document, BTreeSet::new(), true);
        for item in self.child("include").children().values() {
            // Reading the key reports this error.
            let Ok(include) = Include::try_from(item.clone()) else { return false };
            document.depends_on(&include.folder);
            match include.files(&document.drafts) {
                Ok(none) if none.is_empty() && !include.names.as_str().contains(WILDCARDS) => {
                    item.warn("names a file that is not there")
                }
                Ok(found) => files.extend(found),
                Err(error) => {
                    item.note(format!("cannot be listed in {}: {error}", include.folder.display()));
                    is_whole = false;
                }
            }
        }
        files.remove(&std::path::absolute(document.file()).unwrap_or_default());
        if files.len() > INCLUDED_FILES {
            self.refuse("include", format!("matches more than the limit of {INCLUDED_FILES} files"));
            return false;
        }
        for file in files {
            let part = Self::parse_part(&document.open_part(&file));
            is_whole &= part.inspect(|part| self.take_in(part)).is_some();
        }
        self.list_names();
        is_whole
    }

    fn take_in(&self, part: &Self) {
        for (key, section) in part.children() {
            if !SECTIONS.contains(&key.as_str()) {
                section.note(format!("cannot be in an included file, which may have {}", listed(SECTIONS)));
            } else if let Err(why) = section.expect("table", "a table") {
                section.note(why);
            } else if self.has(&key) {
                let all = self.child(&key);
                for (name, table) in section.children() {
                    match all.children.borrow_mut().entry(name) {
                        indexmap::map::Entry::Occupied(first) => {
                            table.note(format!("is defined already, at {}", first.get().place()))
                        }
                        indexmap::map::Entry::Vacant(free) => _ = free.insert(table),
                    }
                }
            } else {
                self.children.borrow_mut().insert(key, section);
            }
        }
    }
}
