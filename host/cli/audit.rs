use std::path::Path;

use anyhow::Result;
use reqwest::Method;

use super::api::{Api, given};
use super::print::{self, Format};
use crate::http::admin::accounting::AuditPage;
use crate::journal::Audited;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Only this action, such as "erase", "mark set" or "refused"
    #[arg(long)]
    action: Option<String>,
    /// Only this client's
    #[arg(long, value_name = "NAME")]
    client: Option<String>,
    /// Only those on this subject or resource
    #[arg(long, value_name = "ID")]
    about: Option<String>,
    /// Only those before this number
    #[arg(long, value_name = "N")]
    before: Option<u64>,
    /// At most this many, the newest first
    #[arg(long, value_name = "N", default_value = "100", value_parser = clap::value_parser!(u32).range(1..=1000))]
    limit: u32,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(
    file: &Path,
    Arguments { action, client, about, before, limit, format }: Arguments,
) -> Result<()> {
    let (before, limit) = (before.map(|id| id.to_string()), Some(limit.to_string()));
    let query = given([
        ("action", action),
        ("client", client),
        ("about", about),
        ("before", before),
        ("limit", limit),
    ]);
    format.print(&Api::new(file)?.call(Method::GET, "/admin/audit", &query).await?, show);
    Ok(())
}

fn show(AuditPage { audit, next }: &AuditPage) {
    let row = |audited @ Audited { id, at, client, address, action, .. }: &Audited| {
        let from = address.clone().unwrap_or_default();
        ([id.to_string(), at.to_seconds(), client.clone(), from, action.clone(), audited.what()], Vec::new())
    };
    if audit.is_empty() {
        return print::line("The audit has no such action.");
    }
    print::table(["N", "AT", "CLIENT", "FROM", "ACTION", "WHAT"], audit.iter().map(row));
    next.iter().for_each(|next| print::line(format!("There are older ones: add --before {next}")));
}
