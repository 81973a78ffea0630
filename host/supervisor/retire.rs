//! Takes a retired site out of service, once its file has gone.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use tokio::time::{Instant, sleep};

use super::{Command, Handle, Supervisor};
use crate::formats::problem::Problem;
use crate::model::{StageKind, TokenHash};
use crate::root_config::Reading;

const WAIT_FOR_RELOAD: Duration = Duration::from_secs(30);
const ASK_EVERY: Duration = Duration::from_millis(50);

impl Handle {
    /// Revokes these tokens, stops the site's route, and deletes all that the journal has of it.
    pub async fn retire(&self, site: &str, tokens: &[TokenHash]) -> Result<(), Problem> {
        let file = self.file.clone();
        let on_disk = tokio::task::spawn_blocking(move || Reading::of(&file).config)
            .await
            .map_err(anyhow::Error::from)?;
        let conflict =
            |why: &str| Problem::new(StatusCode::CONFLICT, format!("site \"{site}\" is not retired: {why}"));
        if on_disk.is_none_or(|config| config.routes.contains_key(site)) {
            return Err(conflict("the router's configuration files still have it, or cannot be read"));
        }
        self.visits.revoke(&self.journal, site, tokens).await?;
        let deadline = Instant::now() + WAIT_FOR_RELOAD;
        while !self.ask(|done| Command::Release(site.to_owned(), done)).await? {
            if Instant::now() > deadline {
                return Err(conflict(
                    "its tokens no longer work, but the router has not read its files again",
                ));
            }
            sleep(ASK_EVERY).await;
        }
        self.journal.forget_route(site, None).await?;
        self.visits.forget(site);
        tracing::info!("site \"{site}\" is retired, and its entries are deleted");
        Ok(())
    }
}

impl Supervisor {
    /// Stops a route and forgets it, even while the files are refused. Returns false if it would come back.
    pub(super) async fn release(&mut self, route: String) -> bool {
        let on_disk = self.watcher.on_disk.borrow().config.clone();
        if on_disk.is_ok_and(|config| config.routes.contains_key(&route)) {
            return false;
        }
        if self.config.routes.contains_key(&route) {
            let mut rest = self.config.without_routes(&BTreeSet::from([route.clone()]));
            rest.clients.shift_remove(&route);
            self.config = Arc::new(rest);
        }
        self.reconcile().await;
        self.holds.forget(&route);
        self.paused.remove(&StageKind::Route.named(&route));
        self.reconcile().await;
        true
    }
}
