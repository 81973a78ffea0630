//! Reads the plugins' names, settings and limits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::values::{Size, expand};
use super::{FileSettings, Node, Period, Place, SettingsFile};
use crate::model::Secret;
use crate::model::limits::MIB;

/// These limits hold for every plugin that has none of its own.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Sandbox {
    /// One call of a plugin may compute or sleep for this long. Its wait for a core does not count.
    pub timeout: Period,
    /// One instance may hold this much, in its memories and tables together.
    pub memory: Size,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self { timeout: Period::seconds(2), memory: Size(64 * MIB) }
    }
}

/// This gives a name to a module with settings, or with other limits.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct PluginDefinition {
    /// It is a file's stem or a bundled plugin, and by default the table's own name.
    pub module: Option<String>,
    /// They are handed to the plugin as JSON.
    pub settings: Settings,
    /// This file of JSON or TOML has more settings, over which `settings` are laid key by key.
    pub settings_file: Option<SettingsFile>,
    /// It takes the place of the one in `[sandbox]`.
    timeout: Option<Period>,
    /// It takes the place of the one in `[sandbox]`.
    memory: Option<Size>,
    #[serde(skip)]
    pub place: Place,
}

impl PluginDefinition {
    pub fn file(&self) -> Option<&Arc<FileSettings>> {
        self.settings_file.as_ref()?.content.as_ref()
    }

    pub fn sandbox(&self, Sandbox { timeout, memory }: Sandbox) -> Sandbox {
        Sandbox {
            timeout: self.timeout.clone().unwrap_or(timeout),
            memory: self.memory.clone().unwrap_or(memory),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(with = "String", extend("type" = "object"))]
pub(crate) struct Settings {
    members: Map<String, Json>,
    /// The members are laid over those of this file.
    pub file: Option<Arc<FileSettings>>,
    /// These values came from the environment, and so may be secrets.
    secrets: Vec<Secret>,
    /// They are written `{}`, and so are empty on purpose.
    pub is_emptied: bool,
    /// Each key whose value is written in lines of its own has the dotted names of those lines here.
    pub lines: BTreeMap<String, BTreeSet<String>>,
    pub place: Place,
}

impl Settings {
    pub fn new(members: Map<String, Json>) -> Self {
        Self { members, ..Self::default() }
    }

    /// Lays other settings over these, key by key.
    pub fn merge(&mut self, other: &Self) {
        if let Some(file) = &other.file {
            self.members.retain(|key, _| !file.lines.contains_key(key));
            self.secrets.extend_from_slice(&file.settings.secrets);
            self.file = Some(file.clone());
        }
        self.members.extend(other.members.clone());
        self.lines.retain(|key, _| !other.members.contains_key(key));
        self.lines.extend(other.lines.clone());
        self.secrets.extend_from_slice(&other.secrets);
    }

    /// Leaves out those of the file.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.members.keys()
    }

    /// Gives each key, the file's too, with its value unless that holds something from the environment.
    pub fn all_open(&self) -> indexmap::IndexMap<String, Option<Json>> {
        let keys = self.file.iter().flat_map(|file| file.settings.keys()).chain(self.keys());
        keys.map(|key| (key.clone(), self.get_open(key))).collect()
    }

    pub fn json(&self) -> String {
        let of_file = self.file.iter().flat_map(|file| &file.settings.members);
        serde_json::to_string(&indexmap::IndexMap::<_, _>::from_iter(of_file.chain(&self.members)))
            .unwrap_or_default()
    }

    /// Changes when [`Self::json`] does, and stays short however large the file is.
    pub fn fingerprint(&self) -> String {
        let of_file = self.file.as_ref().map(|file| file.digest.to_string()).unwrap_or_default();
        format!("{}{of_file}", Json::Object(self.members.clone()))
    }

    /// Returns one setting, from the file too, unless it holds something from the environment.
    pub fn get_open(&self, key: &str) -> Option<Json> {
        let owner = self
            .file
            .as_ref()
            .filter(|_| !self.members.contains_key(key))
            .map_or(self, |file| &file.settings);
        owner.members.get(key).filter(|value| owner.is_open(value)).cloned()
    }

    fn is_open(&self, value: &Json) -> bool {
        let mut secrets = self.secrets.iter().filter(|secret| !secret.is(""));
        secrets.all(|secret| {
            let quoted = Json::from(secret.expose()).to_string();
            !value.to_string().contains(&quoted[1..quoted.len() - 1])
        })
    }

    /// Returns the members that hold nothing from the environment, and none of the file's.
    pub fn open(&self) -> Map<String, Json> {
        self.members.clone().into_iter().filter(|(_, value)| self.is_open(value)).collect()
    }

    /// Writes them as TOML. A secret's stand-in does not validate, so it cannot be pasted in unnoticed.
    pub fn shown(&self) -> Result<String, String> {
        let open = self.open();
        let member = |name: &String| {
            let value = match open.get(name) {
                Some(value) => super::toml_text(value)
                    .ok_or_else(|| format!("the setting \"{name}\" holds what TOML cannot"))?,
                None => "\"${AS IT IS NOW}\"".into(),
            };
            Ok(format!("{} = {value}", super::toml_key(name)))
        };
        Ok(format!(
            "{{ {} }}",
            self.members.keys().map(member).collect::<Result<Vec<_>, String>>()?.join(", ")
        ))
    }

    /// Hides the secrets, since a plugin may quote its settings in an error or a log line.
    pub fn redact(&self, text: &str) -> String {
        // A shorter value is no secret, and hiding it would garble every message.
        let secrets = self.secrets.iter().map(Secret::expose).filter(|secret| secret.len() >= 4);
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"))
    }
}

impl std::hash::Hash for Settings {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.members.hash(state);
    }
}

impl TryFrom<Node> for Settings {
    type Error = String;

    fn try_from(node: Node) -> Result<Self, String> {
        let mut secrets = Vec::new();
        node.expect("table", "a table, such as { pattern = \"…\" }")?;
        let in_lines = node.children().into_iter().filter(|(_, child)| child.is_in_lines());
        Ok(Self {
            members: members(&node, &mut secrets)?,
            file: None,
            secrets,
            is_emptied: node.is_empty_braces(),
            lines: in_lines.map(|(key, child)| (key.clone(), lines_of(&key, &child))).collect(),
            place: node.place(),
        })
    }
}

fn lines_of(name: &str, node: &Node) -> BTreeSet<String> {
    let children = node.children().into_iter().filter(|_| node.is_in_lines());
    children
        .flat_map(|(key, child)| lines_of(&format!("{name}.{key}"), &child))
        .chain([name.to_owned()])
        .collect()
}

fn members(node: &Node, secrets: &mut Vec<Secret>) -> Result<Map<String, Json>, String> {
    let mut to_json = |node: Node| match node.type_name {
        "table" => members(&node, secrets).map(Json::Object),
        "array" => members(&node, secrets).map(|items| items.into_values().collect()),
        "string" => expand(node.written(), secrets).map(Json::String),
        _ => node.scalar.clone().map_err(String::from),
    };
    node.children().into_iter().map(|(key, node)| Ok((key, to_json(node)?))).collect()
}
