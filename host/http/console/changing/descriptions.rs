//! Asks plugins what they are for and which settings they take, once for each file.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::http::App;
use crate::model::status::{LoadState, PluginStatus};
use crate::plugins::{Description, Origin, Runner};
use crate::supervisor::Snapshot;

/// A page waits this long for a plugin that has yet to be compiled. The next one finds it done.
const WAIT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(crate) struct Descriptions(Mutex<HashMap<Origin, Arc<Description>>>);

/// One that says nothing of itself, or cannot, has an empty description.
pub(super) struct Described {
    pub status: PluginStatus,
    pub description: Arc<Description>,
}

/// Gives every plugin by its name.
pub(super) async fn described(app: &App, snapshot: &Snapshot) -> BTreeMap<String, Described> {
    let (files, cache) = (snapshot.plugin_files.clone().unwrap_or_default(), &app.console.descriptions.0);
    cache.lock().retain(|origin, _| files.values().any(|own| own == origin));
    let all = snapshot.all_plugins();
    let can_answer = |name: &String| {
        all.get(name).is_some_and(|own| matches!(own.state, LoadState::Loaded | LoadState::Unused))
    };
    let unknown =
        files.iter().filter(|(name, origin)| can_answer(name) && !cache.lock().contains_key(origin));
    let asking = unknown.map(|(name, origin)| {
        let (own, name, origin, sandbox) =
            (app.clone(), name.clone(), origin.clone(), snapshot.config.sandbox(name));
        app.supervisor.routing.spawn(async move {
            let Ok(module) = own.supervisor.runtime.clone().load(origin.clone()).await else { return };
            let description =
                Runner::describe_module(&name, module, sandbox).await.ok().flatten().unwrap_or_default();
            own.console.descriptions.0.lock().insert(origin, description.into());
        })
    });
    let _ = tokio::time::timeout(WAIT, futures_util::future::join_all(asking.collect::<Vec<_>>())).await;
    let cache = cache.lock();
    let describe = |(name, status): (String, PluginStatus)| {
        let description =
            files.get(&status.module).and_then(|origin| cache.get(origin)).cloned().unwrap_or_default();
        (name, Described { status, description })
    };
    all.into_iter().map(describe).collect()
}

impl Described {
    pub fn summary(&self) -> &str {
        self.description.summary.as_deref().unwrap_or("It has no summary.")
    }
}
