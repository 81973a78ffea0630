//! Shows one site, gives it a new token, and retires it.

use std::sync::Arc;

use maud::{Markup, html};

use super::files;
use crate::backup::blocking;
use crate::config::Route;
use crate::formats::problem::Problem;
use crate::http::App;
use crate::http::admin::sites::OldTokens;
use crate::http::console::kit::fields::link;
use crate::http::console::kit::forms::{Answer, Posted, hidden, refused};
use crate::http::console::kit::markup::{alert, badge, lines, number, success, warning};
use crate::http::console::kit::page::{Page, Visit};
use crate::inspect::{Limits, site_summaries};
use crate::journal::Action;
use crate::model::text::{brief, did_you_mean, listed};
use crate::model::{Secret, TokenHash};
use crate::root_config::Deed;
use crate::sites::{self, ForChild};

pub(crate) async fn show(mut visit: Visit) -> Page {
    let (name, status) = (visit.get("name").to_owned(), visit.app.supervisor.status().await?);
    let (all, config) = (site_summaries(&status, Limits::default()), visit.snapshot.config.clone());
    let site = all.iter().find(|site| site.name == name).zip(config.routes.get(&name));
    if site.is_none() && !status.config.missing_sites.contains(&name) {
        let hint = did_you_mean(&name, config.sites.keys().map(String::as_str));
        visit.or_complain::<()>(Err(Problem::not_found(format!(
            "there is no site \"{}\"{hint}",
            brief(&name)
        ))));
        return super::sites::show(visit).await;
    }
    let refusal = files::why_read_only(&visit.app, &visit.admin, config.sites.get(&name).map(|file| &**file));
    let body = html! {
        @if let Some((site, route)) = site {
            dl.figures.card {
                div { dt { "state" } dd { (badge(site.state)) } }
                div { dt { "last visit" } dd { (site.client.last_visit()) } }
                div { dt { "behind" } dd { (number(site.client.behind)) } }
                div { dt { "entries" } dd { (number(site.entries)) } }
            }
            @for remark in site.remarks() { (warning(&remark)) }
            h2 { "What it gets" }
            p { @if route.filters().next().is_none() { "It has no filter, so it gets every patient." } @else { "Filters: " (lines(&listed(route.filters().map(|own| &own.name)))) "." } }
            nav.pager aria-label="This site" {
                a href=(link("route.html", &[("name", &name)])) { "Choose its filters and feeds" }
                a href=(link("entries.html", &[("route", &name)])) { "Its entries" }
            }
        } @else {
            p.note.warn { "Its file has gone, so it is not served. " a href="history.html" { "The history" } " can bring it back, and retiring it deletes its entries." }
        }
        @if let Some(why) = &refusal {
            (warning(why))
            p { "At the server, these give it a new token, or retire it:" }
            pre { "feedweir site rotate " (name) "\nfeedweir site retire " (name) }
        } @else { (forms(&visit, &name, site.is_some())) }
    };
    visit.render("Sites", &format!("Site {name}"), body)
}

fn forms(visit: &Visit, name: &str, has_token: bool) -> Markup {
    html! {
        @if has_token {
            h2 { "Token" }
            p.quiet { "A token is shown only when it is made. The old one works until the new one is first used." }
            form method="post" action="site.html" {
                (visit.form_fields()) (hidden("name", name))
                p { label.tick { input type="checkbox" name="now"; "Stop the old one at once, as when it has leaked" } }
                button name="do" value="rotate" { "Rotate the token" }
            }
        }
        h2 { "Retire" }
        p.quiet { "It is no longer served, its token stops working, and its entries are deleted. This cannot be undone." }
        form.fields method="post" action="site.html" {
            (visit.form_fields()) (hidden("name", name))
            label { "Type its name to confirm" input name="confirmation" value=(visit.typed("confirmation")) required autocomplete="off" spellcheck="false"; }
            button.danger name="do" value="retire" { "Retire the site" }
        }
    }
}

