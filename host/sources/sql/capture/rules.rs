//! Defines and validates the keys of capture rules and lookups.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_inline_default::serde_inline_default;

use super::presets::Preset;
use super::sync_rule::SyncRule;
use crate::config::{Engine, Node, OrFalse, is_name};
use crate::model::text::{brief, did_you_mean, listed};
use crate::sources::sql::dialect::{literal, quote};

/// In a lookup's query, this stands for the list of keys.
pub(crate) const KEYS: &str = ":keys";
pub(super) const PARENT_UUID: &str = "parent-uuid";
/// With a table's name, this is the attribute by which a part's event finds its record.
pub(crate) const PART_OF: &str = "part-of-";
/// A trigger hands over a rule's `content` as this attribute.
pub(crate) const CONTENT: &str = "feedweir-content";
/// PostgreSQL's functions take at most a hundred arguments, and each attribute needs two.
const MOST_ATTRIBUTES: usize = 50;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Capture {
    /// The source starts from this preset's rules and lookups, and its own are laid over them key by key.
    preset: Option<Preset>,
    #[serde(default, rename = "capture", deserialize_with = "enabled_tables")]
    pub rules: IndexMap<String, Rule>,
    #[serde(default, deserialize_with = "enabled_tables")]
    pub lookups: IndexMap<String, Lookup>,
    /// For sync, each `column = "table"` or `"table.column" = "table"` is a reference where the database declares none.
    #[serde(default, deserialize_with = "without_false")]
    #[schemars(with = "IndexMap<String, OrFalse<String>>")]
    pub references: IndexMap<String, String>,
    /// Each query gives a number that every site counts up by itself. `check --connect` warns if two sites' are close.
    #[serde(default, deserialize_with = "without_false")]
    #[schemars(with = "IndexMap<String, OrFalse<String>>")]
    pub counters: IndexMap<String, String>,
}

/// A rule captures the changes to the table of its name. `false` removes a value that the preset gives.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Rule {
    /// The events have this kind. It is needed unless the preset gives it.
    #[schemars(default)]
    pub kind: String,
    /// This column has the uuid. It is `false` for a table whose rows are a part of another's records.
    #[serde_inline_default(Some("uuid".into()))]
    #[serde(with = "OrFalse::<String>")]
    pub uuid: Option<String>,
    /// This column has the subject.
    #[serde(default, with = "OrFalse::<String>")]
    pub subject: Option<String>,
    /// Each `attribute = "column"` copies a column into the event.
    #[serde(default, deserialize_with = "without_false")]
    #[schemars(with = "IndexMap<String, OrFalse<String>>")]
    pub attributes: IndexMap<String, String>,
    /// This column's text becomes the entry's `content`, as it is.
    pub content: Option<String>,
    /// If true, an update or a delete raises nothing, as suits a table that is itself an outbox.
    #[serde(default)]
    pub only_inserts: bool,
    /// Only the rows that have each `column = "value"` are captured.
    #[serde(default)]
    pub when: IndexMap<String, String>,
    /// One subject's rows are found by this column.
    #[serde(default, with = "OrFalse::<String>")]
    pub owner: Option<String>,
    /// The record also belongs to the subject whose `owner` value is in this column.
    #[serde(default, with = "OrFalse::<String>")]
    pub second_owner: Option<String>,
    /// If true, a record whose owner changes raises DELETED on the routes that lose it.
    #[serde(default)]
    pub moves: bool,
    /// The record belongs to the owner of a row of this other rule's table.
    pub parent: Option<Parent>,
    /// The table is a subclass's or a link table, and its rows are a part of this other rule's records.
    pub part_of: Option<Parent>,
    /// These keys say how the rows are synced.
    #[serde(default)]
    pub sync: SyncRule,
    /// If true, the events have the attribute `shared-metadata`, and so reach every catchment.
    #[serde(default)]
    pub metadata: bool,
    /// This column marks a record as gone.
    #[serde(default, with = "OrFalse::<Flag>")]
    pub flag: Option<Flag>,
    /// This action is raised for every change, in place of the usual ones.
    #[serde(default, with = "OrFalse::<String>")]
    pub action: Option<String>,
    /// `false` leaves out a preset's rule.
    #[serde_inline_default(true)]
    enabled: bool,
    /// The table of a preset's rule need not exist.
    #[serde(skip)]
    pub is_optional: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Parent {
    pub table: String,
    pub column: String,
    pub key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Tree {
    pub table: String,
    pub key: String,
    pub parent: String,
    pub labels: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Flag {
    Voided,
    Retired,
}

/// A lookup is a query that runs after the commit. Lookups run in the order in which they are written.
#[serde_inline_default]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Lookup {
    /// This attribute, or `uuid` or `subject`, is looked up. It is needed unless the preset gives it.
    #[schemars(default)]
    pub key: String,
    /// `:keys` stands for the list of keys, and the first column is the key. It is needed unless the preset gives it.
    #[schemars(default)]
    pub query: String,
    /// The lookup is only for events of these kinds.
    #[serde(default, with = "OrFalse::<Vec<String>>")]
    pub kinds: Option<Vec<String>>,
    /// If true, each key's last answer is kept.
    #[serde(default)]
    pub remember: bool,
    /// If true, the subject's record is sent again when a remembered answer changes.
    #[serde(default)]
    pub resend: bool,
    /// If true, only the routes that gain the subject get the resend, and only those that lose it are told.
    #[serde(default)]
    pub only_news: bool,
    /// If true, every subject is looked up again when a remembered answer changes.
    #[serde(default)]
    pub recheck: bool,
    /// The query's rows name rows of this tree, and the answer is the labels of those and of all above them.
    pub tree: Option<Tree>,
    /// The lookup is left out where this table does not exist.
    #[serde(default, with = "OrFalse::<String>")]
    pub table: Option<String>,
    /// `false` leaves out a preset's lookup.
    #[serde_inline_default(true)]
    enabled: bool,
}

fn enabled_tables<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    section: D,
) -> Result<IndexMap<String, T>, D::Error> {
    let tables = IndexMap::<String, Node>::deserialize(section)?.into_iter();
    let enabled = tables.filter(|(_, table)| !table.child("enabled").is_false());
    Ok(enabled.filter_map(|(name, table)| Some((name, table.read()?))).collect())
}

