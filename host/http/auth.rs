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

use super::{App, proxy};
use crate::config::{AddressRange, Client, Scope};
use crate::formats::problem::Problem;
use crate::supervisor::Snapshot;

pub(crate) struct Caller {
    tokens: Vec<String>,
    address: Option<IpAddr>,
    snapshot: Arc<Snapshot>,
}

impl Caller {
    /// A browser sends cookies unasked, so they count only where nothing can be changed.
    pub fn with_cookie(app: &App, request: &Parts) -> Self {
        Self::identify(app, request, cookies(request, "feedweir_token").next())
    }

    /// Identifies the caller by the token that a console session stands for.
    pub fn with_token(app: &App, request: &Parts, token: &str) -> Self {
        Self { tokens: vec![token.to_owned()], ..Self::identify(app, request, None) }
    }

    fn identify(app: &App, request: &Parts, cookie: Option<&str>) -> Self {
        let tokens = authorization(request).into_iter().chain(cookie.map(String::from)).collect();
        let address = proxy::client_address(&app.server, request);
        Self { tokens, address, snapshot: app.supervisor.snapshot() }
    }

    /// Identifies the same caller again under the current configuration.
    pub fn again(&self, app: &App) -> Self {
        Self { tokens: self.tokens.clone(), address: self.address, snapshot: app.supervisor.snapshot() }
    }

    /// Returns each client whose token and addresses the request fits.
    fn clients(&self) -> impl Iterator<Item = (&String, &Client)> {
        self.snapshot.config.clients.iter().filter(|(_, client)| {
            let has_token =
                client.token.as_ref().is_none_or(|token| self.tokens.iter().any(|given| token.is(given)));
            let is_within = |ranges: &Vec<AddressRange>| {
                self.address.is_some_and(|at| ranges.iter().any(|range| range.contains(&at)))
            };
            has_token && client.allow_from.as_ref().is_none_or(is_within)
        })
    }

    /// Names the clients whose token the request has, for the access log.
    pub fn names(&self) -> String {
        let named = self.clients().filter(|(_, client)| client.token.is_some());
        named.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(",")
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
        let has_token = self.clients().any(|(_, client)| client.token.is_some());
        if has_token { Ok(()) } else { self.require(&Scope::Admin) }
    }

    pub fn require(&self, needed: &Scope) -> Result<(), Problem> {
        self.identified()?;
        let mut scopes = self.clients().flat_map(|(_, client)| &client.scopes);
        let lacking = || Problem::new(StatusCode::FORBIDDEN, format!("this needs the scope \"{needed}\""));
        scopes.find(|scope| [needed, &Scope::Admin].contains(scope)).map(drop).ok_or_else(lacking)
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
    if !head.method.is_safe() {
        refuse_other_sites(&app, &head)?;
    }
    Ok(next.run(Request::from_parts(head, body)).await)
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
