//! Holds a TOML file as a tree in which every value knows its line, so that a problem can name it.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fmt::Display;
use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Number, Value as Json};
use toml::de::{DeTable, DeValue};

use super::{Document, Place};
use crate::model::text::{brief, did_you_mean};

/// A table, a list or a single value. Cloning it shares it.
#[derive(Clone)]
pub(crate) struct Node(Rc<NodeData>);

pub(crate) struct NodeData {
    pub document: Rc<Document>,
    /// Messages call the node by this dotted name, which is empty for the root.
    name: String,
    offset: usize,
    /// Messages call its type this, such as "table".
    pub type_name: &'static str,
    /// A single value is kept as JSON, or as the reason why JSON cannot hold it.
    pub(super) scalar: Result<Json, &'static str>,
    /// A list's items have their numbers as keys.
    pub(super) children: RefCell<IndexMap<String, Node>>,
    /// The structs that were read from this table have these keys.
    pub(super) known_keys: RefCell<IndexSet<&'static str>>,
    /// A problem with each of these keys has been noted, so reading passes over them.
    pub(super) refused_keys: RefCell<HashSet<String>>,
    /// This is set for a table whose `type`, and so whose keys, could not be made out.
    pub(super) allows_any_key: Cell<bool>,
}

impl std::ops::Deref for Node {
    type Target = NodeData;

    fn deref(&self) -> &NodeData {
        &self.0
    }
}

impl Node {
    /// Gives the root table, or none if the document has no text or is not valid TOML.
    pub fn parse(document: &Rc<Document>) -> Option<Self> {
        Self::parse_part(document).inspect(Self::list_names)
    }

    /// Gives as much of the root table as can be made out, and notes no problem.
    pub fn parse_what_is_valid(document: &Rc<Document>) -> Self {
        let (table, _) = DeTable::parse_recoverable(document.text().unwrap_or_default());
        Self::new(document, String::new(), 0, &DeValue::Table(table.into_inner()))
    }

    /// Notes which tables the sections of this root have.
    pub(super) fn list_names(&self) {
        let names = |(section, tables): (String, Self)| (section, tables.children().into_keys().collect());
        self.document.names.replace(self.children().into_iter().map(names).collect());
    }

    pub(super) fn parse_part(document: &Rc<Document>) -> Option<Self> {
        let (table, errors) = DeTable::parse_recoverable(document.text()?);
        let mut lines = HashSet::new();
        for error in &errors {
            // The error's own rendering quotes the line, and the line may hold a secret.
            let place = document.place(error.span().map_or(0, |span| span.start));
            if lines.insert(place.line) {
                document.add(place.problem(format!("not valid TOML: {}", error.message())));
            }
        }
        errors.is_empty().then(|| Self::new(document, String::new(), 0, &DeValue::Table(table.into_inner())))
    }

    pub(super) fn new(document: &Rc<Document>, name: String, offset: usize, value: &DeValue<'_>) -> Self {
        let mut children = IndexMap::new();
        for (key, item) in value.as_table().into_iter().flatten() {
            let child = Self::new(document, dotted(&name, key.get_ref()), item.span().start, item.get_ref());
            children.insert(key.get_ref().to_string(), child);
        }
        for (item, number) in value.as_array().into_iter().flatten().zip(1..) {
            let name =
                if item.get_ref().is_table() { name.clone() } else { format!("{name} (item {number})") };
            children.insert(number.to_string(), Self::new(document, name, item.span().start, item.get_ref()));
        }
        let scalar = match value {
            DeValue::String(text) => Ok(text.as_ref().into()),
            DeValue::Boolean(flag) => Ok((*flag).into()),
            DeValue::Datetime(time) => Ok(time.to_string().into()),
            DeValue::Integer(number) => {
                i64::from_str_radix(number.as_str(), number.radix()).map(Json::from).or(Err("is too large"))
            }
            DeValue::Float(number) => {
                let number = number.as_str().parse().ok().and_then(Number::from_f64);
                number.map(Json::from).ok_or("holds a number that JSON cannot express")
            }
            DeValue::Array(_) | DeValue::Table(_) => Ok(Json::Null),
        };
        Self(Rc::new(NodeData {
            document: document.clone(),
            name,
            offset,
            type_name: value.type_str(),
            scalar,
            children: children.into(),
            known_keys: RefCell::default(),
            refused_keys: RefCell::default(),
            allows_any_key: Cell::default(),
        }))
    }

    pub fn has(&self, key: &str) -> bool {
        self.children.borrow().contains_key(key)
    }

    /// Says whether the key is written in this very table, and is not inherited.
    pub fn owns(&self, key: &str) -> bool {
        self.children.borrow().get(key).is_some_and(|child| child.name == dotted(&self.name, key))
    }

