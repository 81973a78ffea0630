//! Audits each change to the configuration or the plugins, however it was made, and also one made while stopped.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use super::Handle;
use crate::backup::{Files, blocking};
use crate::journal::{Action, Fact};
use crate::model::text::first_few;
use crate::root_config::Config;

/// Each file's name leads to its digest.
type Digests = BTreeMap<String, String>;

impl Handle {
    pub(super) async fn audit_files(&self, config: &Arc<Config>) -> Result<()> {
        let (main, journal, own) = (self.file.clone(), self.journal.clone(), config.clone());
        let now = blocking(move || Ok(Files::of_running(&main, &own)?.digests(journal.key()))).await?;
        let node = if self.journal.is_shared() { config.server.node.clone() } else { String::new() };
        let before: Option<Digests> = self.journal.fact(Fact::Files(node.clone())).await?;
        if before.as_ref() == Some(&now) {
            return Ok(());
        }
        let mut write = self.journal.write().await?;
        if let Some(before) = &before {
            write
                .audit(
                    Action::new("config change", node.clone()).by("(files)").with(difference(before, &now)),
                )
                .await?;
        }
        write.save_fact(Fact::Files(node), Some(&now)).await?;
        write.commit().await
    }
}

fn difference(before: &Digests, now: &Digests) -> String {
    let changed = now.iter().filter(|(name, digest)| before.get(*name).is_some_and(|own| own != *digest));
    let kinds = [
        ("changed", Vec::from_iter(changed.map(|(name, _)| name))),
        ("added", now.keys().filter(|name| !before.contains_key(*name)).collect()),
        ("removed", before.keys().filter(|name| !now.contains_key(*name)).collect()),
    ];
    let kinds = kinds.iter().filter(|(_, names)| !names.is_empty());
    Vec::from_iter(kinds.map(|(verb, names)| format!("{verb} {}", first_few(names, 10)))).join("; ")
}
