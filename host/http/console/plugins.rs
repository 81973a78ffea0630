use axum::extract::State;
use maud::html;

use super::page::{self, Page, badge, number, text};
use super::session::Admin;
use crate::http::App;
use crate::model::Usage;
use crate::model::text::listed;
use crate::routing::automatic_builder_kind;

pub(super) async fn show(State(app): State<App>, admin: Admin) -> Page {
    let (snapshot, status) = (app.supervisor.snapshot(), app.supervisor.status().await?);
    let mut plugins: Vec<_> = snapshot.all_plugins().into_iter().collect();
    plugins.sort_by_key(|(name, plugin)| {
        (plugin.error.is_none(), plugin.used_by.is_empty(), automatic_builder_kind(name).is_some())
    });
    let rows = plugins.into_iter().map(|(name, plugin)| {
        let mut usage = Usage::default();
        status.routes.values().filter_map(|route| route.activity.plugins.as_ref()?.get(&name)).for_each(|more| usage += *more);
        let (calls, seconds) = (usage.calls as f64, usage.seconds);
        [
            html! {
                strong { (text(&name)) }
                p.quiet { @if plugin.module != name { (text(&plugin.module)) ", " } (text(plugin.origin.unwrap_or_default())) }
                @if let Some(error) = &plugin.error { p.note.bad { (text(error)) } }
            },
            badge(plugin.state),
            html! { (listed(&plugin.kinds)) },
            html! { @if let Some(digest) = &plugin.digest { code title=(digest) { (format!("{digest:.12}")) } } },
            html! { (listed(&plugin.used_by)) },
            html! { @if calls > 0.0 { (number(usage.calls)) } },
            html! { @if calls > 0.0 { (format!("{:.1} µs", seconds / calls * 1e6)) } },
        ]
    });
    let body = html! {
        p.quiet { "A file NAME.wasm in a plugin folder appears here by itself. Calls count from the start of the process." }
        (page::table(["Plugin", "State", "Kinds", "Digest", "Routes", "Calls", "Per call"], rows))
    };
    Ok(page::render("Plugins", Some(&admin), body))
}
