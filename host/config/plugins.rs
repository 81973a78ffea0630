use std::time::Duration;

use serde_json::{Map, Value as Json};
use toml::de::DeValue;

use super::document::Place;
use super::table::Table;
use super::values::{FromToml, Size, Value, expand};
use crate::model::Secret;
use crate::model::limits::MIB;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sandbox {
    /// For one call.
    pub timeout: Duration,
    /// For one instance: its memories and tables together.
    pub memory: usize,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(2), memory: 64 * MIB }
    }
}

impl Sandbox {
    pub(super) fn read(table: &mut Table<'_>, default: Self) -> Self {
        Self {
            timeout: table.get("timeout").unwrap_or(default.timeout),
            memory: table.get("memory").map_or(default.memory, |Size(bytes)| bytes),
        }
    }
}

/// A name for a module with settings and limits.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PluginDefinition {
    pub module: String,
    pub settings: Settings,
    pub sandbox: Sandbox,
    pub place: Place,
}

impl PluginDefinition {
    pub(super) fn read(name: &str, mut table: Table<'_>, sandbox: Sandbox) -> Option<Self> {
        Some(Self {
            module: table.get("module").unwrap_or_else(|| name.to_owned()),
            settings: table.get("settings").unwrap_or_default(),
            sandbox: Sandbox::read(&mut table, sandbox),
            place: table.place("module"),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {
    members: Map<String, Json>,
    /// What came from the environment, and so may be a secret.
    secrets: Vec<Secret>,
}

impl Settings {
    pub fn new(members: Map<String, Json>) -> Self {
        Self { members, secrets: Vec::new() }
    }

    /// Lays other settings over these, key by key.
    pub fn merge(&mut self, other: &Self) {
        self.members.extend(other.members.clone());
        self.secrets.extend_from_slice(&other.secrets);
    }

    pub fn json(&self) -> String {
        Json::Object(self.members.clone()).to_string()
    }

    /// The members that hold nothing from the environment.
    pub fn open(&self) -> Map<String, Json> {
        let spelled = |secret: &Secret| Json::from(secret.expose()).to_string();
        let secrets: Vec<String> = self.secrets.iter().filter(|secret| !secret.is("")).map(spelled).collect();
        let is_open =
            |json: String| secrets.iter().all(|quoted| !json.contains(&quoted[1..quoted.len() - 1]));
        self.members.clone().into_iter().filter(|(_, value)| is_open(value.to_string())).collect()
    }

    /// As TOML. What stands in for a secret does not validate, so it cannot be pasted in unnoticed.
    pub(super) fn shown(&self) -> Result<String, String> {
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

    /// A plugin may quote its settings in an error or a log line.
    pub fn redact(&self, text: &str) -> String {
        // A shorter value is no secret, and hiding it would garble every message.
        let secrets = self.secrets.iter().map(Secret::expose).filter(|secret| secret.len() >= 4);
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"))
    }
}

impl FromToml for Settings {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        let mut secrets = Vec::new();
        match to_json(value, &mut secrets)? {
            Json::Object(members) => Ok(Self { members, secrets }),
            _ => value.expected("a table, such as { pattern = \"…\" }"),
        }
    }
}

fn to_json(value: Value<'_>, secrets: &mut Vec<Secret>) -> Result<Json, String> {
    let mut inner = |toml| to_json(Value { toml, ..value }, secrets);
    Ok(match value.toml.get_ref() {
        DeValue::Array(items) => items.iter().map(inner).collect::<Result<_, _>>()?,
        DeValue::Table(table) => {
            let members = table.iter().map(|(key, toml)| Ok((key.get_ref().to_string(), inner(toml)?)));
            Json::Object(members.collect::<Result<_, String>>()?)
        }
        DeValue::String(text) => expand(text, secrets)?.into(),
        DeValue::Integer(_) => i64::from_toml(value)?.into(),
        DeValue::Float(float) => {
            let number = float.as_str().parse().ok().and_then(serde_json::Number::from_f64);
            number.ok_or("holds a number that JSON cannot express")?.into()
        }
        DeValue::Boolean(boolean) => (*boolean).into(),
        DeValue::Datetime(time) => time.to_string().into(),
    })
}
