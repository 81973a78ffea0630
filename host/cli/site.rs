//! Implements the `site` commands. They write the files themselves, and work with the router stopped too.

mod list;
mod router;

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::print::{self, Format};
use super::setting::setting;
use crate::config::{NAME_RULE, Route, is_name};
use crate::http::admin::accounting::FileCommand;
use crate::journal::Action;
use crate::model::text::{brief, printable};
use crate::model::{Secret, TokenHash};
use crate::root_config::{Config, Deed, Edit, Reading};
use crate::sites::{self, ForChild, NewSite};
use router::Router;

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
        /// The site syncs rows with a feedweir of its own, and does not read feeds
        #[arg(long)]
        sync: bool,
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
        Command::Add { name, template, settings, sync, format } => {
            let mut site = NewSite { template, settings: Default::default(), sync };
            for (plugin, key, value) in settings {
                let is_new =
                    site.settings.entry(plugin.clone()).or_default().insert(key.clone(), value).is_none();
                ensure!(
                    is_new,
                    "{plugin}.{key} is set twice: give a list, as in --set '{plugin}.{key}=[\"one\", \"two\"]'"
                );
            }
            Change::make(file, &name, format, async |change| change.add(&site).await).await
        }
        Command::List(arguments) => list::run(file, arguments).await,
        Command::Rotate { name, now, format } => {
            Change::make(file, &name, format, async |change| change.rotate(now).await).await
        }
        Command::Retire { name, format } => {
            Change::make(file, &name, format, async |change| change.retire().await).await
        }
    }
}

/// A change is to the site of this name, in the configuration of this main file.
struct Change<'a> {
    file: &'a Path,
    name: &'a str,
    config: Config,
    router: Router,
    format: Format,
}

impl<'a> Change<'a> {
    async fn make(
        file: &'a Path,
        name: &'a str,
        format: Format,
        work: impl AsyncFnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        ensure!(is_name(name), "\"{}\" {NAME_RULE}", brief(name));
        // As much is read as can be, since an admin's shell seldom holds the secrets of the sources.
        let Reading { config, problems, .. } = Reading::of(file);
        let change =
            Self { file, name, config: config.ok_or(problems)?, router: Router::find(file).await?, format };
        let result = work(&change).await;
        result.and(change.router.close(file).await)
    }

    async fn add(&self, site: &NewSite) -> Result<()> {
        let (Self { file, name, config, router, .. }, token) = (self, Secret::new_token());
        let edit = site.edit(config, name, TokenHash::of(token.expose()))?;
        let warnings = router.vet(file, config, name, site).await?;
        let path = &edit.files[0].path;
        let path = path.strip_prefix(&config.dir).unwrap_or(path);
        self.apply(&edit, "site add")?;
        warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
        self.hand_over(
            &config.templates[&site.template],
            site.sync,
            &token,
            &format!("Added site \"{name}\" in {}.", path.display()),
        )
        .await;
        router.audit(FileCommand::SiteAdd, name).await
    }

    /// If the history cannot be written from here, the router adds the version when it reads the file.
    fn apply(&self, edit: &Edit, command: &str) -> Result<()> {
        edit.apply(self.file, Deed::new(Action::COMMAND_LINE, command, self.name)).map(drop)
    }

    fn tokens(&self) -> &[TokenHash] {
        self.config.clients.get(self.name).map_or(&[], |client| &client.tokens)
    }

    async fn rotate(&self, ends_old_now: bool) -> Result<()> {
        let (Self { file, name, config, router, .. }, token) = (self, Secret::new_token());
        let client = config.clients.get(*name).filter(|_| !ends_old_now);
        let replaced = client.map(|client| sites::tokens_in_use(client, router.has_seen_newest_token(name)));
        let edit =
            sites::rotation(config, name, TokenHash::of(token.expose()), replaced.unwrap_or_default())?;
        self.apply(&edit, "site rotate")?;
        // The new token is shown whatever becomes of this, since the file has it by now.
        let revoked = if ends_old_now { router.revoke(file, name, self.tokens()).await } else { Ok(()) };
        let old = match (ends_old_now, &revoked) {
            (false, _) => "works until this one is first used",
            (true, Ok(())) => "no longer works",
            (true, Err(_)) => "works until the router has read the file",
        };
        self.hand_over(
            &config.routes[*name],
            config.clients[*name].scopes.iter().any(|scope| scope.sync().is_some()),
            &token,
            &format!("Site \"{name}\" has a new token. The old one {old}."),
        )
        .await;
        revoked.and(router.audit(FileCommand::SiteRotate, name).await)
    }

    /// Shows the token, which is stored nowhere, with the lines for the child.
    async fn hand_over(&self, route: &Route, syncs: bool, token: &Secret, done: &str) {
        let (name, server) = (self.name, &self.config.server);
        let (ForChild { url, lines: child }, token) =
            (ForChild::new(server, name, route, syncs, token), token.expose());
        self.format.print(&json!({"name": name, "token": token, "url": url, "child": child}), |_| {
            print::line(format!(
                "{done}\nThe token is shown only now: {token}\n\nIn the child's configuration:\n"
            ));
            child.lines().for_each(|line| print::line(printable(line)));
            if server.public_url.is_none() {
                print::line(format!("\n{}", ForChild::LACKS_ADDRESS));
            }
        });
        self.router.wait_until_in_force(TokenHash::of(token)).await;
    }

    async fn retire(&self) -> Result<()> {
        let Self { file, name, config, router, format } = self;
        // A site whose file was deleted by hand, or whose retirement was cut off, is left in the journal alone.
        let is_elsewhere = config.routes.contains_key(*name) || config.clients.contains_key(*name);
        let unknown = match sites::removal(config, name) {
            Ok(edit) => self.apply(&edit, "site retire").map(|()| None)?,
            Err(error) if is_elsewhere || sites::own_file(config, name).is_some() => return Err(error),
            Err(error) => Some(error),
        };
        let was_known = router.retire(file, name, self.tokens()).await?;
        match unknown {
            Some(error) if !was_known => return Err(error),
            Some(_) => {
                sites::note_retirement(file, config, Deed::new(Action::COMMAND_LINE, "site retire", name))
            }
            None => {}
        }
        format.print(&json!({"retired": name}), |_| {
            print::line(format!(
                "Retired site \"{name}\". Its token no longer works, and its entries are deleted."
            ));
        });
        Ok(())
    }
}
