use std::path::Path;

use anyhow::Result;

use super::api::Api;
use super::print::{self, Format};
use crate::http::admin::replay::{Replay, Replayed};
use crate::model::text::{count, first_few};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A subject, a resource's uuid, or an event's own id
    id: String,
    /// Only on this route
    #[arg(long)]
    route: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(file: &Path, Arguments { id, route, format }: Arguments) -> Result<()> {
    let replayed = Api::new(file)?.post("/admin/replay", &Replay { id, route }).await?;
    format.print(&replayed, |Replayed { events, retried, routes }| {
        let (events, routes) = (count(*events, "event", "events"), first_few(routes, 5));
        let retried = count(*retried, "parked item", "parked items");
        print::line(format!("{events} will be routed again and {retried} retried, on {routes}."));
        print::line("`feedweir explain` shows how that went.");
    });
    Ok(())
}
