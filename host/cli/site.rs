//! Implements the `site` commands. They write the files themselves, and work with the router stopped too.

mod list;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::api::{Api, NotRunning};
use super::print::{self, Format};
use super::setting::setting;
use crate::config::{NAME_RULE, Route, is_name};
use crate::http::admin::sites::{Retired, Retirement, Vetted};
use crate::journal::Journal;
use crate::model::status::Status;
use crate::model::text::{brief, printable};
use crate::model::{Secret, TokenHash};
use crate::root_config::{Config, Reading, journal_of};
use crate::sites::{self, NewSite};

const USUAL_RELOAD: Duration = Duration::from_secs(2);
const WAIT_FOR_RELOAD: Duration = Duration::from_secs(20);
const ASK_EVERY: Duration = Duration::from_millis(50);

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Write a site's file, and show its token once
    Add {
        name: String,
        /// One of the configuration's [templates.NAME]
        #[arg(long, value_name = "T")]
        template: String,
        /// A setting of the site's own. VALUE is TOML, or plain text
        #[arg(long = "set", value_name = "PLUGIN.KEY=VALUE", value_parser = setting)]
        settings: Vec<(String, String, Value)>,
        #[command(flatten)]
        format: Format,
    },
    /// Show each site's last visit, and how far behind it is
    List(list::Arguments),
    /// Give a site a new token. The old one works until the new one is first used
    Rotate {
        name: String,
        /// Stop the old one at once, as when it has leaked
        #[arg(long)]
        now: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Stop serving a site, and delete its file and its entries
    Retire {
        name: String,
        #[command(flatten)]
        format: Format,
    },
}

pub(super) async fn run(file: &Path, command: Command) -> Result<()> {
    match command {
        Command::Add { name, template, settings, format } => {
            let mut site = NewSite { template, settings: Default::default() };
            for (plugin, key, value) in settings {
                let is_new =
                    site.settings.entry(plugin.clone()).or_default().insert(key.clone(), value).is_none();
                ensure!(
                    is_new,
                    "{plugin}.{key} is set twice: give a list, as in --set '{plugin}.{key}=[\"one\", \"two\"]'"
                );
            }
            add(file, &name, &site, format).await
        }
        Command::List(arguments) => list::run(file, arguments).await,
        Command::Rotate { name, now, format } => rotate(file, &name, now, format).await,
        Command::Retire { name, format } => retire(file, &name, format).await,
    }
}

/// Reads as much as it can, since an admin's shell seldom holds the secrets of the sources.
fn read(file: &Path) -> Result<Config> {
    let Reading { config, problems, .. } = Reading::of(file);
    config.ok_or_else(|| problems.into())
}

/// Gives the router's API with its status, unless no router is running.
async fn router(file: &Path) -> Result<Option<(Api, Status)>> {
    let api = Api::new(file)?;
    match api.status().await {
        Err(error) if error.is::<NotRunning>() => Ok(None),
        status => Ok(Some((api, status?))),
    }
}

/// Opens the journal of a router that is stopped, unless it has yet to make one.
async fn stopped_journal(file: &Path) -> Result<Option<Journal>> {
    let database = journal_of(file)?;
    match database.file() {
        Some(file) if !file.exists() => Ok(None),
        _ => Journal::open(&database).await.map(Some),
    }
}

async fn add(file: &Path, name: &str, site: &NewSite, format: Format) -> Result<()> {
    let (config, token) = (read(file)?, Secret::new_token());
    let edit = site.edit(&config, name, TokenHash::of(token.expose()))?;
    let router = router(file).await?;
    let warnings = match &router {
        Some((api, _)) => api.post::<Vetted>(&format!("/admin/sites/{name}/check"), site).await?.warnings,
        None => {
            let journal = stopped_journal(file).await?;
            let vetted =
                sites::vet(file, name, site, journal.as_ref(), super::check::catalog(&config)?).await;
            futures_util::future::OptionFuture::from(journal.as_ref().map(Journal::close))
                .await
                .transpose()?;
            vetted?
        }
    };
    let path = edit.path().to_owned();
    edit.apply(file)?;
    warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
    let done =
        format!("Added site \"{name}\" in {}.", path.strip_prefix(&config.dir).unwrap_or(&path).display());
    hand_over(&config, name, &config.templates[&site.template], &token, &done, format);
    wait_until_in_force(router, &token).await;
    Ok(())
}

