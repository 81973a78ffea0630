//! Holds what a page is asked for with, and the frame around each.

use std::str::FromStr;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::fields::Fields;
use super::forms::{ANSWER, form_fields};
use super::markup::{alert, warning};
use super::session::Admin;
use crate::formats::problem::Problem;
use crate::http::App;
use crate::model::text::brief;
use crate::supervisor::Snapshot;

const MENU: [(&str, &str); 10] = [
    ("Overview", "./"),
    ("Routes", "routes.html"),
    ("Sites", "sites.html"),
    ("Plugins", "plugins.html"),
    ("Parked", "parked.html"),
    ("Entries", "entries.html"),
    ("Tail", "tail.html"),
    ("Marks", "marks.html"),
    ("History", "history.html"),
    ("Audit", "audit.html"),
];
pub(crate) const ROWS: u32 = 50;

/// An admin asks for a page.
pub(crate) struct Visit {
    pub app: App,
    pub admin: Admin,
    pub snapshot: Arc<Snapshot>,
    pub query: Fields,
    /// If the admin has just sent the page's form, it had these.
    pub kept: Option<Fields>,
    file: String,
    notices: Vec<Markup>,
    status: StatusCode,
}

pub(super) fn file_of(path: &str) -> &str {
    path.strip_prefix("/admin/").filter(|file| !file.is_empty()).unwrap_or("./")
}

/// Says whether a link from a form leads to one of the console's pages, and nowhere else.
pub(super) fn is_own_page(link: &str) -> bool {
    let file = link.split('?').next().unwrap_or_default();
    let is_plain = |stem: &str| {
        !stem.starts_with("sign-") && stem.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')
    };
    (file == "./" || file.strip_suffix(".html").is_some_and(is_plain))
        && link.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#')
}

impl FromRequestParts<App> for Visit {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self, Response> {
        let (admin, query) =
            (Admin::from_request_parts(request, app).await?, request.uri.query().unwrap_or_default());
        let (query, mut notices, mut kept) = (Fields::parse(query.as_bytes()), Vec::new(), None);
        if let Some(name) = query.filled(ANSWER) {
            match app.console.answers.get(&admin.own_key(&name)).as_ref().and_then(|cell| cell.get()) {
                Some(answer) => {
                    notices.extend(answer.notices.iter().cloned().chain(answer.shown_once.lock().take()));
                    kept.clone_from(&answer.kept);
                }
                None => notices.push(warning(
                    "What came of that form is no longer known here. The page shows how things are now.",
                )),
            }
        }
        let (file, snapshot) = (file_of(request.uri.path()).into(), app.supervisor.snapshot());
        Ok(Self {
            app: app.clone(),
            admin,
            snapshot,
            query: query.with(ANSWER, ""),
            kept,
            file,
            notices,
            status: StatusCode::OK,
        })
    }
}

impl Visit {
    pub fn get(&self, name: &str) -> &str {
        self.query.get(name)
    }

    /// Gives a field of the form that the admin has just sent.
    pub fn typed(&self, name: &str) -> &str {
        self.kept.as_ref().map_or("", |kept| kept.get(name))
    }

    /// Links to this page with other values in its query.
    pub fn here(&self, changes: &[(&str, &str)]) -> String {
        changes
            .iter()
            .fold(self.query.clone(), |query, (name, value)| query.with(name, value))
            .link(&self.file)
    }

    pub fn form_fields(&self) -> Markup {
        form_fields(&self.admin, &self.here(&[]))
    }

    /// Gives a result, or shows its problem at the top of the page.
    pub fn or_complain<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        let complain = |Problem { status, detail }| {
            self.notices.push(alert(&detail));
            self.status = status;
        };
        result.map_err(complain).ok()
    }

    /// A parameter that is no number is complained of, and then counts as absent.
    pub fn number<T: FromStr>(&mut self, name: &str) -> Option<T> {
        let text = self.query.filled(name)?;
        let number = text.parse().map_err(|_| {
            Problem::bad_request(format!("\"{}\" is no number, so `{name}` is left out.", brief(&text)))
        });
        self.or_complain(number)
    }

    /// Does the same for the name of a route.
    pub fn route(&mut self, parameter: &str) -> Option<String> {
        let name = self.query.filled(parameter)?;
        let known = self.snapshot.config.route(&name).map(drop).map_err(Problem::not_found);
        self.or_complain(known).map(|()| name)
    }

    /// The page is in this `section` of the menu.
    pub fn render(&self, section: &str, title: &str, body: Markup) -> Page {
        let header = html! {
            (menu(section))
            @if self.file != "explain.html" {
                form.search role="search" action="explain.html" aria-label="Patients" {
                    input type="search" name="id" placeholder="Patient or resource id" aria-label="Find a patient or a resource" required;
                    button { "Find" }
                }
            }
            form method="post" action="sign-out.html" { (form_fields(&self.admin, "./")) button { "Sign out" } }
        };
        let body = html! { @for notice in &self.notices { (notice) } (body) };
        Ok((self.status, frame(title, header, body)).into_response())
    }
}

fn menu(current: &str) -> Markup {
    html! { nav aria-label="Pages" { @for (name, file) in MENU { a href=(file) aria-current=[(name == current).then_some("page")] { (name) } } } }
}

pub(super) fn frame(title: &str, header: Markup, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · feedweir" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="console.css";
                script defer src="console.js" {}
            }
            body {
                header { a.skip href="#main" { "Skip to the content" } a.brand href="./" { "feedweir" } (header) }
                main #main tabindex="-1" { h1 { (title) } (body) }
            }
        }
    }
}

pub(crate) type Page = Result<Response, Failure>;

/// A failure is a problem that leaves nothing of a page to show but the menu.
pub(crate) struct Failure(Problem);

impl<T: Into<Problem>> From<T> for Failure {
    fn from(problem: T) -> Self {
        Self(problem.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Problem { status, detail } = self.0;
        (status, frame(status.canonical_reason().unwrap_or("Error"), menu(""), alert(&detail)))
            .into_response()
    }
}
