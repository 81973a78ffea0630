//! Capture rules and lookups.

use std::path::Path;

use indexmap::IndexMap;

use super::document::Document;
use super::presets;
use super::table::Table;
use super::values::{FromToml, Value};
use crate::model::text::{brief, did_you_mean};

/// What stands for the list of keys in a lookup's query.
pub(crate) const KEYS: &str = ":keys";
/// PostgreSQL's functions take a hundred arguments.
const MOST_ATTRIBUTES: usize = 50;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Capture {
    /// By table.
    pub rules: IndexMap<String, Rule>,
    pub lookups: IndexMap<String, Lookup>,
}

/// Its texts are columns, but for `kind` and `action`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rule {
    pub kind: String,
    /// None for a table whose rows are a part of another's records.
    pub uuid: Option<String>,
    pub subject: Option<String>,
    pub attributes: IndexMap<String, String>,
    pub owner: Option<String>,
    pub flag: Option<Flag>,
    /// Raised for any change, in place of the usual actions.
    pub action: Option<String>,
    /// A preset's table need not exist.
    pub is_optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flag {
    Voided,
    Retired,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Lookup {
    pub key: String,
    pub query: String,
    /// None for every kind.
    pub kinds: Option<Vec<String>>,
    pub remember: bool,
    pub resend: bool,
    /// Where this table does not exist, the lookup is left out.
    pub table: Option<String>,
}

impl Flag {
    pub fn column(self) -> &'static str {
        match self {
            Self::Voided => "voided",
            Self::Retired => "retired",
        }
    }
}

impl FromToml for Flag {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        value.one_of(&[("voided", Self::Voided), ("retired", Self::Retired)])
    }
}

/// A value, or `false` for none.
struct OrFalse<T>(Option<T>);

impl<T: FromToml> FromToml for OrFalse<T> {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        Ok(Self(if value.toml.get_ref().as_bool() == Some(false) {
            None
        } else {
            Some(T::from_toml(value)?)
        }))
    }
}

fn optional<T: FromToml>(table: &mut Table<'_>, key: &str, otherwise: Option<T>) -> Option<T> {
    table.get(key).map_or(otherwise, |OrFalse(value)| value)
}

fn required(table: &mut Table<'_>, key: &str, otherwise: Option<String>) -> Option<String> {
    if otherwise.is_some() { table.get(key).or(otherwise) } else { table.need(key) }
}

impl Capture {
    pub(super) fn read(source: &mut Table<'_>) -> Self {
        let mut capture = Self::default();
        if let Some(name) = source.get::<String>("preset") {
            match presets::captures().find(|(known, _)| *known == name) {
                Some((_, text)) => {
                    let document = Document::new(Path::new(&name), Some(text.to_owned()));
                    Table::root(&document).into_iter().for_each(|mut root| capture.merge(&mut root));
                    capture.rules.values_mut().for_each(|rule| rule.is_optional = true);
                }
                None => {
                    let hint = did_you_mean(&name, presets::captures().map(|(known, _)| known));
                    source.refuse::<()>("preset", format!("cannot be \"{}\"{hint}", brief(&name)));
                }
            }
        }
        capture.merge(source);
        capture
    }

    fn merge(&mut self, source: &mut Table<'_>) {
        fn merge_each<T>(
            mut section: Table<'_>,
            items: &mut IndexMap<String, T>,
            read: fn(&mut Table<'_>, Option<&T>) -> Option<T>,
        ) {
            for name in section.keys() {
                let mut table = section.table(&name);
                if table.get("enabled") == Some(false) {
                    table.allow_other_keys();
                    items.shift_remove(&name);
                } else if let Some(item) = read(&mut table, items.get(&name)) {
                    items.insert(name, item);
                }
            }
        }
        merge_each(source.table("capture"), &mut self.rules, Rule::read);
        merge_each(source.table("lookups"), &mut self.lookups, Lookup::read);
    }

    /// The kind that an admin means, who may leave out its package.
    pub fn kind(&self, word: &str) -> Result<&str, String> {
        let kinds = || self.rules.values().map(|rule| rule.kind.as_str());
        let found = kinds()
            .find(|kind| *kind == word)
            .or_else(|| kinds().find(|kind| kind.rsplit('.').next() == Some(word)));
        found.ok_or_else(|| {
            format!("no capture rule has the kind \"{}\"{}", brief(word), did_you_mean(word, kinds()))
        })
    }
}

impl Rule {
    fn read(table: &mut Table<'_>, base: Option<&Self>) -> Option<Self> {
        let mut attributes = base.map(|base| base.attributes.clone()).unwrap_or_default();
        let mut own = table.table("attributes");
        for name in own.keys() {
            match optional(&mut own, &name, None) {
                Some(column) => attributes.insert(name, column),
                None => attributes.shift_remove(&name),
            };
        }
        if attributes.len() > MOST_ATTRIBUTES {
            table.refuse::<()>("attributes", format!("may have {MOST_ATTRIBUTES} members"));
        }
        let inherited = |field: fn(&Self) -> &Option<String>| base.and_then(|base| field(base).clone());
        Some(Self {
            uuid: optional(table, "uuid", base.map_or(Some("uuid".into()), |base| base.uuid.clone())),
            subject: optional(table, "subject", inherited(|base| &base.subject)),
            owner: optional(table, "owner", inherited(|base| &base.owner)),
            action: optional(table, "action", inherited(|base| &base.action)),
            flag: optional(table, "flag", base.and_then(|base| base.flag)),
            kind: required(table, "kind", base.map(|base| base.kind.clone()))?,
            attributes,
            is_optional: base.is_some_and(|base| base.is_optional),
        })
    }

    /// Every column that it names.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        let named =
            [&self.uuid, &self.subject, &self.owner].into_iter().flatten().chain(self.attributes.values());
        named.map(String::as_str).chain(self.flag.map(Flag::column))
    }
}

impl Lookup {
    fn read(table: &mut Table<'_>, base: Option<&Self>) -> Option<Self> {
        let resend = table.get("resend").unwrap_or(base.is_some_and(|base| base.resend));
        let remember = table.get("remember").unwrap_or(base.is_some_and(|base| base.remember));
        let kinds = optional(table, "kinds", base.and_then(|base| base.kinds.clone()));
        let needs = optional(table, "table", base.and_then(|base| base.table.clone()));
        let key = required(table, "key", base.map(|base| base.key.clone()));
        let query = required(table, "query", base.map(|base| base.query.clone()))?;
        if !query.contains(KEYS) {
            return table.refuse("query", format!("must use the keys, as in `where id in ({KEYS})`"));
        } else if resend && !remember {
            return table.refuse("resend", "needs `remember = true`");
        }
        Some(Self { key: key?, query, kinds, remember, resend, table: needs })
    }

    pub fn applies_to(&self, kind: &str) -> bool {
        self.kinds.as_ref().is_none_or(|kinds| kinds.iter().any(|own| own == kind))
    }
}
