//! The manual's examples work, its links lead somewhere, and it has every key and command.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use toml::Table;

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// What the examples take for granted.
const AROUND: &str = "sources.app = { type = 'sql', url = 'sqlite://app.db' }
    sources.emr = { type = 'sql', url = 'sqlite://emr.db' }
    routes.main.sources = ['app']
    routes.ahero.sources = ['emr']";

fn pages() -> BTreeMap<PathBuf, String> {
    let docs = std::fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|file| file.unwrap().path());
    let all = docs.chain(["README.md", "ARCHITECTURE.md"].map(|name| Path::new(ROOT).join(name)));
    all.filter(|path| path.extension().unwrap() == "md")
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

fn blocks(language: &str) -> Vec<String> {
    let of_page = |text: String| {
        text.split("```")
            .filter_map(|part| Some(part.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
            .collect::<Vec<_>>()
    };
    let found: Vec<String> = pages().into_values().flat_map(of_page).collect();
    assert!(!found.is_empty());
    found
}

fn merge(into: &mut Table, more: Table) {
    for (key, value) in more {
        match (into.get_mut(&key), value) {
            (Some(toml::Value::Table(own)), toml::Value::Table(more)) => merge(own, more),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}

fn configurations() -> Vec<String> {
    let whole = |example: String| {
        let mut table: Table = AROUND.parse().unwrap();
        merge(&mut table, example.parse().unwrap());
        table.to_string()
    };
    blocks("toml").into_iter().map(whole).chain([include_str!("../deploy/feedweir.toml").into()]).collect()
}

#[tokio::test]
async fn each_configuration_is_valid() {
    let mut site = Site::bare(Engine::Sqlite).await;
    site.write(
        "feeds.json",
        blocks("json").iter().find(|json| json.contains("kisumu")).unwrap().replace("kisumu", "match"),
    );
    site.write("customAtomfeedConfig.json", "{}");
    site.write("orders.json", blocks("json").iter().find(|json| json.contains("TestOrder")).unwrap());
    site.write("plugins/to-lab.wasm", PUPPET);
    site.write("codes.json", "{}");
    site.write("sync2.json", r#"{"pull": {}}"#);
    for config in configurations() {
        for name in config.split("${").skip(1).map(|rest| rest.split('}').next().unwrap()) {
            let value = if name.ends_with("URL") {
                "postgres://db/app".into()
            } else {
                format!("whsec_{:x<32}", name.replace('_', ""))
            };
            site.environment.push((name.into(), value));
        }
        site.write("feedweir.toml", &config);
        let checked = site.cli(&["check"]);
        assert_eq!(checked.code, 0, "{}{config}", checked.err);
    }
}

#[tokio::test]
#[ignore = "needs Python's jsonschema, which tests/run installs"]
async fn the_schema_takes_each_example_and_preset() {
    let (site, mut command, mut all) =
        (Site::bare(Engine::Sqlite).await, python("check_schema.py"), configurations());
    let presets = std::fs::read_dir(Path::new(ROOT).join("config")).unwrap();
    all.extend(
        presets
            .filter_map(|preset| std::fs::read_to_string(preset.unwrap().path().join("feedweir.toml")).ok()),
    );
    let capture = include_str!("../config/openmrs.capture.toml").replace("\n[", "\n[sources.emr.");
    all.push(format!("[sources.emr]\ntype = 'sql'\nurl = 'sqlite://emr.db'\n{capture}"));
    site.write("schema.json", site.ok(&["schema"]));
    command.current_dir(site.dir.path()).arg("schema.json");
    for (index, config) in all.iter().enumerate() {
        site.write(&index.to_string(), config);
        command.arg(index.to_string());
    }
    assert_eq!(succeeds(&mut command).await.matches("valid:").count(), all.len());
}

/// Each table that the schema closes: the TOML that leads into it, and its keys.
fn tables(
    root: &Value,
    schema: &Value,
    before: &str,
    path: &str,
    found: &mut Vec<(String, BTreeSet<String>)>,
) {
    let schema = schema["$ref"].as_str().map_or(schema, |to| root.pointer(&to[1..]).unwrap());
    schema["oneOf"].as_array().into_iter().flatten().for_each(|one| tables(root, one, before, path, found));
    if let Some(keys) = schema["properties"].as_object() {
        let kind = schema.pointer("/properties/type/const").map(|kind| format!("{path}type = {kind}\n"));
        let before = format!("{before}{}", kind.unwrap_or_default());
        found.push((format!("{before}{path}"), keys.keys().cloned().collect()));
        keys.iter().for_each(|(key, inner)| tables(root, inner, &before, &format!("{path}{key}."), found));
    } else if schema["additionalProperties"].is_object() {
        tables(root, &schema["additionalProperties"], before, &format!("{path}x."), found);
    }
}

#[tokio::test]
async fn the_program_the_schema_and_the_manual_know_the_same_keys() {
    let (site, manual, mut found) =
        (Site::bare(Engine::Sqlite).await, String::from_iter(pages().into_values()), Vec::new());
    let schema: Value = serde_json::from_str(&site.ok(&["schema"])).unwrap();
    tables(&schema, &schema, "", "", &mut found);
    assert!(found.len() > 30);
    for (start, keys) in found {
        // The error for a key that is like no other lists those that were asked for.
        site.write("feedweir.toml", format!("{start}zzzzzzzzzzzzzzzzzzzz = 1"));
        let said = site.fails(&["check"]);
        let known =
            said.lines().find(|line| line.contains("zzzz")).and_then(|line| line.split("(known: ").nth(1));
        let known: BTreeSet<String> =
            known.expect(&said).trim_end_matches(')').split(", ").map(String::from).collect();
        assert_eq!(known, keys, "{start}");
        for key in keys {
            assert!(
                [
                    format!("`{key}"),
                    format!(".{key}`"),
                    format!("[{key}"),
                    format!(" {key} }}"),
                    format!("{{ {key}"),
                    format!(", {key},")
                ]
                .iter()
                .any(|form| manual.contains(form)),
                "{start}{key}"
            );
        }
    }
}

#[tokio::test]
async fn each_command_is_one_that_the_program_takes() {
    let (site, shell) = (Site::bare(Engine::Sqlite).await, blocks("sh").concat().replace("\\\n", ""));
    let commands: Vec<Vec<String>> = shell
        .lines()
        .filter(|line| line.trim().starts_with("feedweir "))
        .map(|line| shlex::split(line).unwrap())
        .collect();
    assert!(commands.len() > 30);
    for words in &commands {
        let words: Vec<&str> =
            words[1..].iter().map(String::as_str).take_while(|word| ![">", "|"].contains(word)).collect();
        // The log's level is read after the arguments, so a wrong one ends the program just there.
        let said = site.command(&words).env("FEEDWEIR_LOG", "no level").output().unwrap().stderr;
        assert_has(String::from_utf8(said).unwrap(), &["error: FEEDWEIR_LOG"]);
    }
    let help = site.ok(&["--help"]);
    let names = help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    for name in names
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help")
    {
        assert_has(include_str!("../docs/operations.md"), &[&format!("`{name}")]);
    }
    site.write("completions", site.ok(&["completions", "bash"]));
    let complete = "source completions; COMP_WORDS=(feedweir ex) COMP_CWORD=1; _feedweir feedweir ex feedweir; echo ${COMPREPLY[@]}";
    assert_eq!(
        succeeds(tokio::process::Command::new("bash").args(["-c", complete]).current_dir(site.dir.path()))
            .await,
        "explain\n"
    );
}

#[tokio::test]
async fn the_rows_become_entries_of_the_shape_that_is_shown() {
    let mut site = Site::running("").await;
    let mut inserts = blocks("sql");
    inserts.retain(|sql| sql.starts_with("insert into feedweir_outbox") && !sql.contains("ERASED"));
    site.db.run(&inserts.concat()).await;
    let examples: Vec<Value> =
        blocks("json").iter().map(|json| serde_json::from_str(json).unwrap()).collect();
    let shown = examples.iter().find(|example| example["seq"].is_number()).unwrap();
    assert!(
        site.entries(inserts.len()).await[0]
            .as_object()
            .unwrap()
            .keys()
            .eq(shown.as_object().unwrap().keys())
    );
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let pages = pages();
    let anchor = |heading: &str| {
        heading
            .trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for (page, text) in &pages {
        for link in text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|link| !link.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{page:?}: {link}");
            let has_heading = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(heading.is_empty() || has_heading(), "{page:?}: {link}");
        }
        let name = page.file_name().unwrap().to_str().unwrap();
        assert!(
            name == "README.md" || include_str!("../README.md").contains(name),
            "the README lacks {name}"
        );
    }
}
