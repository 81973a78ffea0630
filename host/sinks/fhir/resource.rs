//! Parses a FHIR resource, and makes the hashes by which it is compared.

use std::collections::BTreeSet;

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::model::hash;

pub(super) struct Resource {
    /// The JSON is kept as it came: a decimal's zeros say how precise it is, and a parsed one loses them.
    json: Vec<u8>,
    /// The content leaves out what each server makes for itself.
    content: Value,
    pub hash: i64,
    /// Journal format 1 has this hash, which leaves out the security labels.
    pub hash_without_labels: i64,
    pub version: Option<String>,
    pub updated: Option<jiff::Timestamp>,
}

impl Resource {
    /// Returns `None` if `json` is not the resource of this type and id.
    pub fn parse(json: Vec<u8>, kind: &str, id: &str) -> Option<Self> {
        let mut content: Value = serde_json::from_slice(&json).ok()?;
        if content["resourceType"] != kind || content["id"] != id {
            return None;
        }
        let version = content["meta"]["versionId"].as_str().map(String::from);
        let updated = content["meta"]["lastUpdated"].as_str().and_then(|time| time.parse().ok());
        content.sort_all_objects();
        let mut labels = content["meta"]["security"].as_array().cloned().unwrap_or_default();
        // The labels are a set, which a server may give in any order.
        labels.sort_by_cached_key(Value::to_string);
        strip(&mut content);
        let hash_without_labels = hash(&[&content.to_string()]);
        if !labels.is_empty() {
            content["meta"] = serde_json::json!({"security": labels});
        }
        Some(Self {
            hash: hash(&[&content.to_string()]),
            hash_without_labels,
            json,
            content,
            version,
            updated,
        })
    }

    /// Returns the JSON to send to another server, which keeps versions of its own.
    pub fn body(&self) -> Result<Vec<u8>> {
        let mut members: IndexMap<String, Box<RawValue>> = serde_json::from_slice(&self.json)?;
        let meta = members.shift_remove("meta").and_then(|meta| serde_json::from_str(meta.get()).ok());
        let mut meta: IndexMap<String, Value> = meta.unwrap_or_default();
        meta.retain(|name, _| ["profile", "security", "tag"].contains(&name.as_str()));
        if !meta.is_empty() {
            members.insert("meta".into(), to_raw_value(&meta)?);
        }
        Ok(serde_json::to_vec(&members)?)
    }

    /// Returns a hash of each value with the names on its path. A server may add to what it is sent, so
    /// this is how one version is known to contain another.
    pub fn leaves(&self) -> BTreeSet<i64> {
        fn visit(value: &Value, path: &str, leaves: &mut BTreeSet<i64>) {
            match value {
                Value::Object(members) => {
                    members.iter().for_each(|(name, value)| visit(value, &format!("{path}.{name}"), leaves))
                }
                Value::Array(items) => items.iter().for_each(|item| visit(item, path, leaves)),
                leaf => _ = leaves.insert(hash(&[path, &leaf.to_string()])),
            }
        }
        let mut leaves = BTreeSet::new();
        visit(&self.content, "", &mut leaves);
        leaves
    }
}

/// Takes `meta` and the narrative out of a resource, and out of those within it.
fn strip(value: &mut Value) {
    match value {
        Value::Object(members) => {
            if members.contains_key("resourceType") {
                members.retain(|name, _| name != "meta" && name != "text");
            }
            members.values_mut().for_each(strip);
        }
        Value::Array(items) => items.iter_mut().for_each(strip),
        _ => {}
    }
}
