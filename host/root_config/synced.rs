//! Finds the sources whose rows are synced, with a parent or with sites.

use std::collections::BTreeSet;

use super::Config;
use crate::config::{Node, Route, Scope};
use crate::sources::sql::SqlSource;
use crate::sync::{SyncConfig, syncable};

impl Config {
    pub fn sync_named(&self, name: &str) -> Option<(&SyncConfig, &SqlSource)> {
        let sync = self.sync.get(name)?;
        Some((sync, syncable(self.sources.get(&sync.source)?).ok()?))
    }

    /// Names the routes that some client may sync with.
    pub fn synced_sites(&self) -> BTreeSet<&String> {
        let scopes = self.clients.values().flat_map(|client| &client.scopes);
        scopes.filter_map(Scope::sync).filter(|route| self.routes.contains_key(*route)).collect()
    }

    /// The error completes a sentence about the route.
    pub fn synced_source<'a>(&'a self, route: &'a Route) -> Result<(&'a str, &'a SqlSource), String> {
        let [name] = &route.sources[..] else {
            return Err("must have exactly one source to be synced".into());
        };
        let source = self.sources.get(name).ok_or("has a source that is not defined")?;
        Ok((name, syncable(source).map_err(|why| format!("has the source \"{name}\", which {why}"))?))
    }

    pub fn is_synced(&self, source: &str) -> bool {
        self.sync.values().any(|sync| sync.source == source)
            || self.synced_sites().into_iter().any(|site| self.routes[site].sources == [source])
    }

    pub(super) fn validate_sync(&self, root: &Node) {
        let (sites, mut sources) = (self.synced_sites(), BTreeSet::new());
        for (name, sync) in &self.sync {
            let table = root.child("sync").child(name);
            sync.validate(&table, self.sources.get(&sync.source));
            if sites.contains(name) {
                table.note("has the name of a site that syncs with this feedweir: give it another");
            } else if !sources.insert(&sync.source) {
                table.refuse(
                    "source",
                    "is synced with another parent already, which would get that one's patients",
                );
            }
        }
        for (name, client) in &self.clients {
            let routes = client
                .scopes
                .iter()
                .filter_map(Scope::sync)
                .filter_map(|route| self.routes.get_key_value(route));
            for (route, why) in
                routes.filter_map(|(name, route)| Some((name, self.synced_source(route).err()?)))
            {
                root.child("clients")
                    .child(name)
                    .refuse("scopes", format!("has \"sync:{route}\", but that route {why}"));
            }
        }
    }
}
