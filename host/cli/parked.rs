use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use reqwest::Method;
use serde_json::json;

use super::api::Api;
use super::print::{self, Format};
use crate::http::admin::parked::{Count, ParkedPage};
use crate::inspect::Explanation;
use crate::journal::Parked;
use crate::model::status::{StageStatus, Status};
use crate::model::text::count;
use crate::model::{StageKind, State};
use crate::sync::Keep;

/// `retry` stops waiting once its stages have made no progress for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List parked items, oldest first
    List {
        /// Only those of this source, route or sink
        #[arg(long)]
        name: Option<String>,
        /// Start after this id
        #[arg(long, value_name = "ID", default_value_t = 0)]
        after: i64,
        /// How many to list
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1000))]
        limit: u32,
        #[command(flatten)]
        format: Format,
    },
    /// Print one item whole, as JSON
    Show {
        id: i64,
        #[command(flatten)]
        format: Format,
    },
    /// Try items again, with the plugins and settings of now
    Retry(Items),
    /// End a conflict that a child's sync has parked, or decide on an erasure
    Resolve {
        id: i64,
        /// Whose version stands
        #[arg(long)]
        keep: Keep,
        #[command(flatten)]
        format: Format,
    },
    /// Delete items for good
    Discard(Items),
}

#[derive(clap::Args)]
pub(super) struct Items {
    #[arg(value_name = "ID", required_unless_present = "all", conflicts_with_all = ["all", "name"])]
    ids: Vec<i64>,
    /// Every item
    #[arg(long)]
    all: bool,
    /// With --all: only those of this source, route or sink
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(file: &Path, command: Command) -> Result<()> {
    let api = Api::new(file)?;
    match command {
        Command::List { name, after, limit, format } => {
            let mut query = vec![("after", after.to_string()), ("limit", limit.to_string())];
            query.extend(name.map(|name| ("name", name)));
            list(api.call(Method::GET, "/admin/parked", &query).await?, format);
        }
        Command::Show { id, .. } => {
            print::json(&api.get::<serde_json::Value>(&format!("/admin/parked/{id}")).await?)
        }
        Command::Retry(items) => retry(&api, &items).await?,
        Command::Resolve { id, keep, format } => super::sync::resolve(&api, id, keep, format).await?,
        Command::Discard(items) => match items.change(&api, Method::DELETE, "").await? {
            done if items.format.json => print::json(&json!({"discarded": done})),
            done => print::line(format!("Discarded {}.", count(done, "item", "items"))),
        },
    }
    Ok(())
}

fn list(page: ParkedPage, format: Format) {
    if format.json {
        return print::json(&page);
    } else if page.parked.is_empty() {
        return print::line("Nothing is parked.");
    }
    let row = |Parked { id, stage, name, parked_at, about, error, .. }| {
        let [kind, action, uuid] = [about.kind, about.action, about.uuid].map(Option::unwrap_or_default);
        ([id.to_string(), stage, name, parked_at.as_str().into(), kind, action, uuid], vec![error])
    };
    let head = ["ID", "STAGE", "NAME", "PARKED AT", "KIND", "ACTION", "UUID"];
    print::table(head, page.parked.into_iter().map(row));
    if let Some(next) = page.next {
        print::line(format!("There are more: add --after {next}"));
    }
}

impl Items {
    /// Returns the stages that the items may belong to.
    fn stages<'a>(&'a self, status: &'a Status) -> impl Iterator<Item = &'a StageStatus> {
        let named =
            status.all_stages().filter(|(_, name, _)| self.name.as_ref().is_none_or(|own| own == *name));
        named.map(|(.., stage)| stage)
    }

