//! Reads the JSON of `/admin/status`.

use serde_json::Value;

pub(crate) fn members<'a>(
    status: &'a Value,
    section: &str,
) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    status[section].as_object().into_iter().flatten()
}

/// A member, as people read it.
pub(crate) fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}
