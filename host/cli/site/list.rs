//! Implements the command `site list`.

use std::path::Path;

use anyhow::Result;
use reqwest::Method;
use serde_json::json;

use crate::cli::api::Api;
use crate::cli::print::{self, Format};
use crate::inspect::{Limits, SiteSummary, site_summaries};
use crate::model::Position;
use crate::model::status::Status;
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

pub(super) async fn run(file: &Path, Arguments { unplaced, limits, format }: Arguments) -> Result<()> {
    let api = Api::new(file)?;
    let status = api.status().await?;
    if unplaced {
        return list_unplaced(&api, &status, format).await;
    }
    let sites = site_summaries(&status, limits);
    format.print(&json!({"sites": sites}), |_| {
        if sites.is_empty() {
            return print::line("There is no site yet: see `feedweir site add --help`.");
        }
        let rows = sites.iter().map(|site @ SiteSummary { name, state, client, entries, .. }| {
            let cells = [
                (*name).into(),
                (*state).into(),
                client.last_visit(),
                client.behind.to_string(),
                entries.to_string(),
            ];
            (cells, site.remarks())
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
