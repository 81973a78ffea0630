//! Holds the layout and the pieces of markup that the console's pages share.

use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use url::form_urlencoded::Serializer;

use super::session::Admin;
use crate::formats::problem::Problem;
use crate::model::text::printable;
use crate::model::{About, Time};
use crate::root_config::Config;

pub(super) const PAGES: [(&str, &str); 7] = [
    ("Overview", "./"),
    ("Explain", "explain.html"),
    ("Preview", "preview.html"),
    ("Parked", "parked.html"),
    ("Entries", "entries.html"),
    ("Marks", "marks.html"),
    ("Plugins", "plugins.html"),
];
pub(super) const ROWS: u32 = 50;

pub(super) fn render(title: &str, admin: Option<&Admin>, body: Markup) -> Markup {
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
                a.skip href="#main" { "Skip to the content" }
                header {
                    a.brand href="./" { "feedweir" }
                    @if let Some(admin) = admin {
                        nav aria-label="Pages" {
                            @for (name, file) in PAGES { a href=(file) aria-current=[(name == title).then_some("page")] { (name) } }
                        }
                        form method="post" action="sign-out.html" { (admin.proof()) button { "Sign out" } }
                    }
                }
                main #main tabindex="-1" { h1 { (title) } (body) }
            }
        }
    }
}

pub(super) type Page = Result<Markup, Failure>;

/// A failure is a problem that is shown as a page.
pub(super) struct Failure(Problem);

impl<T: Into<Problem>> From<T> for Failure {
    fn from(problem: T) -> Self {
        Self(problem.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Problem { status, detail } = self.0;
        let body = html! { (alert(&detail)) p { a href="./" { "Back to the overview" } } };
        (status, render(status.canonical_reason().unwrap_or("Error"), None, body)).into_response()
    }
}

/// Spells out the characters in other people's text that would hide or reorder it. Markup is escaped anyway.
pub(super) fn text(text: impl AsRef<str>) -> String {
    printable(text.as_ref())
}

pub(super) fn lines(all: &str) -> String {
    all.lines().map(text).collect::<Vec<_>>().join("\n")
}

/// Returns a link to a page, leaving out the query's empty values.
pub(super) fn link(file: &str, query: &[(&str, &str)]) -> String {
    let pairs = query.iter().filter(|(_, value)| !value.is_empty());
    let query = Serializer::new(String::new()).extend_pairs(pairs).finish();
    if query.is_empty() { file.to_owned() } else { format!("{file}?{query}") }
}

pub(super) fn alert(message: &str) -> Markup {
    html! { p.note.bad role="alert" { (lines(message)) } }
}

pub(super) fn badge(word: impl ToString) -> Markup {
    let word = word.to_string();
    let tone = match word.as_str() {
        "running" | "active" | "loaded" | "published" => "good",
        "retrying" | "failed" | "missing" | "parked" => "bad",
        "paused" | "stale" | "withheld" | "waiting" | "dropped" | "no_feed" | "not_published" => "warn",
        _ => "plain",
    };
    html! { span.badge.(tone) { (word.replace('_', " ")) } }
}

pub(super) fn time(time: &Time) -> Markup {
    let short = time.as_str().split('.').next().unwrap_or_default().replace('T', " ");
    html! { time datetime=(time.as_str()) { (short) " UTC" } }
}

pub(super) fn id(id: &str) -> Markup {
    html! { a.id href=(link("explain.html", &[("id", id)])) { (text(id)) } }
}

pub(super) fn about(About { kind, action, uuid, subject }: &About) -> Markup {
    html! {
        @for word in kind.iter().chain(action) { (text(word)) " " }
        @if let Some(uuid) = uuid { (id(uuid)) }
        @if let Some(subject) = subject.as_ref().filter(|_| subject != uuid) { span.quiet { " of " } (id(subject)) }
    }
}

pub(super) fn routes(config: &Config, chosen: &str, all: Option<&str>) -> Markup {
    html! {
        label { "Route"
            select name="route" {
                @if let Some(all) = all { option value="" { (all) } }
                @for name in config.routes.keys() { option selected[name == chosen] { (name) } }
            }
        }
    }
}

/// On a phone each row is a card, whose cells take their headings along.
pub(super) fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [Markup; N]>) -> Markup {
    html! {
        table {
            thead { tr { @for title in head { th scope="col" { (title) } } } }
            tbody { @for row in rows { tr { @for (title, cell) in head.iter().zip(row) { td data-title=(title) { div { (cell) } } } } } }
        }
    }
}

/// Writes a number with commas, as in 1,234,567.
pub(super) fn number(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}
