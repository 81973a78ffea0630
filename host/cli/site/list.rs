//! Implements the command `site list`.

use std::path::Path;

use anyhow::Result;
use reqwest::Method;
use serde::Serialize;
use serde_json::json;

use crate::cli::api::Api;
use crate::cli::attention::Limits;
use crate::cli::print::{self, Format};
use crate::cli::status::{last_visit, state_of};
use crate::model::Position;
use crate::model::status::{ClientStatus, Status};
use crate::model::text::count;
use crate::sites::Unplaced;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// List the patients who belong to no site, and why
    #[arg(long)]
    unplaced: bool,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Site<'a> {
    name: &'a str,
    state: &'static str,
    #[serde(flatten)]
    client: &'a ClientStatus,
    entries: u64,
    /// These are of its route and of its client.
    problems: Vec<String>,
    awaits_history: bool,
}

pub(super) async fn run(file: &Path, Arguments { unplaced, limits, format }: Arguments) -> Result<()> {
    let api = Api::new(file)?;
    let status = api.status().await?;
    if unplaced {
        return list_unplaced(&api, &status, format).await;
    }
    let mut sites = Vec::new();
    for (name, client) in status.clients.iter().filter(|(_, client)| client.site) {
        let route = status.routes.get(name).cloned().unwrap_or_default();
        let of_route = limits.of_stage(&route).into_iter().map(|problem| format!("its route: {problem}"));
        let (problems, state) = (of_route.chain(client.warning.clone()).collect(), state_of(client, limits));
        let (entries, awaits_history) = (route.entries.unwrap_or_default(), route.backfills.is_some());
        sites.push(Site { name, state, client, entries, problems, awaits_history });
    }
    sites.sort_by_key(|site| {
        (site.problems.is_empty() && limits.of_client(site.client).is_empty(), site.name)
    });
    format.print(&json!({"sites": sites}), |_| {
        if sites.is_empty() {
            return print::line("There is no site yet: see `feedweir site add --help`.");
        }
        let rows = sites.iter().map(|Site { name, state, client, entries, problems, awaits_history }| {
            let history = awaits_history.then(|| "its history is on the way".into());
            let token = client.rotating.then(|| "its new token has not been used yet".into());
            let cells = [
                (*name).into(),
                (*state).into(),
                last_visit(client),
                client.behind.to_string(),
                entries.to_string(),
            ];
            (cells, problems.iter().cloned().chain(history).chain(token).collect())
        });
        print::table(["SITE", "STATE", "LAST VISIT", "BEHIND", "ENTRIES"], rows);
    });
    Ok(())
}

async fn list_unplaced(api: &Api, status: &Status, format: Format) -> Result<()> {
    let mut all = Unplaced::default();
    for source in status.sources.keys() {
        let mut next = Some(Position::default());
        while let Some(Position { table, after }) = next {
            let query = Vec::from_iter(
                [("table", table), ("after", after)]
                    .into_iter()
                    .filter_map(|(key, value)| Some((key, value?))),
            );
            let more: Unplaced =
                api.call(Method::GET, &format!("/admin/sources/{source}/unplaced"), &query).await?;
            all.patients += more.patients;
            all.unplaced.extend(more.unplaced);
            next = more.next;
        }
    }
    format.print(&json!({"patients": all.patients, "unplaced": all.unplaced}), |_| {
        if !all.unplaced.is_empty() {
            let rows = all
                .unplaced
                .iter()
                .map(|patient| ([patient.subject.clone(), patient.why.clone()], Vec::new()));
            print::table(["PATIENT", "WHY"], rows);
        }
        let unplaced = count(all.unplaced.len(), "belongs", "belong");
        print::line(format!("Of {}, {unplaced} to no site.", count(all.patients, "patient", "patients")));
    });
    Ok(())
}
