//! Sends requests to another HTTP server, with credentials, deadlines, limits, and errors in plain words.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Method, RequestBuilder, Response, StatusCode, header};
use serde::Deserialize;
use url::Url;
use url::form_urlencoded::byte_serialize;

use super::reason;
use crate::config::{Auth, Basic, OAuth2, Remote};
use crate::model::text::cut;
use crate::model::{Confidential, RetryAfter, Secret};

/// A reply that is only read for its message or its token may have this many bytes.
pub(crate) const SMALL_REPLY_BYTES: usize = 64 * 1024;
/// A server cannot stop a stage for longer than this with one header.
const LONGEST_RETRY_AFTER: Duration = Duration::from_hours(1);

/// The reason for a refusal is cut to this length, and is not waited for longer than this.
const REASON_BYTES: usize = 1000;
const WAIT_FOR_REASON: Duration = Duration::from_secs(2);
/// A shorter part of a URL's path is taken for a word, and is not hidden.
const SHORTEST_KEY_IN_PATH: usize = 16;

/// The connection was made, and then broke before a reply came.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct HungUp(String);

/// No connection could be made, so nothing was sent.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unreachable(String);

/// The reply went on past the limit.
#[derive(Debug, thiserror::Error)]
#[error("the reply is larger than the limit of {} KiB", .0 / 1024)]
pub(crate) struct TooLarge(usize);

pub(crate) struct Session<'a> {
    remote: &'a Remote,
    timeout: Duration,
    client: reqwest::Client,
    /// The OAuth2 token is kept with the time at which to get another.
    token: Mutex<Option<(Secret, Instant)>>,
    /// Of several requests that need a new token, only the one that holds this asks for it.
    renewing: tokio::sync::Mutex<()>,
    /// If true, the reason for a refusal may quote a patient's record.
    pub is_confidential: bool,
}

impl<'a> Session<'a> {
    pub fn new(remote: &'a Remote, timeout: Duration) -> Result<Self> {
        // A redirect could take the credentials, or an entry, to another server.
        Self::with_redirects(remote, timeout, Policy::none())
    }

    /// Starts a session that follows the redirects that stay on the server.
    pub fn following_redirects(remote: &'a Remote, timeout: Duration) -> Result<Self> {
        let origin = remote.url.origin();
        let policy = Policy::custom(move |attempt| match attempt.url().origin() {
            other if other != origin => {
                attempt.error(format!("it redirects to another server, {}", other.ascii_serialization()))
            }
            _ => Policy::limited(5).redirect(attempt),
        });
        Self::with_redirects(remote, timeout, policy)
    }

    fn with_redirects(remote: &'a Remote, timeout: Duration, policy: Policy) -> Result<Self> {
        let mut client = reqwest::Client::builder().redirect(policy).referer(false);
        client = client.connect_timeout(*remote.connect_timeout.as_deref().unwrap_or(&timeout));
        client = client.timeout(timeout).user_agent(concat!("feedweir/", env!("CARGO_PKG_VERSION")));
        if let Some(path) = remote.tls_ca.as_deref() {
            let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let roots = Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
            let roots = roots.with_context(|| format!("{} holds no certificate", path.display()))?;
            client = client.tls_certs_only(roots);
        }
        let (client, (token, renewing)) = (client.build().context("cannot set up TLS")?, Default::default());
        Ok(Self { remote, timeout, client, token, renewing, is_confidential: false })
    }