    /// Sends the request for the chosen items, and returns how many there were.
    async fn change(&self, api: &Api, method: Method, suffix: &str) -> Result<u64> {
        if self.all {
            let mut query = vec![("all", "true".to_owned())];
            query.extend(self.name.clone().map(|name| ("name", name)));
            return Ok(api.call::<Count>(method, &format!("/admin/parked{suffix}"), &query).await?.count);
        }
        for id in &self.ids {
            api.call::<()>(method.clone(), &format!("/admin/parked/{id}{suffix}"), &[]).await?;
        }
        Ok(self.ids.len() as u64)
    }
}

/// Asks the stages to retry the items, waits for those that are able to, and prints how it went.
async fn retry(api: &Api, items: &Items) -> Result<()> {
    let mut before = Vec::new();
    for id in &items.ids {
        before.push(find(api, *id).await?);
    }
    let asked = items.change(api, Method::POST, "/retry").await?;
    let (mut fewest_under_way, mut last_progress) = (u64::MAX, Instant::now());
    let retrying = |stage: &StageStatus| stage.retrying.unwrap_or_default();
    let status = loop {
        let status = api.status().await?;
        let under_way: u64 =
            items.stages(&status).filter(|stage| stage.activity.state != State::Paused).map(retrying).sum();
        if under_way < fewest_under_way {
            (fewest_under_way, last_progress) = (under_way, Instant::now());
        }
        if under_way == 0 || last_progress.elapsed() > STALL_TIMEOUT {
            break status;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    };
    let waiting: u64 = items.stages(&status).map(retrying).sum();
    let mut fates = Vec::new();
    for (id, before) in items.ids.iter().zip(before) {
        let mut fate = Fate::new(*id, find(api, *id).await?);
        if let Some(item) = before.filter(|_| fate.outcome == "passed")
            && let Some(why) = why_dropped(api, &item).await
        {
            fate.sentence = format!("Item {id} is no longer parked, but nothing went out: {why}");
        }
        fates.push(fate);
    }
    if items.format.json {
        print::json(
            &json!({"retried": asked, "parked": status.journal.parked, "waiting": waiting, "items": fates}),
        );
    } else if items.all {
        let of_stages = items.stages(&status).filter_map(|stage| stage.parked).sum();
        let (parked, place) =
            if items.name.is_some() { (of_stages, " there") } else { (status.journal.parked, "") };
        let left = match (parked, waiting) {
            (0, _) => format!("Nothing is parked{place} now."),
            (_, 0) => format!("Still parked{place}: {parked}. `feedweir parked list` says why."),
            _ => format!(
                "Still parked{place}: {parked}, of which {waiting} will be tried once their stage runs: see `feedweir status`."
            ),
        };
        print::line(format!("Retried {}. {left}", count(asked, "item", "items")));
    } else {
        fates.iter().for_each(|fate| print::indented(0, &fate.sentence));
    }
    Ok(())
}

pub(super) async fn find(api: &Api, id: i64) -> Result<Option<Parked>> {
    let query = [("after", id.saturating_sub(1).to_string()), ("limit", "1".into())];
    let page: ParkedPage = api.call(Method::GET, "/admin/parked", &query).await?;
    Ok(page.parked.into_iter().find(|item| item.id == id))
}

/// Says why a route has published nothing for an item that it has retried, if that is so.
async fn why_dropped(api: &Api, item: &Parked) -> Option<String> {
    let id = item.about.uuid.clone().filter(|_| item.stage == StageKind::Route.as_str())?;
    let query = [("id", id), ("route", item.name.clone()), ("before", item.event.next().0.to_string())];
    let explanation: Explanation = api.call(Method::GET, "/admin/explain", &query).await.ok()?;
    let fate = explanation.events.into_iter().find(|event| event.seq == item.event)?.routes.pop()?;
    matches!(fate.outcome.as_str(), "dropped" | "no_feed").then_some(fate.why)
}

/// A fate says what became of an item that was named in a retry.
#[derive(serde::Serialize)]
struct Fate {
    id: i64,
    /// The outcome is `passed`, `waiting` or `parked`.
    outcome: &'static str,
    error: Option<String>,
    #[serde(skip)]
    sentence: String,
}

impl Fate {
    fn new(id: i64, still_parked: Option<Parked>) -> Self {
        let (outcome, words) = match &still_parked {
            None => ("passed", "went through, and is no longer parked.".into()),
            Some(Parked { retrying: true, stage, name, .. }) => {
                ("waiting", format!("will be tried once {stage} \"{name}\" runs: see `feedweir status`."))
            }
            Some(item) => ("parked", format!("failed again, and is still parked: {}", item.error)),
        };
        Self {
            id,
            outcome,
            error: still_parked.map(|item| item.error),
            sentence: format!("Item {id} {words}"),
        }
    }
}
