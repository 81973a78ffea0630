//! Plays the clinics that read the demo's sites.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use crate::client::local;
use crate::journal::{ClientRow, Journal};
use crate::root_config::Config;
use crate::supervisor::Handle;

/// This site's link has been down for days.
const SILENT: &str = "lindi";
const SILENT_FOR: SignedDuration = SignedDuration::from_hours(3 * 24);
const POLL_EVERY: Duration = Duration::from_secs(3);

/// Gives the silent site its last visit, in a journal that no router has open.
pub(super) async fn make_up_past(config: &Config) -> Result<()> {
    let (journal, then) =
        (Journal::open(&config.journal.database).await?, (Timestamp::now() - SILENT_FOR).as_microsecond());
    let (client, last_seen) = (SILENT.into(), Some(then));
    let visit = ClientRow {
        client,
        known_since: then,
        last_seen,
        steady_since: last_seen,
        tokens: Vec::new(),
        saved_at: 0,
    };
    journal.save_visits(&[visit], &[]).await?;
    journal.close().await
}

/// Reads each site's feeds page by page, for as long as its file has the token itself.
pub(super) async fn keep_reading(router: &Handle, url: &str) -> Result<()> {
    let certificate = router.snapshot().config.server.tls_cert.clone();
    let (client, mut pages) =
        (local::client(certificate.as_deref().map(|file| &**file), POLL_EVERY)?, HashMap::new());
    loop {
        let config = router.snapshot().config.clone();
        for (name, token) in config
            .sites
            .keys()
            .filter(|name| *name != SILENT)
            .filter_map(|name| Some((name, config.clients.get(name)?.token.as_ref()?)))
        {
            for category in config.routes[name].feeds.categories() {
                let page = pages.entry((name.clone(), category.clone())).or_insert(1);
                while let Ok(reply) = client
                    .get(format!("{url}/{name}/ws/atomfeed/{category}/{page}"))
                    .bearer_auth(token.expose())
                    .send()
                    .await
                    && reply.text().await.is_ok_and(|feed| feed.contains("rel=\"next-archive\""))
                {
                    *page += 1;
                }
            }
        }
        tokio::time::sleep(POLL_EVERY).await;
    }
}
