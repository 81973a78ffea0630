//! Reads a TOML table key by key. serde would stop at the first problem; this notes each one,
//! with its line, and goes on.

use std::path::PathBuf;

use indexmap::IndexMap;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::document::{Document, Place};
use super::values::{FromToml, Value};
use crate::model::text::{brief, did_you_mean};

/// When it is dropped, it reports the keys that nobody asked for.
pub(super) struct Table<'a> {
    pub document: &'a Document,
    /// Its dotted name and a dot; nothing for the root.
    prefix: String,
    offset: usize,
    unread: DeTable<'a>,
    /// Each key asked for, and where it stood.
    known: IndexMap<String, Option<usize>>,
}

impl<'a> Table<'a> {
    pub fn root(document: &'a Document) -> Option<Self> {
        let (table, errors) = DeTable::parse_recoverable(document.text()?);
        let mut lines = Vec::new();
        for error in &errors {
            // The error's own rendering quotes the line, and the line may hold a secret.
            let offset = error.span().map_or(0, |span| span.start);
            let line = document.text()?.as_bytes()[..offset].iter().rposition(|byte| *byte == b'\n');
            if document.is_full() {
                break;
            } else if !lines.contains(&line) {
                lines.push(line);
                document.add(document.place(offset).problem(format!("not valid TOML: {}", error.message())));
            }
        }
        errors.is_empty().then(|| Self::new(document, String::new(), 0, table.into_inner()))
    }

    fn new(document: &'a Document, prefix: String, offset: usize, unread: DeTable<'a>) -> Self {
        Self { document, prefix, offset, unread, known: IndexMap::new() }
    }

