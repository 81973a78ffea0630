use std::path::Path;

use anyhow::Result;
use reqwest::Method;

use super::api::{Api, given};
use super::print::{self, Format};
use crate::inspect::{Disclosed, Disclosures};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A subject, or a resource's UUID
    id: String,
    /// An id that is no UUID is meant in this source alone
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(file: &Path, Arguments { id, source, format }: Arguments) -> Result<()> {
    let query = given([("id", Some(id)), ("source", source)]);
    format.print(&Api::new(file)?.call(Method::GET, "/admin/disclosures", &query).await?, show);
    Ok(())
}

fn show(Disclosures { disclosures, notes }: &Disclosures) {
    let has_sources = disclosures.iter().any(|own| own.source != disclosures[0].source);
    let row = |Disclosed { to, client, route, at, entries, perhaps, source }: &Disclosed| {
        let remarks = [
            client.as_ref().map(|client| format!("read by client {client}")),
            source.as_ref().filter(|_| has_sources).map(|source| format!("in source {source}")),
            perhaps.then(|| "perhaps: after a failed attempt or a crash".into()),
        ];
        let remarks = Vec::from_iter(remarks.into_iter().flatten()).join("; ");
        ([at.to_seconds(), to.clone(), route.clone(), entries.to_string(), remarks], Vec::new())
    };
    if disclosures.is_empty() {
        print::line(
            "No one is recorded as having had entries with this id. `feedweir explain` shows whether there are any.",
        );
    } else {
        print::table(["AT", "TO", "ROUTE", "ENTRIES", ""], disclosures.iter().map(row));
    }
    notes.iter().for_each(print::line);
}