async fn rotate(file: &Path, name: &str, ends_old_now: bool, format: Format) -> Result<()> {
    let (config, token, router) = (read(file)?, Secret::new_token(), router(file).await?);
    // Once the router has seen a token in use, those that it replaced need not be listed any longer.
    let has_settled = router
        .as_ref()
        .and_then(|(_, status)| status.clients.get(name).filter(|_| status.config.error.is_none()))
        .is_some_and(|client| !client.rotating);
    let old = config.clients.get(name).map_or(&[][..], |client| match client.tokens.last() {
        Some(newest) if has_settled => &client.tokens[client.replaced_by(*newest).len()..],
        _ => &client.tokens,
    });
    let edit =
        sites::rotation(&config, name, TokenHash::of(token.expose()), if ends_old_now { &[] } else { old })?;
    edit.apply(file)?;
    let old = if ends_old_now { "no longer works" } else { "works until this one is first used" };
    hand_over(
        &config,
        name,
        &config.routes[name],
        &token,
        &format!("Site \"{name}\" has a new token. The old one {old}."),
        format,
    );
    wait_until_in_force(router, &token).await;
    Ok(())
}

/// Shows the token, which is stored nowhere, with the lines for the child.
fn hand_over(config: &Config, name: &str, route: &Route, token: &Secret, done: &str, format: Format) {
    let server = &config.server;
    let url = format!(
        "{}/{name}/ws/atomfeed",
        server.public_url.clone().unwrap_or_else(|| server.local_url(*server.listen))
    );
    let categories = toml::Value::from(Vec::from_iter(route.feeds.categories().into_iter().cloned()));
    let token = token.expose();
    let child = format!(
        "[sources.parent]\ntype = \"atom\"\nurl = \"{url}\"\ncategories = {categories}\nauth = {{ bearer = \"{token}\" }}"
    );
    format.print(&json!({"name": name, "token": token, "url": url, "child": child}), |_| {
        print::line(format!("{done}\nThe token is shown only now: {token}\n\nIn the child's configuration:\n"));
        child.lines().for_each(|line| print::line(printable(line)));
        if server.public_url.is_none() {
            print::line("\nPut in the address at which the child reaches this server; server.public_url would give it.");
        }
    });
}

/// The file is written by now, so a router that does not take it is only warned of.
async fn wait_until_in_force(router: Option<(Api, Status)>, token: &Secret) {
    let Some((api, _)) = router else { return };
    let (begun, hash) = (Instant::now(), TokenHash::of(token.expose()).to_hex());
    while api.get::<()>(&format!("/admin/tokens/{hash}")).await.is_err() {
        if begun.elapsed() > USUAL_RELOAD {
            let refusal =
                api.status().await.map_or_else(|error| Some(error.to_string()), |status| status.config.error);
            if let Some(why) =
                refusal.or((begun.elapsed() > WAIT_FOR_RELOAD).then(|| "see `feedweir status`".into()))
            {
                return eprintln!("warning: the change is not in force yet: {}", printable(&why));
            }
        }
        tokio::time::sleep(ASK_EVERY).await;
    }
}

async fn retire(file: &Path, name: &str, format: Format) -> Result<()> {
    // The empty name is that of the event log.
    ensure!(is_name(name), "\"{}\" {NAME_RULE}", brief(name));
    let (config, router) = (read(file)?, router(file).await?);
    let journal = if router.is_none() { stopped_journal(file).await? } else { None };
    let tokens = config
        .sites
        .get(name)
        .and_then(|_| config.clients.get(name))
        .map_or(&[][..], |client| &client.tokens);
    // A site whose file was deleted by hand, or whose retirement was cut off, is left in the journal alone.
    let is_named = config.routes.contains_key(name) || config.clients.contains_key(name);
    let unknown = match sites::removal(&config, name) {
        Ok(edit) => edit.apply(file).map(|()| None)?,
        Err(error) if is_named => return Err(error),
        Err(error) => Some(error),
    };
    let was_known = match (&router, &journal) {
        (Some((api, _)), _) => {
            let token_sha256 = tokens.iter().map(|token| token.to_hex()).collect();
            api.post::<Retired>(&format!("/admin/sites/{name}/retire"), &Retirement { token_sha256 })
                .await?
                .was_known
        }
        (None, Some(journal)) => {
            let was_known = journal.knows_route(name).await?;
            journal.revoke_tokens(name, tokens).await?;
            journal.forget_route(name).await?;
            journal.close().await.map(|()| was_known)?
        }
        (None, None) => false,
    };
    if let Some(error) = unknown.filter(|_| !was_known) {
        return Err(error);
    }
    format.print(&json!({"retired": name}), |_| {
        print::line(format!(
            "Retired site \"{name}\". Its token no longer works, and its entries are deleted."
        ));
    });
    Ok(())
}
