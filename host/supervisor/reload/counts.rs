//! Counts the reloads, for the metrics.

use std::collections::BTreeMap;

use crate::model::status::PluginStatus;

#[derive(Clone, Default)]
pub(crate) struct Reloads {
    pub of_config: u64,
    pub of_plugins: BTreeMap<String, PluginReloads>,
}

#[derive(Clone)]
pub(crate) struct PluginReloads {
    pub count: u64,
    last_digest: String,
}

impl Reloads {
    pub fn after(&self, has_new_config: bool, plugins: &BTreeMap<String, PluginStatus>) -> Self {
        let count = |(name, plugin): (&String, &PluginStatus)| {
            let now = match (self.of_plugins.get(name), &plugin.digest) {
                (known, Some(digest)) => PluginReloads {
                    count: known.map_or(0, |known| known.count + u64::from(known.last_digest != *digest)),
                    last_digest: digest.clone(),
                },
                (known, None) => known?.clone(),
            };
            Some((name.clone(), now))
        };
        let of_config = self.of_config + u64::from(has_new_config);
        Self { of_config, of_plugins: plugins.iter().filter_map(count).collect() }
    }
}
