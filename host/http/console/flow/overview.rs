//! Shows on one screen what is stuck, how fast events move, and the stages. Nothing on it changes its size or its place.

use maud::{Markup, html};

use super::{stages, troubles};
use crate::http::console::kit::chart::{chart, short};
use crate::http::console::kit::markup::number;
use crate::http::console::kit::page::{Page, Visit};
use crate::inspect::{Limits, Of, Part, Trend};
use crate::model::State;
use crate::model::status::Status;
use crate::model::text::{count, first_few, roughly};

const STAGES_ON_SCREEN: usize = 7;

pub(crate) async fn show(mut visit: Visit) -> Page {
    let status = stages::status_now(&visit).await;
    let (troubles, table) =
        (troubles::find(&status), stages::table(&mut visit, &status, None, STAGES_ON_SCREEN));
    let trends = Part::ALL.map(|part| (part, visit.app.console.trends.of(&Of::All(part), &status)));
    let body = html! {
        (stages::live_notice())
        div data-live {
            @if troubles.is_empty() { p.verdict.note.good { "Nothing is stuck." } } @else {
                p.verdict.note.warn { a href="attention.html" { (count(troubles.len(), "thing needs", "things need")) " attention" } }
            }
            div.tiles { @for (part, trend) in &trends { (tile(*part, trend, &status)) } }
            div.board {
                section aria-label="Stages" { (table) }
                section { h2 #troubles { "Needs attention" } (troubles::brief_list(&troubles)) }
            }
            p.quiet.footer { (footer(&status, &trends[0].1)) }
        }
    };
    visit.render("Overview", "Overview", body)
}

fn tile(part: Part, trend: &Trend, status: &Status) -> Markup {
    let (to, passes, waits) = match part {
        Part::Sources => ("./?find=source", "events/s", "in outboxes"),
        Part::Routes => ("routes.html", "entries/s", "to route"),
        Part::Outputs => ("./?find=output", "entries/s", "to deliver"),
        Part::Sites => ("sites.html", "", "to fetch"),
    };
    let stages = status.all_stages().filter(|(kind, ..)| Part::of(*kind) == part);
    let sites = Vec::from_iter(status.clients.values().filter(|client| client.site));
    let (are_well, well): (Vec<bool>, _) = match part {
        Part::Sites => {
            (sites.iter().map(|client| Limits::default().state_of(client) == "active").collect(), "active")
        }
        _ => (
            stages
                .map(|(.., stage)| matches!(stage.activity.state, State::Running | State::Active))
                .collect(),
            "running",
        ),
    };
    let (rates, silent) =
        (trend.rates(), sites.iter().filter(|client| Limits::default().is_silent(client)).count());
    html! {
        section.card.tile {
            h2 {
                a href=(to) { (part) } " "
                span.quiet { (number(are_well.iter().filter(|is_well| **is_well).count() as u64)) " of " (number(are_well.len() as u64)) " " (well) }
            }
            div.reading {
                @if part == Part::Sites { p { strong { (number(silent as u64)) } " silent" } } @else {
                    p { strong { (trend.rate().map_or("…".into(), short)) } " " (passes) }
                    (chart(passes, &rates))
                }
            }
            div.reading.lag {
                p { strong { (short(trend.lag())) } " " (trend.direction().map_or(waits.into(), |direction| format!("{waits}, {direction}"))) }
                (chart(waits, &trend.lags()))
            }
        }
    }
}

fn footer(status: &Status, trend: &Trend) -> String {
    let nodes = status
        .nodes
        .iter()
        .map(|nodes| format!("Nodes: {}. ", first_few(nodes.keys(), 5)))
        .collect::<String>();
    format!(
        "The charts show the last {}. The journal takes up {}. {nodes}This is feedweir {}.",
        roughly(trend.seconds()),
        indicatif::HumanBytes(status.journal.bytes),
        status.version
    )
}
