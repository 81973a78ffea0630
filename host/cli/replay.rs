use std::path::Path;

use anyhow::Result;

use super::api::Api;
use super::print::{self, Format};
use crate::http::admin::replay::{Replay, Replayed};
use crate::model::text::count;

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
    format.print(&replayed, |Replayed { events }| {
        let events = count(*events, "event", "events");
        print::line(format!("{events} will be routed again. `feedweir explain` shows how that went."));
    });
    Ok(())
}
