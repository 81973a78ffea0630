//! Has parked items retried or resolved, and says what became of each.

use std::time::Duration;

use maud::{Markup, html};

use crate::formats::problem::Problem;
use crate::http::admin;
use crate::http::console::kit::fields::link;
use crate::http::console::kit::forms::Posted;
use crate::http::console::kit::markup::{self, success, text, warning};
use crate::http::console::kit::page::ROWS;
use crate::journal::{Action, Journal, Parked, Selection};
use crate::model::StageKind;
use crate::model::status::Status;
use crate::model::text::count;
use crate::sync::Keep;

/// The page waits this long for the outcome, and looks this often.
const WAIT: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(40);

/// The worst comes last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tone {
    Good,
    Doubtful,
    Bad,
}

async fn wait_until(journal: &Journal, selection: &Selection, is_settled: impl Fn(&Parked) -> bool) {
    let settled = async {
        while journal.parked(selection, 0, ROWS).await.is_ok_and(|items| !items.iter().all(&is_settled)) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    };
    let _ = tokio::time::timeout(WAIT, settled).await;
}

pub(super) async fn retry(posted: &Posted, selection: Selection) -> Result<Markup, Problem> {
    let (router, journal) = (&posted.app.supervisor, &posted.app.supervisor.journal);
    let (items, before) = (journal.parked(&selection, 0, ROWS).await?, router.status().await?);
    let asked = journal.request_retry(&selection).await?;
    if asked == 0 {
        return Ok(warning("Nothing is parked there, so nothing was retried."));
    }
    posted
        .audit(Action::new("parked retry", selection.id.map_or("several".into(), |id| id.to_string())))
        .await;
    let cannot_run = |item: &Parked| {
        stage_of(&before, item).is_none_or(|stage| stage.activity.state == crate::model::State::Paused)
    };
    wait_until(journal, &selection, |item| !item.retrying || cannot_run(item)).await;
    let (after, mut fates) = (router.status().await?, Vec::new());
    for item in &items {
        let (tone, words) = fate(posted, item, [&before, &after]).await?;
        let id = item.about.uuid.as_ref().filter(|_| tone == Tone::Doubtful);
        fates.push((
            tone,
            html! {
                "Item " (item.id) " " (text(words))
                @if let Some(id) = id { " " a href=(link("explain.html", &[("id", id)])) { "Explain" } }
            },
        ));
    }
    let worst = fates.iter().map(|(tone, _)| *tone).max().unwrap_or(Tone::Good);
    let (passed, untold) = (
        fates.iter().filter(|(tone, _)| *tone == Tone::Good).count(),
        asked.saturating_sub(fates.len() as u64),
    );
    let is_good = worst == Tone::Good && untold == 0;
    Ok(html! {
        div.note.good[is_good].bad[worst == Tone::Bad].warn[!is_good && worst != Tone::Bad] role=(if worst == Tone::Bad { "alert" } else { "status" }) {
            @if asked > 1 {
                p { strong { "Retried " (markup::number(asked)) " items. " @if untold > 0 { "Of the first " (fates.len()) ", " } (passed) " went through." } }
            }
            @for (_, fate) in &fates { p { (fate) } }
            @if untold > 0 { p { "Whichever of the other " (markup::number(untold)) " is still parked is in the list below." } }
        }
    })
}

fn stage_of<'a>(status: &'a Status, item: &Parked) -> Option<&'a crate::model::status::StageStatus> {
    status.stage(StageKind::parse(&item.stage)?, &item.name)
}

/// Gives the end of a sentence about an item, which is as it was before the retry.
async fn fate(posted: &Posted, item: &Parked, statuses: [&Status; 2]) -> Result<(Tone, String), Problem> {
    let (Parked { stage, name, .. }, journal) = (item, &posted.app.supervisor.journal);
    match journal.parked(&Selection::one(item.id), 0, 1).await?.pop() {
        Some(_) if stage_of(statuses[1], item).is_none() => {
            return Ok((
                Tone::Bad,
                format!(
                    "stays parked, since the configuration has no {stage} \"{name}\". Put that back, or discard the item."
                ),
            ));
        }
        Some(now) if now.retrying => {
            return Ok((
                Tone::Doubtful,
                format!("is not tried yet, and will be once {stage} \"{name}\" comes to it."),
            ));
        }
        Some(now) => return Ok((Tone::Bad, format!("failed again: {}", now.error))),
        None => {}
    }
    let [unsent_before, unsent] =
        statuses.map(|status| stage_of(status, item).map(|own| own.activity.skipped + own.activity.missing));
    Ok(match StageKind::parse(stage) {
        Some(StageKind::Route) => match journal.entries_of(name, &[item.event]).await?.len() {
            0 => (Tone::Doubtful, "is no longer parked, but nothing went out: a filter drops it, or its kind has no enabled feed.".into()),
            entries => (Tone::Good, format!("went out, as {}.", count(entries, "entry", "entries"))),
        },
        Some(StageKind::Sink) if unsent != unsent_before => {
            (Tone::Doubtful, "is no longer parked. The sink has delivered it, or had nothing to send for it.".into())
        }
        Some(StageKind::Sink) => (Tone::Good, "is delivered.".into()),
        Some(StageKind::Source) => (Tone::Good, "could be read, and goes on to the routes.".into()),
        _ => (Tone::Good, "is no longer parked.".into()),
    })
}

pub(super) async fn resolve(posted: &Posted, id: i64, keep: Keep) -> Result<Markup, Problem> {
    let (journal, selection) = (&posted.app.supervisor.journal, Selection::one(id));
    let side = if keep == Keep::Parent { "parent" } else { "child" };
    admin::sync::resolve_one(&posted.app, id, keep).await?;
    posted.audit(Action::new("parked resolve", id.to_string()).with(format!("--keep {side}"))).await;
    wait_until(journal, &selection, |_| false).await;
    Ok(match journal.parked(&selection, 0, 1).await?.pop() {
        None => success(format!("Item {id} is resolved, and the {side}'s version stands.")),
        Some(_) => warning(&format!(
            "Item {id} is not resolved yet. It leaves the list once the sync has reached the parent, or stays with a new reason."
        )),
    })
}
