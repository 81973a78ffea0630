//! Reads the plugins' names, settings and limits.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::values::{Size, expand};
use super::{Node, Period, Place};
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
    /// It takes the place of the one in `[sandbox]`.
    timeout: Option<Period>,
    /// It takes the place of the one in `[sandbox]`.
    memory: Option<Size>,
    #[serde(skip)]
    pub place: Place,
}

impl PluginDefinition {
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
        self.members.extend(other.members.clone());
        self.lines.retain(|key, _| !other.members.contains_key(key));
        self.lines.extend(other.lines.clone());
        self.secrets.extend_from_slice(&other.secrets);
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.members.keys()
    }

    pub fn json(&self) -> String {
        Json::Object(self.members.clone()).to_string()
    }

    /// Returns the members that hold nothing from the environment.
    pub fn open(&self) -> Map<String, Json> {
        let spelled = |secret: &Secret| Json::from(secret.expose()).to_string();
        let secrets: Vec<String> = self.secrets.iter().filter(|secret| !secret.is("")).map(spelled).collect();
        let is_open =
            |json: String| secrets.iter().all(|quoted| !json.contains(&quoted[1..quoted.len() - 1]));
        self.members.clone().into_iter().filter(|(_, value)| is_open(value.to_string())).collect()
    }

    /// Writes them as TOML. A secret's stand-in does not validate, so it cannot be pasted in unnoticed.
    pub fn shown(&self) -> Result<String, String> {
        let open = self.open();
        let member = |name: &String| {
            let value = match open.get(name) {
                Some(value) => toml::Value::try_from(value)
                    .map_err(|_| format!("the setting \"{name}\" holds what TOML cannot"))?
                    .to_string()
                    .replace("${", "$${"),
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
