//! Finds out which clients a request is from.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{App, audit, proxy};
use crate::config::{AddressRange, Client, Scope};
use crate::formats::problem::Problem;
use crate::model::TokenHash;
use crate::supervisor::Snapshot;

#[derive(Clone)]
pub(crate) struct Caller {
    /// The request has these tokens, whether or not they are any client's.
    tokens: Vec<TokenHash>,
    pub address: Option<IpAddr>,
    snapshot: Arc<Snapshot>,
    /// The request fits the token and the addresses of the clients at these places in the configuration.
    places: Vec<usize>,
}

impl Caller {
    /// A browser sends cookies unasked, so they count only where nothing can be changed.
    pub fn with_cookie(app: &App, request: &Parts) -> Self {
        Self::identify(app, request, cookies(request, "feedweir_token").next())
    }

    /// Identifies the caller by the token that a console session stands for.
    pub fn with_token(app: &App, request: &Parts, token: &str) -> Self {
        Self::new(app, vec![TokenHash::of(token)], proxy::client_address(&app.server, request))
    }

    fn identify(app: &App, request: &Parts, cookie: Option<&str>) -> Self {
        let tokens = authorization(request).as_deref().into_iter().chain(cookie).map(TokenHash::of).collect();
        Self::new(app, tokens, proxy::client_address(&app.server, request))
    }

    /// Identifies the same caller again under the current configuration.
    pub fn again(&self, app: &App) -> Self {
        Self::new(app, self.tokens.clone(), self.address)
    }

    fn new(app: &App, tokens: Vec<TokenHash>, address: Option<IpAddr>) -> Self {
        let snapshot = app.supervisor.snapshot();
        let valid = Vec::from_iter(tokens.iter().filter(|token| !app.supervisor.visits.is_revoked(token)));
        let is_within = |ranges: &Vec<AddressRange>| {
            address.is_some_and(|at| ranges.iter().any(|range| range.contains(&at)))
        };
        let fits = |client: &Client| {
            (client.tokens.is_empty() || valid.iter().any(|token| client.tokens.contains(token)))
                && client.allow_from.as_ref().is_none_or(is_within)
        };
        let clients = snapshot.config.clients.values().enumerate();
        let places = clients.filter(|(_, client)| fits(client)).map(|(place, _)| place).collect();
        Self { tokens, address, snapshot, places }
    }

    fn clients(&self) -> impl Iterator<Item = (&String, &Client)> {
        self.places.iter().filter_map(|place| self.snapshot.config.clients.get_index(*place))
    }

    /// Gives the clients whose token the request has.
    pub fn by_token(&self) -> impl Iterator<Item = (&String, &Client)> {
        self.clients().filter(|(_, client)| !client.tokens.is_empty())
    }

    /// Names the clients for the access log.
    pub fn names(&self) -> String {
        self.by_token().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(",")
    }

    /// Names the clients that read with this very scope. A token says more than an address that several share.
    pub fn having(&self, scope: &Scope) -> Vec<&String> {
        let has_token = self.by_token().next().is_some();
        let having = self.clients().filter(|(_, client)| client.scopes.contains(scope));
        having.filter(|(_, client)| client.tokens.is_empty() != has_token).map(|(name, _)| name).collect()
    }

    /// Gives the tokens of one of its clients that this request makes obsolete.
    pub fn replaces<'a>(&'a self, client: &'a Client) -> impl Iterator<Item = &'a TokenHash> {
        let own = self.tokens.iter().filter(|token| client.tokens.contains(token));
        own.flat_map(|token| client.replaced_by(*token))
    }

    /// Names the client whose token the request has, even if that is refused.
    pub fn claimed_name(&self) -> Option<&String> {
        let mut clients = self.snapshot.config.clients.iter();
        let owner = clients.find(|(_, client)| self.tokens.iter().any(|token| client.tokens.contains(token)));
        owner.or_else(|| self.clients().next()).map(|(name, _)| name)
    }

