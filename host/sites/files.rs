//! Prepares the edits that add, rotate and remove a site.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};
use toml_edit::{Array, DocumentMut, Item, TableLike};

use crate::config::{Client, NAME_RULE, Settings, is_name, toml_key};
use crate::model::TokenHash;
use crate::model::text::{brief, did_you_mean};
use crate::root_config::{Config, Deed, Edit, FileEdit};

#[derive(Clone, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewSite {
    pub template: String,
    /// Each plugin's settings here are laid over the template's, key by key.
    #[serde(default)]
    #[schema(value_type = HashMap<String, Object>)]
    pub settings: IndexMap<String, Map<String, Json>>,
    /// If true, the site syncs rows, and does not read feeds.
    #[serde(default)]
    pub sync: bool,
}

impl NewSite {
    pub fn edit(&self, config: &Config, name: &str, token: TokenHash) -> Result<Edit> {
        ensure!(is_name(name), "\"{}\" {NAME_RULE}", brief(name));
        // Some file systems, and most people, take names that differ in case for one.
        for (what, names) in [
            ("site", Vec::from_iter(config.sites.keys())),
            ("route", config.routes.keys().collect()),
            ("client", config.clients.keys().collect()),
        ] {
            if let Some(taken) = names.into_iter().find(|taken| taken.eq_ignore_ascii_case(name)) {
                bail!("the {what} \"{taken}\" exists already");
            }
        }
        let Self { template, settings, sync } = self;
        if !config.templates.contains_key(template) {
            let hint = did_you_mean(template, config.templates.keys().map(String::as_str));
            let how = if hint.is_empty() {
                ": write a table such as [templates.clinic], with a route's keys"
            } else {
                &hint
            };
            bail!("there is no template \"{}\"{how}", brief(template));
        }
        let file = config.include.iter().find_map(|include| include.file_for(name));
        let why = "no pattern would take in the site's file: write include = [\"sites/*.toml\"] at the top of the configuration";
        let file = file.context(why)?;
        ensure!(file.symlink_metadata().is_err(), "{} exists already", file.display());

        let (key, hash) = (toml_key(name), token.to_hex());
        // A child's first connection brings it the existing rows.
        let (history, scope) = if *sync { ("", "sync") } else { ("history = true\n", "feed") };
        let mut text = format!("[routes.{key}]\ntemplate = \"{template}\"\n{history}");
        for (plugin, members) in settings {
            let shown = Settings::new(members.clone()).shown().map_err(anyhow::Error::msg)?;
            text += &format!("settings.{} = {shown}\n", toml_key(plugin));
        }
        text += &format!("\n[clients.{key}]\ntoken_sha256 = [\"{hash}\"]\nscopes = [\"{scope}:{name}\"]\n");
        Ok(Edit {
            files: vec![FileEdit { path: std::path::absolute(file)?, before: None, after: Some(text) }],
            ..Edit::default()
        })
    }
}

/// Finds the file that `site add` would have written for a name, whatever it holds now.
pub(crate) fn own_file(config: &Config, name: &str) -> Option<PathBuf> {
    config.include.iter().filter_map(|include| include.file_for(name)).find(|file| file.exists())
}

fn change(config: &Config, name: &str, make: impl FnOnce(&mut DocumentMut) -> Result<()>) -> Result<Edit> {
    let Some(file) = config.sites.get(name) else {
        if let Some(file) = own_file(config, name) {
            bail!(
                "{} is not a whole site: mend it as `feedweir check` says, or delete it, and try again",
                file.display()
            );
        }
        ensure!(
            !config.routes.contains_key(name) && !config.clients.contains_key(name),
            "\"{name}\" is no site, which is a route and a client of one name in an included file: change it by hand"
        );
        bail!(
            "there is no site \"{}\"{}",
            brief(name),
            did_you_mean(name, config.sites.keys().map(String::as_str))
        );
    };
    let mut edit = Edit::default();
    edit.change_toml(file, make).map(|()| edit)
}

fn section<'a>(document: &'a mut DocumentMut, name: &str) -> Option<&'a mut dyn TableLike> {
    document.get_mut(name)?.as_table_like_mut()
}

/// Gives a site a new token. The `replaced` ones work until that is first used.
pub(crate) fn rotation(config: &Config, name: &str, new: TokenHash, replaced: &[TokenHash]) -> Result<Edit> {
    change(config, name, |document| {
        let client = section(document, "clients").and_then(|all| all.get_mut(name)?.as_table_like_mut());
        set_tokens(
            client.context("the site's file has changed since it was read: try again")?,
            new,
            replaced,
        );
        Ok(())
    })
}

/// Gives those of a client's tokens that are to work until its next one is first used. If it is known to have used its newest, the
/// others are dead, and need not be listed any longer.
pub(crate) fn tokens_in_use(client: &Client, has_used_newest: bool) -> &[TokenHash] {
    let newest = client.tokens.last().filter(|_| has_used_newest);
    &client.tokens[newest.map_or(0, |newest| client.replaced_by(*newest).len())..]
}

fn set_tokens(client: &mut dyn TableLike, new: TokenHash, replaced: &[TokenHash]) {
    client.remove("token");
    for (key, hashes) in [("token_sha256", &[new][..]), ("replaced_token_sha256", replaced)] {
        let list = Array::from_iter(hashes.iter().map(|hash| hash.to_hex()));
        match client.get_mut(key).and_then(Item::as_array_mut) {
            _ if hashes.is_empty() => _ = client.remove(key),
            Some(old) => {
                let comments = old.decor().clone();
                *old = list;
                *old.decor_mut() = comments;
            }
            None => _ = client.insert(key, toml_edit::value(list)),
        }
    }
}

/// Tells the history of the retirement of a site whose file has gone already, so that no revert brings it back.
pub(crate) fn note_retirement(main: &Path, config: &Config, deed: Deed) {
    let retired_file = config.include.iter().find_map(|include| include.file_for(&deed.target));
    // Without this, a revert brings back a site that is empty, and whose tokens are dead.
    let _ = Edit::default().apply(main, Deed { retired_file, ..deed });
}

/// Takes out a site's route and client, and the readers and sinks of that route in the same file.
pub(crate) fn removal(config: &Config, name: &str) -> Result<Edit> {
    let consumers = config.consumers().filter(|(_, reader)| reader.route == name);
    let consumers = consumers.map(|(id, _)| (format!("{}s", id.kind), id.name));
    change(config, name, |document| {
        for (within, table) in
            consumers.chain(["routes", "clients"].map(|within| (within.into(), name.into())))
        {
            section(document, &within).map(|all| all.remove(&table));
        }
        Ok(())
    })
}
