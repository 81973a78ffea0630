//! Connects to a NATS server.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use async_nats::{Auth, AuthError, Client, ConnectErrorKind, ConnectOptions, Event, ServerError};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::watch;
use url::Url;

use crate::client::local::crypto;
use crate::sinks::broker::Broker;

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

pub(super) async fn connect(broker: &Broker) -> Result<(Client, Denied)> {
    let url = Url::parse(broker.url.whole.expose())?;
    // The client would reconnect by itself and go on in mid-batch, past the messages that were
    // lost. It has no setting against that, but it cannot without credentials.
    let auth = Mutex::new(Some(credentials(&url)));
    let lost = || AuthError::new("the connection was lost");
    let auth_once = move |_| std::future::ready(auth.lock().take().ok_or_else(lost));
    let (denied, mut options) =
        (Denied::default(), ConnectOptions::with_auth_callback(auth_once).max_reconnects(1));
    options = options.ignore_discovered_servers().name("feedweir").connection_timeout(*broker.timeout);
    let listener = denied.clone();
    options = options.ping_interval(PING_EVERY).event_callback(move |event| {
        listener.note(&event);
        std::future::ready(())
    });
    if let Some(pem) = broker.own_roots().await? {
        options = options.tls_client_config(trusting_also(&pem)?);
    }
    let client = options.connect(&broker.url.server).await.map_err(|error| match error.kind() {
        ConnectErrorKind::AuthorizationViolation => anyhow!("the server refuses the credentials"),
        _ => anyhow!("{error}"),
    })?;
    Ok((client, denied))
}

fn trusting_also(pem: &str) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    let (added, _) =
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
    ensure!(added > 0, "`tls_ca` holds no certificate");
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let builder =
        ClientConfig::builder_with_provider(crypto().into()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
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
