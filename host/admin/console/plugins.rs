use axum::extract::State;
use maud::{Markup, html};

use super::page::{self, Failure, badge, number, text};
use super::session::Admin;
use crate::admin::App;
use crate::model::status::members;
use crate::routing::automatic_builder_kind;

pub(super) async fn show(State(app): State<App>, admin: Admin) -> Result<Markup, Failure> {
    let (snapshot, status) = (app.supervisor.snapshot(), app.supervisor.status().await?);
    let mut plugins: Vec<_> = snapshot.all_plugins().into_iter().collect();
    plugins.sort_by_key(|(name, plugin)| {
        (plugin.error.is_none(), plugin.used_by.is_empty(), automatic_builder_kind(name).is_some())
    });
    let rows = plugins.into_iter().map(|(name, plugin)| {
        let sum = |key| members(&status, "routes").filter_map(|(_, route)| route["plugins"][&name][key].as_f64()).sum::<f64>();
        let (calls, seconds) = (sum("calls"), sum("seconds"));
        [
            html! {
                strong { (text(&name)) }
                p.quiet { @if plugin.module != name { (text(&plugin.module)) ", " } (text(plugin.origin.unwrap_or_default())) }
                @if let Some(error) = &plugin.error { p.note.bad { (text(error)) } }
            },
            badge(plugin.state),
            html! { (plugin.kinds.join(", ")) },
            html! { @if let Some(digest) = &plugin.digest { code title=(digest) { (format!("{digest:.12}")) } } },
            html! { (Vec::from_iter(plugin.used_by).join(", ")) },
            html! { @if calls > 0.0 { (number(calls as u64)) } },
            html! { @if calls > 0.0 { (format!("{:.1} µs", seconds / calls * 1e6)) } },
        ]
    });
    let body = html! {
        p.quiet { "A file NAME.wasm in a plugin folder appears here by itself. Calls count from the start of the process." }
        (page::table(["Plugin", "State", "Kinds", "Digest", "Routes", "Calls", "Per call"], rows))
    };
    Ok(page::render("Plugins", Some(&admin), body))
}
