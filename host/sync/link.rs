//! Sends the child's calls to its parent.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::header::CONTENT_TYPE;
use url::Url;

use super::config::SyncConfig;
use super::store::Known;
use super::wire::{self, Call, Greeting, MEDIA_TYPE, Reply, Request, VERSION};
use crate::client::session::Session;
use crate::model::limits::SYNC_MESSAGE_BYTES;

/// The parent holds a long poll for this long at most, which is within most proxies' minute.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(50);

pub(super) struct Link<'a> {
    session: Session<'a>,
    url: Url,
    timeout: Duration,
    /// All that is sent and taken over one link goes by this side's tables as they were here, and by the parent's.
    pub ours: Known,
    pub theirs: Arc<Greeting>,
    their_digest: i64,
}

impl<'a> Link<'a> {
    pub async fn open(config: &'a SyncConfig, ours: Known) -> Result<Self> {
        let mut url = config.remote.url.0.clone();
        url.set_path(&format!("{}/sync", url.path().trim_end_matches('/')));
        let (session, timeout) = (Session::new(&config.remote, *config.timeout)?, *config.timeout);
        let mut link = Self { session, url, timeout, ours, theirs: Arc::default(), their_digest: 0 };
        let Reply::Greeting(theirs) = link.send(Call::Wait, true).await? else {
            bail!("the parent gave no greeting")
        };
        (link.their_digest, link.theirs) = (theirs.digest(), theirs.into());
        Ok(link)
    }

    pub async fn call(&mut self, call: Call) -> Result<Reply> {
        let mut reply = self.send(call.clone(), false).await?;
        // A parent that has restarted has forgotten the child's greeting.
        if matches!(&reply, Reply::Greeting(theirs) if theirs.digest() == self.their_digest) {
            reply = self.send(call, true).await?;
        }
        ensure!(!matches!(reply, Reply::Greeting(_)), "the parent's tables have changed");
        Ok(reply)
    }

    async fn send(&mut self, call: Call, greets: bool) -> Result<Reply> {
        let timeout =
            self.timeout + if matches!(call, Call::Wait) && !greets { LONGEST_WAIT } else { Duration::ZERO };
        let (greetings, greeting) =
            ([self.ours.digest, self.their_digest], greets.then(|| (*self.ours.greeting).clone()));
        let (body, url) = (
            bytes::Bytes::from(wire::pack(&Request { version: VERSION, greetings, greeting, call })?),
            &self.url,
        );
        let post = |client: &reqwest::Client| {
            client.post(url.clone()).header(CONTENT_TYPE, MEDIA_TYPE).timeout(timeout).body(body.clone())
        };
        let response = self.session.send(post).await?;
        if !response.status().is_success() {
            let is_unknown = matches!(response.status().as_u16(), 404 | 405);
            let about = if is_unknown {
                "`url` must be the parent's address and then the site's name"
            } else {
                "the parent refuses"
            };
            return Err(self.session.refusal(response).await.context(about));
        }
        let body = self.session.body(response, SYNC_MESSAGE_BYTES).await?;
        wire::unpack(&body)
            .and_then(|json| wire::parse(&json))
            .context("the reply is not a feedweir parent's: check `url`")
    }
}

pub(super) fn unexpected() -> anyhow::Error {
    anyhow::anyhow!("the parent's reply does not fit the request")
}
