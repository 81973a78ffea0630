//! Checks a new site before its file is written.

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};

use super::NewSite;
use crate::journal::Journal;
use crate::model::{Secret, TokenHash};
use crate::root_config::{Config, Reading};
use crate::supervisor::{Catalog, Readiness, find_plugins};
use crate::sync::Stores;

/// Fails unless the site would run, and gives what an admin should know of it. With no `journal` there is
/// none yet.
pub(crate) async fn vet(
    main: &Path,
    name: &str,
    site: &NewSite,
    journal: Option<&Journal>,
    mut catalog: Catalog,
) -> Result<Vec<String>> {
    let (file, own_name, own_site) = (main.to_owned(), name.to_owned(), site.clone());
    let read = move || {
        let config = Reading::of(&file).valid().map_err(|problems| {
            anyhow!("no site can start until the configuration is mended: {}", problems.lines().join("; "))
        })?;
        let edit = own_site.edit(&config, &own_name, TokenHash::of(Secret::new_token().expose()))?;
        let with_site = edit.validate(&file)?;
        anyhow::Ok((find_plugins(&with_site.plugin_dirs), with_site))
    };
    let (plugin_files, mut config) = tokio::task::spawn_blocking(read).await??;
    if let Some(journal) = journal
        && journal.knows_route(name).await?
    {
        bail!(
            "the journal still has an earlier route \"{name}\", whose entries the site could read: `feedweir site retire {name}` deletes them"
        );
    }
    let others = config.clients.iter().filter(|(own, client)| {
        *own != name
            && client
                .scopes
                .iter()
                .any(|scope| scope.feed().or(scope.sync()).is_some_and(|route| route == name))
    });
    let mut warnings =
        Vec::from_iter(others.map(|(other, _)| format!("client \"{other}\" can read the site's feeds too")));
    config.routes.retain(|own, _| own == name);
    config.clients.clear();

    let resolution = catalog.resolve_fully(&config, &plugin_files, &[]).await;
    let Some(Readiness::Ready(plan)) = resolution.routes.get(name) else {
        bail!(
            "{}",
            Vec::from_iter(resolution.blocking_problems().into_iter().map(|problem| problem.message))
                .join("; ")
        );
    };
    for plugin in site.settings.keys() {
        let is_used = plan.plugins.iter().any(|used| used.name == *plugin);
        ensure!(
            is_used,
            "template \"{}\" does not use the plugin \"{plugin}\", so its settings would narrow nothing",
            site.template
        );
    }
    refuse_wrong_places(&config).await?;
    if let Some((name, source)) = config.synced_source(&plan.route).ok().filter(|_| site.sync) {
        Stores::default().of(name, source).check().await?;
    }
    if plan.route.filters().next().is_none() {
        warnings.push("the site has no filter, and gets every patient".into());
    }
    if plan.route.atom.public {
        warnings
            .push("the template makes the site's feeds public, so anyone can read them with no token".into());
    }
    warnings.extend(config.doubts().into_iter().map(|doubt| doubt.message));
    Ok(warnings)
}

async fn refuse_wrong_places(config: &Config) -> Result<()> {
    if let Some(why) = config
        .routes
        .values()
        .find_map(|route| config.lacks_locations(route).or_else(|| config.hopeless_pattern(route)))
    {
        bail!(why);
    }
    let faults = Vec::from_iter(config.location_faults().await?.into_iter().map(|(_, fault)| fault));
    ensure!(faults.is_empty(), "{}", faults.join("; "));
    Ok(())
}
