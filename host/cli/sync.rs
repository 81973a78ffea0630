//! Implements `sync verify` and `parked resolve`.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde_json::json;

use super::Reported;
use super::api::Api;
use super::parked::find;
use super::print::{self, Format};
use crate::http::admin::sync::{Repair, Resolution, Verification};
use crate::model::State;
use crate::model::text::{count, listed};
use crate::sync::{Keep, REPAIRS_AT_ONCE, Verified};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// The sync takes up new work within this time.
const TAKEN_UP: Duration = Duration::from_millis(500);
const WAIT_FOR_RESOLUTION: Duration = Duration::from_secs(15);
const WAIT_FOR_REPAIR: Duration = Duration::from_secs(120);
const LISTED_DIFFERENCES: usize = 100;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Compare every row with the parent's, and exit with 1 if any differs
    Verify {
        /// Which [sync.NAME], if there are several
        name: Option<String>,
        /// Mend what differs. A row that one side has lost comes back, and the parent's metadata stands
        #[arg(long)]
        repair: bool,
        #[command(flatten)]
        format: Format,
    },
}

pub(super) async fn run(file: &Path, Command::Verify { name, repair, format }: Command) -> Result<()> {
    let api = Api::new(file)?;
    let status = api.status().await?;
    let own =
        Vec::from_iter(status.sync.iter().filter(|(_, stage)| stage.route.is_none()).map(|(name, _)| name));
    let name = match (name, &own[..]) {
        (_, []) => bail!("this feedweir has no table [sync.NAME]: run this at the child"),
        (None, [only]) => (*only).clone(),
        (Some(name), all) if all.contains(&&name) => name,
        (_, all) => bail!("say which: {}", listed(all)),
    };
    let mut repaired = 0;
    if repair {
        // A delete whose event is still on the way would look like a lost row.
        wait_until_in_step(&api, &name).await?;
    }
    let mut found = verify(&api, &name, repair).await?;
    if repair && !found.differences.is_empty() {
        let before = found.differences.len();
        found = verify(&api, &name, false).await?;
        repaired = before.saturating_sub(found.differences.len());
    }
    let Verified { rows, unserved, differences, .. } = &found;
    format.print(
        &json!({"rows": rows, "unserved": unserved, "repaired": repaired, "differences": differences}),
        |_| {
            report(&found, repair.then_some(repaired));
        },
    );
    if differences.is_empty() { Ok(()) } else { Err(Reported.into()) }
}

async fn verify(api: &Api, name: &str, repair: bool) -> Result<Verified> {
    let (mut all, mut next) = (Verified::default(), Some(Default::default()));
    while let Some(from) = next {
        let page: Verified = api.post(&format!("/admin/sync/{name}/verify"), &Verification { from }).await?;
        for some in page.differences.chunks(REPAIRS_AT_ONCE).filter(|_| repair) {
            tracing::info!("repairing {}", count(some.len(), "row", "rows"));
            api.post::<()>(&format!("/admin/sync/{name}/repair"), &Repair { differences: some.to_vec() })
                .await?;
            tokio::time::sleep(TAKEN_UP).await;
            wait_until_in_step(api, name).await?;
        }
        (all.rows, all.unserved, next) = (all.rows + page.rows, all.unserved + page.unserved, page.next);
        all.differences.extend(page.differences);
    }
    Ok(all)
}

async fn wait_until_in_step(api: &Api, name: &str) -> Result<()> {
    let (mut progress, mut progressed_at) = (0, Instant::now());
    loop {
        let status = api.status().await?;
        let stage = status.sync.get(name).cloned().unwrap_or_default();
        let activity = stage.activity;

        if matches!(activity.state, State::Paused | State::Retrying) {
            bail!(
                "nothing can be repaired while the sync is {}: {}",
                activity.state,
                activity.error.unwrap_or_default()
            );
        } else if activity.in_step == Some(true) {
            return Ok(());
        } else if std::mem::replace(&mut progress, activity.sent + activity.received) != progress {
            progressed_at = Instant::now();
        } else if progressed_at.elapsed() > WAIT_FOR_REPAIR {
            bail!("the sync has not come into step: see `feedweir status`");
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

fn report(Verified { rows, unserved, differences, .. }: &Verified, repaired: Option<usize>) {
    if !differences.is_empty() {
        let listed = differences.iter().take(LISTED_DIFFERENCES).map(|own| {
            (
                [
                    own.table.clone(),
                    own.uuid.clone(),
                    own.patient.clone().unwrap_or_default(),
                    own.difference.to_string(),
                ],
                Vec::new(),
            )
        });
        print::table(["TABLE", "UUID", "PATIENT", "DIFFERENCE"], listed);
    }
    let mended =
        repaired.map(|repaired| format!(" Repaired {}.", count(repaired, "row", "rows"))).unwrap_or_default();
    let advice = match (differences.len(), repaired) {
        (0, _) => "no difference.".into(),
        (all, None) => format!("{}. `--repair` mends what it can.", count(all, "differs", "differ")),
        (all, Some(_)) => {
            format!("{}. `feedweir parked list` says why.", count(all, "still differs", "still differ"))
        }
    };
    let more = if differences.len() > LISTED_DIFFERENCES { " `--json` lists them all." } else { "" };
    print::line(format!("Compared {}: {advice}{mended}{more}", count(*rows, "row", "rows")));
    if *unserved > 0 {
        print::line(format!(
            "Not compared: {} that the parent no longer serves to this site.",
            count(*unserved, "patient", "patients")
        ));
    }
}

async fn is_in_step(api: &Api, name: &str) -> Result<bool> {
    Ok(api.status().await?.sync.get(name).is_some_and(|stage| stage.activity.in_step == Some(true)))
}

pub(super) async fn resolve(api: &Api, id: i64, keep: Keep, format: Format) -> Result<()> {
    let (attempts, begun) = (find(api, id).await?.map(|item| item.attempts), Instant::now());
    api.post::<()>(&format!("/admin/parked/{id}/resolve"), &Resolution { keep }).await?;
    let (outcome, sentence, error) = loop {
        match find(api, id).await? {
            None => break ("resolved", "is resolved.".into(), None),
            // A retry that was under way raises the attempts too.
            Some(item)
                if Some(item.attempts) != attempts
                    && is_in_step(api, &item.name).await?
                    && find(api, id).await?.is_some() =>
            {
                break ("parked", format!("is parked again: {}", item.error), Some(item.error));
            }
            Some(_) if begun.elapsed() > WAIT_FOR_RESOLUTION => {
                break (
                    "waiting",
                    "will be resolved once the sync reaches the parent: see `feedweir status`.".into(),
                    None,
                );
            }
            Some(_) => tokio::time::sleep(LOOK_EVERY).await,
        }
    };
    format.print(&json!({"id": id, "outcome": outcome, "error": error}), |_| {
        print::indented(0, &format!("Item {id} {sentence}"))
    });
    if error.is_none() { Ok(()) } else { Err(Reported.into()) }
}
