//! Adds a real event to a plugin's cases.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use indexmap::IndexMap;
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::build::Manifest;
use super::cases::FILE;
use crate::cli::api::Api;
use crate::cli::{print, read_file};
use crate::inspect::RealCase;
use crate::model::{Role, ids};
use crate::plugins::replace_file;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A parked item's number, or an event's id
    id: String,
    /// The plugin's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Take the settings and the feed from this route
    #[arg(long)]
    route: Option<String>,
    /// Leave the event's real ids in the case
    #[arg(long)]
    keep_ids: bool,
}

pub(super) async fn run(config: &Path, Arguments { id, dir, route, keep_ids }: Arguments) -> Result<()> {
    let (Manifest { name, kind, .. }, file) = (Manifest::read(&dir)?, dir.join(FILE));
    let text = if file.exists() { read_file(&file)? } else { "[]".into() };
    let known: Vec<Value> =
        serde_json::from_str(&text).map_err(|error| anyhow!("{}: {error}", file.display()))?;
    let mut query = vec![("id", id), ("plugin", name)];
    query.extend(route.map(|route| ("route", route)));
    let RealCase { cases, settings_file, mut notes } =
        Api::new(config)?.call(Method::GET, "/admin/case", &query).await?;
    let of_file = settings_file.as_deref().map(read_file).transpose()?.unwrap_or_default();
    let uses = |file: &PathBuf| format!("It uses the router's {}, which is not copied.", file.display());
    notes.extend(settings_file.as_ref().map(uses));

    // The author's own cases stay as they are written.
    let mut text = text.trim_end().trim_end_matches(']').trim_end().to_owned();
    for (mut given, number) in cases.into_iter().zip(known.len() + 1..) {
        if kind == Role::Processor {
            given.remove("event").map(|event| given.insert("entry".into(), event));
        }
        if !keep_ids {
            replace_ids(&mut given, &of_file);
        }
        let event = given.get("event").or(given.get("entry")).context("the router gave no event")?;
        let [what, action] = ["kind", "action"].map(|member| event[member].as_str().unwrap_or_default());
        let name = format!("case {number}: {what} {action}");
        let mut case = Map::from_iter([("name".into(), name.clone().into())]);
        case.extend(settings_file.clone().map(|file| ("settings_file".into(), json!(file))));
        case.extend(given.into_iter().chain([("expect".into(), first_guess(kind))]));
        text += &format!(
            "{}\n  {}",
            if number > 1 { "," } else { "" },
            format!("{:#}", Value::Object(case)).replace('\n', "\n  ")
        );
        print::indented(
            0,
            &format!("Added \"{name}\" to {}. Write into its `expect` what should happen.", file.display()),
        );
    }
    replace_file(&file, format!("{text}\n]\n").as_bytes())?;
    notes.push(match keep_ids {
        true => "It has the real ids and attributes, so think before you commit it.".into(),
        false => {
            "Its ids are replaced, but its time and other values are real: read it before you commit it."
                .into()
        }
    });
    notes.iter().for_each(|note| print::indented(0, note));
    Ok(())
}

fn first_guess(kind: Role) -> Value {
    match kind {
        Role::Filter => json!({"keep": []}),
        Role::FeedBuilder => json!({"links": {}}),
        Role::FeedWriter => json!({"entries": [{}]}),
        Role::Processor => json!({"messages": [{}]}),
    }
}

/// Gives the subject, the uuid and every other UUID a stand-in, the same one wherever it occurs. A UUID that
/// the settings name is one of metadata, such as a location's, and stays.
fn replace_ids(case: &mut Map<String, Value>, settings_file: &str) {
    let settings = case.get("settings").map(Value::to_string).unwrap_or_default() + settings_file;
    let settings = settings.to_lowercase();
    let key = if case.contains_key("event") { "event" } else { "entry" };
    let Some(Value::Object(event)) = case.get_mut(key) else { return };
    let mut stand_ins = IndexMap::new();
    let whole = Value::Object(event.clone()).to_string();
    let own = ["subject", "uuid"].into_iter().filter_map(|member| event.get(member)?.as_str());
    let others = ids::uuids_in(whole.as_bytes()).filter(|uuid| !settings.contains(&uuid.to_lowercase()));
    for id in own.chain(others) {
        let number = stand_ins.len() + 1;
        stand_ins.entry(ids::fold(id).into_owned()).or_insert_with(|| match ids::is_uuid(id) {
            true => format!("00000000-0000-4000-8000-{number:012}"),
            false if id.bytes().all(|byte| byte.is_ascii_digit()) => format!("9000{number}"),
            false => format!("id-{number}"),
        });
    }
    let fixed = ["kind", "action", "source", "time", "category"];
    event
        .iter_mut()
        .filter(|(name, _)| !fixed.contains(&name.as_str()))
        .for_each(|(_, value)| replace(value, &stand_ins));
}

fn replace(value: &mut Value, stand_ins: &IndexMap<String, String>) {
    match value {
        Value::Object(members) => members.values_mut().for_each(|value| replace(value, stand_ins)),
        Value::Array(items) => items.iter_mut().for_each(|value| replace(value, stand_ins)),
        Value::String(text) => {
            let stand_in = |id: &str| stand_ins.get(&*ids::fold(id));
            let uuids = Vec::from_iter(ids::uuids_in(text.as_bytes()).map(String::from));
            for (uuid, other) in uuids.iter().filter_map(|uuid| Some((uuid, stand_in(uuid)?))) {
                *text = text.replace(uuid, other);
            }
            // Any other id counts only as a whole value, or as a part of a link.
            const BREAKS: [char; 5] = ['/', '?', '&', '=', '"'];
            let part = |part: &str| {
                let id = part.trim_end_matches(BREAKS);
                stand_in(id).map_or(part.to_owned(), |other| format!("{other}{}", &part[id.len()..]))
            };
            *text =
                stand_in(text).cloned().unwrap_or_else(|| text.split_inclusive(BREAKS).map(part).collect());
        }
        _ => {}
    }
}