fn without_false<'de, D: Deserializer<'de>>(table: D) -> Result<IndexMap<String, String>, D::Error> {
    let columns =
        IndexMap::<String, Node>::deserialize(table)?.into_iter().filter(|(_, node)| !node.is_false());
    Ok(columns.filter_map(|(name, column)| Some((name, column.read()?))).collect())
}

impl Capture {
    /// Lays the source's table over its preset's, and then reads it.
    pub fn over_preset<'de, D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let source = Node::deserialize(source)?;
        let preset = Preset::deserialize(source.child("preset")).ok().and_then(Preset::tables);
        preset.iter().for_each(|preset| source.inherit(preset));
        let mut capture: Self = source.read().ok_or_else(|| D::Error::custom("cannot be read"))?;
        for (table, rule) in &mut capture.rules {
            rule.is_optional = preset.as_ref().is_some_and(|preset| preset.child("capture").has(table));
            rule.attributes.extend(rule.content.clone().map(|column| (CONTENT.into(), column)));
        }
        // A backfill takes the rules in this order, and clinical records refer to metadata.
        capture.rules.sort_by(|_, one, _, other| other.metadata.cmp(&one.metadata));
        capture.add_parent_lookups();
        capture.add_part_lookups();
        Ok(capture)
    }

    /// Gives each rule that has a `parent` the attribute and the lookup that lead to its owner.
    fn add_parent_lookups(&mut self) {
        for index in 0..self.rules.len() {
            let Some(parent) = self.rules[index].parent.clone() else { continue };
            let Some((uuid, owner, name)) = self.owner_of(&parent) else { continue };
            let (table, key) = (&parent.table, parent.key());
            let query = format!(
                "select {key}, {uuid} as \"{PARENT_UUID}\", {owner} as \"{name}\" from {table} where {key} in ({KEYS})"
            );
            let attribute = format!("{table}.{key}");
            let lookup = Lookup {
                key: attribute.clone(),
                query,
                table: Some(table.clone()),
                enabled: true,
                ..Lookup::default()
            };
            self.lookups.shift_insert(0, attribute.clone(), lookup);
            self.rules[index].attributes.insert(attribute, parent.column);
        }
    }

    /// Makes each change to a part an UPDATED for its record, unless the part's rule has attributes of its own.
    fn add_part_lookups(&mut self) {
        for index in 0..self.rules.len() {
            let rule = &self.rules[index];
            let Some(link) = rule.part_of.clone().filter(|_| rule.attributes.is_empty()) else { continue };
            let Some(whole) = self.rules.get(&link.table) else { continue };
            let named = [("uuid", &whole.uuid), ("subject", &whole.subject)].into_iter();
            let named = named.filter_map(|(name, column)| Some((name, column.as_ref()?)));
            let copied = named.chain(whole.attributes.iter().map(|(name, column)| (name.as_str(), column)));
            let list = listed(copied.map(|(name, column)| format!("{column} as \"{name}\"")));
            let (table, key) = (&link.table, link.key());
            let attribute = format!("{PART_OF}{table}");
            let lookup = Lookup {
                key: attribute.clone(),
                query: format!("select {key}, {list} from {table} where {key} in ({KEYS})"),
                table: Some(table.clone()),
                enabled: true,
                ..Lookup::default()
            };
            self.lookups.shift_insert(0, attribute.clone(), lookup);
            let rule = &mut self.rules[index];
            (rule.uuid, rule.action) = (None, Some("UPDATED".into()));
            rule.attributes.insert(attribute, link.column);
        }
    }

    /// Gives a parent's columns for its uuid and its owner, and the name under which events have the owner.
    fn owner_of(&self, parent: &Parent) -> Option<(&str, &str, &str)> {
        let rule = self.rules.get(&parent.table)?;
        let (uuid, owner, name) = (rule.uuid.as_deref()?, rule.owner.as_deref()?, rule.owner_attribute()?);
        [&parent.table, parent.key(), uuid, owner, name]
            .into_iter()
            .all(is_name)
            .then_some((uuid, owner, name))
    }

    pub fn validate(&self, source: &Node) {
        for (name, rule) in &self.rules {
            let table = source.child("capture").child(name);
            let needs_owner = [("moves", rule.moves), ("second_owner", rule.second_owner.is_some())];
            for (key, _) in
                needs_owner.iter().filter(|(_, is_set)| *is_set && rule.owner_attribute().is_none())
            {
                table.refuse(key, "needs an `owner` column that `attributes` or `subject` copies");
            }
            // A preset's rule loses its parent if the admin leaves that table out.
            if rule.parent.as_ref().is_some_and(|parent| self.owner_of(parent).is_none()) && !rule.is_optional
            {
                let why = "must name a table whose rule has a `uuid`, and an `owner` that it copies, in names that need no quotes";
                table.refuse("parent", why);
            }
            let is_whole =
                |link: &Parent| self.rules.get(&link.table).is_some_and(|rule| rule.uuid.is_some());
            if rule.part_of.as_ref().is_some_and(|link| !is_whole(link)) && !rule.is_optional {
                table.refuse("part_of", "must name a table whose rule has a `uuid`");
            }
            if rule.sync.key.as_ref().is_some_and(|key| !rule.attributes.values().any(|column| column == key))
            {
                table.child("sync").refuse("key", "must be a column that `attributes` copies");
            }
        }
        for (name, _) in self.rules.iter().filter(|(_, rule)| rule.attributes.len() > MOST_ATTRIBUTES) {
            let table = source.child("capture").child(name);
            table.refuse("attributes", format!("may have {MOST_ATTRIBUTES} members"));
        }
        for (name, lookup) in &self.lookups {
            let table = source.child("lookups").child(name);
            if !lookup.query.contains(KEYS) {
                table.refuse("query", format!("must use the keys, as in `where id in ({KEYS})`"));
            } else if lookup.resend && !lookup.remember {
                table.refuse("resend", "needs `remember = true`");
            } else if lookup.recheck && !lookup.remember {
                table.refuse("recheck", "needs `remember = true`");
            } else if lookup.only_news && !lookup.resend {
                table.refuse("only_news", "needs `resend = true`");
            }
        }
    }

    /// Says whether the preset's application keeps this table for its own workings.
    pub fn is_internal(&self, table: &str) -> bool {
        self.preset.is_some_and(|preset| preset.is_internal(table))
    }

    /// Says whether events can have this kind, by a rule or by a lookup that sets it.
    pub fn may_raise(&self, kind: &str) -> bool {
        let sets_kind = |lookup: &Lookup| {
            // A query that spells out no kind takes them from a column, so they may be anything.
            lookup.mentions("kind")
                && (lookup.query.contains(&format!("'{kind}'")) || !lookup.query.contains('\''))
        };
        self.rules.values().any(|rule| rule.kind == kind) || self.lookups.values().any(sets_kind)
    }

    /// Says whether events can have this attribute, by a rule or by a lookup.
    pub fn may_give(&self, attribute: &str) -> bool {
        let selects = |lookup: &Lookup| {
            lookup.mentions(attribute.trim_start_matches("previous-")) || lookup.query.contains('*')
        };
        self.rules.values().any(|rule| rule.attributes.contains_key(attribute))
            || self.lookups.values().any(selects)
    }

    /// Says whether the attribute `catchment` is an address with the five parts of OpenMRS.
    pub fn has_openmrs_catchment(&self) -> bool {
        const PARTS: [&str; 5] =
            ["country", "state_province", "county_district", "city_village", "postal_code"];
        self.lookups
            .values()
            .any(|lookup| lookup.mentions("catchment") && PARTS.iter().all(|part| lookup.mentions(part)))
    }

    /// Finds the kind that an admin means by `name`, which may leave out the kind's package.
    pub fn kind(&self, name: &str) -> Result<&str, String> {
        let kinds = || self.rules.values().map(|rule| rule.kind.as_str());
        let by_last_part = || kinds().find(|kind| kind.rsplit('.').next() == Some(name));
        kinds().find(|kind| *kind == name).or_else(by_last_part).ok_or_else(|| {
            format!("no capture rule has the kind \"{}\"{}", brief(name), did_you_mean(name, kinds()))
        })
    }
}

