//! Keeps a change over HTTP to what the scope `configure` covers: routes, feed configurations, plugins' settings and sites.
//! Whoever has stolen a session must not be able to say where data goes, or who may read it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail};
use indexmap::IndexMap;

use super::route::OWN_FEEDS;
use crate::config::{Client, Route};
use crate::model::text::first_few;
use crate::root_config::Config;
use crate::sinks::Sink;

pub(crate) fn require_within_scope(before: &Config, after: &Config) -> Result<()> {
    let beyond = beyond_scope(before, after);
    if !beyond.is_empty() {
        bail!("the console may not change {}", first_few(beyond, 8));
    }
    Ok(())
}

fn beyond_scope(before: &Config, after: &Config) -> Vec<String> {
    // Every field is named, so that a new one cannot be forgotten here.
    let Config {
        include,
        on_missing,
        plugin_dirs,
        server,
        journal,
        backup,
        sandbox,
        plugins,
        sources,
        templates,
        routes,
        readers,
        sinks,
        sync,
        clients,
        dir: _,
        warnings: _,
        files: _,
        sites: _,
        names_plugin_dirs: _,
    } = after;
    let whole = [
        ("`include`", *include != before.include),
        ("`on_missing`", *on_missing != before.on_missing),
        ("`plugin_dirs`", *plugin_dirs != before.plugin_dirs),
        ("[server]", *server != before.server),
        ("[journal]", *journal != before.journal),
        ("[backup]", *backup != before.backup),
        ("[sandbox]", *sandbox != before.sandbox),
    ];
    let mut beyond =
        Vec::from_iter(whole.into_iter().filter(|(_, differs)| *differs).map(|(what, _)| what.to_owned()));
    let goes_with_site = |route: &String| before.sites.contains_key(route) && !routes.contains_key(route);
    let as_written = |sink: &Sink| {
        let mut written = sink.clone();
        written.exposed.0.clear();
        written
    };
    beyond.extend(refused("sources", &before.sources, sources, |_, _, _| false));
    beyond.extend(refused("sync", &before.sync, sync, |_, _, _| false));
    beyond.extend(refused("readers", &before.readers, readers, |_, was, is| {
        is.is_none() && was.is_some_and(|was| goes_with_site(&was.route))
    }));
    beyond.extend(refused("sinks", &before.sinks, sinks, |_, was, is| match (was, is) {
        (Some(was), None) => goes_with_site(&was.reads.route),
        _ => was.map(as_written) == is.map(as_written),
    }));
    beyond.extend(refused("clients", &before.clients, clients, |name, was, is| match is {
        None => before.sites.contains_key(name),
        Some(is) => {
            after.sites.contains_key(name)
                && is_sites_own(name, was.filter(|_| before.sites.contains_key(name)), is)
        }
    }));
    for (name, plugin) in plugins {
        let was = before.plugins.get(name).and_then(|was| Some(&was.settings_file.as_ref()?.written));
        if plugin
            .settings_file
            .as_ref()
            .is_some_and(|file| !file.written.is_empty() && Some(&file.written) != was)
        {
            beyond.push(format!("the path `settings_file` of plugin \"{name}\""));
        }
    }
    for (name, template) in templates {
        if template.atom.public && before.templates.get(name).is_none_or(|was| !was.atom.public) {
            beyond.push(format!("`atom.public` of template \"{name}\""));
        }
    }
    for (name, route) in routes {
        let keys = keys_beyond_scope(before.routes.get(name).map(|was| &**was), route, before);
        beyond.extend(keys.map(|key| format!("{key} of route \"{name}\"")));
    }
    beyond
}

/// Names the tables that differ in a way that is not allowed.
fn refused<T: PartialEq>(
    section: &str,
    before: &IndexMap<String, T>,
    after: &IndexMap<String, T>,
    is_allowed: impl Fn(&String, Option<&T>, Option<&T>) -> bool,
) -> Vec<String> {
    let is_refused = |name: &&String| {
        before.get(*name) != after.get(*name) && !is_allowed(name, before.get(*name), after.get(*name))
    };
    BTreeSet::from_iter(before.keys().chain(after.keys()))
        .into_iter()
        .filter(is_refused)
        .map(|name| format!("[{section}.{name}]"))
        .collect()
}

/// A site's client may get other tokens, and no scope but its own or one that it has.
fn is_sites_own(name: &String, was: Option<&Client>, is: &Client) -> bool {
    let had = |scope| was.is_some_and(|was| was.scopes.contains(scope));
    is.scopes.iter().all(|scope| scope.feed().or(scope.sync()) == Some(name) || had(scope))
        && !is.tokens.is_empty()
        && was.is_none_or(|was| was.allow_from == is.allow_from)
}

fn keys_beyond_scope(was: Option<&Route>, is: &Route, before: &Config) -> impl Iterator<Item = &'static str> {
    let template = is.template.as_ref().and_then(|name| before.templates.get(name));
    let has_known_file = |file: &String| {
        let [old, own] = [was.and_then(|was| was.written.feeds.as_ref()), Some(file)]
            .map(|file| file.is_some_and(|file| Path::new(file).parent() == Some(Path::new(OWN_FEEDS))));
        // A route gets a copy of its own in that folder, and may go back from there.
        old || own || before.files.contains(&before.dir.join(file))
    };
    let keys = [
        ("`atom.public`", is.atom.public && was.is_none_or(|was| !was.atom.public)),
        ("the path `feeds`", is.written.feeds.as_ref().is_some_and(|file| !has_known_file(file))),
        (
            "the path `sync_config`",
            is.written.has_sync_config
                && was.or(template).is_none_or(|was| was.sync_config != is.sync_config),
        ),
    ];
    keys.into_iter().filter(|(_, is_refused)| *is_refused).map(|(key, _)| key)
}
