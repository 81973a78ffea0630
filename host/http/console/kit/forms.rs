//! Takes the console's forms. Each is answered with a redirect, so that Back and Reload send nothing again. What came of it is kept
//! here for the page that follows: no link can make a page claim that something was done.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, post};
use maud::{Markup, html};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::fields::Fields;
use super::markup::alert;
use super::page::{Failure, is_own_page};
use super::recent::Recent;
use super::session::Admin;
use crate::formats::problem::Problem;
use crate::http::App;
use crate::journal::Action;

/// This parameter of a page's query names the answer that it is to show.
pub(super) const ANSWER: &str = "answer";

pub(crate) type Answers = Recent<OnceCell<Answer>, 64>;

/// An admin has sent this form from one of the console's own pages.
pub(crate) struct Posted {
    pub app: App,
    pub admin: Admin,
    pub fields: Fields,
    /// The form was on this page.
    pub back: String,
}

#[derive(Default)]
pub(crate) struct Answer {
    /// The browser goes on to this page, and to this element of it.
    to: String,
    anchor: String,
    pub(super) notices: Vec<Markup>,
    /// The page's form is filled in with these.
    pub(super) kept: Option<Fields>,
    pub(super) shown_once: Mutex<Option<Markup>>,
    /// The admin may not do this at all.
    forbidden: Option<String>,
}

impl Answer {
    pub fn to(page: impl Into<String>) -> Self {
        Self { to: page.into(), ..Self::default() }
    }

    pub fn at(self, anchor: &str) -> Self {
        Self { anchor: format!("#{}", crate::model::template::encode(anchor)), ..self }
    }

    pub fn saying(mut self, notice: Markup) -> Self {
        self.notices.push(notice);
        self
    }

    pub fn keeping(self, fields: Fields) -> Self {
        Self { kept: Some(fields), ..self }
    }

    pub fn showing_once(self, secret: Markup) -> Self {
        Self { shown_once: Some(secret).into(), ..self }
    }
}

/// Serves a form. If its handler fails, the form's page comes back with the reason, and filled in as it was sent.
pub(crate) fn form<F>(handler: fn(Arc<Posted>) -> F) -> MethodRouter<App>
where
    F: Future<Output = Result<Answer, Problem>> + Send + 'static,
{
    post(move |posted: Posted| posted.answer(handler))
}

impl Posted {
    pub fn new(app: App, admin: Admin, fields: Fields, here: &str) -> Result<Self, Failure> {
        if !admin.proof.is(fields.get("csrf")) {
            let why = "Nothing was changed: the form is from another site, or from an earlier session. Open the page again.";
            return Err(Problem::new(StatusCode::FORBIDDEN, why).into());
        }
        let back = Some(fields.get("back")).filter(|back| is_own_page(back)).unwrap_or(here).to_owned();
        Ok(Self { app, admin, fields, back })
    }

    pub fn get(&self, name: &str) -> &str {
        self.fields.get(name)
    }

    /// Leads back to the form's page.
    pub fn back(&self) -> Answer {
        Answer::to(&self.back)
    }

    pub async fn audit(&self, action: Action) {
        self.app.audit(&self.admin.caller, action).await;
    }

    /// A double click sends a form twice. It is acted on once, to its end even if the browser goes away, and both get that answer.
    pub async fn answer<F>(self, handler: impl FnOnce(Arc<Self>) -> F + Send + 'static) -> Response
    where
        F: Future<Output = Result<Answer, Problem>> + Send + 'static,
    {
        let once = self
            .fields
            .filled("once")
            .map_or_else(|| uuid::Uuid::new_v4().to_string(), |_| self.fields.link(""));
        let name = crate::plugins::digest(once.as_bytes())[..16].to_owned();
        let cell = self.app.console.answers.get_or_add(&self.admin.own_key(&name), OnceCell::new);
        let posted = Arc::new(self);
        let work = tokio::spawn(async move {
            let act =
                async || handler(posted.clone()).await.unwrap_or_else(|problem| posted.refusal(problem));
            cell.get_or_init(act).await.redirect(&name)
        });
        work.await.unwrap_or_else(|error| Failure::from(anyhow::Error::from(error)).into_response())
    }

    fn refusal(&self, Problem { status, detail }: Problem) -> Answer {
        let answer = self.back().saying(alert(&detail)).keeping(self.fields.clone());
        Answer { forbidden: (status == StatusCode::FORBIDDEN).then_some(detail), ..answer }
    }
}

impl Answer {
    fn redirect(&self, name: &str) -> Response {
        let Self { to, anchor, notices, kept, forbidden, .. } = self;
        if let Some(why) = forbidden {
            return Failure::from(Problem::new(StatusCode::FORBIDDEN, why)).into_response();
        } else if notices.is_empty() && kept.is_none() {
            return Redirect::to(&format!("{to}{anchor}")).into_response();
        }
        Redirect::to(&format!("{to}{}{ANSWER}={name}{anchor}", if to.contains('?') { '&' } else { '?' }))
            .into_response()
    }
}

impl FromRequest<App> for Posted {
    type Rejection = Response;

    async fn from_request(request: Request, app: &App) -> Result<Self, Response> {
        let (mut parts, body) = request.into_parts();
        let admin = Admin::from_request_parts(&mut parts, app).await?;
        let here = super::page::file_of(parts.uri.path()).to_owned();
        let body = Bytes::from_request(Request::from_parts(parts, body), app)
            .await
            .map_err(IntoResponse::into_response)?;
        Self::new(app.clone(), admin, Fields::parse(&body), &here).map_err(IntoResponse::into_response)
    }
}

/// Gives the hidden fields that every form needs. After it, the browser comes `back` to that page.
pub(crate) fn form_fields(admin: &Admin, back: &str) -> Markup {
    html! { (hidden("csrf", admin.proof.expose())) (hidden("back", back)) (hidden("once", uuid::Uuid::new_v4().simple())) }
}

pub(crate) fn hidden(name: &str, value: impl ToString) -> Markup {
    html! { input type="hidden" name=(name) value=(value.to_string()); }
}

/// Turns an error into one that the admin can mend.
pub(crate) fn refused(error: impl Into<anyhow::Error>) -> Problem {
    Problem::bad_request(crate::model::text::causes(&error.into()))
}
