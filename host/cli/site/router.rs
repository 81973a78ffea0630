//! Does what a `site` command needs of the router, or of its journal if it is stopped.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::cli::api::{Api, NotRunning};
use crate::cli::backup::write_log;
use crate::cli::check::catalog;
use crate::http::admin::accounting::FileCommand;
use crate::http::admin::sites::{OldTokens, Retired, Vetted};
use crate::journal::{Action, Journal};
use crate::model::TokenHash;
use crate::model::status::Status;
use crate::model::text::{causes, printable};
use crate::root_config::{Config, journal_of};
use crate::sites::{self, NewSite};

const USUAL_RELOAD: Duration = Duration::from_secs(2);
const WAIT_FOR_RELOAD: Duration = Duration::from_secs(20);
const ASK_EVERY: Duration = Duration::from_millis(50);

pub(super) enum Router {
    Running(Api, Box<Status>),
    Stopped(Journal),
    /// There is no journal yet.
    NeverRun,
}

impl Router {
    pub async fn find(file: &Path) -> Result<Self> {
        let api = Api::new(file)?;
        match api.status().await {
            Err(error) if error.is::<NotRunning>() => {}
            status => return Ok(Self::Running(api, status?.into())),
        }
        let database = journal_of(file)?.database;
        match database.file() {
            Some(file) if !file.exists() => Ok(Self::NeverRun),
            _ => Journal::open(&database).await.map(Self::Stopped),
        }
    }

    pub async fn vet(&self, file: &Path, config: &Config, name: &str, site: &NewSite) -> Result<Vec<String>> {
        let journal = match self {
            Self::Running(api, _) => {
                return Ok(api.post::<Vetted>(&format!("/admin/sites/{name}/check"), site).await?.warnings);
            }
            Self::Stopped(journal) => Some(journal),
            Self::NeverRun => None,
        };
        sites::vet(file, name, site, journal, catalog(config)?).await
    }

    /// Says whether it is known that none of the tokens which a site's file lists as replaced still works.
    pub fn has_seen_newest_token(&self, name: &str) -> bool {
        let Self::Running(_, status) = self else { return false };
        status.config.error.is_none() && status.clients.get(name).is_some_and(|client| !client.rotating)
    }

    pub async fn revoke(&self, file: &Path, name: &str, tokens: &[TokenHash]) -> Result<()> {
        match self {
            Self::Running(api, _) => {
                api.post(&format!("/admin/sites/{name}/revoke"), &OldTokens::of(tokens)).await
            }
            Self::Stopped(journal) => {
                journal.revoke_tokens(name, &sites::former_tokens(file, journal, name, tokens).await?).await
            }
            Self::NeverRun => Ok(()),
        }
    }

    /// Returns false if the journal had no such route.
    pub async fn retire(&self, file: &Path, name: &str, tokens: &[TokenHash]) -> Result<bool> {
        match self {
            Self::Running(api, _) => Ok(api
                .post::<Retired>(&format!("/admin/sites/{name}/retire"), &OldTokens::of(tokens))
                .await?
                .was_known),
            Self::Stopped(journal) => {
                let was_known = journal.knows_route(name).await?;
                self.revoke(file, name, tokens).await?;
                journal.forget_route(name, None).await?;
                journal
                    .commit(Action::new("site retire", name).by(Action::COMMAND_LINE))
                    .await
                    .map(|()| was_known)
            }
            Self::NeverRun => Ok(false),
        }
    }

    /// The file is written by now, so a router that does not take it is only warned of.
    pub async fn wait_until_in_force(&self, token: TokenHash) {
        let (Self::Running(api, _), begun) = (self, Instant::now()) else { return };
        while api.get::<()>(&format!("/admin/tokens/{}", token.to_hex())).await.is_err() {
            if begun.elapsed() > USUAL_RELOAD {
                let refusal = api
                    .status()
                    .await
                    .map_or_else(|error| Some(error.to_string()), |status| status.config.error);
                if let Some(why) =
                    refusal.or((begun.elapsed() > WAIT_FOR_RELOAD).then(|| "see `feedweir status`".into()))
                {
                    return eprintln!("warning: the new token does not work yet: {}", printable(&why));
                }
            }
            tokio::time::sleep(ASK_EVERY).await;
        }
    }

    pub async fn audit(&self, command: FileCommand, name: &str) -> Result<()> {
        match self {
            Self::Running(api, _) => api.audit(command, name).await,
            Self::Stopped(journal) => {
                journal.commit(Action::new(command.into(), name).by(Action::COMMAND_LINE)).await?
            }
            Self::NeverRun => {}
        }
        Ok(())
    }

    pub async fn close(self, file: &Path) -> Result<()> {
        let Self::Stopped(journal) = self else { return Ok(()) };
        if let Err(error) = write_log(file, &journal).await {
            eprintln!(
                "warning: the backup's folder lacks this until the router runs: {}",
                printable(&causes(&error))
            );
        }
        journal.close().await
    }
}
