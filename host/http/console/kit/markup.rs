//! Holds the pieces of markup that the console's pages share.

use maud::{Markup, Render, html};

use super::fields::link;
use super::page::Visit;
use crate::model::text::printable;
use crate::model::{About, Time};
use crate::root_config::Config;

/// A longer word may be broken anywhere. A shorter one never is, so that tables keep their words and numbers whole.
const LONGEST_WORD: usize = 24;

/// Shows other people's text apart from what stands around it, whichever way it is written, and spells out the characters that
/// would hide or reorder it. Markup is escaped anyway.
pub(crate) fn text(text: impl AsRef<str>) -> Markup {
    let text = lines(text.as_ref());
    html! { bdi class=[text.split_whitespace().any(|word| word.chars().count() > LONGEST_WORD).then_some("long")] { (text) } }
}

pub(crate) fn lines(all: &str) -> String {
    Vec::from_iter(all.lines().map(printable)).join("\n")
}

/// Makes a message into a sentence. Those of the commands begin with a small letter.
fn sentence(message: &str) -> String {
    let mut letters = message.chars();
    let is_word =
        message.split(' ').next().is_some_and(|word| word.bytes().all(|byte| byte.is_ascii_lowercase()));
    let start = letters.next().map(|first| if is_word { first.to_ascii_uppercase() } else { first });
    lines(&String::from_iter(start.into_iter().chain(letters)))
}

pub(crate) fn alert(message: &str) -> Markup {
    html! { p.note.bad role="alert" { (sentence(message)) } }
}

pub(crate) fn warning(message: &str) -> Markup {
    html! { p.note.warn role="status" { (sentence(message)) } }
}

pub(crate) fn success(message: impl Render) -> Markup {
    html! { div.note.good role="status" { (message) } }
}

pub(crate) fn badge(word: impl ToString) -> Markup {
    let word = word.to_string();
    let tone = match word.as_str() {
        "running" | "active" | "loaded" | "published" | "in force" => "good",
        "retrying" | "failed" | "missing" | "parked" | "silent" => "bad",
        "paused" | "held" | "stale" | "withheld" | "waiting" | "dropped" | "no_feed" | "not_published"
        | "behind" | "public" => "warn",
        _ => "plain",
    };
    html! { span.badge.(tone) { (word.replace('_', " ")) } }
}

pub(crate) fn time(time: &Time) -> Markup {
    let short = time.to_seconds().trim_end_matches('Z').replace('T', " ");
    html! { time datetime=(time.as_str()) { (short) " UTC" } }
}

pub(crate) fn id(id: &str) -> Markup {
    html! { a.id href=(link("explain.html", &[("id", id)])) { (text(id)) } }
}

pub(crate) fn route(name: &str) -> Markup {
    html! { a href=(link("route.html", &[("name", name)])) { (text(name)) } }
}

/// Shows the first few items, and counts the rest.
pub(crate) fn few(items: impl IntoIterator<Item = Markup>, most: usize) -> Markup {
    let mut items = items.into_iter();
    html! {
        @for (place, item) in items.by_ref().take(most).enumerate() { @if place > 0 { ", " } (item) }
        @if let more @ 1.. = items.count() { " and " (number(more as u64)) " more" }
    }
}

pub(crate) fn about(About { kind, action, uuid, subject }: &About) -> Markup {
    html! {
        @for word in kind.iter().chain(action) { (text(word)) " " }
        @if let Some(uuid) = uuid { (id(uuid)) }
        @if let Some(subject) = subject.as_ref().filter(|_| subject != uuid) { span.quiet { " of " } (id(subject)) }
    }
}

/// Each choice has its value and its label.
pub(crate) fn options<'a>(choices: impl IntoIterator<Item = (&'a str, &'a str)>, chosen: &str) -> Markup {
    html! { @for (value, label) in choices { option value=(value) selected[value == chosen] { (printable(label)) } } }
}

pub(crate) fn route_choice(config: &Config, chosen: &str, all: Option<&str>) -> Markup {
    let choices =
        all.map(|all| ("", all)).into_iter().chain(config.routes.keys().map(|name| (&**name, &**name)));
    html! { label { "Route" select name="route" { (options(choices, chosen)) } } }
}

/// On a phone each row is a card, whose cells take their headings along.
pub(crate) fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [Markup; N]>) -> Markup {
    html! {
        table.cards {
            thead { tr { @for title in head { th scope="col" { (title) } } } }
            (table_body(head, rows))
        }
    }
}

pub(crate) fn table_body<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [Markup; N]>,
) -> Markup {
    html! { tbody { @for row in rows { tr { @for (title, cell) in head.iter().zip(row) { td data-title=(title) { div { (cell) } } } } } } }
}

/// Writes a number with commas, as in 1,234,567.
pub(crate) fn number(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// Cuts the page that the query asks for out of a list, and gives the links to the others.
pub(crate) fn paged<T>(visit: &mut Visit, mut all: Vec<T>, rows: usize) -> (Vec<T>, Markup) {
    let (total, last) = (all.len(), all.len().div_ceil(rows).max(1));
    let page = visit.number("page").unwrap_or(1).clamp(1, last);
    let (first, to) = ((page - 1) * rows, |page: usize| visit.here(&[("page", &page.to_string())]));
    let shown = Vec::from_iter(all.drain(first..total.min(first + rows)));
    let pager = html! {
        @if last > 1 {
            nav.pager aria-label="More rows" {
                span.quiet { (number(first as u64 + 1)) " to " (number((first + shown.len()) as u64)) " of " (number(total as u64)) }
                @if page > 1 { a href=(to(page - 1)) { "Previous" } }
                @if page < last { a href=(to(page + 1)) { "Next" } }
            }
        }
    };
    (shown, pager)
}

/// Says whether each word of a search is somewhere in a text, in either letter case.
pub(crate) fn matches(search: &str, text: &str) -> bool {
    let text = text.to_lowercase();
    search.to_lowercase().split_whitespace().all(|word| text.contains(word))
}

/// Shows a line such as `name: value`, whose halves stay in their places in any script.
pub(crate) fn named(line: &str) -> Markup {
    let line = printable(line);
    line.split_once(": ")
        .map_or_else(|| text(&line), |(name, value)| html! { (text(name)) ": " (text(value)) })
}
