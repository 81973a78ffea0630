//! Counts the reloads, for the metrics.

use std::collections::BTreeMap;

use crate::model::status::PluginStatus;

#[derive(Clone, Default)]
pub(crate) struct Reloads {
    pub of_config: u64,
    /// Each plugin's name leads to its count of reloads and its last digest.
    pub of_plugins: BTreeMap<String, (u64, String)>,
}

impl Reloads {
    pub fn after(&self, has_new_config: bool, plugins: &BTreeMap<String, PluginStatus>) -> Self {
        let count = |(name, plugin): (&String, &PluginStatus)| {
            let now = match (self.of_plugins.get(name), &plugin.digest) {
                (Some((count, last)), Some(digest)) => (count + u64::from(last != digest), digest.clone()),
                (None, Some(digest)) => (0, digest.clone()),
                (known, None) => known?.clone(),
            };
            Some((name.clone(), now))
        };
        let of_config = self.of_config + u64::from(has_new_config);
        Self { of_config, of_plugins: plugins.iter().filter_map(count).collect() }
    }
}