    fn take(&mut self, key: &str) -> Option<Spanned<DeValue<'a>>> {
        // Removing from the middle would make a table of many keys quadratic.
        let taken = self
            .unread
            .get_mut(key)
            .map(|value| std::mem::replace(value, Spanned::new(value.span(), DeValue::Boolean(false))));
        self.known.insert(key.to_owned(), taken.as_ref().map(|value| value.span().start));
        taken
    }

    pub fn has(&self, key: &str) -> bool {
        self.unread.contains_key(key)
    }

    pub fn get<T: FromToml>(&mut self, key: &str) -> Option<T> {
        let value = self.take(key)?;
        T::from_toml(Value { document: self.document, toml: &value })
            .map_err(|message| self.refuse::<()>(key, message))
            .ok()
    }

    pub fn need<T: FromToml>(&mut self, key: &str) -> Option<T> {
        if !self.has(key) {
            self.refuse::<()>(key, "is missing");
        }
        self.get(key)
    }

    /// The name of something that is defined elsewhere in the file.
    pub fn check_name(&self, key: &str, name: &str, what: &str, defined: &[String]) -> bool {
        let is_defined = defined.iter().any(|defined| defined == name);
        if !is_defined && !self.document.is_full() {
            let hint = did_you_mean(name, defined.iter().map(String::as_str));
            self.refuse::<()>(
                key,
                format!("names the {what} \"{}\", which is not defined{hint}", brief(name)),
            );
        }
        is_defined
    }

    /// Notes a problem with a key. It gives `None`, to stand in for the value.
    pub fn refuse<T>(&self, key: &str, message: impl std::fmt::Display) -> Option<T> {
        self.document.add(self.place(key).problem(format!("{}{} {message}", self.prefix, brief(key))));
        None
    }

    /// The line of a key that was read or, if it is absent, of the table.
    pub fn place(&self, key: &str) -> Place {
        self.document.place(self.known.get(key).copied().flatten().unwrap_or(self.offset))
    }

    pub fn resolve(&self, path: &str) -> PathBuf {
        self.document.resolve(path)
    }

    /// A table within this one; an empty one if it is absent.
    pub fn table(&mut self, key: &str) -> Self {
        let value = self.take(key);
        let offset = value.as_ref().map_or(self.offset, |value| value.span().start);
        let table = match value.map(Spanned::into_inner) {
            Some(DeValue::Table(table)) => Some(table),
            Some(other) => self.refuse(key, format!("must be a table, not {}", Value::article(&other))),
            None => None,
        };
        Self::new(self.document, format!("{}{key}.", self.prefix), offset, table.unwrap_or_default())
    }

    /// A list of tables; an empty one if it is absent.
    pub fn tables(&mut self, key: &str) -> Vec<Self> {
        let items = match self.take(key).map(Spanned::into_inner) {
            Some(DeValue::Array(items)) => Some(items),
            Some(other) => {
                self.refuse(key, format!("must be a list of tables, not {}", Value::article(&other)))
            }
            None => None,
        };
        let table = |item: Spanned<DeValue<'a>>| match (item.span().start, item.into_inner()) {
            (offset, DeValue::Table(table)) => {
                Some(Self::new(self.document, format!("{}{key}.", self.prefix), offset, table))
            }
            (_, other) => self.refuse(key, format!("must hold tables, not {}", Value::article(&other))),
        };
        items.into_iter().flatten().filter_map(table).collect()
    }

    /// A whole number within bounds.
    pub fn count(&mut self, key: &str, most: usize) -> Option<usize> {
        let count = usize::try_from(self.get::<i64>(key)?).ok().filter(|count| (1..=most).contains(count));
        count.or_else(|| self.refuse(key, format!("must be from 1 to {most}")))
    }

    pub fn keys(&self) -> Vec<String> {
        self.unread.keys().map(|key| key.get_ref().to_string()).collect()
    }

    /// The names under `[key.NAME]`, without reading them.
    pub fn names(&self, key: &str) -> Vec<String> {
        let table = self.unread.get(key).and_then(|value| value.get_ref().as_table());
        table.into_iter().flat_map(|table| table.keys()).map(|name| name.get_ref().to_string()).collect()
    }

    /// Reads each `[key.NAME]`, leaving out those that give nothing.
    pub fn each<T>(
        &mut self,
        key: &str,
        mut read: impl FnMut(&str, Self) -> Option<T>,
    ) -> IndexMap<String, T> {
        let mut section = self.table(key);
        let mut items = IndexMap::new();
        for name in section.keys() {
            let is_table = section.unread.get(name.as_str()).is_some_and(|value| value.get_ref().is_table());
            let table = section.table(&name);
            if !is_name(&name) {
                section.refuse::<()>(&name, NAME_RULE);
            }
            if is_table && let Some(item) = read(&name, table) {
                items.insert(name, item);
            }
        }
        items
    }

    /// For a table whose keys depend on a `type` that could not be read.
    pub fn allow_other_keys(&mut self) {
        for key in self.keys() {
            self.known.entry(key).or_default();
        }
    }
}

pub(crate) const NAME_RULE: &str =
    "is not a valid name: use up to 100 letters, digits, dots, dashes and underscores";

/// Names appear in URLs, scopes and commands, so they hold nothing that would need quoting there.
pub(crate) fn is_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    name.len() <= 100
        && name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && name.chars().all(allowed)
}

impl Drop for Table<'_> {
    fn drop(&mut self) {
        for (key, value) in &self.unread {
            if self.known.contains_key(key.get_ref().as_ref()) || self.document.is_full() {
                continue;
            }
            let name = brief(key.get_ref());
            let mut hint = did_you_mean(&name, self.known.keys().map(String::as_str));
            if let Some(stem) = self.prefix.strip_prefix("plugins.").filter(|_| value.get_ref().is_table())
                && !hint.contains('?')
            {
                hint = format!(" (quote a name with dots: [plugins.\"{stem}{name}\"])");
            }
            let within =
                self.prefix.strip_suffix('.').map(|table| format!(" in [{table}]")).unwrap_or_default();
            let message = format!("unknown key \"{name}\"{within}{hint}");
            self.document.add(self.document.place(key.span().start).problem(message));
        }
    }
}