/// Shows a token, which is stored nowhere, with the lines for the child.
pub(super) fn hand_over(app: &App, name: &str, route: &Route, syncs: bool, token: &Secret) -> Markup {
    let child = ForChild::new(&app.server, name, route, syncs, token);
    html! {
        section.card.event {
            p { strong { "The token is shown only now:" } " " code #token .long { (token.expose()) } }
            p { "In the child's configuration:" }
            pre { (lines(&child.lines)) }
            @if app.server.public_url.is_none() { p.quiet { (ForChild::LACKS_ADDRESS) } }
        }
    }
}

pub(crate) async fn change(posted: Arc<Posted>) -> Result<Answer, Problem> {
    files::require_scope(&posted.admin)?;
    match posted.get("do") {
        "rotate" => rotate(&posted, posted.get("name")).await,
        "retire" => retire(&posted, posted.get("name")).await,
        _ => Err(Problem::bad_request("the form says nothing to do")),
    }
}

async fn rotate(posted: &Posted, name: &str) -> Result<Answer, Problem> {
    let (app, router, token) = (&posted.app, &posted.app.supervisor, Secret::new_token());
    let (config, ends_old_now) =
        (files::in_force(app, &router.snapshot()).await?, posted.fields.find("now").is_some());
    let has_used_newest = router.status().await?.clients.get(name).is_some_and(|client| !client.rotating);
    let client = config.clients.get(name).filter(|_| !ends_old_now);
    let replaced =
        client.map(|client| sites::tokens_in_use(client, has_used_newest).to_vec()).unwrap_or_default();
    let (own, site, new) = (config.clone(), name.to_owned(), TokenHash::of(token.expose()));
    let edit = blocking(move || sites::rotation(&own, &site, new, &replaced)).await.map_err(refused)?;
    let written = files::write(posted, edit, Deed::new("", "site rotate", name), |_| Ok(())).await?;
    // The new token is shown whatever becomes of this, since the file has it by now.
    let client = &config.clients[name];
    let revoked = if ends_old_now { OldTokens::of(&client.tokens).revoke(app, name).await } else { Ok(()) };
    posted
        .audit(Action::new("site rotate", name).with(if ends_old_now {
            "its old tokens end at once"
        } else {
            ""
        }))
        .await;
    let old = match (ends_old_now, revoked) {
        (false, _) => success("The site has a new token. The old one works until this one is first used."),
        (true, Ok(())) => success("The site has a new token. The old one no longer works."),
        (true, Err(why)) => alert(&format!(
            "The site has a new token, and the old one works until the router has read the file: {}",
            why.detail
        )),
    };
    let syncs = client.scopes.iter().any(|scope| scope.sync().is_some());
    Ok(posted.back().saying(old).saying(written.warning).showing_once(hand_over(
        app,
        name,
        &config.routes[name],
        syncs,
        &token,
    )))
}

async fn retire(posted: &Posted, name: &str) -> Result<Answer, Problem> {
    let (app, router) = (&posted.app, &posted.app.supervisor);
    if posted.get("confirmation") != name {
        return Err(Problem::bad_request(format!(
            "nothing was retired: type \"{}\" to confirm.",
            brief(name)
        )));
    }
    let config = files::in_force(app, &router.snapshot()).await?;
    let tokens = OldTokens::of(config.clients.get(name).map_or(&[], |client| &client.tokens));
    // A site whose file has gone is left in the journal alone.
    if !router.status().await?.config.missing_sites.iter().any(|missing| missing == name) {
        let site = name.to_owned();
        let edit = blocking(move || sites::removal(&config, &site)).await.map_err(refused)?;
        files::write(posted, edit, Deed::new("", "site retire", name), |_| Ok(())).await?;
    } else {
        let (main, deed) =
            (router.file.clone(), Deed::new(&posted.admin.caller.names(), "site retire", name));
        tokio::task::spawn_blocking(move || sites::note_retirement(&main, &config, deed))
            .await
            .map_err(refused)?;
    }
    router.retire(name, &tokens.with_all_others(app, name).await?).await?;
    posted.audit(Action::new("site retire", name)).await;
    Ok(Answer::to("sites.html").saying(success(format!(
        "Site {name} is retired. Its token no longer works, and its entries are deleted."
    ))))
}
