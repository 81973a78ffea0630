//! Shows what is stuck, and then the flow from the sources through the routes to their outputs.

use axum::extract::State;
use axum::response::Redirect;
use indexmap::IndexMap;
use maud::{Markup, html};

use super::page::{self, Failure, Page, badge, lines, link, number, text};
use super::session::{Admin, Posted};
use crate::config::Route;
use crate::formats::problem::Problem;
use crate::http::App;
use crate::http::admin::stages::find;
use crate::journal::Action;
use crate::model::status::{Activity, StageStatus, Status};
use crate::model::text::{count, listed};
use crate::model::{StageKind, State as StageState};
use crate::root_config::Config;

/// A stage that is this far behind needs a look, even if it runs.
const LATE_SECONDS: f64 = 60.0;

struct Overview<'a> {
    admin: &'a Admin,
    config: &'a Config,
    status: &'a Status,
}

/// A trouble is an item under "Needs attention". Those whose stage has stopped moving come first.
struct Trouble {
    has_stopped: bool,
    markup: Markup,
}

pub(super) async fn show(State(app): State<App>, admin: Admin) -> Page {
    let (snapshot, status) = (app.supervisor.snapshot(), app.supervisor.status_anyhow().await);
    let overview = Overview { admin: &admin, config: &snapshot.config, status: &status };
    let body = html! {
        p #offline .note.bad role="alert" hidden {}
        div #live { (overview.stuck()) (overview.flow()) (overview.journal()) }
    };
    Ok(page::render("Overview", Some(&admin), body))
}

pub(super) async fn pause(State(app): State<App>, posted: Posted) -> Result<Redirect, Failure> {
    let kind =
        StageKind::parse(posted.get("stage")).ok_or_else(|| Problem::bad_request("that cannot be paused"))?;
    let (stage, pauses) = (find(&app, kind, posted.get("name"))?, posted.get("do") == "Pause");
    app.supervisor.set_paused(stage.clone(), pauses).await?;
    posted.admin.audit(&app, Action::new(if pauses { "pause" } else { "resume" }, stage.in_full())).await;
    Ok(Redirect::to("./"))
}

fn age(stage: &StageStatus) -> String {
    format!("{:#}", jiff::SignedDuration::from_secs(stage.lag_seconds.unwrap_or_default() as i64))
}