    /// Gives a key's value. An absent one is an empty table on this table's line.
    pub fn child(&self, key: &str) -> Self {
        let absent = || {
            Self::new(&self.document, dotted(&self.name, key), self.offset, &DeValue::Table(DeTable::new()))
        };
        self.children.borrow().get(key).cloned().unwrap_or_else(absent)
    }

    pub fn children(&self) -> IndexMap<String, Self> {
        self.children.borrow().clone()
    }

    /// Says whether the value is written `""`, which is how a key is left empty on purpose.
    pub fn is_empty_string(&self) -> bool {
        self.scalar.as_ref().is_ok_and(|value| value == "")
    }

    pub fn place(&self) -> Place {
        self.document.place(self.offset)
    }

    /// Takes over what `base` has and this table lacks, at every depth. The keys of `base` come first.
    pub fn inherit(&self, base: &Self) {
        self.inherit_all_but(base, &[]);
    }

    pub fn inherit_all_but(&self, base: &Self, left_out: &[&str]) {
        if self.type_name == "table" && base.type_name == "table" {
            let mut all = base.children();
            all.retain(|key, _| !left_out.contains(&key.as_str()));
            for (key, own) in self.children.take() {
                all.insert(key, own.clone()).inspect(|inherited| own.inherit(inherited));
            }
            self.children.replace(all);
        }
    }

    /// Notes a problem with this value. The message completes a sentence that starts with its key.
    pub fn note(&self, message: impl Display) {
        self.document.add(self.place().problem(format!("{} {message}", self.name)));
    }

    /// Notes a warning about this value, in the same form.
    pub fn warn(&self, message: impl Display) {
        self.document.warn(self.place().problem(format!("{} {message}", self.name)));
    }

    /// Returns true for `{}`. A header with no keys under it does not count: it may be a file's first half.
    pub fn is_empty_braces(&self) -> bool {
        self.type_name == "table" && self.children.borrow().is_empty() && !self.is_in_lines()
    }

    /// Returns true for a table that is written as a header or as dotted keys, and for a list of such tables.
    /// Unlike a value in braces or brackets, these can lose a line and still be valid.
    pub fn is_in_lines(&self) -> bool {
        let rest = self.document.text().and_then(|text| text.get(self.offset..)).unwrap_or_default();
        match self.type_name {
            "table" => !rest.starts_with('{'),
            _ => self.children.borrow().first().is_some_and(|(_, item)| item.is_in_lines()),
        }
    }

    /// Says whether the file has such a table as `[routes.NAME]`, valid or not.
    pub fn is_defined(&self, what: &str, name: &str) -> bool {
        self.document.names.borrow().get(&format!("{what}s")).is_some_and(|defined| defined.contains(name))
    }

    /// Notes a problem with one of this table's keys, on the table's line if the key is absent or inherited.
    pub fn refuse(&self, key: &str, message: impl Display) {
        let child = self.child(key);
        let place = if Rc::ptr_eq(&child.document, &self.document) { child.place() } else { self.place() };
        self.document.add(place.problem(format!("{} {message}", dotted(&self.name, key))));
    }

    /// Gives `name` back, and notes a problem unless it [is defined](Self::is_defined).
    pub fn defined(&self, what: &str, name: &str) -> String {
        if !self.is_defined(what, name) && !self.document.is_full() {
            let names = self.document.names.borrow();
            let defined = names.get(&format!("{what}s"));
            let hint = did_you_mean(name, defined.into_iter().flatten().map(String::as_str));
            self.note(format!("names the {what} \"{}\", which is not defined{hint}", brief(name)));
        }
        name.to_owned()
    }

    /// Notes each key that no struct has asked for. It is called once everything has been read.
    pub fn report_unknown_keys(&self) {
        let known = self.known_keys.borrow();
        for (key, child) in self.children.borrow().iter().take_while(|_| !self.document.is_full()) {
            if known.is_empty() || self.allows_any_key.get() || known.contains(key.as_str()) {
                child.report_unknown_keys();
                continue;
            } else if !self.owns(key) {
                continue;
            }
            let (key, name) = (brief(key), &self.name);
            let mut hint = did_you_mean(&key, known.iter().copied());
            if let Some(stem) =
                name.strip_prefix("plugins.").filter(|_| child.type_name == "table" && !hint.contains('?'))
            {
                hint = format!(" (quote a name with dots: [plugins.\"{stem}.{key}\"])");
            }
            let within = if name.is_empty() { String::new() } else { format!(" in [{name}]") };
            self.document.add(child.place().problem(format!("unknown key \"{key}\"{within}{hint}")));
        }
    }
}

fn dotted(table: &str, key: &str) -> String {
    if table.is_empty() { brief(key).into() } else { format!("{table}.{}", brief(key)) }
}
