//! Holds the tables of `docs/configuration.md` to the schema, and with `FEEDWEIR_TEST_REWRITE=1` writes them.
//!
//! A line `<!-- keys of A & B -->` stands before a table of the keys that A and B share, less
//! those that an earlier table has shown for them.

use indexmap::IndexMap;

use crate::support::*;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");

/// Each table of the configuration has the rows that are still to be shown.
type Tables = IndexMap<String, Vec<String>>;

fn keys(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn quoted<'a>(words: impl IntoIterator<Item = &'a Value>, between: &str) -> String {
    words.into_iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(between)
}

fn row(key: &str, schema: &Value, is_required: bool) -> String {
    let default = match &schema["default"] {
        _ if is_required => "required".into(),
        Value::Null => String::new(),
        default => quoted([default], ""),
    };
    let mut about =
        schema["description"].as_str().unwrap_or_else(|| panic!("{key} has no description")).to_owned();
    if let Some(words) = schema["enum"].as_array().or(schema["anyOf"][0]["enum"].as_array()) {
        about += &format!(" It is {}.", quoted(words, " or "));
    } else if let Some(most) = schema["maximum"].as_u64() {
        about += &format!(" It is from 1 to {most}.");
    }
    let members: Vec<&str> =
        keys(schema).chain(keys(&schema["items"])).map(|(key, _)| key.as_str()).collect();
    if !members.is_empty() && !has_described_keys(schema) {
        about += &format!(" Its keys are `{}`.", members.join("`, `"));
    }
    format!("| `{key}` | {default} | {about} |\n")
}

fn has_described_keys(schema: &Value) -> bool {
    keys(schema).any(|(_, key)| key["description"].is_string())
}

fn collect(name: &str, prefix: &str, schema: &Value, tables: &mut Tables) {
    for variant in schema["oneOf"].as_array().into_iter().flatten() {
        collect(
            &format!("{name}:{}", variant["properties"]["type"]["const"].as_str().unwrap()),
            "",
            variant,
            tables,
        );
    }
    for (key, own) in keys(schema).filter(|(key, _)| *key != "type") {
        let (inner, by_name) = (format!("{name}.{key}").replace("top.", ""), &own["additionalProperties"]);
        if has_described_keys(by_name) || by_name["oneOf"].is_array() {
            collect(&inner, "", by_name, tables);
        } else if name == "top" && has_described_keys(own) {
            collect(&inner, "", own, tables);
        } else {
            let is_required = schema["required"].as_array().is_some_and(|all| all.contains(&json!(key)));
            tables.entry(name.into()).or_default().push(row(&format!("{prefix}{key}"), own, is_required));
            if has_described_keys(own) && is_required {
                collect(&inner, "", own, tables);
            } else if has_described_keys(own) {
                collect(name, &format!("{prefix}{key}."), own, tables);
            }
        }
    }
}

fn take_shared_rows(names: &[&str], tables: &mut Tables) -> String {
    let is_shared = |row: &&String| names.iter().all(|name| tables[*name].contains(row));
    let shared: Vec<String> = tables[names[0]].iter().filter(is_shared).cloned().collect();
    names.iter().for_each(|name| tables[*name].retain(|row| !shared.contains(row)));
    format!("| Key | Default | |\n|---|---|---|\n{}", shared.concat())
}

#[tokio::test]
async fn the_reference_has_each_key_with_the_schemas_default_and_description() {
    let schema: Value = serde_json::from_str(&Site::bare(Engine::Sqlite).await.ok(&["schema"])).unwrap();
    let (page, mut tables, mut wanted) =
        (std::fs::read_to_string(PAGE).unwrap(), Tables::new(), String::new());
    collect("top", "", &schema, &mut tables);
    let mut lines = page.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        wanted += line;
        if let Some(names) = line.strip_prefix("<!-- keys of ").and_then(|rest| rest.strip_suffix(" -->\n")) {
            // `sinks:*` stands for every type of sink.
            let matches = |pattern: &str, name: &str| match pattern.strip_suffix('*') {
                Some(start) => name.starts_with(start) && !name.contains('.'),
                None => name == pattern,
            };
            let all = tables.keys().filter(|name| names.split(" & ").any(|pattern| matches(pattern, name)));
            let all: Vec<String> = all.cloned().collect();
            assert!(all.len() >= names.split(" & ").count(), "the schema lacks one of {names}");
            wanted += &take_shared_rows(&Vec::from_iter(all.iter().map(String::as_str)), &mut tables);
            while lines.next_if(|line| line.starts_with('|')).is_some() {}
        }
    }
    for (name, rows) in tables {
        assert!(rows.is_empty(), "docs/configuration.md needs a line <!-- keys of {name} --> for {rows:?}");
    }
    if std::env::var_os("FEEDWEIR_TEST_REWRITE").is_some() {
        std::fs::write(PAGE, &wanted).unwrap();
    }
    let advice = "run `FEEDWEIR_TEST_REWRITE=1 cargo test key_reference`";
    assert!(
        std::fs::read_to_string(PAGE).unwrap() == wanted,
        "docs/configuration.md is out of date: {advice}"
    );
}
