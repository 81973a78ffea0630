//! Adds a site from a template, with settings of its own for the template's filters.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexSet;
use maud::{Markup, html};

use super::descriptions::{Described, described};
use super::settings_form::SettingsForm;
use super::{files, site};
use crate::config::Route;
use crate::formats::problem::Problem;
use crate::http::console::kit::fields::link;
use crate::http::console::kit::forms::{Answer, Posted, hidden, refused};
use crate::http::console::kit::markup::{lines, success, text, warning};
use crate::http::console::kit::page::{Page, Visit};
use crate::journal::Action;
use crate::model::text::{brief, did_you_mean};
use crate::model::{Secret, TokenHash};
use crate::root_config::{Config, Deed};
use crate::sites::{self, NewSite};
use crate::supervisor::Catalog;

fn template<'a>(config: &'a Config, name: &str) -> Result<&'a Route, Problem> {
    let hint = || did_you_mean(name, config.templates.keys().map(String::as_str));
    config
        .templates
        .get(name)
        .ok_or_else(|| Problem::not_found(format!("there is no template \"{}\"{}", brief(name), hint())))
}

fn settings<'a>(
    config: &Config,
    template: &'a Route,
    plugins: &'a BTreeMap<String, Described>,
) -> Vec<(&'a str, SettingsForm<'a>)> {
    let filters = IndexSet::<_>::from_iter(template.filters().map(|filter| filter.name.as_str()));
    filters
        .into_iter()
        .map(|name| (name, SettingsForm::new(config, template, name, plugins.get(name), true)))
        .collect()
}

pub(crate) async fn show(mut visit: Visit) -> Page {
    let (config, plugins) = (visit.snapshot.config.clone(), described(&visit.app, &visit.snapshot).await);
    let asked =
        visit.query.filled("template").filter(|name| visit.or_complain(template(&config, name)).is_some());
    let Some(chosen) =
        asked.or_else(|| config.templates.keys().next().cloned()).filter(|_| !config.include.is_empty())
    else {
        return visit.render("Sites", "Add a site", without_template(&config));
    };
    let (template, typed) = (&config.templates[&chosen], visit.kept.clone().unwrap_or_default());
    let refusal = files::why_read_only(
        &visit.app,
        &visit.admin,
        config.include.iter().find_map(|own| own.file_for("site")).as_deref(),
    );
    let body = html! {
        @if let Some(why) = &refusal { (warning(&format!("{why} It shows the site's file, for you to put in place."))) }
        @if config.templates.len() > 1 {
            nav.pager aria-label="Templates" {
                span { "Template:" }
                @for name in config.templates.keys() { a href=(link("new-site.html", &[("template", name)])) aria-current=[(*name == chosen).then_some("true")] { (name) } }
            }
        }
        form method="post" action="new-site.html" {
            (visit.form_fields()) (hidden("template", &chosen))
            div.fields { label.wide { "Name" input name="name" value=(typed.get("name")) required spellcheck="false" autocapitalize="off" aria-describedby="name-rule"; } }
            p.quiet.small #name-rule { "It becomes a part of the site's address: letters, digits, dots, dashes and underscores." }
            @if config.synced_source(template).is_ok() {
                p { label.tick { input type="checkbox" name="sync" checked[typed.find("sync").is_some()]; "It syncs rows with a feedweir of its own, and does not read feeds" } }
            }
            h2 { "What it gets, by the template " (chosen) }
            @if template.filters().next().is_none() { p.note.warn { "The template has no filter, so the site gets every patient from the start." } }
            @for (name, form) in settings(&config, template, &plugins) {
                section.card.plugin {
                    h3 { (text(name)) }
                    @if let Some(own) = plugins.get(name) { p.quiet { (text(own.summary())) } }
                    (form.render(&typed))
                }
            }
            div.bar { button.primary { @if refusal.is_some() { "Show its file" } @else { "Add the site" } } }
        }
    };
    visit.render("Sites", "Add a site", body)
}

fn without_template(config: &Config) -> Markup {
    html! {
        p { "A site is made from a template, in a file of its own. The configuration lacks these lines, which only its owner may add:" }
        @if config.include.is_empty() { p { "At the top:" } pre { "include = [\"sites/*.toml\"]" } }
        @if config.templates.is_empty() {
            p { "At the end:" }
            pre { "[templates.clinic]\nsources = [\"" (config.sources.keys().next().map_or("app", String::as_str)) "\"]\nfilters = [\"catchment\"]\nerasures = \"own\"" }
        }
    }
}

pub(crate) async fn add(posted: Arc<Posted>) -> Result<Answer, Problem> {
    let (app, router, name, token) =
        (&posted.app, &posted.app.supervisor, posted.get("name"), Secret::new_token());
    let snapshot = router.snapshot();
    let (config, plugins) = (files::in_force(app, &snapshot).await?, described(app, &snapshot).await);
    let route = template(&config, posted.get("template"))?;
    let mut site = NewSite {
        template: posted.get("template").into(),
        settings: Default::default(),
        sync: posted.fields.find("sync").is_some(),
    };
    for (plugin, form) in settings(&config, route, &plugins) {
        let keys = form.changes(&posted.fields).map_err(Problem::bad_request)?.into_iter();
        site.settings.insert(plugin.into(), keys.filter_map(|(key, value)| Some((key, value?))).collect());
    }
    site.settings.retain(|_, keys| !keys.is_empty());
    if name.is_empty() {
        return Err(Problem::bad_request("give the site a name."));
    }
    let edit = site.edit(&config, name, TokenHash::of(token.expose())).map_err(refused)?;
    let catalog = Catalog::new(router.runtime.clone(), router.routing.clone());
    let warnings =
        sites::vet(&router.file, name, &site, Some(&router.journal), catalog).await.map_err(refused)?;
    let (handed_over, file) = (site::hand_over(app, name, route, site.sync, &token), edit.files[0].clone());
    let answer = if files::why_read_only(app, &posted.admin, edit.paths()).is_some() {
        let by_hand = html! {
            p { "Save this as " code { (text(router.history.name_of(&file.path))) } ":" }
            pre #lines { (lines(&file.after.unwrap_or_default())) }
            (handed_over)
        };
        posted
            .back()
            .keeping(posted.fields.clone())
            .saying(warning("The site is not added yet."))
            .showing_once(by_hand)
    } else {
        let written = files::write(&posted, edit, Deed::new("", "site add", name), |_| Ok(())).await?;
        posted.audit(Action::new("site add", name)).await;
        let added = Answer::to(link("site.html", &[("name", name)]))
            .saying(success(format!("Site {name} is added.")));
        added.saying(written.warning).showing_once(handed_over)
    };
    Ok(warnings.iter().fold(answer, |answer, why| answer.saying(warning(why))))
}
