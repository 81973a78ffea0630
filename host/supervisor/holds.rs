//! Holds a route when something that narrowed it has gone missing, so that no more goes out because a line
//! or a file is absent, late or half written. The journal remembers each route, even while it is absent.

mod narrowing;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::reload::PluginFiles;
use crate::config::{Erasures, OnMissing};
use crate::journal::Journal;
use crate::model::text::listed;
use crate::root_config::Config;
use narrowing::{Current, Missing, Narrowing};

/// The journal keeps `on_missing` under this name, which no route can have.
const WHOLE_FILE: &str = "";
/// The supervisor waits for a save, so a journal that is down must not keep it long.
const SAVE_WITHIN: Duration = Duration::from_secs(2);

/// The serialised form is part of the journal's format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Memory {
    narrowing: Narrowing,
    /// The route's last change widened it in this way.
    #[serde(skip_serializing_if = "Option::is_none")]
    widened: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    on_missing: Option<OnMissing>,
    /// The route was held when it was last seen. A decision about something else must not end that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_held: bool,
}

#[derive(Default)]
pub(super) struct Holds {
    remembered: BTreeMap<String, Memory>,
    /// This node's own files last gave these. Only a change to them is saved, so that two nodes whose
    /// files differ do not take turns in overwriting each other.
    last_seen: BTreeMap<String, Memory>,
    /// By those files, each route was last held or not.
    last_held: BTreeMap<String, bool>,
    unsaved: BTreeSet<String>,
}

impl Holds {
    /// Takes in what the journal has, which in a cluster other nodes change too.
    pub async fn load(&mut self, journal: &Journal) -> Result<()> {
        let stored = journal.narrowings().await?;
        self.remembered.retain(|route, _| self.unsaved.contains(route));
        for (route, json) in stored {
            if !self.unsaved.contains(&route) {
                self.remembered.insert(route, serde_json::from_str(&json)?);
            }
        }
        // Another node may have retired a site.
        self.last_seen.retain(|route, _| self.remembered.contains_key(route));
        Ok(())
    }

    pub async fn save(&mut self, journal: &Journal) -> Result<()> {
        if !self.unsaved.is_empty() {
            let row = |route: &String| Ok((route.clone(), serde_json::to_string(&self.remembered[route])?));
            let rows = self.unsaved.iter().map(row).collect::<Result<Vec<_>>>()?;
            tokio::time::timeout(SAVE_WITHIN, journal.save_narrowings(&rows))
                .await
                .context("the journal does not answer")??;
            self.unsaved.clear();
        }
        Ok(())
    }

    /// Says whether `on_missing` is `"hold"`, in the file or else as it was last written.
    pub fn are_on(&self, config: &Config) -> bool {
        config.on_missing.or(self.remembered.get(WHOLE_FILE).and_then(|memory| memory.on_missing))
            == Some(OnMissing::Hold)
    }

    /// Returns the routes to hold, each with the reason, and remembers the others as they are now.
    /// The routes that are `decided` are meant to be as the configuration has them, unless they were held before.
    pub fn review(
        &mut self,
        config: &Config,
        files: &PluginFiles,
        decided: &BTreeSet<String>,
    ) -> BTreeMap<String, String> {
        if config.on_missing.is_some() {
            self.see(WHOLE_FILE, Memory { on_missing: config.on_missing, ..Memory::default() }, None);
        }
        let (mut held, are_on, none) = (BTreeMap::new(), self.are_on(config), Narrowing::default());
        for (name, route) in &config.routes {
            let (now, known) = (
                Current { config, route, files, is_site: config.sites.contains_key(name) },
                self.remembered.get(name).map_or(&none, |memory| &memory.narrowing),
            );
            let narrowing = Narrowing::of(now, known);
            let mut missing = known.missing_from(&narrowing, now);
            let is_decided =
                decided.contains(name) && self.remembered.get(name).is_none_or(|memory| !memory.is_held);
            missing.retain(|missing| missing.is_plugin_file || !is_decided);
            let is_held = missing.iter().any(|missing| are_on || missing.always_holds);
            self.note_hold(name, is_held);
            if is_held {
                held.insert(name.clone(), how_to_go_on(name, &missing));
            } else {
                let widened =
                    (!missing.is_empty()).then(|| format!("it was widened: {}", what_is_missing(&missing)));
                self.see(name, Memory { narrowing, ..Memory::default() }, widened);
            }
        }
        held
    }

