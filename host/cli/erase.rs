use std::io::{BufRead, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use reqwest::Method;

use super::api::{Api, given};
use super::print::{self, Format};
use crate::inspect::{Erasure, TombstoneRecipient};
use crate::model::template::encode;
use crate::model::text::{count, first_few, printable};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A subject, or a resource's UUID
    id: String,
    /// The tombstone is this source's alone. It is needed for an id that is no UUID, if there are several
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Do not ask
    #[arg(long)]
    yes: bool,
    /// Erase nothing: show what would be touched, and who has fetched the last tombstone
    #[arg(long, conflicts_with = "yes")]
    status: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(file: &Path, Arguments { id, source, yes, status, format }: Arguments) -> Result<()> {
    let (api, id, query) = (Api::new(file)?, id.trim(), given([("source", source)]));
    ensure!(!matches!(id, "" | "." | ".."), "\"{id}\" cannot be an id");
    let path = format!("/admin/erasures/{}", encode(id));
    let planned: Erasure = api.call(Method::GET, &path, &query).await?;
    if status || !planned.is_due {
        format.print(&planned, |planned| {
            if planned.erased_at.is_none() {
                print::line("That id has not been erased.");
            }
            if planned.is_due {
                print::line(printable(&plan(id, planned)));
                warn(planned);
            }
            show_recipients(planned);
        });
        return Ok(());
    }
    if !yes {
        if !format.json {
            show_recipients(&planned);
        }
        eprintln!("{}", printable(&plan(id, &planned)));
        warn(&planned);
        eprint!("This cannot be undone, not by a restore either. Erase? [y/N] ");
        std::io::stderr().flush()?;
        let answer = std::io::stdin().lock().lines().next().transpose()?.unwrap_or_default();
        let agrees = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
        ensure!(agrees, "nothing was erased: answer yes, or add --yes");
    }
    let mut done: Erasure = api.call(Method::POST, &path, &query).await?;
    format.print(&done, |done| {
        print::line(printable(&format!("Erased {id}: {}.", done.touches())));
        show_recipients(done);
        print::line(
            "The same command shows later who has fetched it. The application's own rows are yours to purge.",
        );
    });
    done.warnings.retain(|warning| yes || !planned.warnings.contains(warning));
    warn(&done);
    api.warn_if_unlogged().await;
    Ok(())
}

fn warn(erasure: &Erasure) {
    erasure.warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
}

fn plan(id: &str, erasure: &Erasure) -> String {
    let routes = match erasure.routes.len() {
        0 => "no route".into(),
        all => format!("{} ({})", count(all, "route", "routes"), first_few(&erasure.routes, 8)),
    };
    format!(
        "Erasing {id} would touch {}. Its tombstone, which has the id, would go to {routes}.",
        erasure.touches()
    )
}

fn show_recipients(erasure: &Erasure) {
    let Some(at) = &erasure.erased_at else { return };
    let (at, fetched, all) = (at.to_seconds(), erasure.fetched(), erasure.slowest_first());
    print::line(format!("It was erased at {at}, and {fetched} of {} have fetched the tombstone.", all.len()));
    let row = |own @ TombstoneRecipient { to, route, had_data, .. }: &TombstoneRecipient| {
        ([to.clone(), route.clone(), if *had_data { "yes" } else { "no" }.into(), own.state()], Vec::new())
    };
    if !all.is_empty() {
        print::table(["TO", "ROUTE", "HAD DATA", "TOMBSTONE"], all.into_iter().map(row));
    }
}
