//! Signs admins in. A session is its time of expiry and a random id, signed with an admin's token. So every
//! node of a cluster accepts it, the cookie does not give the token away, and a new token ends it. The journal
//! remembers the sessions that were signed out of.

use axum::Form;
use axum::extract::{FromRequestParts, Query, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use maud::html;
use serde::Deserialize;

use super::forms::Posted;
use super::markup::alert;
use super::page::{self, Failure};
use crate::config::{Client, Scope};
use crate::formats::problem::Problem;
use crate::http::auth::{Caller, authorization, cookies, refuse_other_sites};
use crate::http::{App, proxy};
use crate::journal::Action;
use crate::model::Secret;
use crate::root_config::Config;

const COOKIE: &str = "feedweir_session";
const LIFETIME_SECONDS: i64 = 12 * 3600;

fn sign(token: &Secret, purpose: &str, text: &str) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(token.expose().as_bytes())
        .expect("HMAC takes a key of any length");
    hex::encode(mac.chain_update(purpose).chain_update(text).finalize().into_bytes())
}

fn new_session(token: &Secret) -> String {
    let id = format!("{}-{}", Timestamp::now().as_second() + LIFETIME_SECONDS, uuid::Uuid::new_v4().simple());
    format!("{id}.{}", sign(token, "session", &id))
}

fn admin_tokens(config: &Config) -> impl Iterator<Item = &Secret> {
    config.clients.values().filter_map(Client::admin_token)
}

/// Returns a path that opens the console with no token asked for, for as long as a session lasts.
pub(crate) fn ticket(config: &Config) -> Option<String> {
    admin_tokens(config).next().map(|token| format!("/admin/sign-in.html?ticket={}", new_session(token)))
}

/// Returns a session's id, its time of expiry and its signature.
fn parts_of(session: &str) -> Option<(&str, Timestamp, &str)> {
    let (id, signature) = session.split_once('.')?;
    Some((id, Timestamp::from_second(id.split('-').next()?.parse().ok()?).ok()?, signature))
}

/// Returns the token that has signed a session, if the session has not ended.
async fn token_of(app: &App, session: &str) -> Result<Option<Secret>, Failure> {
    let Some((id, _, signature)) = parts_of(session).filter(|(_, end, _)| *end > Timestamp::now()) else {
        return Ok(None);
    };
    let snapshot = app.supervisor.snapshot();
    let token =
        admin_tokens(&snapshot.config).find(|token| Secret::new(sign(token, "session", id)).is(signature));
    Ok(match token {
        Some(token) if !app.supervisor.journal.has_session_ended(id).await? => Some(token.clone()),
        _ => None,
    })
}

pub(crate) struct Admin {
    /// Each form must send this proof back. No other site can know it.
    pub proof: Secret,
    /// It is empty if the admin has sent the token itself.
    session: String,
    pub caller: Caller,
}

impl Admin {
    /// Makes a key under which this session alone finds something again.
    pub fn own_key(&self, name: &str) -> String {
        format!("{}:{name}", self.proof.expose())
    }

    pub async fn is_still_signed_in(&self, app: &App) -> bool {
        self.caller.again(app).require(&Scope::Admin).is_ok()
            && (self.session.is_empty()
                || token_of(app, &self.session).await.is_ok_and(|token| token.is_some()))
    }
}

impl FromRequestParts<App> for Admin {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self, Response> {
        let mut by_cookie = None;
        for session in Vec::from_iter(cookies(request, COOKIE)) {
            let token = token_of(app, session).await.map_err(IntoResponse::into_response)?;
            by_cookie = by_cookie.or(token.map(|token| (token, session)));
        }
        let by_header = || Some((Secret::new(authorization(request)?), ""));
        let path = request.uri.path_and_query();
        // A form that comes too late leads to the overview: its page may be one that cannot be opened by itself.
        let here =
            path.and_then(|path| path.as_str().strip_prefix("/admin/")).filter(|_| request.method.is_safe());
        let here = here.unwrap_or_default();
        let too_late =
            (!request.method.is_safe()).then_some("Your session has ended, so nothing was changed.");
        let (token, session) = by_cookie
            .or_else(by_header)
            .ok_or_else(|| sign_in_page(StatusCode::UNAUTHORIZED, here, too_late))?;
        admit(app, request, &token, here).map_err(|refusal| *refusal)?;
        Ok(Self {
            proof: Secret::new(sign(&token, "csrf", session)),
            session: session.to_owned(),
            caller: Caller::with_token(app, request, token.expose()),
        })
    }
}