    fn note_hold(&mut self, name: &str, is_held: bool) {
        let has_changed_here = self.last_held.insert(name.to_owned(), is_held) != Some(is_held);
        if let Some(known) =
            self.remembered.get(name).filter(|known| has_changed_here && known.is_held != is_held)
        {
            self.remember(name, Memory { is_held, ..known.clone() });
        }
    }

    fn see(&mut self, name: &str, now: Memory, widened: Option<String>) {
        let has_changed_here =
            self.last_seen.insert(name.to_owned(), now.clone()).is_none_or(|last| last != now);
        let is_known =
            |known: &Memory| (&known.narrowing, known.on_missing) == (&now.narrowing, now.on_missing);
        if has_changed_here && !is_known(self.remembered.get(name).unwrap_or(&Memory::default())) {
            widened.iter().for_each(|widened| tracing::warn!("route \"{name}\": {widened}"));
            let widened = widened.map(|text| {
                format!("{:.0}: {text}. `feedweir resume {name}` ends this warning", jiff::Timestamp::now())
            });
            self.remember(name, Memory { widened, ..now });
        }
    }

    fn remember(&mut self, name: &str, memory: Memory) {
        self.remembered.insert(name.to_owned(), memory);
        self.unsaved.insert(name.to_owned());
    }

    /// Takes a route as it is now for what the admin wants.
    pub fn accept(&mut self, config: &Config, files: &PluginFiles, name: &str) {
        if let (Some(route), Some(known)) = (config.routes.get(name), self.remembered.get(name)) {
            let narrowing = Narrowing::of(
                Current { config, route, files, is_site: config.sites.contains_key(name) },
                &known.narrowing,
            );
            self.remember(name, Memory { narrowing, ..Memory::default() });
        }
    }

    /// Forgets a route that the journal is about to forget too.
    pub fn forget(&mut self, name: &str) {
        self.remembered.remove(name);
        self.last_seen.remove(name);
        self.last_held.remove(name);
        self.unsaved.remove(name);
    }

    /// Names the sites that the configuration no longer has, though they were never retired.
    pub fn missing_sites(&self, config: &Config) -> Vec<String> {
        let sites = self.remembered.iter().filter(|(_, memory)| memory.narrowing.is_site);
        sites.map(|(name, _)| name).filter(|name| !config.routes.contains_key(*name)).cloned().collect()
    }

    /// Names the routes that get only their own subjects' tombstones. One that is held or absent counts as it last ran,
    /// since tombstones are published on it all the same.
    pub fn with_own_erasures(&self, config: &Config) -> HashSet<String> {
        let before = self
            .remembered
            .iter()
            .filter(|(_, memory)| memory.narrowing.has_own_erasures)
            .map(|(name, _)| name);
        let now =
            config.routes.iter().filter(|(_, route)| route.erasures == Erasures::Own).map(|(name, _)| name);
        before.chain(now).cloned().collect()
    }

    /// Returns the warning of each route whose last change widened it.
    pub fn warnings(&self) -> BTreeMap<String, String> {
        self.remembered
            .iter()
            .filter_map(|(name, memory)| Some((name.clone(), memory.widened.clone()?)))
            .collect()
    }
}

fn what_is_missing(missing: &[Missing]) -> String {
    Vec::from_iter(missing.iter().map(|missing| missing.what.as_str())).join("; ")
}

fn how_to_go_on(route: &str, missing: &[Missing]) -> String {
    let empty_values =
        missing.iter().map(|missing| missing.empty_value.as_ref().map(|value| format!("`{value}`")));
    let write = empty_values.collect::<Option<BTreeSet<_>>>().map(|all| format!("write {} or ", listed(all)));
    format!(
        "it is held, because more could go out than before: {}. Put that back; or, if you meant it, {}run `feedweir resume {route}`",
        what_is_missing(missing),
        write.unwrap_or_default()
    )
}
