//! Defines the keys that say how a rule's rows are synced.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

/// This says how the table's rows travel between a parent and a child. Most tables need none of it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct SyncRule {
    /// If true, a row travels as a stub wherever another names it, and only its home site changes it.
    pub named: bool,
    /// A row is known by this column in place of its uuid. One of the rule's `attributes` must copy it.
    pub key: Option<String>,
    /// These columns never travel.
    pub never: Vec<String>,
    /// A stub has these columns as well as the required ones. With an `owner`, the rows go along with staff.
    pub stub: Vec<String>,
    /// In a stub, a value of these columns that is taken gets a suffix.
    pub suffixed: Vec<String>,
    /// Each `column = "format"`, or `"type_id.format"`, holds a row's number if that other column has a rule's kind.
    pub ids_in_text: IndexMap<String, String>,
    /// The row of this `table` whose uuid is in this `column` travels as a part of the record.
    pub clob: Option<Clob>,
    /// A value in this column names a file, which does not travel.
    pub file: Option<String>,
    /// After a write, `refresh` clears the cache of this REST resource, such as `"person/name"`.
    pub cache: Option<String>,
    /// If true, `refresh` also updates that resource's search index.
    pub index: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Clob {
    pub table: String,
    pub column: String,
}