fn admit(app: &App, request: &Parts, token: &Secret, next: &str) -> Result<(), Box<Response>> {
    let caller = Caller::with_token(app, request, token.expose());
    caller.require(&Scope::Admin).map_err(|Problem { status, .. }| {
        let why = match status {
            StatusCode::FORBIDDEN => "That token lacks the scope \"admin\".",
            _ => "No client has that token, or it may not be used from this address.",
        };
        sign_in_page(status, next, Some(why)).into()
    })
}

fn sign_in_page(status: StatusCode, next: &str, why: Option<&str>) -> Response {
    let body = html! {
        @if let Some(why) = why { (alert(why)) }
        form.fields method="post" action="sign-in.html" {
            input type="hidden" name="next" value=(next);
            label { "Admin token" input type="password" name="token" autocomplete="current-password" required autofocus; }
            button.primary { "Sign in" }
        }
        p.quiet { "It is the token of a client with the scope " code { "admin" } " in feedweir.toml." }
    };
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer realm=\"feedweir\"")];
    (status, challenge, page::frame("Sign in", html! {}, body)).into_response()
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Credentials {
    token: String,
    ticket: String,
    next: String,
}

pub(crate) async fn with_token(
    State(app): State<App>,
    request: Parts,
    Form(given): Form<Credentials>,
) -> Result<Response, Failure> {
    refuse_other_sites(&app, &request)?;
    let token = Secret::new(given.token.trim());
    let caller = Caller::with_token(&app, &request, token.expose());
    if caller.require(&Scope::Admin).is_err() {
        app.refusals.note(&app, &caller, request.uri.path());
    } else if !admin_tokens(&app.supervisor.snapshot().config).any(|own| *own == token) {
        let why = "A session is signed with the token, so the console needs a client with `token`, not `token_sha256`.";
        return Ok(sign_in_page(StatusCode::FORBIDDEN, &given.next, Some(why)));
    }
    if let Err(refusal) = admit(&app, &request, &token, &given.next) {
        return Ok(*refusal);
    }
    app.audit(&caller, Action::new("sign-in", "")).await;
    Ok(set_session_cookie(&app, &request, &new_session(&token), &given.next))
}

pub(crate) async fn with_ticket(
    State(app): State<App>,
    request: Parts,
    Query(Credentials { ticket, .. }): Query<Credentials>,
) -> Result<Response, Failure> {
    if let Some(token) = token_of(&app, &ticket).await? {
        app.audit(
            &Caller::with_token(&app, &request, token.expose()),
            Action::new("sign-in", "").with("by a link"),
        )
        .await;
        return Ok(set_session_cookie(&app, &request, &ticket, ""));
    }
    let why = (!ticket.is_empty()).then_some("That link is no longer valid.");
    Ok(sign_in_page(StatusCode::UNAUTHORIZED, "", why))
}

/// Sets the cookie and redirects to `next`. With no `Path`, the cookie goes to this folder alone.
fn set_session_cookie(app: &App, request: &Parts, session: &str, next: &str) -> Response {
    let is_secure = proxy::origin(&app.server, request).is_some_and(|origin| origin.starts_with("https:"));
    let cookie =
        format!("{COOKIE}={session}; HttpOnly; SameSite=Lax{}", if is_secure { "; Secure" } else { "" });
    let next = if page::is_own_page(next) { next } else { "./" };
    ([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response()
}

pub(crate) async fn sign_out(State(app): State<App>, posted: Posted) -> Result<impl IntoResponse, Failure> {
    if let Some((id, end, _)) = parts_of(&posted.admin.session) {
        app.supervisor.journal.end_session(id, end).await?;
        posted.audit(Action::new("sign-out", "")).await;
    }
    Ok(([(header::SET_COOKIE, format!("{COOKIE}=; HttpOnly; Max-Age=0"))], Redirect::to("./")))
}
