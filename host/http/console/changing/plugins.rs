//! Lists the plugins, and shows one with its users and its kept versions, to which it can be rolled back.

use std::sync::Arc;

use maud::{Markup, html};

use super::descriptions::{Described, described};
use super::{files, upload};
use crate::backup::blocking;
use crate::changes::KeptPlugin;
use crate::formats::problem::Problem;
use crate::http::App;
use crate::http::console::kit::fields::link;
use crate::http::console::kit::forms::{Answer, Posted, hidden, refused};
use crate::http::console::kit::markup::{self, alert, badge, few, number, text, warning};
use crate::http::console::kit::page::{Page, Visit};
use crate::journal::Action;
use crate::model::Usage;
use crate::model::status::{PluginStatus, Status};
use crate::model::text::{brief, causes, did_you_mean, listed};
use crate::plugins::KeptVersion;

pub(crate) async fn show(mut visit: Visit) -> Page {
    let (all, status) =
        (described(&visit.app, &visit.snapshot).await, visit.app.supervisor.status_anyhow().await);
    if let Some(name) = visit.query.filled("name") {
        let hint = || did_you_mean(&name, all.keys().map(String::as_str));
        let found = all
            .get(&name)
            .ok_or_else(|| Problem::not_found(format!("there is no plugin \"{}\"{}", brief(&name), hint())));
        if let Some(plugin) = visit.or_complain(found) {
            return show_one(&visit, &name, plugin, &status).await;
        }
    }
    let mut plugins = Vec::from_iter(&all);
    plugins.sort_by_key(|(name, own)| {
        (own.status.error.is_none(), own.status.used_by.is_empty(), name.starts_with("atomfeed."))
    });
    let rows = plugins.into_iter().map(|(name, own)| {
        [
            html! {
                a href=(link("plugins.html", &[("name", name)])) { strong { (text(name)) } }
                p.quiet { (text(own.summary())) }
                @if let Some(error) = &own.status.error { p.note.bad { (text(error)) } }
            },
            badge(own.status.state),
            html! { @for kind in &own.status.kinds { p.whole { (kind) } } },
            users(&own.status, 3),
            usage(&status, name),
        ]
    });
    let body = html! {
        (upload::form(&visit))
        (markup::table(["Plugin", "State", "Kinds", "Used by", "Calls since the start"], rows))
    };
    visit.render("Plugins", "Plugins", body)
}

fn users(plugin: &PluginStatus, most: usize) -> Markup {
    few(
        plugin
            .used_by
            .iter()
            .map(|user| if user.contains(':') { text(user.replace(':', " ")) } else { markup::route(user) }),
        most,
    )
}

fn usage(status: &Status, name: &str) -> Markup {
    let mut usage = Usage::default();
    status
        .all_stages()
        .filter_map(|(.., stage)| stage.activity.plugins.as_ref()?.get(name))
        .for_each(|more| usage += *more);
    html! { @if usage.calls > 0 { span.whole { (number(usage.calls)) ", of " (format!("{:.1} µs", usage.seconds / usage.calls as f64 * 1e6)) " each" } } }
}

async fn kept(app: &App, name: &str) -> anyhow::Result<KeptPlugin> {
    let (config, versions, name) =
        (app.supervisor.snapshot().config.clone(), app.supervisor.versions.clone(), name.to_owned());
    blocking(move || KeptPlugin::find(&config, versions, &name)).await
}

async fn show_one(visit: &Visit, name: &str, plugin: &Described, status: &Status) -> Page {
    let (own, kept) = (&plugin.status, kept(&visit.app, name).await);
    let body = html! {
        p { (badge(own.state)) " " (text(plugin.summary())) }
        @if let Some(error) = &own.error { (alert(error)) }
        p.quiet {
            (listed(&own.kinds)) @if own.module != name { ", the plugin " a href=(link("plugins.html", &[("name", &own.module)])) { (text(&own.module)) } }
            @if let Some(version) = &plugin.description.version { ", version " (text(version)) }
            @if let Some(origin) = &own.origin { ", " (text(origin)) }
            @if let Some(digest) = &own.digest { ", digest " code { (format!("{digest:.12}")) } }
        }
        h2 { "Used by" }
        @if own.used_by.is_empty() { p { "Nothing uses it yet. " a href="routes.html" { "A route's page" } " offers it by its name." } }
        @else { p { (users(own, 200)) } p.quiet { (usage(status, name)) } }
        h2 { "Versions" }
        @match &kept {
            Ok(kept) => (versions(visit, name, kept)),
            Err(why) => p { (text(causes(why))) "." },
        }
    };
    visit.render("Plugins", &format!("Plugin {}", markup::lines(name)), body)
}

fn versions(visit: &Visit, name: &str, plugin: &KeptPlugin) -> Markup {
    let refusal = files::why_read_only(&visit.app, &visit.admin, [&**plugin.target(&plugin.kept[0])]);
    let row = |KeptVersion { digest, first_run, last_started, is_last_good, .. }: &KeptVersion| {
        let (short, is_on_disk) = (format!("{digest:.12}"), plugin.on_disk.as_ref() == Some(digest));
        let notes = html! {
            @if *is_last_good { (badge("last good")) " " } @if is_on_disk { (badge("on disk")) }
            @if !is_on_disk && refusal.is_none() {
                form method="post" action="plugins.html" {
                    (visit.form_fields()) (hidden("name", name)) (hidden("digest", digest))
                    button.small aria-label={ "Roll back to " (short) } { "Roll back" }
                }
            }
        };
        [
            html! { code { (short) } },
            markup::time(&(*first_run).into()),
            markup::time(&(*last_started).into()),
            notes,
        ]
    };
    html! {
        (markup::table(["Digest", "First run", "Last took over", "State"], plugin.kept.iter().map(row)))
        @if let Some(why) = refusal { (warning(&why)) p { "At the server, " code { "feedweir plugin rollback" } " puts a version back." } }
        @else { p.quiet { "A rollback holds at once, for all that use the plugin. What went out meanwhile stays as it is." } }
    }
}

pub(crate) async fn roll_back(posted: Arc<Posted>) -> Result<Answer, Problem> {
    files::require_scope(&posted.admin)?;
    let (plugin, digest) =
        (kept(&posted.app, posted.get("name")).await.map_err(refused)?, posted.fields.filled("digest"));
    let (module, read) = (plugin.module.clone(), move || {
        let version = plugin.version(digest.as_deref())?;
        Ok((plugin.target(version).clone(), plugin.read(version)?))
    });
    let (file, wasm) = blocking(read).await.map_err(refused)?;
    let (digest, outcome) = upload::install(&posted, &module, file, wasm).await?;
    posted.audit(Action::new("plugin rollback", module).with(format!("{digest:.12}"))).await;
    Ok(posted.back().saying(outcome))
}