    /// Says why a request's token has got it nowhere, if it has one.
    pub fn why_refused(&self, app: &App) -> Option<String> {
        let (token, mut clients) = (self.tokens.first()?, self.snapshot.config.clients.iter());
        let owner = clients.find(|(_, client)| client.tokens.contains(token)).map(|(name, _)| name);
        Some(match (owner, app.supervisor.visits.is_revoked(token)) {
            (Some(name), true) => format!("it is a token of client \"{name}\" that was replaced or retired"),
            (None, true) => "it was replaced, or its site retired".into(),
            (None, false) => "no client has it".into(),
            (Some(name), false) if self.by_token().next().is_none() => {
                format!("client \"{name}\" may not use it from there")
            }
            (Some(name), false) => format!("client \"{name}\" may not do that"),
        })
    }

    pub fn identified(&self) -> Result<(), Problem> {
        let why = match self.address {
            Some(_) => "this needs a client's token, or a client's address",
            None => {
                "this needs a client's token. The address of a forwarded request counts only if a proxy in \
                server.trusted_proxies gives it in X-Forwarded-For"
            }
        };
        self.clients().next().map(drop).ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, why))
    }

    /// Any client's token will do, but an address alone will not.
    pub fn require_token(&self) -> Result<(), Problem> {
        let has_token = self.by_token().next().is_some();
        if has_token { Ok(()) } else { self.require(&Scope::Admin) }
    }

    pub fn require(&self, needed: &Scope) -> Result<(), Problem> {
        self.identified()?;
        let mut scopes = self.clients().flat_map(|(_, client)| &client.scopes);
        let lacking = || Problem::new(StatusCode::FORBIDDEN, format!("this needs the scope \"{needed}\""));
        scopes
            .find(|scope| *scope == needed || **scope == Scope::Admin && *needed != Scope::Configure)
            .map(drop)
            .ok_or_else(lacking)
    }
}

impl FromRequestParts<App> for Caller {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self, Infallible> {
        Ok(Self::identify(app, request, None))
    }
}

pub(super) fn cookies<'a>(request: &'a Parts, name: &'a str) -> impl Iterator<Item = &'a str> {
    let headers = request.headers.get_all(header::COOKIE).iter().filter_map(|header| header.to_str().ok());
    let value =
        move |cookie: &'a str| Some(cookie.trim().strip_prefix(name)?.strip_prefix('=')?.trim_matches('"'));
    headers.flat_map(|header| header.split(';')).filter_map(value)
}

/// Returns the request's Bearer token, or its password if it uses Basic.
pub(super) fn authorization(request: &Parts) -> Option<String> {
    let (scheme, value) = request.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.trim().to_owned()),
        "basic" => {
            let pair = String::from_utf8(STANDARD.decode(value.trim()).ok()?).ok()?;
            pair.split_once(':').map(|(_, password)| password.to_owned())
        }
        _ => None,
    }
}

pub(super) async fn admins_only(
    State(app): State<App>,
    caller: Caller,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    caller.require(&Scope::Admin)?;
    let (head, body) = request.into_parts();
    if head.method.is_safe() {
        return Ok(next.run(Request::from_parts(head, body)).await);
    }
    refuse_other_sites(&app, &head)?;
    if audit::changes_nothing(head.uri.path()) {
        return Ok(next.run(Request::from_parts(head, body)).await);
    }
    // A change has a task of its own, so that it is audited even if its client goes away.
    let change = tokio::spawn(async move {
        let by_path = audit::action_of(&head.method, head.uri.path());
        let mut response = next.run(Request::from_parts(head, body)).await;
        if let Some(action) =
            response.extensions_mut().remove().or(by_path).filter(|_| response.status().is_success())
        {
            app.audit(&caller, action).await;
        }
        response
    });
    Ok(change.await.map_err(anyhow::Error::from)?)
}

/// A browser that was once given the token as a password adds it to other sites' forms too. Over plain
/// HTTP it sends no `Sec-Fetch-Site`, and only `Origin` tells.
pub(super) fn refuse_other_sites(app: &App, request: &Parts) -> Result<(), Problem> {
    let is_foreign = match (request.headers.get("sec-fetch-site"), request.headers.get(header::ORIGIN)) {
        (Some(site), _) => site != "same-origin",
        (None, Some(origin)) => {
            !origin.to_str().is_ok_and(|origin| proxy::is_own_origin(&app.server, request, origin))
        }
        (None, None) => false,
    };
    let why = "another site's page may not change anything here. Behind a proxy, set server.public_url or pass on Host";
    if is_foreign { Err(Problem::new(StatusCode::FORBIDDEN, why)) } else { Ok(()) }
}
