//! Connects to a NATS server.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_nats::{Auth, AuthError, Client, ConnectErrorKind, ConnectOptions, Event, ServerError};
use nkeys::{KeyPair, KeyPairType};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::sync::watch;
use url::Url;

use super::Nats;
use crate::config::FilePath;
use crate::sinks::broker::tls;

/// A server that has vanished is noticed after three of these.
const PING_EVERY: Duration = Duration::from_secs(15);

/// Holds the subjects that the user may not publish to. The server says so apart from any message, and
/// gives the message itself no answer.
#[derive(Clone, Default)]
pub(super) struct Denied(watch::Sender<HashSet<String>>);

impl Denied {
    fn note(&self, event: &Event) {
        if let Event::ServerError(ServerError::Other(text)) = event
            && let Some((_, subject)) = text.split_once("Permissions Violation for Publish to ")
        {
            self.0.send_modify(|all| _ = all.insert(subject.trim_matches(['"', '\'']).to_owned()));
        }
    }

    pub fn forget(&self) {
        self.0.send_modify(HashSet::clear);
    }

    /// Returns once this subject has been denied.
    pub async fn subject(&self, subject: &str) {
        let _ = self.0.subscribe().wait_for(|all| all.contains(subject)).await;
    }
}

pub(super) async fn connect(nats @ Nats { broker, .. }: &Nats) -> Result<(Client, Denied)> {
    let url = Url::parse(broker.url.whole.expose())?;
    // The client would reconnect by itself and go on in mid-batch, past the messages that were
    // lost. It has no setting against that, but it cannot without credentials.
    let (mut auth, key) = (credentials(&url), user_key(nats).await?);
    if let Some((key, jwt)) = &key {
        (auth.nkey, auth.jwt) = (jwt.is_none().then(|| key.public_key()), jwt.clone());
    }
    let auth = Mutex::new(Some(auth));
    let lost = || AuthError::new("the connection was lost");
    let auth_once = move |nonce: Vec<u8>| {
        let mut auth = auth.lock().take();
        auth.iter_mut()
            .for_each(|auth| auth.signature = key.as_ref().and_then(|(key, _)| key.sign(&nonce).ok()));
        std::future::ready(auth.ok_or_else(lost))
    };
    let (denied, mut options) =
        (Denied::default(), ConnectOptions::with_auth_callback(auth_once).max_reconnects(1));
    options = options.ignore_discovered_servers().name("feedweir").connection_timeout(*broker.timeout);
    let listener = denied.clone();
    options = options.ping_interval(PING_EVERY).event_callback(move |event| {
        listener.note(&event);
        std::future::ready(())
    });
    if broker.tls_ca.is_some() {
        options = options.tls_client_config(tls(broker.tls_ca.as_ref()).await?);
    }
    let client = options.connect(&broker.url.server).await.map_err(|error| match error.kind() {
        ConnectErrorKind::AuthorizationViolation => anyhow!("the server refuses the credentials"),
        _ => anyhow!("{error}"),
    })?;
    Ok((client, denied))
}

pub(super) fn key_pair(seed: &str) -> Option<KeyPair> {
    KeyPair::from_seed(seed.trim()).ok().filter(|pair| pair.key_pair_type() == KeyPairType::User)
}

/// Gives the key, with the user's JWT if there is one. The file is read for each connection, so it can be renewed.
async fn user_key(Nats { credentials, nkey, .. }: &Nats) -> Result<Option<(KeyPair, Option<String>)>> {
    let Some(FilePath(path)) = credentials else {
        return Ok(nkey.as_ref().and_then(|seed| Some((key_pair(seed.expose())?, None))));
    };
    let text =
        tokio::fs::read_to_string(path).await.with_context(|| format!("cannot read {}", path.display()))?;
    let words = || text.split(|c: char| c.is_whitespace() || c == '\u{feff}');
    let key = words()
        .find_map(key_pair)
        .with_context(|| format!("{} holds no seed of a user's NKey", path.display()))?;
    Ok(Some((key, words().find(|word| word.starts_with("eyJ")).map(String::from))))
}

/// A user with no password is a token, as in NATS's own clients.
fn credentials(url: &Url) -> Auth {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (mut auth, user) = (Auth::new(), Some(decode(url.username())).filter(|user| !user.is_empty()));
    match url.password() {
        Some(password) => (auth.username, auth.password) = (user, Some(decode(password))),
        None => auth.token = user,
    }
    auth
}
