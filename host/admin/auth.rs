//! Finds out which clients a request is from.

use std::convert::Infallible;

use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{App, proxy};
use crate::config::Scope;
use crate::wire::problem::Problem;

/// The scopes of each client that the request fits.
pub(super) struct Caller(Vec<Vec<Scope>>);

impl Caller {
    /// A browser sends cookies unasked, so they count only where nothing can be changed.
    pub fn with_cookie(app: &App, request: &Parts) -> Self {
        let cookies =
            request.headers.get_all(header::COOKIE).iter().filter_map(|header| header.to_str().ok());
        let mut cookies = cookies.flat_map(|header| header.split(';'));
        let cookie = cookies.find_map(|cookie| cookie.trim().strip_prefix("feedweir_token="));
        Self::identify(app, request, cookie.map(|token| token.trim_matches('"')))
    }

    fn identify(app: &App, request: &Parts, cookie: Option<&str>) -> Self {
        let authorization = authorization(request);
        let tokens = [authorization.as_deref(), cookie];
        let address = proxy::client_address(&app.server, request);
        let config = &app.supervisor.snapshot().config;
        let fitting = config.clients.values().filter(|client| {
            let has_token = client
                .token
                .as_ref()
                .is_none_or(|token| tokens.iter().flatten().any(|given| token.is(given)));
            let is_within = |ranges: &Vec<ipnet::IpNet>| {
                address.is_some_and(|at| ranges.iter().any(|range| range.contains(&at)))
            };
            has_token && client.allow_from.as_ref().is_none_or(is_within)
        });
        Self(fitting.map(|client| client.scopes.clone()).collect())
    }

    pub fn identified(&self) -> Result<(), Problem> {
        if self.0.is_empty() {
            return Err(Problem::new(
                StatusCode::UNAUTHORIZED,
                "this needs a client's token, or a client's address",
            ));
        }
        Ok(())
    }

    pub fn require(&self, needed: &Scope) -> Result<(), Problem> {
        self.identified()?;
        if self.0.iter().flatten().any(|scope| scope == needed || *scope == Scope::Admin) {
            Ok(())
        } else {
            Err(Problem::new(StatusCode::FORBIDDEN, format!("this needs the scope \"{needed}\"")))
        }
    }
}

impl FromRequestParts<App> for Caller {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self, Infallible> {
        Ok(Self::identify(app, request, None))
    }
}

/// A Bearer token, or the password of Basic.
fn authorization(request: &Parts) -> Option<String> {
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

pub(super) async fn admins_only(caller: Caller, request: Request, next: Next) -> Result<Response, Problem> {
    caller.require(&Scope::Admin)?;
    // A browser that was once given the token as a password adds it to other sites' forms too.
    let site = request.headers().get("sec-fetch-site");
    if !request.method().is_safe() && site.is_some_and(|site| site != "same-origin") {
        return Err(Problem::new(StatusCode::FORBIDDEN, "another site's page may not change anything here"));
    }
    Ok(next.run(request).await)
}