impl Parent {
    /// Gives the parent's column that the child's refers to, which by default has the same name.
    pub fn key(&self) -> &str {
        self.key.as_ref().unwrap_or(&self.column)
    }
}

impl Flag {
    pub fn column(self) -> &'static str {
        match self {
            Self::Voided => "voided",
            Self::Retired => "retired",
        }
    }
}

impl Rule {
    /// Gives the name under which the events have the value of the `owner` column.
    pub fn owner_attribute(&self) -> Option<&str> {
        let owner = self.owner.as_ref()?;
        let attribute =
            self.attributes.iter().find(|(_, column)| *column == owner).map(|(name, _)| name.as_str());
        attribute.or((self.subject.as_ref() == Some(owner)).then_some("subject"))
    }

    /// Says whether each row is a subject's own record, as a person's is.
    pub fn is_of_subjects(&self) -> bool {
        self.uuid.is_some() && self.subject == self.uuid
    }

    /// Gives the SQL tests of `when`, for the row of this name.
    pub fn tests(&self, engine: Engine, row: &str) -> Vec<String> {
        let test = |(column, value): (&String, &String)| {
            format!("{row}.{} = {}", quote(engine, column), literal(engine, value))
        };
        self.when.iter().map(test).collect()
    }

    /// Lists every column that the rule names.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        let named = [&self.uuid, &self.subject, &self.owner, &self.second_owner]
            .into_iter()
            .flatten()
            .chain(self.attributes.values())
            .chain(self.when.keys());
        named.map(String::as_str).chain(self.flag.map(Flag::column))
    }
}

impl Lookup {
    /// Says whether the query has this word, such as the name of a table or of a column.
    pub fn mentions(&self, word: &str) -> bool {
        self.query
            .split(|c: char| !c.is_alphanumeric() && !"_-".contains(c))
            .any(|own| own.eq_ignore_ascii_case(word))
    }

    /// Says whether the query names this table after `from` or `join`.
    pub fn reads(&self, table: &str) -> bool {
        let query = self.query.to_lowercase().replace(['"', ')', ','], "");
        let words: Vec<&str> = query.split_whitespace().collect();
        words.windows(2).any(|pair| {
            matches!(pair[0], "from" | "join") && pair[1].rsplit('.').next() == Some(&table.to_lowercase())
        })
    }

    pub fn applies_to(&self, kind: &str) -> bool {
        self.kinds.as_ref().is_none_or(|kinds| kinds.iter().any(|listed| listed == kind))
    }
}
