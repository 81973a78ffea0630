//! Prepares the edit that puts the files back as they were in an earlier version.
//!
//! Two things do not go back. A site keeps its token, since its clinic has that one now, and a retired site stays retired.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail};
use toml_edit::{DocumentMut, Item};

use crate::config::{Problem, clean_text};
use crate::model::text::first_few;
use crate::root_config::{Config, Deed, Edit, FileChange, History, Reading, Version};

const TOKEN_KEYS: [&str; 3] = ["token", "token_sha256", "replaced_token_sha256"];
/// A site whose file comes back is no easier to reach than it last was.
const ACCESS_KEYS: [&str; 4] = [TOKEN_KEYS[0], TOKEN_KEYS[1], TOKEN_KEYS[2], "allow_from"];

pub(crate) struct Revert {
    pub edit: Edit,
    /// The files have this now or, while they are broken, last had it.
    pub before: Option<Config>,
    pub after: Config,
    pub notes: Vec<String>,
}

/// This is what the history knows of the files, going back from its latest version.
#[derive(Default)]
struct Past {
    texts: BTreeMap<String, String>,
    /// Each file last had this text, even if it has gone since.
    newest: BTreeMap<String, String>,
    /// A command has made these files since.
    made: BTreeSet<String>,
    /// Each of these files stays as the retirement of this site has left it.
    retired: BTreeMap<String, String>,
}

impl Past {
    fn at(history: &History, wanted: u64) -> Result<Self> {
        let numbers = history.numbers()?;
        let (Some(first), Some(last)) = (numbers.first(), numbers.last()) else {
            bail!("the history has no version yet: it begins when the router first runs");
        };
        let latest = history.latest()?;
        if !(*first..=latest.version.min(*last)).contains(&wanted) {
            bail!("there is no version {wanted}: the history has {first} to {}", latest.version);
        }
        let mut past = Self { newest: latest.texts.clone(), texts: latest.texts, ..Self::default() };
        for number in (wanted + 1..=latest.version).rev() {
            let Version { deed, changes, .. } = history.version(number)?;
            let changes = changes.with_context(|| {
                format!("the history began again with version {number}, and cannot go back further")
            })?;
            changes.into_iter().for_each(|(name, change)| past.undo(&deed, name, change));
        }
        Ok(past)
    }

    fn undo(&mut self, deed: &Deed, name: String, FileChange { before, .. }: FileChange) {
        if deed.action == "site retire" {
            self.retired.entry(name).or_insert_with(|| deed.target.clone());
        } else if self.retired.contains_key(&name) {
            // What came before the retirement stays undone.
        } else if let Some(text) = before {
            self.newest.entry(name.clone()).or_insert_with(|| text.clone());
            self.texts.insert(name, text);
        } else {
            self.texts.remove(&name);
            self.made.extend((!deed.is_by_hand()).then_some(name));
        }
    }
}

impl Revert {
    pub fn to(history: &History, main: &Path, version: u64) -> Result<Self> {
        let (mut past, mut edit, mut kept_tokens) =
            (Past::at(history, version)?, Edit::default(), Vec::new());
        for (name, text) in &mut past.texts {
            let newest =
                past.newest.get(name).filter(|newest| *newest != text && *name != history.name_of(main));
            let keys = if history.path_of(name).exists() { &TOKEN_KEYS[..] } else { &ACCESS_KEYS };
            kept_tokens.extend(newest.and_then(|newest| keep_keys(text, newest, keys)).unwrap_or_default());
            edit.set_text(&history.path_of(name), Some(text.clone()))?;
        }
        let Reading { config, problems, files, .. } = edit.reading(main);
        let (patterns, read) = (
            config.ok_or(problems)?.include,
            BTreeSet::from_iter(files.iter().map(|file| history.name_of(file))),
        );
        // A file that the configuration of then does not read is left alone.
        edit.files.retain(|file| read.contains(&history.name_of(&file.path)));
        edit.files.sort_by_key(|file| file.before.is_some());
        let included =
            read.iter().filter(|name| patterns.iter().any(|pattern| pattern.takes(&history.path_of(name))));
        for name in BTreeSet::from_iter(included.chain(&past.made))
            .into_iter()
            .filter(|name| !past.texts.contains_key(*name))
        {
            edit.set_text(&history.path_of(name), None)?;
        }
        edit.private_like = Some(if main.exists() { main.into() } else { history.private_file() });
        let (before, after) = (last_valid(history, main)?, edit.validate(main)?);
        let notes = notes(before.as_ref(), &after, &kept_tokens, Vec::from_iter(past.retired.values()));
        Ok(Self { edit, before, after, notes })
    }
}

fn last_valid(history: &History, main: &Path) -> Result<Option<Config>> {
    let Reading { config, problems, .. } = Reading::of(main);
    if problems.0.iter().all(Problem::is_of_environment) {
        return Ok(config);
    }
    let mut latest = Edit::default();
    history
        .latest()?
        .texts
        .into_iter()
        .try_for_each(|(name, text)| latest.set_text(&history.path_of(&name), Some(text)))?;
    Ok(latest.reading(main).config)
}

/// Gives the clients in an earlier text these keys as the `newest` has them, and names those in which they differed.
fn keep_keys(text: &mut String, newest: &str, keys: &[&str]) -> Option<Vec<String>> {
    let parse = |text: &str| clean_text(text).ok()?.parse::<DocumentMut>().ok();
    let (mut earlier, newest, mut kept) = (parse(text)?, parse(newest)?, Vec::new());
    for (name, client) in earlier.get_mut("clients")?.as_table_like_mut()?.iter_mut() {
        let now = newest.get("clients").and_then(|all| all.get(name.get()));
        let Some((then, now)) = client.as_table_like_mut().zip(now.and_then(Item::as_table_like)) else {
            continue;
        };
        let written = |item: Option<&Item>| item.map(ToString::to_string);
        if keys.iter().any(|key| written(then.get(key)) != written(now.get(key))) {
            for key in keys {
                match now.get(key) {
                    Some(value) => then.insert(key, value.clone()),
                    None => then.remove(key),
                };
            }
            kept.push(name.get().to_owned());
        }
    }
    if !kept.is_empty() {
        *text = earlier.to_string();
    }
    Some(kept)
}

fn notes(
    before: Option<&Config>,
    after: &Config,
    kept_tokens: &[String],
    retired: Vec<&String>,
) -> Vec<String> {
    let mut notes = Vec::new();
    let mut note = |what: &str, names: Vec<&String>| {
        notes.extend((!names.is_empty()).then(|| format!("{what}: {}.", first_few(names, 10))));
    };
    note("These keep the tokens that they have now", kept_tokens.iter().collect());
    note(
        "These sites stay retired",
        retired.into_iter().filter(|name| before.is_none_or(|now| !now.sites.contains_key(*name))).collect(),
    );
    let Some(before) = before else { return notes };
    let gone = before.routes.keys().filter(|name| !after.routes.contains_key(*name));
    let (sites, others) = gone.partition(|name| before.sites.contains_key(*name));
    note("These sites are no longer served, and their entries stay until they are retired", sites);
    note("These routes are no longer served", others);
    let has_old_token = |name: &&String| {
        before.clients.get(*name).is_some_and(|now| now.tokens != after.clients[*name].tokens)
    };
    note("These clients get back an earlier token", after.clients.keys().filter(has_old_token).collect());
    let restarts = (&before.server, &before.journal) != (&after.server, &after.journal);
    notes.extend(restarts.then(|| "[server] or [journal] changes, and that takes a restart.".into()));
    notes
}