impl Overview<'_> {
    fn stuck(&self) -> Markup {
        let Status { config, journal, plugins, nodes, .. } = self.status;
        let journal = StageStatus { activity: journal.activity.clone(), ..StageStatus::default() };
        let stages =
            self.status.all_stages().map(|(kind, name, stage)| stage_trouble(kind.as_str(), name, stage));
        let plugins =
            plugins.iter().map(|(name, plugin)| error_of("plugin", name, plugin.state, &plugin.error));
        let nodes =
            nodes.iter().flatten().map(|(name, node)| error_of("node", name, node.state, &node.error));
        let warnings = Some(config.warnings.join("\n")).filter(|text| !text.is_empty());
        let general = [
            error_of("config", "", config.state, &config.error),
            error_of("config", "", config.state, &warnings),
            stage_trouble("journal", "", &journal),
            self.status
                .backup
                .as_ref()
                .and_then(|backup| error_of("backup", "", backup.state, &backup.error)),
        ];
        let mut troubles =
            Vec::from_iter(general.into_iter().chain(stages).chain(plugins).chain(nodes).flatten());
        troubles.sort_by_key(|trouble| !trouble.has_stopped);
        html! {
            @if troubles.is_empty() { p.note.good { "Nothing is stuck." } } @else {
                h2 { "Needs attention" }
                ul.troubles { @for item in troubles { li.note.bad[item.has_stopped].warn[!item.has_stopped] { (item.markup) } } }
            }
        }
    }

    fn flow(&self) -> Markup {
        let mut groups: IndexMap<Vec<&String>, Vec<(&String, &Route)>> = IndexMap::new();
        for (name, route) in &self.config.routes {
            groups.entry(route.sources.iter().collect()).or_default().push((name, route));
        }
        let is_unread =
            |source: &&String| self.config.routes.values().all(|route| !route.sources.contains(source));
        groups.extend(self.config.sources.keys().filter(is_unread).map(|source| (vec![source], Vec::new())));
        html! {
            div.columns aria-hidden="true" { h2 { "Sources" } h2 { "Routes" } h2 { "Outputs" } }
            @for (sources, routes) in groups {
                section.flow {
                    div.stack { @for name in sources { (self.card(StageKind::Source, name, html! {}))
                        @for (sync, _) in self.config.sync.iter().filter(|(_, sync)| sync.source == *name) { (self.card(StageKind::Sync, sync, html! {})) }
                    } }
                    ul.branches { @for (name, route) in routes { li.route { (self.route(name, route)) } } }
                }
            }
        }
    }

    fn route(&self, name: &str, route: &Route) -> Markup {
        let filters: Vec<&str> = route.filters().map(|filter| filter.name.as_str()).collect();
        let more = html! {
            p.quiet { @if filters.is_empty() { "No filter" } @else { "Filters: " (text(filters.join(", "))) } }
            p { a href=(link("entries.html", &[("route", name)])) { "Entries" } " · " a href=(link("preview.html", &[("route", name)])) { "Preview a change" } }
        };
        html! {
            div.stack { (self.card(StageKind::Route, name, more)) }
            ul.branches {
                li { div.card { h3 { "Atom feeds" } p.quiet { code { "/" (name) "/ws/atomfeed/…" } @if route.atom.public { " " (badge("public")) } } } }
                @for (id, _) in self.config.consumers().filter(|(_, reader)| reader.route == name) {
                    li { (self.card(id.kind, &id.name, html! {})) }
                }
            }
        }
    }

    /// Renders a stage's card. The page's script works the rate out from two readings of `data-count`.
    fn card(&self, kind: StageKind, name: &str, more: Markup) -> Markup {
        let stage = &self.status.stage(kind, name).cloned().unwrap_or_default();
        let Activity { state, node, recorded, dropped, delivered, unrouted, .. } = &stage.activity;
        let verb = if *state == StageState::Paused { "Resume" } else { "Pause" };
        let progress =
            stage.entries.or(stage.cursor.map(|cursor| cursor.0.unsigned_abs())).unwrap_or(*recorded);
        let lag = stage.lag.map(|lag| lag.max(0).unsigned_abs());
        let counts = [("recorded", Some(*recorded)), ("entries", stage.entries), ("dropped", *dropped)];
        let more_counts = [("delivered", Some(*delivered)), ("lag", lag), ("parked", stage.parked)];
        html! {
            div.card {
                div.head {
                    h3 { span.quiet { (kind) " " } (name) } (badge(state))
                    @if kind != StageKind::Reader {
                        form method="post" action="./" {
                            (self.admin.proof())
                            input type="hidden" name="stage" value=(kind);
                            input type="hidden" name="name" value=(name);
                            button.small name="do" value=(verb) aria-label={ (verb) " " (kind) " " (name) } { (verb) }
                        }
                    }
                }
                dl.figures {
                    div { dt { "per second" } dd data-counter={ (kind) ":" (name) } data-count=(progress) { "…" } }
                    @for (what, count) in counts.into_iter().chain(more_counts) {
                        @if let Some(count) = count.filter(|count| *count > 0 || what == "lag") { div { dt { (what) } dd { (number(count)) } } }
                    }
                    @if lag > Some(0) { div { dt { "behind" } dd { (age(stage)) } } }
                    @if let Some(node) = node { div { dt { "node" } dd { (text(node)) } } }
                }
                @for (kind, count) in unrouted.iter().flatten().take(3) { p.quiet { "No feed for " (text(kind)) ": " (number(*count)) } }
                (more)
            }
        }
    }

    fn journal(&self) -> Markup {
        let journal = &self.status.journal;
        html! {
            p.quiet {
                "Recorded, dropped and delivered count from the start of the process. The journal's last event is number " (number(journal.events)) ", and it takes up " (indicatif::HumanBytes(journal.bytes)) ". "
                @for (name, node) in self.status.nodes.iter().flatten() { "Node " (text(name)) " holds " (text(listed(&node.holds))) ". " }
                "This is feedweir " (self.status.version) "."
            }
        }
    }
}

fn error_of(kind: &str, name: &str, state: impl ToString, error: &Option<String>) -> Option<Trouble> {
    let error = lines(error.as_ref()?);
    let markup = html! { strong { (kind) " " (text(name)) } " " (badge(state)) " " span.said { (error) } };
    Some(Trouble { has_stopped: false, markup })
}

fn stage_trouble(kind: &str, name: &str, stage: &StageStatus) -> Option<Trouble> {
    let Activity { state, error, warning, .. } = &stage.activity;
    let (parked, is_late) = (stage.parked.unwrap_or_default(), stage.lag_seconds > Some(LATE_SECONDS));
    let has_stopped = matches!(state, StageState::Paused | StageState::Retrying);
    let markup = html! {
        strong { (kind) " " (text(name)) } " " (badge(state)) " "
        @for message in error.iter().chain(warning) { span.said { (lines(message)) } }
        @if is_late { "It is " (age(stage)) " behind. " }
        @if parked > 0 { a href=(link("parked.html", &[("name", name)])) { (count(parked, "parked item", "parked items")) } }
    };
    let needs_attention = has_stopped || is_late || parked > 0 || error.is_some() || warning.is_some();
    needs_attention.then_some(Trouble { has_stopped, markup })
}
