//! Prints what a plugin says of itself.

use serde_json::Value;

use crate::cli::print::{self, indented};
use crate::plugins::Description;

/// A schema's references may form a circle.
const DEEPEST: usize = 4;

pub(super) fn print(Description { version, summary, settings }: &Description) {
    print::line("");
    version.iter().for_each(|version| indented(0, &format!("Version {version}")));
    summary.iter().flat_map(|text| text.lines()).for_each(|line| indented(0, line));
    let Some(schema) = settings else { return };
    let Some(members) = schema["properties"].as_object().filter(|members| !members.is_empty()) else {
        return print::line("It has no settings.");
    };
    let row = |(name, member): (&String, &Value)| {
        let is_needed = schema["required"].as_array().is_some_and(|all| all.contains(&name.as_str().into()));
        let default = member.get("default").filter(|value| !value.is_null()).map(Value::to_string);
        let default = if is_needed { "(needed)".into() } else { default.unwrap_or_default() };
        let about = member["description"].as_str().into_iter().flat_map(str::lines).map(String::from);
        ([name.clone(), type_of(member, schema, 0), default], about.collect())
    };
    print::line("");
    print::table(["SETTING", "TYPE", "DEFAULT"], members.iter().map(row));
}

fn type_of(member: &Value, root: &Value, depth: usize) -> String {
    let inner =
        |member: &Value| if depth < DEEPEST { type_of(member, root, depth + 1) } else { "…".into() };
    let either =
        |words: Vec<String>| Vec::from_iter(words.into_iter().filter(|word| word != "null")).join(" or ");
    if let Some(target) = member["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?)) {
        return inner(target);
    } else if let Some(all) = member["anyOf"].as_array().or(member["oneOf"].as_array()) {
        return either(all.iter().map(inner).collect());
    } else if let Some(all) = member["enum"].as_array() {
        return either(all.iter().map(Value::to_string).collect());
    } else if let Some(only) = member.get("const") {
        return only.to_string();
    }
    let word = |name: &Value| match name.as_str() {
        Some("array") => format!("list of {}", inner(&member["items"])),
        Some("object") if member["additionalProperties"].is_object() => {
            format!("table of {}", inner(&member["additionalProperties"]))
        }
        Some("object") => "table".into(),
        name => name.unwrap_or("any").into(),
    };
    either(
        member["type"].as_array().map_or(vec![word(&member["type"])], |all| all.iter().map(word).collect()),
    )
}
