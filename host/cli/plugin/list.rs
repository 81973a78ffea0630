use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cli::check;
use crate::cli::print::{self, Format};
use crate::model::status::PluginStatus;
use crate::model::text::{did_you_mean, listed, printable};
use crate::plugins::{self, Description, Origin, Runner, Versions};
use crate::root_config::{Config, Reading};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Only this one, with its whole digest and its settings
    name: Option<String>,
    #[command(flatten)]
    format: Format,
}

/// Lists the plugins from their files, so it needs no router. `status` shows which version a router runs.
pub(super) async fn run(file: &Path, Arguments { name, format }: Arguments) -> Result<()> {
    let Reading { config, problems, .. } = Reading::or_empty(file);
    let config = config.ok_or_else(|| problems.clone())?;
    problems.lines().iter().for_each(|problem| eprintln!("warning: {problem}"));
    let found = plugins::find(&config.plugin_dirs)?;
    let names: Vec<&str> = found.keys().map(String::as_str).collect();
    let mut catalog = check::catalog(&config)?;
    catalog.kept = Versions(config.journal.versions_dir()).last_good();
    let mut all = catalog.resolve_fully(&config, &Ok(found.clone()), &names).await.plugins;
    if let Some(name) = &name {
        let known = all.keys().map(String::as_str);
        ensure!(all.contains_key(name), "there is no plugin \"{name}\"{}", did_you_mean(name, known));
        all.retain(|known, _| known == name);
    }
    let description = match name.as_ref().and_then(|name| Some((name, found.get(config.module_of(name))?))) {
        Some((name, origin)) => describe(&config, name, origin).await?,
        None => None,
    };
    if format.json {
        let mut plugins = json!(all);
        name.iter().for_each(|name| plugins[name]["description"] = json!(description));
        print::json(&json!({"plugins": plugins}));
        return Ok(());
    }
    let digits = if name.is_some() { 64 } else { 12 };
    let row = |(name, plugin): (String, PluginStatus)| {
        let digest = format!("{:.digits$}", plugin.digest.unwrap_or_default());
        let origin = plugin.origin.unwrap_or_default();
        let origin = if plugin.module == name { origin } else { format!("{} ({origin})", plugin.module) };
        let cells =
            [name, plugin.state.to_string(), listed(plugin.kinds), digest, listed(plugin.used_by), origin];
        (cells, Vec::from_iter(plugin.error))
    };
    print::table(["NAME", "STATE", "KINDS", "DIGEST", "ROUTES", "ORIGIN"], all.into_iter().map(row));
    description.iter().for_each(super::description::print);
    Ok(())
}

/// A file that cannot be loaded has no description, and its row says why.
async fn describe(config: &Config, name: &str, origin: &Origin) -> Result<Option<Description>> {
    let Ok(module) = check::runtime(config)?.load(origin.clone()).await else { return Ok(None) };
    let warn = |why: String| eprintln!("warning: {}", printable(&format!("plugin \"{name}\" {why}")));
    Ok(Runner::describe_module(name, module, config.sandbox(name)).await.map_err(warn).unwrap_or_default())
}