    pub fn remote(&self) -> &'a Remote {
        self.remote
    }

    pub async fn send(&self, request: impl Fn(&reqwest::Client) -> RequestBuilder) -> Result<Response> {
        let headers = || self.remote.headers.iter();
        self.send_without_headers(|client| {
            headers().fold(request(client), |request, (name, value)| request.header(name, value.expose()))
        })
        .await
    }

    /// Signs in, but leaves the configured `headers` to the caller. A 401 shows that the request did nothing,
    /// so it is sent once more if the token was an old one.
    pub async fn send_without_headers(
        &self,
        request: impl Fn(&reqwest::Client) -> RequestBuilder,
    ) -> Result<Response> {
        let mut may_repeat = self.valid_token().is_some();
        loop {
            let (request, token) = self.authorize(request(&self.client)).await?;
            let response = request.send().await.map_err(|error| self.unreachable(&self.remote.url, error))?;
            if response.status() != StatusCode::UNAUTHORIZED {
                return Ok(response);
            }
            self.token.lock().take_if(|(kept, _)| Some(&*kept) == token.as_ref());
            if !std::mem::take(&mut may_repeat) {
                return Ok(response);
            }
        }
    }

    fn valid_token(&self) -> Option<Secret> {
        let token = self.token.lock().clone();
        token.filter(|(_, renew_at)| *renew_at > Instant::now()).map(|(token, _)| token)
    }

    pub async fn body(&self, mut response: Response, limit: usize) -> Result<Vec<u8>> {
        ensure!(response.content_length().is_none_or(|length| length <= limit as u64), TooLarge(limit));
        let mut body = Vec::new();
        let url = &self.remote.url;
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(url, error))? {
            ensure!(body.len() + chunk.len() <= limit, TooLarge(limit));
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    /// Returns as much of a reply's start as can be read, up to [`SMALL_REPLY_BYTES`] or a little more.
    pub async fn start_of_body(mut response: Response) -> Vec<u8> {
        let mut body = Vec::new();
        while body.len() < SMALL_REPLY_BYTES
            && let Ok(Ok(Some(chunk))) = tokio::time::timeout(WAIT_FOR_REASON, response.chunk()).await
        {
            body.extend_from_slice(&chunk);
        }
        body
    }

    /// Turns a reply that was not the one wanted into an error, with its `Retry-After` as a [`RetryAfter`].
    pub async fn refusal(&self, response: Response) -> anyhow::Error {
        let (status, wait) = (response.status(), retry_after(&response));
        let error = self.refusal_with(status, &Self::start_of_body(response).await);
        wait.into_iter().fold(error, |error, wait| error.context(RetryAfter(wait)))
    }

    pub fn refusal_with(&self, status: StatusCode, body: &[u8]) -> anyhow::Error {
        let details = cut(&self.redact(reason::in_body(body)), REASON_BYTES).into_owned();
        let hint = if status.is_redirection() { "; redirects are not followed" } else { "" };
        if details.is_empty() {
            anyhow!("it answered {status}{hint}")
        } else if self.is_confidential {
            Confidential { what: format!("it answered {status}{hint}"), details }.into()
        } else {
            anyhow!("it answered {status}: {details}{hint}")
        }
    }

    /// Asks for `url` to see whether the server is there and takes the credentials, and says what it answered.
    pub async fn try_request(&self, method: Method, url: &Url) -> Result<String> {
        let response = self.send(|client| client.request(method.clone(), url.clone())).await?;
        match response.status().as_u16() {
            300..=399 | 401 | 407 | 502..=504 => Err(self.refusal(response).await),
            _ => Ok(format!("it answers {} to {method}", response.status())),
        }
    }

    /// Also returns the OAuth2 token that it has used.
    async fn authorize(&self, request: RequestBuilder) -> Result<(RequestBuilder, Option<Secret>)> {
        let request = match &self.remote.auth {
            Auth { bearer: Some(token), .. } => request.bearer_auth(token.expose().trim()),
            Auth { cookie: Some(cookie), .. } => request.header(header::COOKIE, cookie.expose().trim()),
            Auth { basic: Some(basic), .. } => {
                request.basic_auth(&basic.username, Some(basic.password.expose()))
            }
            Auth { oauth2: Some(client), .. } => {
                let _renewing = self.renewing.lock().await;
                let token = match self.valid_token() {
                    Some(token) => token,
                    None => {
                        // What the token's server says has nothing to do with any record.
                        let failed = |error| Unreachable(Confidential::whole(&error));
                        let new = self.new_token(client).await.map_err(|error| {
                            let wait = error.downcast_ref().map(|RetryAfter(wait)| RetryAfter(*wait));
                            wait.into_iter().fold(anyhow::Error::from(failed(error)), anyhow::Error::context)
                        });
                        let new = new.context("cannot get a token")?;
                        self.token.lock().insert(new).0.clone()
                    }
                };
                return Ok((request.bearer_auth(token.expose()), Some(token)));
            }
            _ => request,
        };
        Ok((request, None))
    }

    async fn new_token(&self, client: &OAuth2) -> Result<(Secret, Instant)> {
        #[derive(Deserialize)]
        struct Granted {
            access_token: String,
            #[serde(default)]
            expires_in: serde_json::Value,
        }
        let OAuth2 { token_endpoint: endpoint, client_id, client_secret, scope, audience, resource } = client;
        let [id, secret] = [client_id, client_secret.expose()]
            .map(|text| String::from_iter(byte_serialize(text.as_bytes())));
        let grant = &Some("client_credentials".into());
        let form = [("grant_type", grant), ("scope", scope), ("audience", audience), ("resource", resource)];
        let request = self.client.post(endpoint.as_str()).basic_auth(id, Some(secret)).form(&form);
        let asked = Instant::now();
        let response = request.send().await.map_err(|error| self.unreachable(endpoint, error))?;
        if !response.status().is_success() {
            return Err(self.refusal(response).await);
        }
        let granted = serde_json::from_slice(&self.body(response, SMALL_REPLY_BYTES).await?).ok();
        let Granted { access_token, expires_in } = granted.context("the reply has no `access_token`")?;
        let lifetime = Duration::from_secs(expires_in.as_u64().unwrap_or(300).min(86_400));
        Ok((Secret::new(access_token), asked + lifetime.mul_f32(0.8)))
    }

    /// Makes an error that names the server alone, since a URL's path or query may hold a secret.
    fn unreachable(&self, url: &Url, error: reqwest::Error) -> anyhow::Error {
        let server = url.origin().ascii_serialization();
        if error.is_timeout() {
            let connecting = self.remote.connect_timeout.as_deref().filter(|_| error.is_connect());
            let why = format!("{server} did not answer within {:?}", connecting.unwrap_or(&self.timeout));
            if error.is_connect() { Unreachable(why).into() } else { anyhow!(why) }
        } else {
            let was_connected = !error.is_connect();
            let why =
                format!("cannot reach {server}: {}", anyhow::Error::from(error.without_url()).root_cause());
            if was_connected { HungUp(why).into() } else { Unreachable(why).into() }
        }
    }

    /// Hides every credential in the text, since some servers quote the one that they refuse.
    fn redact(&self, text: String) -> String {
        let Auth { bearer, basic, cookie, oauth2 } = &self.remote.auth;
        let as_sent = |basic: &Basic| {
            Secret::new(STANDARD.encode(format!("{}:{}", basic.username, basic.password.expose())))
        };
        // An error page may quote the URL that was asked for, with a key in its query or in its path.
        let url = &self.remote.url;
        let path_parts =
            url.path_segments().into_iter().flatten().filter(|part| part.len() >= SHORTEST_KEY_IN_PATH);
        let in_url = path_parts.chain(url.query()).map(Secret::new);
        let derived: Vec<Secret> = in_url.chain(basic.iter().map(as_sent)).collect();
        (derived.iter().chain(bearer).chain(cookie).chain(self.remote.headers.values()))
            .chain(basic.iter().map(|basic| &basic.password))
            .chain(oauth2.iter().map(|client| &client.client_secret))
            .chain(self.token.lock().iter().map(|(token, _)| token))
            .map(|secret| secret.expose().trim())
            .filter(|secret| !secret.is_empty())
            .fold(text, |text, secret| text.replace(secret, "[hidden]"))
    }
}

fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date = || {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        u64::try_from(date.as_second() + 1 - jiff::Timestamp::now().as_second()).ok()
    };
    Some(Duration::from_secs(text.parse().ok().or_else(until_date)?).min(LONGEST_RETRY_AFTER))
}
